"""Algorithm 2.1: Newton's method on β, for any loss.

With each row's α = −cost·loss′ and h = cost·loss″, a full step ends where

    β = yα                                     for the rows that have no curvature, and
    (K + diag(1/h))·β + b = f + yα/h           for the others, the set S,

where f has the present outputs. That is equation 2.17 for the squared hinge and 2.19 for the Huber
loss. The offset of Appendix 2.B adds Σβ = 0, or Σβ = b if it is penalized. It is eliminated by a
second right-hand side, so that the matrix stays positive definite.

The problem is first solved on half the rows, recursively, which keeps S near its final size.

As in the paper, the squared hinge takes full steps and the others search the line. Departures: it
searches too, once full steps have failed to settle. And a half is every other row, not the first.

Passes a step: at most 3. Only the columns of support vectors are computed. Memory: S's matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from streamsvm.engine.operations import Needs, Steps
from streamsvm.problem.certificate import Candidate
from streamsvm.problem.kernel import KernelProblem, Terms
from streamsvm.problem.kernel_matrix import KernelMatrix
from streamsvm.problem.losses import PowerHinge
from streamsvm.reporting.errors import InputError
from streamsvm.solvers.kernel.smoothing import Point, Smoothing, search, vector_needs
from streamsvm.solvers.solver import JobOf, Patience, Step
from streamsvm.system.arrays import Array, Vector
from streamsvm.system.threads import blas_threads

SMALLEST_SAMPLE = 1000
_SAMPLE_GAIN = 0.05  # A sample is done once a step promises less than this share of its objective.
_MOST_SAMPLE_STEPS = 6
_MOST_FULL_STEPS = 15
_SMALL_GAIN = 0.3  # as a share of the shift
_NARROWING = 0.4
_LEAST_CURVATURE = 1e-12  # times 1/K
_RIDGES = 1e-13, 1e-10, 1e-7, 1e-4, 1e-1  # times the diagonal, until rounding leaves K definite

Job = JobOf[KernelProblem]


@dataclass(frozen=True)
class KernelNewtonState:
    point: Point  # whose image is known for the sample
    smoothing: Smoothing
    stride: int = 1  # between the rows of the sample
    steps: int = 0  # on this sample


@dataclass(frozen=True)
class KernelNewton:
    matrix: KernelMatrix
    most_rows: int  # in S
    threads: int
    when_crowded: Callable[[int], None]  # It is told the size of a larger S, and may raise.

    state_type = KernelNewtonState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        return vector_needs(dimension)

    def init(self, job: Job, start: Vector | None) -> Steps[KernelNewtonState]:
        terms, stride = (yield from job.problem.terms()), 1
        while start is None and job.extent.rows > stride * SMALLEST_SAMPLE:
            stride *= 2
        w = job.zeros() if start is None else start
        point = yield from Point.of(self.matrix, w, terms.costs > 0)
        return KernelNewtonState(point, Smoothing.first(terms, point.w), stride)

    def weights(self, state: KernelNewtonState) -> Vector:
        return state.point.w

    def step(self, job: Job, state: KernelNewtonState) -> Steps[Step[KernelNewtonState]]:
        problem, point = job.problem, state.point
        terms = (yield from problem.terms()).sampled(state.stride)
        alpha, h = state.smoothing.derivatives(terms, terms.margins(point.image))
        is_curved = h * np.mean(terms.lengths**2) > _LEAST_CURVATURE
        if (count := int(np.count_nonzero(is_curved))) > self.most_rows:
            self.when_crowded(count)
            reached = Candidate(point.w, (yield from problem.objective(point.w)))
            return Step(state, reached, iterations=0, is_crowded=True)

        w = yield from self._full_step(terms, point, alpha, h, is_curved)
        dual = terms.feasible(terms.signs * w[:-1])
        image, dual_image = yield from self.matrix.images(
            [w, terms.weights_of(dual)], terms.costs > 0
        )
        full, bound = Point(w, image), terms.lower_bound(dual, dual_image)
        state, gain = yield from _moved(terms, state, full)
        if state.stride > 1:  # A sample's α is feasible for all rows, so its bound counts.
            before, after = (terms.objective(it.w, it.image) for it in (point, state.point))
            if gain <= _SAMPLE_GAIN * min(before, after) or state.steps >= _MOST_SAMPLE_STEPS:
                larger = (yield from problem.terms()).sampled(state.stride // 2)
                point = yield from Point.of(self.matrix, state.point.w, larger.costs > 0)
                state = KernelNewtonState(point, state.smoothing, state.stride // 2)
            return Step(state, lower_bound=bound)
        ends = (Candidate(it.w, terms.objective(it.w, it.image)) for it in (full, state.point))
        return Step(_narrowed(terms, state, gain), min(ends, key=lambda it: it.objective), bound)

    def _full_step(
        self,
        terms: Terms,
        point: Point,
        alpha: Vector,
        h: Vector,
        is_curved: Array,
    ) -> Steps[Vector]:
        beta, b, intercept = terms.signs * alpha * ~is_curved, point.w[-1], terms.binary.intercept
        responses = np.zeros((2, 0))  # of β on S: its value at b = 0, and its fall as b rises
        if is_curved.any():
            (pull,) = yield from self.matrix.images([np.append(beta, 0)], is_curved)
            give = 1 / h[is_curved]
            aims = (point.image[:-1] + b - pull[:-1])[is_curved]
            aims += give * (terms.signs * alpha)[is_curved]
            for share in _RIDGES:  # A ridge pulls towards the present β, so it moves no optimum.
                ridge = share * terms.lengths[is_curved] ** 2
                sides = np.stack([aims + ridge * point.w[:-1][is_curved], np.ones(len(aims))])
                matrix = yield from self.matrix.lower_triangle(is_curved)
                responses = self._solved(matrix, give + ridge, sides)
                del matrix
                if responses.size:
                    break
            else:
                raise InputError(
                    "Rounding has left the kernel matrix indefinite. "
                    "Pass --scale max-abs, or lower --gamma or --degree."
                )
        total, fall = responses.sum(axis=1) + np.array([beta.sum(), intercept == "penalized"])
        b = 0.0 if intercept == "none" else total / fall if fall else b + total
        beta[is_curved] = responses[0] - b * responses[1]
        return np.append(beta, b)

    def _solved(self, lower: Array, diagonal: Vector, sides: Array) -> Array:
        """Nothing, if the matrix is not definite. It is overwritten."""
        lower[np.diag_indices(len(lower))] += diagonal
        with blas_threads(self.threads):
            try:
                factor = scipy.linalg.cho_factor(lower.T, overwrite_a=True, check_finite=False)
            except scipy.linalg.LinAlgError:
                return np.zeros((2, 0))
        solutions: Array = scipy.linalg.cho_solve(factor, sides.T, check_finite=False).T
        return solutions


def _moved(
    terms: Terms, state: KernelNewtonState, full: Point
) -> Steps[tuple[KernelNewtonState, float]]:
    """With the gain that the full step promised."""
    direction, loss = full.moved(-1, state.point), terms.binary.loss
    length, slope = yield from search(terms, state.smoothing, state.point, direction)
    is_trusted = isinstance(loss, PowerHinge) and loss.p == 2 and state.steps < _MOST_FULL_STEPS
    point = full if is_trusted or length >= 1 else state.point.moved(length, direction)
    return replace(state, point=point, steps=state.steps + 1), -0.5 * slope


def _narrowed(terms: Terms, state: KernelNewtonState, gain: float) -> KernelNewtonState:
    """Once steps gain little beside what new multipliers would."""
    smoothing, margins = state.smoothing, terms.margins(state.point.image)
    alpha, _ = smoothing.derivatives(terms, margins)
    if gain > _SMALL_GAIN * smoothing.shift(alpha):
        return state
    return replace(state, smoothing=smoothing.narrowed(terms, alpha, _NARROWING))
