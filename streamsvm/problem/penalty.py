"""This module has the penalty on the weights, which also decides how the intercept is treated.

A weight vector has one row of weights for each output, and each row ends with its intercept.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamsvm.options import Intercept, Objective
from streamsvm.system.arrays import Array, Vector

_MOST_ITERATIONS = 50


class Penalty(Protocol):
    """A penalty is the part of the objective that depends on the weights alone."""

    @property
    def intercept(self) -> Intercept: ...

    def value(self, w: Vector) -> float: ...

    def gradient(self, w: Vector) -> Vector:
        """Return the gradient of the penalty's quadratic part."""

    def project(self, direction: Vector) -> Vector:
        """Return the direction without the intercepts, if they are fixed at 0."""

    def bound(self, dual_term: float, image: Vector) -> float:
        """Return the dual objective of a point α: its dual term minus the penalty's conjugate.

        `image` is Σ αᵢyᵢxᵢ. The penalty may scale α down, where that gives a better bound.
        """


@dataclass(frozen=True)
class L2:
    """The penalty is ½‖w‖², which includes the intercepts only if they are penalized."""

    intercept: Intercept
    outputs: int = 1

    def value(self, w: Vector) -> float:
        return 0.5 * float(w @ self.gradient(w))

    def gradient(self, w: Vector) -> Vector:
        return w if self.intercept == "penalized" else self._without_intercepts(w)

    def project(self, direction: Vector) -> Vector:
        return self._without_intercepts(direction) if self.intercept == "none" else direction

    def bound(self, dual_term: float, image: Vector) -> float:
        return quadratic_bound(dual_term, self.value(image))  # ½‖·‖² is its own conjugate.

    def _without_intercepts(self, w: Vector) -> Vector:
        w = w.copy()
        w.reshape(self.outputs, -1)[:, -1] = 0
        return w


@dataclass(frozen=True)
class ElasticNet:
    """The penalty is r·‖w‖₁ + (1 − r)·½‖w‖², on the same weights as `ridge`.

    A weight is 0 at the optimum if its entry v of the image is within the *threshold* r. The
    conjugate is Σ max(|v| − r, 0)² / (2·(1 − r)). At r = 1 that is infinite, unless α is scaled
    down until every entry is within its threshold.
    """

    ridge: L2
    ratio: float  # r
    discounts: Vector | None = None  # These lower each feature's threshold. See `SparseRounding`.

    @property
    def intercept(self) -> Intercept:
        return self.ridge.intercept

    def value(self, w: Vector) -> float:
        lasso = float(self.thresholds(len(w)) @ np.abs(w))
        return lasso + (1 - self.ratio) * self.ridge.value(w)

    def gradient(self, w: Vector) -> Vector:
        return (1 - self.ratio) * self.ridge.gradient(w)

    def project(self, direction: Vector) -> Vector:
        return self.ridge.project(direction)

    def thresholds(self, size: int) -> Vector:
        """Return the factor of each weight's magnitude, for weight vectors of this size."""
        thresholds = self.ridge.gradient(np.full(size, self.ratio))
        if self.discounts is not None:
            thresholds.reshape(self.ridge.outputs, -1)[:, :-1] -= self.discounts
        return thresholds

    def bound(self, dual_term: float, image: Vector) -> float:
        sizes, thresholds = np.abs(self.ridge.gradient(image)), self.thresholds(len(image))
        beyond = np.flatnonzero(~(sizes <= thresholds))  # This includes NaN.
        sizes, thresholds = sizes[beyond], thresholds[beyond]
        if dual_term <= 0 or (self.ratio == 1 and (thresholds < 0).any()):
            return 0.0
        if self.ratio == 1:
            return dual_term * float((thresholds / sizes).min(initial=1))
        return _best_scaled(dual_term, sizes, thresholds, 1 - self.ratio)


def _best_scaled(dual_term: float, sizes: Array, thresholds: Array, curvature: float) -> float:
    """Return the largest θ·dual_term − Σ max(θ·size − threshold, 0)² / (2·curvature), for θ ≤ 1.

    The slope is concave and piecewise linear, so Newton's method descends from 1 to its root.
    """
    scale, excess = 1.0, sizes - thresholds
    for _ in range(_MOST_ITERATIONS):
        steepness, slope = sizes**2 @ (excess > 0), curvature * dual_term - sizes @ excess
        if not slope < 0 or (lower := max(scale + slope / steepness, 0.0)) == scale:
            break
        scale, excess = lower, np.maximum(lower * sizes - thresholds, 0)
    return max(float(scale * dual_term - excess @ excess / (2 * curvature)), 0.0)


def quadratic_bound(dual_term: float, conjugate: float) -> float:
    """Return the largest θ·dual_term − θ²·conjugate for θ in [0, 1].

    Far from the optimum, scaling α down by θ gives a better bound, and never one below 0.
    """
    if dual_term <= 0:
        return 0.0
    scale = 1.0 if 2 * conjugate <= dual_term else dual_term / (2 * conjugate)
    return float(scale * dual_term - scale * scale * conjugate)


def penalty_of(objective: Objective, outputs: int = 1) -> Penalty:
    """Return the penalty of a problem that has `outputs` rows of weights."""
    ridge = L2(objective.intercept, outputs)
    return ElasticNet(ridge, objective.l1_ratio) if objective.l1_ratio else ridge
