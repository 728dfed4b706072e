"""This is Algorithm 2.1 of Chapelle: Newton's method on β, here for any loss.

It minimises equation 2.13. With each row's α = −cost·loss′ and h = cost·loss″, a full step ends
where

    β = yα                                     for the rows that have no curvature, and
    (K + diag(1/h))·β + b = f + yα/h           for the others, the set S,

where f has the present scores. That is equation 2.17 for the squared hinge and 2.19 for the Huber
loss. The intercept of Appendix 2.B adds Σβ = 0, or Σβ = b if it is penalized. It is eliminated by a
second right-hand side, so that the matrix stays positive definite.

As in the paper, the problem is first solved on half the rows, recursively, which keeps S near its
final size. The squared hinge takes full steps, and the other losses search the line.

Departures from the paper:

- The squared hinge searches the line too, once full steps have failed to settle.
- A half is every other row and not the first half, so that it spans the whole store.

A step takes at most three passes, which compute only the columns of support vectors. The memory is
the matrix of S, and vectors of length n.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from streamsvm.engine.operations import Needs, Steps
from streamsvm.problem.certificate import Candidate
from streamsvm.problem.kernel import KernelObjective
from streamsvm.problem.kernel_matrix import KernelMatrix
from streamsvm.problem.losses import PowerHinge
from streamsvm.reporting.errors import InputError
from streamsvm.solvers.kernel.smoothing import Point, Smoothing, search, vector_needs
from streamsvm.solvers.solver import KernelContext, Patience, Step
from streamsvm.system.arrays import Array, Vector
from streamsvm.system.threads import blas_threads

SMALLEST_SAMPLE = 1000
# A sample is done once a step promises less than this share of its objective.
_SAMPLE_DECREASE = 0.05
_MOST_SAMPLE_STEPS = 6
_MOST_FULL_STEPS = 15
_SMALL_DECREASE = 0.3  # as a share of the dual's increase from new multipliers
_NARROWING = 0.4
_LEAST_CURVATURE = 1e-12  # A row is in S if h times the mean of K's diagonal is above this.
# These multiples of K's diagonal are added in turn, until the matrix is definite despite rounding.
_RIDGES = 1e-13, 1e-10, 1e-7, 1e-4, 1e-1


@dataclass(frozen=True)
class KernelNewtonState:
    point: Point  # whose image is known for the sample
    smoothing: Smoothing
    stride: int = 1  # between the rows of the sample
    steps: int = 0  # on this sample


@dataclass(frozen=True)
class KernelNewton:
    """This is the kernel method `newton`."""

    matrix: KernelMatrix
    most_rows: int  # in S
    threads: int
    # This is called with the size of an S that is too large, and may raise.
    on_too_many_rows: Callable[[int], None]

    state_type = KernelNewtonState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        return vector_needs(dimension)

    def init(self, context: KernelContext, start: Vector | None) -> Steps[KernelNewtonState]:
        objective, stride = (yield from context.problem.load_objective()), 1
        while start is None and context.extent.rows > stride * SMALLEST_SAMPLE:
            stride *= 2
        w = context.zeros() if start is None else start
        point = yield from Point.of(self.matrix, w, objective.costs > 0)
        return KernelNewtonState(point, Smoothing.first(objective, point.w), stride)

    def weights(self, state: KernelNewtonState) -> Vector:
        return state.point.w

    def step(
        self, context: KernelContext, state: KernelNewtonState
    ) -> Steps[Step[KernelNewtonState]]:
        problem, point = context.problem, state.point
        objective = (yield from problem.load_objective()).sampled(state.stride)
        alpha, h = state.smoothing.derivatives(objective, objective.margins(point.image))
        is_curved = h * np.mean(objective.lengths**2) > _LEAST_CURVATURE
        if (count := int(np.count_nonzero(is_curved))) > self.most_rows:
            self.on_too_many_rows(count)
            reached = Candidate(point.w, (yield from problem.objective(point.w)))
            return Step(state, reached, iterations=0, exceeds_memory=True)

        w = yield from self._full_step(objective, point, alpha, h, is_curved)
        dual = objective.feasible(objective.signs * w[:-1])
        image, dual_image = yield from self.matrix.images(
            [w, objective.weights_of(dual)], objective.costs > 0
        )
        full, bound = Point(w, image), objective.lower_bound(dual, dual_image)
        state, decrease = yield from _moved(objective, state, full)
        if state.stride > 1:  # A sample's α is feasible for all rows, so its bound counts.
            before, after = (objective.value(end.w, end.image) for end in (point, state.point))
            if (
                decrease <= _SAMPLE_DECREASE * min(before, after)
                or state.steps >= _MOST_SAMPLE_STEPS
            ):
                larger = (yield from problem.load_objective()).sampled(state.stride // 2)
                point = yield from Point.of(self.matrix, state.point.w, larger.costs > 0)
                state = KernelNewtonState(point, state.smoothing, state.stride // 2)
            return Step(state, lower_bound=bound)
        ends = (Candidate(end.w, objective.value(end.w, end.image)) for end in (full, state.point))
        return Step(
            _narrowed(objective, state, decrease), min(ends, key=lambda end: end.objective), bound
        )

    def _full_step(
        self,
        objective: KernelObjective,
        point: Point,
        alpha: Vector,
        h: Vector,
        is_curved: Array,
    ) -> Steps[Vector]:
        """Return the weights at which a full Newton step ends, by the system given at the top."""
        beta, b, intercept = (
            objective.signs * alpha * ~is_curved,
            point.w[-1],
            objective.binary.intercept,
        )
        solutions = np.zeros((2, 0))  # β on S at b = 0, and its fall for each unit of b
        if is_curved.any():
            (known_part,) = yield from self.matrix.images([np.append(beta, 0)], is_curved)
            inverse_h = 1 / h[is_curved]
            rhs = (point.image[:-1] + b - known_part[:-1])[is_curved]
            rhs += inverse_h * (objective.signs * alpha)[is_curved]
            for share in _RIDGES:  # A ridge pulls towards the present β, so it moves no optimum.
                ridge = share * objective.lengths[is_curved] ** 2
                sides = np.stack([rhs + ridge * point.w[:-1][is_curved], np.ones(len(rhs))])
                matrix = yield from self.matrix.lower_triangle(is_curved)
                solutions = self._solved(matrix, inverse_h + ridge, sides)
                del matrix
                if solutions.size:
                    break
            else:
                raise InputError(
                    "Rounding has left the kernel matrix indefinite. "
                    "Pass --scale max-abs, or lower --gamma or --degree."
                )
        total, fall = solutions.sum(axis=1) + np.array([beta.sum(), intercept == "penalized"])
        b = 0.0 if intercept == "none" else total / fall if fall else b + total
        beta[is_curved] = solutions[0] - b * solutions[1]
        return np.append(beta, b)

    def _solved(self, lower: Array, diagonal: Vector, sides: Array) -> Array:
        """Solve for each of `sides`, and overwrite `lower`. The result is empty if indefinite."""
        lower[np.diag_indices(len(lower))] += diagonal
        with blas_threads(self.threads):
            try:
                factor = scipy.linalg.cho_factor(lower.T, overwrite_a=True, check_finite=False)
            except scipy.linalg.LinAlgError:
                return np.zeros((2, 0))
        solutions: Array = scipy.linalg.cho_solve(factor, sides.T, check_finite=False).T
        return solutions


def _moved(
    objective: KernelObjective, state: KernelNewtonState, full: Point
) -> Steps[tuple[KernelNewtonState, float]]:
    """Move towards the full step, and also return the decrease that it promised."""
    direction, loss = full.moved(-1, state.point), objective.binary.loss
    length, slope = yield from search(objective, state.smoothing, state.point, direction)
    is_trusted = isinstance(loss, PowerHinge) and loss.p == 2 and state.steps < _MOST_FULL_STEPS
    point = full if is_trusted or length >= 1 else state.point.moved(length, direction)
    return replace(state, point=point, steps=state.steps + 1), -0.5 * slope


def _narrowed(
    objective: KernelObjective, state: KernelNewtonState, decrease: float
) -> KernelNewtonState:
    """Narrow the smoothing once a step's decrease is small beside what new multipliers give."""
    smoothing, margins = state.smoothing, objective.margins(state.point.image)
    alpha, _ = smoothing.derivatives(objective, margins)
    if decrease > _SMALL_DECREASE * smoothing.dual_increase(alpha):
        return state
    return replace(state, smoothing=smoothing.narrowed(objective, alpha, _NARROWING))
