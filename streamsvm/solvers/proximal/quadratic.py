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
from streamsvm.problem.penalty import ElasticNet
from streamsvm.solvers import cholesky
from streamsvm.system.arrays import Array, Vector

Product = Callable[[Vector], Steps[Vector]]  # It multiplies a vector by H.

_MOST_FACTORS, _SWEEPS = 40, 4  # The sweeps are those of coordinate descent, for a new face.
_SMALL_GAIN = 1e-3  # of a new face, as a share of the decrease so far
_LEAST_SPREAD = 1e-8  # as a share of a column's diagonal
_MOST_PRODUCTS = 150
_LEAST_ON_A_FACE = 2  # products
_LENGTHS = 1.0, 0.5, 0.1, 0.01, 1e-4  # to try along a step that crosses 0
_JUST_BEYOND = 1e-12  # the first 0, so that rounding leaves nothing of that weight


class Quadratic(NamedTuple):
    """This has q's terms except for H, of which it has the diagonal or an estimate of that."""

    w: Vector
    gradient: Vector
    thresholds: Vector
    diagonal: Vector

    @classmethod
    def at(cls, w: Vector, gradient: Vector, penalty: ElasticNet, diagonal: Vector) -> "Quadratic":
        """Return the model at w, given the gradient there without the penalty's part."""
        thresholds = np.maximum(penalty.thresholds(len(w)), 0)
        return cls(w, gradient + penalty.gradient(w), thresholds, diagonal)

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


class Means(NamedTuple):
    """These give each output's block of H a dominant part mmᵀ, which the diagonal misses.

    It is what columns that are not centred have in common. m is Xᵀh / √Σh, for the curvatures h.
    """

    values: Vector  # m
    outputs: Array  # of each weight

    @classmethod
    def of(cls, sums: Array, places: Array) -> "Means":
        """Take the stack Xᵀh, whose last column is Σh."""
        roots = np.sqrt(sums[:, -1:])
        values = np.divide(sums, roots, out=np.zeros(sums.shape), where=roots > 0)
        return cls(values.ravel()[places], places // sums.shape[1])

    def preconditioner(self, diagonal: Vector, is_free: Array) -> Callable[[Vector], Vector]:
        """Return the inverse of mmᵀ plus the rest of the diagonal, on the free weights."""
        inverse = is_free / np.maximum(diagonal - self.values**2, _LEAST_SPREAD * diagonal)
        scaled = inverse * self.values
        sizes = 1 + np.bincount(self.outputs, scaled * self.values)

        def solve(rhs: Vector) -> Vector:  # by the formula of Sherman and Morrison
            shares = np.bincount(self.outputs, scaled * rhs) / sizes
            solution: Vector = inverse * (rhs - self.values * shares[self.outputs])
            return solution

        return solve


class Minimum(NamedTuple):
    z: Vector
    decrease: float  # q(w) − q(z)

    @classmethod
    def at(cls, q: Quadratic, z: Vector, gradient: Vector) -> "Minimum":
        return cls(z, -q.rise(q.w, q.gradient, z, gradient - q.gradient))


def minimise_with_matrix(q: Quadratic, matrix: Array) -> Minimum:
    """Let coordinate descent choose a face, and a Cholesky factor give the step on it, in turns.

    Coordinate descent alone would crawl where columns are nearly parallel. It has its turn only at
    the minimum of a face, since it would otherwise bring back the weights that a step has stopped.
    """
    z, gradient, is_settled, before = q.w.copy(), q.gradient.copy(), True, 0.0
    for _ in range(_MOST_FACTORS):
        if is_settled:
            _descend(matrix, q.thresholds, z, gradient)
        free = np.flatnonzero((z != 0) | (q.thresholds == 0))
        face, slopes = matrix[np.ix_(free, free)], q.least_slopes(z, gradient)[free]
        step = cholesky.solve(cholesky.factor(face, face.diagonal().copy()), -slopes)
        z[free] = _along_bent_path(face, z[free], slopes, step, q.thresholds[free] > 0)
        gradient = q.gradient + matrix @ (z - q.w)
        if is_settled := bool(z[free][q.thresholds[free] > 0].all()):
            decrease, is_held = (
                Minimum.at(q, z, gradient).decrease,
                np.abs(gradient) <= q.thresholds,
            )
            if is_held[z == 0].all() or decrease - before <= _SMALL_GAIN * decrease:
                break
            before = decrease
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
    q: Quadratic, times: Product, means: Means, is_close: Callable[[Vector], bool]
) -> Steps[Minimum]:
    """Run conjugate gradients on one face after another, until the slopes are close to 0.

    A face has the weights that are not 0, and those that would gain from leaving 0.
    """
    z, gradient, left, is_held = q.w, q.gradient, _MOST_PRODUCTS, np.zeros(len(q.w), bool)
    while left > 0 and not is_close(slopes := q.least_slopes(z, gradient)):
        signs = np.sign(np.where(z == 0, -slopes, z)) * (q.thresholds > 0) * ~is_held
        face = _Face(z, signs, slopes, (signs != 0) | (q.thresholds == 0))
        step, change, products = yield from _on_face(q, times, means, is_close, face, left)
        left -= max(products, 1)
        # Where H is nearly singular, only a length that ends at the first 0 may be short enough.
        is_falling = (signs * step < 0) & (z != 0)
        first = float((-z[is_falling] / step[is_falling]).min(initial=1)) * (1 + _JUST_BEYOND)
        for length in sorted({*_LENGTHS, min(first, 1.0)}, reverse=True):
            target, moved = z + length * step, length * change
            if (has_crossed := signs * target < 0).any():
                target = _stopped(q, means, face, target, has_crossed)
                moved, left = (yield from times(target - z)), left - 1
            if q.rise(z, gradient, target, moved) < 0:
                z, gradient, is_held[:] = target, gradient + moved, False
                break
        else:  # The step may lean on weights that it moves from 0 to the wrong side.
            if not (is_wrong := (signs * step < 0) & (z == 0)).any():
                break
            is_held |= is_wrong
    return Minimum.at(q, z, gradient)


