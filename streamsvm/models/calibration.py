"""Scores as probabilities: a sigmoid for each row of weights, fitted as Platt (1999) does."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from streamsvm.arrays import Array, Vector

logger = logging.getLogger(__name__)

_SAMPLED = 2**15  # scores of each side, shared among the classes
_LEAST_SAMPLED = 256
_MOST_STEPS = 100


class Sigmoids(NamedTuple):
    """The chance of a class against the rest is 1 / (1 + exp(−slope·score − offset))."""

    slopes: list[float]
    offsets: list[float]

    @classmethod
    def exact(cls, outputs: int) -> "Sigmoids":
        """Those of the logistic loss."""
        return cls([1.0] * outputs, [0.0] * outputs)

    def probabilities(self, scores: Array) -> Array:
        """A column for each class, from one for each row of weights. Each row sums to 1."""
        odds = scores * self.slopes + self.offsets
        logs = -np.logaddexp(0, np.hstack([odds, -odds]) if len(self.slopes) == 1 else -odds)
        chances: Array = np.exp(logs - logs.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        return chances


class ScoreSample:
    """Held-out scores, in bounded memory. Each side is thinned alone, so a rare class keeps all."""

    def __init__(self, outputs: int) -> None:
        quota = max(_SAMPLED // outputs, _LEAST_SAMPLED)
        self._sides = [(_Thinned(quota), _Thinned(quota)) for _ in range(outputs)]
        self.bytes = 2 * outputs * 2 * quota * 8

    def add(self, scores: Array, truth: Array) -> None:
        for k, (others, own) in enumerate(self._sides):
            is_own = truth == (k if len(self._sides) > 1 else 1)
            own.add(scores[is_own, k])
            others.add(scores[~is_own, k])

    def fitted(self) -> dict[str, Any] | None:
        """The `calibration` of a model, unless a class had no scores."""
        if not all(side.seen for sides in self._sides for side in sides):
            return None
        slopes, offsets = zip(*(_fit(*sides) for sides in self._sides), strict=True)
        return Sigmoids(list(slopes), list(offsets))._asdict()


def attach(calibration: dict[str, Any] | None, meta: dict[str, Any]) -> None:
    if calibration:
        meta["calibration"] = calibration
    else:
        logger.warning("The held-out rows lack a class, so the model gets no probabilities.")


class _Thinned:
    """Every so many values of a stream."""

    def __init__(self, quota: int) -> None:
        self._quota, self._stride = quota, 1
        self.kept, self.seen = np.zeros(0), 0

    def add(self, values: Vector) -> None:
        self.kept = np.append(self.kept, values[-self.seen % self._stride :: self._stride])
        self.seen += len(values)
        while len(self.kept) > 2 * self._quota:
            self.kept, self._stride = self.kept[::2].copy(), 2 * self._stride


def _fit(others: _Thinned, own: _Thinned) -> tuple[float, float]:
    """Newton's method on the likelihood. Platt's soft targets keep the slope finite."""

    def for_each_score(values: Iterable[float]) -> Vector:
        return np.repeat(list(values), [len(others.kept), len(own.kept)])

    scores = np.append(others.kept, own.kept)
    targets = for_each_score([1 / (others.seen + 2), (own.seen + 1) / (own.seen + 2)])
    weights = for_each_score(side.seen / max(len(side.kept), 1) for side in (others, own))
    centre, spread = scores.mean(), scores.std() or 1.0
    design = np.stack([(scores - centre) / spread, np.ones(len(scores))])

    def cost(line: Vector) -> float:
        odds = line @ design
        return float(weights @ (np.logaddexp(0, odds) - targets * odds))

    line = np.array([0.0, np.log((own.seen + 1) / (others.seen + 1))])
    for _ in range(_MOST_STEPS):
        chances = np.exp(-np.logaddexp(0, -line @ design))
        gradient = design @ (weights * (chances - targets))
        hessian = design * (weights * chances * (1 - chances)) @ design.T
        step, before = np.linalg.lstsq(hessian, gradient)[0], cost(line)
        if step @ gradient <= 1e-12 * before:
            break
        while cost(line - step) > before:
            step /= 2
        line -= step
    return float(line[0] / spread), float(line[1] - line[0] * centre / spread)
