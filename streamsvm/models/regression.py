"""This module compares a regression's predictions with the numbers that they should have been.

A row of weight 9 counts as nine rows.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from streamsvm.models.calibration import ScoreSample, StridedSample
from streamsvm.models.model import Model
from streamsvm.options import Label
from streamsvm.readers.labels import as_measurements, missing_labels
from streamsvm.system.arrays import Array, Vector

METRICS = "rmse", "mae", "r2"

_PLOTTED_ROWS = 2500  # A plot has up to twice as many.


class NumberEncoder:
    """This gives the number of each label, whether the data has measurements or classes.

    A code is an index into `labels`, which may still grow while the data is read.
    """

    def __init__(self, model: Model, labels: Sequence[Label | None], name: str) -> None:
        self._cost, self._labels, self._name = model.objective.C, labels, name
        self._by_code = np.zeros(0)

    def encode(self, labels: Array) -> Vector:
        if labels.dtype.kind == "f":
            return labels
        if len(self._by_code) < len(self._labels):
            self.check()
        return self._by_code[labels]

    def costs(self, labels: Array, truth: Array) -> Array:
        return np.full((len(truth), 1), self._cost)

    def check(self) -> None:
        if None in self._labels:
            raise missing_labels(self._name, "evaluate")
        self._by_code = as_measurements(self._labels, self._name)


class Spread:
    """This adds up the weighted mean of some numbers, and their squared distances from it.

    Each part is centred on its own mean (Chan, Golub and LeVeque), so a huge mean costs no digits.
    """

    def __init__(self) -> None:
        self.weight = self.mean = self.squares = 0.0

    def add(self, numbers: Vector, row_weights: Vector) -> None:
        if weight := float(row_weights.sum()):
            base = float(numbers[row_weights.argmax()])
            mean = base + float(row_weights @ (numbers - base)) / weight
            self._add(weight, mean, float(row_weights @ np.square(numbers - mean)))

    def join(self, other: "Spread") -> None:
        if other.weight:
            self._add(other.weight, other.mean, other.squares)

    def _add(self, weight: float, mean: float, squares: float) -> None:
        shift, share = mean - self.mean, weight / (self.weight + weight)
        self.squares += squares + self.weight * share * shift**2
        self.weight, self.mean = self.weight + weight, self.mean + share * shift


class ErrorAccumulator:
    """This accumulates the METRICS. If `wanted` names `pairs`, it also keeps a sample to plot."""

    def __init__(
        self, model: Model, sorter: object, positive: object = None, *, wanted: Collection[str] = ()
    ) -> None:
        self._truth, self._sums, self.rows = Spread(), np.zeros(2), 0
        self.pairs = StridedSample(_PLOTTED_ROWS, 1) if "pairs" in wanted else None

    def add(self, scores: Array, truth: Vector, row_weights: Vector | None) -> None:
        row_weights = np.ones(len(truth)) if row_weights is None else row_weights
        errors = np.abs(scores[:, 0] - truth)
        self._sums += row_weights @ errors**2, row_weights @ errors
        self._truth.add(truth, row_weights)
        self.rows += len(truth)
        if self.pairs:
            self.pairs.add(np.column_stack([scores, truth, row_weights])[row_weights > 0])

    def metrics(self) -> dict[str, float | None]:
        """Return the METRICS. R² is None if all true numbers are the same."""
        (squared, absolute), truth = self._sums.tolist(), self._truth
        if not truth.weight:
            return dict.fromkeys(METRICS)
        return {
            "rmse": math.sqrt(squared / truth.weight),
            "mae": absolute / truth.weight,
            "r2": 1 - squared / truth.squares if truth.squares else None,
        }

    def report(self, curve: object) -> dict[str, float | None]:
        """Return the keys of an evaluation."""
        return self.metrics()

    @staticmethod
    def report_bytes(classes: int) -> int:
        return 0


class NoSample(ScoreSample):
    """A regression has no probabilities, so nothing is kept to fit them to."""

    def __init__(self, outputs: int) -> None:
        self.bytes = self.fitting_bytes = 0

    def add(self, scores: Array, truth: Array, row_weights: Vector | None) -> None:
        pass

    def fitted(self) -> None:
        return None
