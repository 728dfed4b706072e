"""Scores as probabilities, whose likeliest class is always the predicted one.

Each class's score goes through a sigmoid, and a row's chances are divided by their sum. All classes
share one slope and one offset, which maximise the likelihood of held-out rows. For two classes that
is Platt's method (1999). For more it keeps the order of the scores, and it includes the softmax
with a temperature, as the offset falls.
"""

import logging
from typing import NamedTuple

import numpy as np
import scipy

from streamsvm.models.header import Calibration, Header
from streamsvm.system.arrays import Array, Vector

logger = logging.getLogger(__name__)

OPTIMIZER_BYTES = 25 * 2**20  # scipy.optimize, from the first fit until the process ends

_SAMPLED_ROWS, _SAMPLED_SCORES, _LEAST_ROWS = 2**15, 2**17, 16  # Up to twice as many are kept.
_FIT_COPIES = 8  # of a sample, while it is fitted
_LEAD = 1e-6  # of a predicted class over those that it is levelled with. float32 can still tell it.


class Sigmoids(NamedTuple):
    """The chance of a class against the rest is 1 / (1 + exp(−slope·score − offset))."""

    slopes: list[float]
    offsets: list[float]

    @classmethod
    def exact(cls, outputs: int) -> "Sigmoids":
        """Those of the logistic loss."""
        return cls([1.0] * outputs, [0.0] * outputs)

    def probabilities(self, scores: Array, chosen: Array) -> Array:
        """Return a column for each class, from the scores and the place of each row's class."""
        chances: Array = np.exp(_log_chances(_by_class(scores * self.slopes + self.offsets)))
        rows = np.flatnonzero(chances.argmax(axis=1) != chosen)
        chances[rows] = _levelled(chances[rows], chosen[rows])
        return chances


class ScoreSample:
    """Held-out rows' scores, in bounded memory. Of two classes, a rare one keeps all its rows."""

    def __init__(self, outputs: int) -> None:
        quota = min(max(_SAMPLED_SCORES // outputs, _LEAST_ROWS), _SAMPLED_ROWS)
        self._strata = [_Thinned(quota, outputs) for _ in range(1 if outputs > 1 else 2)]
        self._is_seen = np.zeros(max(outputs, 2), bool)
        self.bytes = len(self._strata) * 2 * quota * 8 * (outputs + 2)
        self.fitting_bytes = _FIT_COPIES * self.bytes

    def add(self, scores: Array, truth: Array, weights: Vector | None) -> None:
        rows = np.column_stack([scores, truth, np.ones(len(truth)) if weights is None else weights])
        rows = rows[rows[:, -1] > 0]
        self._is_seen[rows[:, -2].astype(np.intp)] = True
        for place, stratum in enumerate(self._strata):
            stratum.add(rows if len(self._strata) == 1 else rows[rows[:, -2] == place])

    def fitted(self) -> Calibration | None:
        """The `calibration` of a model, unless a class had no scores."""
        if not self._is_seen.all():
            return None
        rows = np.vstack([stratum.kept for stratum in self._strata])
        scores, truth = rows[:, :-2], rows[:, -2].astype(np.intp)
        weights = np.concatenate([stratum.weights() for stratum in self._strata])
        # Platt's soft targets keep the slope finite. Small weights must not make them softer.
        total, seen = weights.sum(), sum(stratum.seen for stratum in self._strata)
        counts = [it.weight / total * max(total, seen) for it in self._strata]
        doubts = np.repeat(1 / (np.array(counts) + 2), [len(it.kept) for it in self._strata])
        slope, offset = _fit(scores, truth, weights / total, doubts)
        return Calibration(slopes=[slope] * scores.shape[1], offsets=[offset] * scores.shape[1])


def attach(calibration: Calibration | None, meta: Header) -> None:
    if calibration:
        meta["calibration"] = calibration
    else:
        logger.warning("The held-out rows lack a class, so the model gets no probabilities.")


class _Thinned:
    """It keeps every so many rows of a stream. A row has its scores, its class and its weight."""

    def __init__(self, quota: int, outputs: int) -> None:
        self._quota, self._stride = quota, 1
        self.kept, self.seen, self.weight = np.zeros((0, outputs + 2)), 0, 0.0

    def add(self, rows: Array) -> None:
        if len(picked := rows[-self.seen % self._stride :: self._stride]):
            self.kept = np.vstack([self.kept, picked])
        self.seen, self.weight = self.seen + len(rows), self.weight + float(rows[:, -1].sum())
        while len(self.kept) > 2 * self._quota:
            self.kept, self._stride = self.kept[::2].copy(), 2 * self._stride

    def weights(self) -> Vector:
        """Return those of the kept rows, scaled to stand for all that were seen."""
        weights: Vector = self.kept[:, -1] / self.kept[:, -1].sum() * self.weight
        return weights


def _fit(scores: Array, truth: Array, weights: Vector, doubts: Vector) -> tuple[float, float]:
    """A row's target leaves its doubt to the other classes. The slope is never negative."""
    centre, spread = scores.mean(), scores.std() or 1.0
    scores, rows = (scores - centre) / spread, np.arange(len(truth))
    classes = max(scores.shape[1], 2)
    targets = np.repeat(doubts[:, None] / (classes - 1), classes, axis=1)
    targets[rows, truth] = 1 - doubts

    def log_loss(line: Vector) -> tuple[float, list[float]]:
        odds = _by_class(line[0] * scores + line[1])
        logs = _log_chances(odds)
        slopes = (np.exp(logs) - targets) * scipy.special.expit(-odds)
        slopes = slopes if scores.shape[1] > 1 else np.diff(slopes)
        gradient = [weights @ (slopes * scores).sum(axis=1), weights @ slopes.sum(axis=1)]
        return -weights @ (targets * logs).sum(axis=1), gradient

    slope, offset = scipy.optimize.minimize(
        log_loss, [1, 0], jac=True, method="L-BFGS-B", bounds=[(0, None), (None, None)], tol=1e-12
    ).x
    return float(slope / spread), float(offset - slope * centre / spread)


def _by_class(odds: Array) -> Array:
    """The one score of two classes speaks for the second, and against the first."""
    return np.hstack([-odds, odds]) if odds.shape[1] == 1 else odds


def _log_chances(odds: Array) -> Array:
    logs: Array = scipy.special.log_softmax(scipy.special.log_expit(odds), axis=1)
    return logs


def _levelled(chances: Array, chosen: Array) -> Array:
    """Return the nearest chances, in relative entropy, by which the chosen class is the likeliest.

    It shares one level with the classes that would stay above it, and then gets a slight lead.
    """
    rows = np.arange(len(chosen))
    own = chances[rows, chosen]
    chances[rows, chosen] = np.inf
    ranked = np.sort(chances, axis=1)[:, ::-1]
    ranked[:, 0] = own
    level = (ranked.cumsum(axis=1) / np.arange(1, ranked.shape[1] + 1)).max(axis=1)
    chances = np.minimum(chances, level[:, None])
    chances[rows, chosen] += _LEAD * (level + own)  # The lead keeps such rows in their order.
    levelled: Array = chances / chances.sum(axis=1, keepdims=True)
    return levelled
