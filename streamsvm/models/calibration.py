"""Calibration turns scores into probabilities, by which the predicted class is the likeliest.

Each class's score goes through a sigmoid, and a row's probabilities are divided by their sum. All
classes share one slope and one offset, which maximise the likelihood of held-out rows. For two
classes this is Platt's method (1999). For more classes it keeps the order of the scores, and it
tends to the softmax with a temperature as the offset falls.
"""

import logging
from typing import NamedTuple

import numpy as np
import scipy

from streamsvm.models.header import Calibration, Header
from streamsvm.system.arrays import Array, Vector

logger = logging.getLogger(__name__)

OPTIMIZER_BYTES = 25 * 2**20  # scipy.optimize takes this from the first fit until the process ends.

# These limits set a sample's quota of rows. It keeps up to twice its quota.
_SAMPLED_ROWS, _SAMPLED_SCORES, _LEAST_ROWS = 2**15, 2**17, 16
_FIT_COPIES = 8  # A fit takes this many times the memory of its sample.


class Sigmoids(NamedTuple):
    """The probability of a class against the rest is 1 / (1 + exp(−slope·score − offset))."""

    slopes: list[float]
    offsets: list[float]

    @classmethod
    def exact(cls, outputs: int) -> "Sigmoids":
        """Return the sigmoids of the logistic loss, whose scores are already log-odds."""
        return cls([1.0] * outputs, [0.0] * outputs)

    def log_odds(self, scores: Array) -> Array:
        log_odds: Array = scores * self.slopes + self.offsets
        return log_odds


class ScoreSample:
    """This keeps a sample of held-out rows' scores in bounded memory.

    Two classes are sampled separately, so that a rare one keeps all its rows.
    """

    def __init__(self, outputs: int) -> None:
        quota = min(max(_SAMPLED_SCORES // outputs, _LEAST_ROWS), _SAMPLED_ROWS)
        self._strata = [StridedSample(quota, outputs) for _ in range(1 if outputs > 1 else 2)]
        self._sigmoids = outputs
        self._is_seen = np.zeros(max(outputs, 2), bool)
        self.bytes = len(self._strata) * 2 * quota * 8 * (outputs + 2)
        self.fitting_bytes = _FIT_COPIES * self.bytes

    def add(self, scores: Array, truth: Array, row_weights: Vector | None) -> None:
        rows = np.column_stack(
            [scores, truth, np.ones(len(truth)) if row_weights is None else row_weights]
        )
        rows = rows[rows[:, -1] > 0]
        self._is_seen[rows[:, -2].astype(np.intp)] = True
        for place, stratum in enumerate(self._strata):
            stratum.add(rows if len(self._strata) == 1 else rows[rows[:, -2] == place])

    def fitted(self) -> Calibration | None:
        """Return a model's `calibration`, or None if a class had no rows."""
        if not self._is_seen.all():
            return None
        rows = np.vstack([stratum.kept for stratum in self._strata])
        scores, truth = rows[:, :-2], rows[:, -2].astype(np.intp)
        row_weights = np.concatenate([stratum.row_weights() for stratum in self._strata])
        # Platt's soft targets keep the slope finite. Small row weights must not soften them.
        total, seen = row_weights.sum(), sum(stratum.seen for stratum in self._strata)
        counts = [stratum.weight / total * max(total, seen) for stratum in self._strata]
        sizes = [len(stratum.kept) for stratum in self._strata]
        smoothing = np.repeat(1 / (np.array(counts) + 2), sizes)
        slope, offset = _fit(scores, truth, row_weights / total, smoothing)
        return Calibration(slopes=[slope] * self._sigmoids, offsets=[offset] * self._sigmoids)


def attach(calibration: Calibration | None, meta: Header) -> None:
    """Put a calibration in a model's header, or warn that there is none."""
    if calibration:
        meta["calibration"] = calibration
    else:
        logger.warning("The held-out rows lack a class, so the model gets no probabilities.")


class StridedSample:
    """This keeps every n-th row of a stream, and doubles n whenever it holds too many.

    A row consists of its scores, its truth and its weight.
    """

    def __init__(self, quota: int, outputs: int) -> None:
        self._quota, self._stride = quota, 1
        self.kept, self.seen, self.weight = np.zeros((0, outputs + 2)), 0, 0.0

    def add(self, rows: Array) -> None:
        if len(picked := rows[-self.seen % self._stride :: self._stride]):
            self.kept = np.vstack([self.kept, picked])
        self.seen, self.weight = self.seen + len(rows), self.weight + float(rows[:, -1].sum())
        while len(self.kept) > 2 * self._quota:
            self.kept, self._stride = self.kept[::2].copy(), 2 * self._stride

    def row_weights(self) -> Vector:
        """Return the kept rows' weights, scaled to add up to the weight of all rows seen."""
        row_weights: Vector = self.kept[:, -1] / self.kept[:, -1].sum() * self.weight
        return row_weights


def _fit(
    scores: Array, truth: Array, row_weights: Vector, smoothing: Vector
) -> tuple[float, float]:
    """Return the slope and the offset of the least log loss. The slope is never negative.

    A row's target is 1 − smoothing for its own class, and the other classes share the rest.
    """
    centre, spread = scores.mean(), scores.std() or 1.0
    scores, rows = (scores - centre) / spread, np.arange(len(truth))
    classes = max(scores.shape[1], 2)
    targets = np.repeat(smoothing[:, None] / (classes - 1), classes, axis=1)
    targets[rows, truth] = 1 - smoothing

    def log_loss(line: Vector) -> tuple[float, list[float]]:
        logits = by_class(line[0] * scores + line[1])
        logs = log_probabilities(logits)
        slopes = (np.exp(logs) - targets) * scipy.special.expit(-logits)
        slopes = slopes if scores.shape[1] > 1 else np.diff(slopes)
        gradient = [row_weights @ (slopes * scores).sum(axis=1), row_weights @ slopes.sum(axis=1)]
        return -row_weights @ (targets * logs).sum(axis=1), gradient

    slope, offset = scipy.optimize.minimize(
        log_loss, [1, 0], jac=True, method="L-BFGS-B", bounds=[(0, None), (None, None)], tol=1e-12
    ).x
    return float(slope / spread), float(offset - slope * centre / spread)


def by_class(logits: Array) -> Array:
    """Return a column for each class. A single column is for the second and against the first."""
    return np.hstack([-logits, logits]) if logits.shape[1] == 1 else logits


def log_probabilities(logits: Array) -> Array:
    """Return the logarithms of each row's sigmoids, once these are divided by their sum."""
    logs: Array = scipy.special.log_softmax(scipy.special.log_expit(logits), axis=1)
    return logs
