"""This module minimises the model of a proximal Newton step, which is a quadratic plus a norm:

    q(z) = g·(z − w) + ½(z − w)ᵀH(z − w) + Σ thresholdⱼ·|zⱼ|.

While no weight changes its sign, q is a quadratic in those that are not 0. Such a choice of signs
is a *face*. Both methods here take Newton steps on a face, and stop each weight that would cross 0
at exactly 0. They differ in what they know of H.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Steps
from streamsvm.solvers import cholesky
from streamsvm.system.arrays import Array, Vector

Product = Callable[[Vector], Steps[Vector]]  # It multiplies a vector by H.

_MOST_FACTORS, _SWEEPS = 20, 4  # The sweeps of coordinate descent come before each factor.
_EXPLICIT_REDUCTION = 1e-3
_MOST_PRODUCTS = 150
_LEAST_ON_A_FACE = 3  # products
_LENGTHS = 1.0, 0.5, 0.1, 0.01, 1e-4  # to try along a step that crosses 0


class Quadratic(NamedTuple):
    """This has q's terms except for H, of which it has the diagonal or an estimate of that."""

    w: Vector
    gradient: Vector
    thresholds: Vector
    diagonal: Vector

    def least_slopes(self, z: Vector, gradient: Vector) -> Vector:
        """Return the shortest subgradient of q, given the gradient of its smooth part at z."""
        at_zero = gradient - np.clip(gradient, -self.thresholds, self.thresholds)
        return np.where(z == 0, at_zero, gradient + np.copysign(self.thresholds, z))

    def error(self, slopes: Vector) -> float:
        """Return the length of some slopes, in a norm that the scales of columns do not change."""
        return float(np.sqrt(slopes @ (slopes / self.diagonal)))

    def first_error(self) -> float:
        return self.error(self.least_slopes(self.w, self.gradient))

    def rise(self, z: Vector, gradient: Vector, target: Vector, change: Vector) -> float:
        """Return q(target) − q(z), given the gradient at z and its change on the way."""
        smooth = (gradient + change / 2) @ (target - z)
        return float(smooth + self.thresholds @ (np.abs(target) - np.abs(z)))


class Minimum(NamedTuple):
    z: Vector
    decrease: float  # q(w) − q(z)

    @classmethod
    def at(cls, q: Quadratic, z: Vector, gradient: Vector) -> "Minimum":
        return cls(z, -q.rise(q.w, q.gradient, z, gradient - q.gradient))


def minimise_with_matrix(q: Quadratic, matrix: Array) -> Minimum:
    """Let coordinate descent choose a face, and a Cholesky factor give the step on it, in turns.

    Coordinate descent alone would crawl where columns are nearly parallel.
    """
    z, gradient, target = q.w.copy(), q.gradient.copy(), _EXPLICIT_REDUCTION * q.first_error()
    for _ in range(_MOST_FACTORS):
        _descend(matrix, q.thresholds, z, gradient)
        free = np.flatnonzero((z != 0) | (q.thresholds == 0))
        face, slopes = matrix[np.ix_(free, free)], q.least_slopes(z, gradient)[free]
        step = cholesky.solve(cholesky.factor(face, face.diagonal().copy()), -slopes)
        z[free] = _along_bent_path(face, z[free], slopes, step, q.thresholds[free] > 0)
        gradient = q.gradient + matrix @ (z - q.w)
        if z[free].all() and q.error(q.least_slopes(z, gradient)) <= target:
            break
    return Minimum.at(q, z, gradient)


@jit
def _descend(matrix: Array, thresholds: Vector, z: Vector, gradient: Vector) -> None:
    """Minimise over one weight after another, and keep the gradient up to date."""
    for _ in range(_SWEEPS):
        for j in range(len(z)):
            row = matrix[j]
            pull = row[j] * z[j] - gradient[j]
            best = (pull - min(max(pull, -thresholds[j]), thresholds[j])) / row[j]
            move, z[j] = best - z[j], best
            if move != 0:
                for k in range(len(z)):
                    gradient[k] += move * row[k]


def _along_bent_path(
    matrix: Array, z: Vector, slopes: Vector, step: Vector, stops: Array
) -> Vector:
    """Return the first minimum along a step on a face, on which each weight `stops` at 0."""
    crossing = np.flatnonzero(stops & (z * step < 0))
    ends = -z[crossing] / step[crossing]
    order, change, covered = np.argsort(ends, kind="stable"), matrix @ step, 0.0
    for j, end in zip((*crossing[order], None), (*ends[order], np.inf), strict=True):
        slope, curvature = slopes @ step, step @ change
        if not slope < 0 < curvature:
            break
        length = min(-slope / curvature, end - covered)
        z, slopes = z + length * step, slopes + length * change
        if length < end - covered:
            break
        change = change - step[j] * matrix[j]
        z[j], step[j], covered = 0.0, 0.0, end
    return z


def minimise_with_products(
    q: Quadratic, times: Product, is_close: Callable[[Vector], bool]
) -> Steps[Minimum]:
    """Run conjugate gradients on one face after another, until the slopes are close to 0.

    A face has the weights that are not 0, and those that would gain from leaving 0.
    """
    z, gradient, left = q.w, q.gradient, _MOST_PRODUCTS
    while left > 0 and not is_close(slopes := q.least_slopes(z, gradient)):
        signs = np.sign(np.where(z == 0, -slopes, z)) * (q.thresholds > 0)
        step, change, products = yield from _on_face(q, times, is_close, z, signs, slopes, left)
        left -= products
        for length in _LENGTHS:
            target, moved = z + length * step, length * change
            if (has_crossed := signs * target < 0).any():
                target[has_crossed] = 0
                moved, left = (yield from times(target - z)), left - 1
            if q.rise(z, gradient, target, moved) < 0:
                z, gradient = target, gradient + moved
                break
        else:
            break
    return Minimum.at(q, z, gradient)


def _on_face(
    q: Quadratic,
    times: Product,
    is_close: Callable[[Vector], bool],
    z: Vector,
    signs: Vector,
    slopes: Vector,
    most: int,
) -> Steps[tuple[Vector, Vector, int]]:
    """Return a step on a face, the change of the gradient along it, and the products it took.

    The search ends early once the weights that have crossed 0 are a larger error than the slopes.
    """
    is_free = (signs != 0) | (q.thresholds == 0)
    step, change, direction = np.zeros(len(z)), np.zeros(len(z)), -slopes / q.diagonal
    norm = q.error(slopes) ** 2
    for count in range(1, most + 1):
        product = yield from times(direction)
        if not (curvature := direction @ product) > 0:
            break
        step += norm / curvature * direction
        change += norm / curvature * product
        residual = (slopes + change) * is_free
        before, norm = norm, q.error(residual) ** 2
        crossed = q.diagonal @ np.minimum(signs * (z + step), 0) ** 2
        if is_close(residual) or (count >= _LEAST_ON_A_FACE and crossed > norm):
            break
        direction = norm / before * direction - residual / q.diagonal
    return step, change, count
