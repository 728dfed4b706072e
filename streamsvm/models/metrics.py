"""This module computes metrics from a stream of scores, in bounded memory.

They are the accuracy, the balanced error, the log loss, the ROC and precision-recall curves with
their areas, and the confusion matrix. A row of weight 9 counts as nine rows. Rows with equal scores
share one threshold on the curves, as in scikit-learn.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from streamsvm.models.model import Model
from streamsvm.models.sorting import PairSorter
from streamsvm.options import Label
from streamsvm.system.arrays import Array, Vector

METRICS = ("accuracy", "balanced_error", "auroc", "auprc")

_TOP = 5  # With more classes than this, a row also counts if its class is among so many best.
_MOST_IN_MATRIX = 1000  # More classes than this get no confusion matrix.
_MOST_TAKEN = 5  # Each of them lists this many of its most frequent predictions instead.


class MetricAccumulator:
    """This accumulates the metrics of rows that have one class each.

    It always has the METRICS, though the areas under the curves need two classes and a sorter.
    `wanted` may also name `log_loss`, `top5_accuracy` and `confusion`.
    """

    def __init__(
        self,
        model: Model,
        sorter: PairSorter | None,
        positive: Label | None = None,
        *,
        wanted: Collection[str] = (),
    ) -> None:
        self._model, self._sorter = model, sorter if model.outputs == 1 else None
        self._positive = model.positive if positive is None else positive
        self._sizes, self._correct = np.zeros((2, len(model.classes)))  # by true class, weighted
        self._sigmoids = model.sigmoids() if "log_loss" in wanted else None
        self._ranks = "top5_accuracy" in wanted and len(model.classes) > _TOP
        self._sums, self.rows = defaultdict[str, float](float), 0
        self._confusion = None
        if sorter and "confusion" in wanted:
            self._confusion = ConfusionCounter(model.classes.tolist(), sorter)

    def add(self, scores: Array, truth: Array, row_weights: Vector | None) -> None:
        rule = self._model.rule
        predicted = rule.choose(scores)
        row_weights = np.ones(len(truth)) if row_weights is None else row_weights
        self._sizes += np.bincount(truth, row_weights, len(self._sizes))
        self._correct += np.bincount(truth, row_weights * (predicted == truth), len(self._sizes))
        self.rows += len(truth)
        if self._sorter:
            kept = row_weights > 0
            self._sorter.add(scores[kept, 0], np.where(truth, row_weights, -row_weights)[kept])
        if self._ranks:
            is_among = (rule.ranked(scores, _TOP) == truth[:, None]).any(axis=1)
            self._sums["top5_accuracy"] += float(row_weights @ is_among)
        if self._sigmoids:
            of_truth = rule.probabilities(scores, self._sigmoids)[np.arange(len(truth)), truth]
            self._sums["log_loss"] += float(row_weights @ surprises(of_truth))
        if self._confusion:
            self._confusion.add(truth, predicted, row_weights)

    @property
    def positive(self) -> Label | None:
        """The positive one of two classes. If none is known, it is the rarer among these rows."""
        if self._positive is None and self._model.outputs == 1:
            return rarer_of(self._model.classes.tolist(), self._sizes)
        return self._positive

    def metrics(self, curve: "Curve | None" = None) -> dict[str, float | None]:
        """Return the METRICS, with None for one that the classes leave undefined."""
        found: dict[str, float | None] = dict.fromkeys(METRICS)
        correct, sizes = self._correct, self._sizes
        if not (total := sizes.sum()):
            return found
        found["accuracy"] = float(correct.sum() / total)
        found["balanced_error"] = float(1 - np.mean(correct[sizes > 0] / sizes[sizes > 0]))
        if self._sorter:
            is_second = self.positive == self._model.classes[1]
            # A curve's steps are made for counts, so row weights are scaled to a mean of 1.
            unit = total / self.rows * (1 if is_second else -1)
            chunks = self._sorter.chunks(is_descending=is_second)
            found["auroc"], found["auprc"] = areas(((k, w / unit) for k, w in chunks), curve)
        return found | {name: float(summed / total) for name, summed in self._sums.items()}

    def report(self, curve: "Curve | None") -> dict[str, Any]:
        """Return the keys of an evaluation."""
        confusion = self._confusion.result() if self._confusion else {}
        return self.metrics(curve) | {"positive": self.positive} | confusion

    @staticmethod
    def report_bytes(classes: int) -> int:
        """Return the memory of the confusions, as an array, as lists and as JSON together."""
        return 48 * classes**2 if classes <= _MOST_IN_MATRIX else 200 * _MOST_TAKEN * classes


def surprises(probabilities: Array) -> Array:
    """Return −log of each. As in scikit-learn, none counts as less than the machine's epsilon."""
    logs: Array = np.log(np.maximum(probabilities, np.finfo(np.float64).eps))
    return -logs


def rarer_of(classes: list[Label], sizes: Vector) -> Label:
    """Return the one of two classes whose rows weigh less, or the second if they are even."""
    return classes[0] if sizes[0] < sizes[1] else classes[1]


