"""An objective's problems on a store: one, or one for each class against the rest."""

from collections.abc import Sequence

import numpy as np

from streamsvm.arrays import Array
from streamsvm.engine.folds import Folds
from streamsvm.errors import UsageError
from streamsvm.problem.binary import Problem
from streamsvm.problem.certificate import AnyProblem
from streamsvm.problem.costs import Costs
from streamsvm.problem.holdout import Holdout
from streamsvm.problem.joint import JointLoss, JointProblem
from streamsvm.settings import Label, Objective
from streamsvm.store.reading import Store


def label_sizes(store: Store, objective: Objective, folds: Folds | None = None) -> Array:
    """The summed weights of the rows, by class and fold, but for a held-out share.

    No features are read.
    """
    if not (store.weighted or objective.validate or folds):
        return np.array(store.manifest.class_counts, np.float64)[:, None]
    sizes, first, held_rows = np.zeros((len(store.classes), folds.count if folds else 1)), 0, 0
    for index, block in enumerate(store.blocks):
        labels, stored = store.block_labels(index), store.block_weights(index)
        weights = np.ones(block.rows) if stored is None else stored
        if objective.validate:
            held = Holdout(*objective.validate).holds(np.arange(first, first + block.rows))
            weights, held_rows = weights * ~held, held_rows + int(held.sum())
        codes = folds.codes(index, labels) if folds else labels
        sizes += np.bincount(codes, weights, sizes.size).reshape(sizes.shape)
        first += block.rows
    if objective.validate and not held_rows:
        raise UsageError(f"--validate holds out none of the {store.rows:,} rows. Raise it.")
    return sizes


def problems_of(
    objective: Objective, classes: Sequence[Label], sizes: Array, held_fold: int | None = None
) -> list[AnyProblem]:
    by_label = np.outer(objective.costs(classes), np.arange(sizes.shape[1]) != held_fold)
    share = Holdout(*objective.validate) if objective.validate else None
    costs = Costs(by_label.ravel(), sizes.ravel(), share)
    sides = np.repeat(objective.sides(classes), sizes.shape[1]).astype(np.uint16)
    count = len(objective.modelled(classes))
    if objective.is_joint:
        return [JointProblem(JointLoss.of(objective, count), objective.intercept, sides, costs)]
    return [Problem.of(objective, sides, costs, k) for k in (range(count) if count > 2 else [1])]
