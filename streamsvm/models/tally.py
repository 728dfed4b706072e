"""The metrics of a stream of scores. A row of weight 9 counts as nine rows."""

import numpy as np

from streamsvm.models.model import Model
from streamsvm.models.ranking import Curve, areas
from streamsvm.models.sorting import PairSorter
from streamsvm.options import Label
from streamsvm.system.arrays import Array, Vector

METRICS = ("accuracy", "balanced_error", "auroc", "auprc")


class Tally:
    """The areas under the curves need two classes, and a sorter."""

    def __init__(
        self, model: Model, sorter: PairSorter | None, positive: Label | None = None
    ) -> None:
        self._model, self._sorter = model, sorter if model.outputs == 1 else None
        self._positive = model.positive if positive is None else positive
        self._sizes, self._right = np.zeros((2, len(model.classes)))  # by true class
        self.rows = 0

    def add(self, scores: Array, truth: Array, weights: Vector | None) -> Array:
        """Count some rows, and return the place of each one's predicted class."""
        chosen = self._model.choose(scores)
        weights = np.ones(len(truth)) if weights is None else weights
        self._sizes += np.bincount(truth, weights, len(self._sizes))
        self._right += np.bincount(truth, weights * (chosen == truth), len(self._sizes))
        self.rows += len(truth)
        if self._sorter:
            counts = weights > 0
            self._sorter.add(scores[counts, 0], np.where(truth, weights, -weights)[counts])
        return chosen

    @property
    def positive(self) -> Label | None:
        """The positive one of two classes. If the model does not tell, it is the rarer here."""
        if self._positive is None and self._model.outputs == 1:
            return rarer_of(self._model.classes.tolist(), self._sizes)
        return self._positive

    def metrics(self, curve: Curve | None = None) -> dict[str, float | None]:
        """Return the METRICS, with None for one that the classes leave undefined."""
        found: dict[str, float | None] = dict.fromkeys(METRICS)
        right, sizes = self._right, self._sizes
        if not (total := sizes.sum()):
            return found
        found["accuracy"] = float(right.sum() / total)
        found["balanced_error"] = float(1 - np.mean(right[sizes > 0] / sizes[sizes > 0]))
        if self._sorter:
            is_second = self.positive == self._model.classes[1]
            unit = total / self.rows * (1 if is_second else -1)  # A curve's steps suit counts.
            chunks = self._sorter.chunks(is_descending=is_second)
            found["auroc"], found["auprc"] = areas(((k, w / unit) for k, w in chunks), curve)
        return found


def rarer_of(classes: list[Label], sizes: Vector) -> Label:
    """Return the one of two classes whose rows weigh less, or the second if they are even."""
    return classes[0] if sizes[0] < sizes[1] else classes[1]