class Curve:
    """This keeps a bounded number of the exact points of the ROC and precision-recall curves.

    A point is kept where the count of either class has grown by a step since the last one, and so
    is the point before it. A step is in proportion to the count so far, because the totals are not
    known yet, and because the first rows decide the shape of the precision.
    """

    _STEPS_PER_E = 500  # the steps in which a count grows by a factor of e

    def __init__(self) -> None:
        self._kept = [np.zeros((2, 1))]  # counts of true and of false positives
        self._last = self._kept[0]

    def add(self, counts: Array) -> None:
        points = np.hstack([self._last, counts])
        ends = np.flatnonzero(np.diff(np.floor(self._STEPS_PER_E * np.log1p(points))).any(axis=0))
        self._kept.append(points[:, np.union1d(ends, ends + 1)])
        self._last = points[:, -1:]

    def rates(self) -> dict[str, Vector]:
        """Return the rates from the highest threshold down, with NaN where a class is missing."""
        true_positives, false_positives = np.unique(np.hstack([*self._kept, self._last]), axis=1)
        with np.errstate(invalid="ignore"):
            precision = true_positives / (true_positives + false_positives)
            rates = {
                "recall": true_positives / true_positives[-1],
                "false_positive_rate": false_positives / false_positives[-1],
            }
        return rates | {"precision": np.append(precision[1], precision[1:])}


def areas(
    chunks: Iterable[tuple[Vector, Vector]], curve: Curve | None = None
) -> tuple[float | None, float | None]:
    """Return auROC and the average precision, with None for one that needs a missing class.

    Each chunk has scores and row weights, and the rows that score most positive come first. The
    weight of a negative row has a minus sign, and no weight is 0.
    """
    roc = precision = 0.0
    last = np.zeros((2, 1))
    for counts in _counts_at_thresholds(chunks):
        if curve:
            curve.add(counts)
        true_positives, false_positives = counts
        new_true, new_false = np.diff(counts, prepend=last)
        roc += float(new_false @ (true_positives - new_true / 2))
        precision += float(new_true @ (true_positives / (true_positives + false_positives)))
        last = counts[:, -1:]
    positives, negatives = last.ravel().tolist()
    return (
        roc / (positives * negatives) if positives and negatives else None,
        precision / positives if positives else None,
    )


def _counts_at_thresholds(chunks: Iterable[tuple[Vector, Vector]]) -> Iterator[Array]:
    """Yield the weight of positive and of negative rows up to the end of each run of ties."""
    # A chunk's last row is held back, since only the next row tells whether its run has ended.
    last_key, last = np.zeros(0), np.zeros((2, 0))
    for keys, row_weights in chunks:
        counts = np.maximum([row_weights, -row_weights], 0).cumsum(axis=1)
        counts += last.sum(axis=1, keepdims=True)
        keys, counts = np.append(last_key, keys), np.hstack([last, counts])
        if len(ends := np.flatnonzero(keys[1:] != keys[:-1])):
            yield counts[:, ends]
        last_key, last = keys[-1:], counts[:, -1:]
    if len(last_key):
        yield last


class ConfusionCounter:
    """This counts which classes the rows of each class were taken for.

    A few classes are counted in a matrix. With more, the rows go through the sorter, so that memory
    stays linear in the number of classes.
    """

    def __init__(self, classes: list[Label], sorter: PairSorter) -> None:
        self._classes, self._sorter = classes, sorter
        self._cells = np.zeros(len(classes) ** 2) if len(classes) <= _MOST_IN_MATRIX else None

    def add(self, truth: Array, predicted: Array, row_weights: Vector) -> None:
        cells = len(self._classes) * truth.astype(np.intp) + predicted
        if self._cells is None:
            self._sorter.add(cells, row_weights)
        else:
            np.add.at(self._cells, cells, row_weights)

    def result(self) -> dict[str, Any]:
        """Return an evaluation's `confusion`, and its `taken_for` if there is no matrix."""
        if self._cells is None:
            return {"confusion": None, "taken_for": self._most_taken()}
        return {"confusion": _as_counts(self._cells.reshape(len(self._classes), -1))}

    def _most_taken(self) -> list[list[list[Any]]]:
        """Return each true class's most frequent predictions, as pairs of a label and a count."""
        classes, count = self._classes, len(self._classes)
        taken: list[list[list[Any]]] = [[] for _ in classes]
        chunks = (
            (cells.astype(int).tolist(), row_weights.tolist())
            for cells, row_weights in self._sorter.chunks()
        )
        rows = (row for chunk in chunks for row in zip(*chunk, strict=True) if row[1])
        for true, of_class in itertools.groupby(rows, lambda row: row[0] // count):
            sums = defaultdict[Label, float](float)
            for cell, weight in of_class:
                sums[classes[cell % count]] += weight
            most = sorted(sums, key=lambda label: -sums[label])[:_MOST_TAKEN]
            taken[true] = [[label, _as_counts(np.array(sums[label]))] for label in most]
        return taken


def _as_counts(sums: Array) -> Any:
    """Return sums of row weights as Python integers, or as floats if any has a fraction."""
    are_whole = (sums % 1 == 0).all() and sums.max() < 2**53
    return (sums.astype(np.int64) if are_whole else sums).tolist()