class _Face(NamedTuple):
    z: Vector
    signs: Vector  # that the weights must keep, or 0
    slopes: Vector
    is_free: Array


def _stopped(q: Quadratic, means: Means, face: _Face, target: Vector, has_crossed: Array) -> Vector:
    """Stop the weights that have crossed 0, and let the others make up for the mean score.

    H is far steeper along the means than elsewhere, so a change there would undo the step's gain.
    """
    lost = np.bincount(means.outputs, means.values * target * has_crossed)
    precondition = means.preconditioner(q.diagonal, face.is_free & ~has_crossed)
    target = target + precondition(means.values * lost[means.outputs])
    return np.where(has_crossed | (face.signs * target < 0), 0.0, target)


def _on_face(
    q: Quadratic,
    times: Product,
    means: Means,
    is_close: Callable[[Vector], bool],
    face: _Face,
    most: int,
) -> Steps[tuple[Vector, Vector, int]]:
    """Return a step on a face, the change of the gradient along it, and the products it took.

    The search ends early once the weights that have crossed 0 are a larger error than the slopes.
    """
    z, signs, slopes, is_free = face
    precondition, count = means.preconditioner(q.diagonal, is_free), 0
    step, change, direction = np.zeros(len(z)), np.zeros(len(z)), -precondition(slopes)
    norm = -slopes @ direction
    while count < most and norm > 0:
        product, count = (yield from times(direction)), count + 1
        if not (curvature := direction @ product) > 0:
            break
        step += norm / curvature * direction
        change += norm / curvature * product
        residual = (slopes + change) * is_free
        scaled = precondition(residual)
        before, norm = norm, residual @ scaled
        crossed = q.diagonal @ np.minimum(signs * (z + step), 0) ** 2
        if is_close(residual) or (count >= _LEAST_ON_A_FACE and crossed > norm):
            break
        direction = norm / before * direction - scaled
    return step, change, count
