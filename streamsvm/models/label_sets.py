"""This module compares a model of label sets with the truth, in memory linear in the labels.

The truth of some rows is a matrix of booleans, with a column for each of the model's labels.
"""

import logging
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import scipy

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.models.calibration import ScoreSample
from streamsvm.models.metrics import METRICS, Curve, surprises
from streamsvm.models.model import Model
from streamsvm.options import Label
from streamsvm.readers.labels import list_labels, missing_labels
from streamsvm.reporting.errors import InputError
from streamsvm.system.arrays import Array, Vector

logger = logging.getLogger(__name__)

_PLACES = 1, 3, 5  # Precision is measured among so many of a row's best labels.
_CODES, _UNKNOWN = 2**16, -1


def as_indicators(sets: LabelSets) -> Any:
    """Return a CSR array with a column for each code, whose rows can be picked like a vector's."""
    parts = np.ones(len(sets.codes), bool), sets.codes, sets.indptr.astype(np.int64)
    return scipy.sparse.csr_array(parts, (len(sets.indptr) - 1, _CODES))


class LabelSetEncoder:
    """This turns the label sets of some data, from `as_indicators`, into a model's truth.

    Test data often has a rare label that training lacked. No model can predict it, so it is left
    out, with a warning.
    """

    def __init__(self, model: Model, labels: Sequence[Label | None], name: str) -> None:
        self._labels, self._name, self._known = labels, name, model.classes.tolist()
        self._indices = {label: index for index, label in enumerate(self._known)}
        self._by_code = np.zeros(0, np.intp)
        self._cost, self._positive_costs = model.objective.C, model.objective.costs(self._known)

    def encode(self, sets: Any) -> Array:
        if isinstance(sets, np.ndarray):  # These are the codes of rows that have no sets.
            raise missing_labels(self._name, "evaluate")
        if added := self._labels[len(self._by_code) :]:
            indices = [self._indices.get(label, _UNKNOWN) for label in added]
            self._by_code = np.append(self._by_code, indices)
        truth = np.zeros((sets.shape[0], len(self._known) + 1), bool)  # The last is for unknowns.
        rows, codes = sets.nonzero()
        truth[rows, self._by_code[codes]] = True
        return truth[:, :-1]

    def costs(self, sets: Any, truth: Array) -> Array:
        return np.where(truth, self._positive_costs, self._cost)

    def check(self) -> None:
        if all(label is None for label in self._labels):
            raise missing_labels(self._name, "evaluate")
        unknown = [it for it in self._labels if it is not None and it not in self._indices]
        if len(unknown) == len(self._labels):
            raise InputError(
                f"{self._name} has the labels {list_labels(unknown)}, but the model knows only "
                f"{list_labels(self._known)}. Label the test data as the training data was."
            )
        if unknown:
            logger.warning(
                "The metrics leave out the labels of %s that training never saw, %s in all: %s.",
                *(self._name, f"{len(unknown):,}", list_labels(unknown)),
            )


class LabelSetAccumulator:
    """This accumulates the metrics of label sets. A row is accurate if its whole set is right."""

    def __init__(self, model: Model, *_: object, wanted: Collection[str] = ()) -> None:
        """It needs neither a sorter nor a positive class. `wanted` may name `log_loss`."""
        self._rule, self._weight, self.rows = model.rule, 0.0, 0
        self._sigmoids = model.sigmoids() if "log_loss" in wanted else None
        self._accurate = self._surprise = 0.0
        self._hits = np.zeros(max(_PLACES))  # at each place of the ranking
        # For each label, the rows that rightly get it, and those that get it plus those having it.
        self._right, self._either = np.zeros((2, model.outputs))

    def add(self, scores: Array, truth: Array, row_weights: Vector | None) -> None:
        row_weights = np.ones(len(truth)) if row_weights is None else row_weights
        predicted, best = self._rule.choose(scores), self._rule.ranked(scores, len(self._hits))
        self.rows, self._weight = self.rows + len(truth), self._weight + float(row_weights.sum())
        self._accurate += float(row_weights @ (predicted == truth).all(axis=1))
        self._hits[: best.shape[1]] += row_weights @ np.take_along_axis(truth, best, axis=1)
        self._right += row_weights @ (predicted & truth)
        self._either += row_weights @ np.add(predicted, truth, dtype=np.float64)
        if self._sigmoids:
            chances = self._rule.probabilities(scores, self._sigmoids)
            of_truth = np.where(truth, chances, 1 - chances)
            self._surprise += float(row_weights @ surprises(of_truth).mean(axis=1))

    def metrics(self, curve: Curve | None = None) -> dict[str, float | None]:
        found: dict[str, float | None] = dict.fromkeys(METRICS)
        if not (total := self._weight):
            return found
        found["accuracy"] = self._accurate / total
        found |= {f"precision_at_{k}": float(self._hits[:k].sum() / k / total) for k in _PLACES}
        # As in scikit-learn, a label that no row has or gets has an F1 of 0.
        found["micro_f1"] = float(2 * self._right.sum() / (self._either.sum() or 1))
        found["macro_f1"] = float(np.mean(2 * self._right / (self._either + (self._either == 0))))
        return found | ({"log_loss": self._surprise / total} if self._sigmoids else {})

    def report(self, curve: Curve | None) -> dict[str, Any]:
        found = self.metrics()
        precision_at = {str(k): found.pop(f"precision_at_{k}", None) for k in _PLACES}
        others = {name: value for name, value in found.items() if name not in METRICS}
        return {"precision_at": precision_at, **others, "accuracy": found["accuracy"]}

    @staticmethod
    def report_bytes(classes: int) -> int:
        return 0


class LabelSetSample(ScoreSample):
    """All labels share one sigmoid, so each score is sampled as a row of two classes."""

    def __init__(self, outputs: int) -> None:
        super().__init__(1)
        self._sigmoids = outputs

    def add(self, scores: Array, truth: Array, row_weights: Vector | None) -> None:
        weights = None if row_weights is None else np.repeat(row_weights, self._sigmoids)
        super().add(scores.reshape(-1, 1), truth.ravel(), weights)
