"""Where labels are numbers to predict, there is one problem, whose margins are its errors.

The store may have the numbers themselves, or classes that are numbers.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from streamsvm.engine.folds import Folds
from streamsvm.models.regression import Spread
from streamsvm.options import Objective
from streamsvm.problem.binary import BinaryProblem, total_loss
from streamsvm.problem.losses import Loss, loss_of
from streamsvm.problem.targets import Costs, Numbers, RowMask, Summary
from streamsvm.readers.labels import as_measurements, missing_labels
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Vector
from streamsvm.training.label_problems import training_weights


def require_meaning_for_numbers(objective: Objective, class_weight: object) -> None:
    """Refuse the options that a regression cannot take. This needs no data."""
    loss = f"--loss {objective.loss}"
    of_classes = {
        "--positive": objective.positive is not None,
        "--class-weight": class_weight is not None,
        "--multilabel": objective.multilabel,
    }
    if given := [name for name, is_given in of_classes.items() if is_given]:
        raise UsageError(f"{given[0]} is for classes, but {loss} predicts a number. Leave it out.")
    if objective.is_exact_kernel:
        raise UsageError(f"{loss} takes a kernel only with --centers. Pass that, such as 1000.")


def require_numbers(store: Store, objective: Objective, name: str) -> None:
    """Refuse a store that does not have a number for each row, or has no row to train on."""
    if store.multilabel:
        raise InputError(
            f"{name} has a set of labels for each row, but --loss {objective.loss} needs one "
            "number. Convert it without --multilabel."
        )
    if not (store.measurements or store.classes):
        raise missing_labels(name, "train")
    as_measurements(store.classes, name)
    if not sum(row_weights.any() for row_weights in training_weights(store, objective)):
        raise InputError(f"Every row of {name} weighs 0 or is held out.")


@dataclass
class _Sums:
    """These describe the numbers of some rows that have weight."""

    spread: Spread = field(default_factory=Spread)
    squares: float = 0.0  # unweighted
    loss: float = 0.0  # of scores of 0
    least: float = math.inf
    largest: float = -math.inf

    def add(self, numbers: Vector, row_weights: Vector, loss: Loss) -> None:
        self.spread.add(numbers, row_weights)
        self.squares += float(numbers @ numbers)
        self.loss += total_loss(loss, -numbers, row_weights)
        self.least = float(numbers.min(initial=self.least))
        self.largest = float(numbers.max(initial=self.largest))


class NumberTotals:
    """This poses the regressions of a store. It reads the labels once for each loss."""

    def __init__(self, store: Store, objective: Objective, folds: Folds | None) -> None:
        self._store, self._objective, self._folds = store, objective, folds
        self._by_label = None if store.measurements else as_measurements(store.classes, "the data")
        self._by_loss: dict[Loss, list[_Sums]] = {}

    def pose(self, objective: Objective, mask: RowMask | None, fold: int | None) -> BinaryProblem:
        """Return the problem of all rows but those that the mask, and so the fold, holds out."""
        if (loss := loss_of(objective)) not in self._by_loss:
            self._by_loss[loss] = self._by_fold(loss)
        kept, spread = [it for k, it in enumerate(self._by_loss[loss]) if k != fold], Spread()
        for sums in kept:
            spread.join(sums.spread)
        if not (weight := spread.weight):
            raise InputError("All rows that weigh anything are in one fold. Lower --folds.")
        summary = Summary(
            mean=spread.mean,
            deviation=math.sqrt(spread.squares / weight),
            length=math.sqrt(sum(sums.squares for sums in kept)),
            mean_loss=sum(sums.loss for sums in kept) / weight,
            ends=(min(sums.least for sums in kept), max(sums.largest for sums in kept)),
        )
        costs = Costs(np.array([objective.C]), np.array([weight]), mask)
        return BinaryProblem.of(objective, Numbers(self._by_label, costs, summary))

    def _by_fold(self, loss: Loss) -> list[_Sums]:
        folds = self._folds
        by_fold = [_Sums() for _ in range(folds.count if folds else 1)]
        for index, row_weights in enumerate(training_weights(self._store, self._objective)):
            labels = self._store.block_labels(index)
            numbers = labels if self._by_label is None else self._by_label[labels]
            of_rows = folds.of_block(index, labels) if folds else 0
            for fold, sums in enumerate(by_fold):
                is_own = (row_weights > 0) & (of_rows == fold)
                sums.add(numbers[is_own], row_weights[is_own], loss)
        return by_fold
