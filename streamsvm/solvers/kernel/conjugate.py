"""Algorithm 2.2: conjugate gradients on β, preconditioned by K.

The gradient is K·g, for g = β − yα with α = −cost·loss′. Preconditioning leaves g. Its image is
Kβ − K·yα, so a step needs only the columns of the support vectors, and that product gives the bound
of α as well. The images of the direction and of β follow from it, and are computed afresh before
their rounding could show in the objective.

Departures from the paper: the update is Polak and Ribière's, which restarts by itself when the
support vectors change. The offset is one more coordinate.

Passes a step: 1, and now and then 2. Memory: vectors of length n alone.
"""

from dataclasses import dataclass

import numpy as np

from streamsvm.engine.operations import Needs, Steps
from streamsvm.problem.certificate import Candidate
from streamsvm.problem.kernel import KernelProblem
from streamsvm.problem.kernel_matrix import KernelMatrix
from streamsvm.solvers.kernel.smoothing import Point, Smoothing, search, vector_needs
from streamsvm.solvers.solver import LONG_PATIENCE, JobOf, Step
from streamsvm.system.arrays import Vector

_MOST_DRIFT = 100.0
_SMALL_GRADIENT = 1.0  # as a share of the shift
_NARROWING = 0.9

Job = JobOf[KernelProblem]


@dataclass(frozen=True)
class ConjugateState:
    point: Point
    smoothing: Smoothing
    drift: float = 1.0  # how many times the rounding of one product the image may have gathered
    direction: Point | None = None  # the last, unless the objective has changed since
    gradient: Point | None = None
    direction_drift: float = 0.0


@dataclass(frozen=True)
class Conjugate:
    matrix: KernelMatrix

    state_type = ConjugateState
    state_version = 1
    patience = LONG_PATIENCE

    def needs(self, dimension: int) -> Needs:
        return vector_needs(dimension)

    def init(self, job: Job, start: Vector | None) -> Steps[ConjugateState]:
        terms = yield from job.problem.terms()
        w = job.zeros() if start is None else start
        point = yield from Point.of(self.matrix, w, terms.costs > 0)
        return ConjugateState(point, Smoothing.first(terms, point.w))

    def weights(self, state: ConjugateState) -> Vector:
        return state.point.w

    def step(self, job: Job, state: ConjugateState) -> Steps[Step[ConjugateState]]:
        terms, point, smoothing = (yield from job.problem.terms()), state.point, state.smoothing
        is_counted, margins = terms.costs > 0, terms.margins(point.image)
        alpha, _ = smoothing.derivatives(terms, margins)
        pull, dual = terms.weights_of(alpha), terms.feasible(alpha)
        images = yield from self.matrix.images([pull, terms.weights_of(dual)], is_counted)
        bound, penalized = terms.lower_bound(dual, images[1]), terms.binary.penalty.gradient
        gradient = Point(penalized(point.w) - pull, penalized(point.image) - images[0])
        sqnorm = float(gradient.w @ gradient.image)

        direction, direction_drift = Point(-gradient.w, -gradient.image), state.drift + 1
        if state.direction and state.gradient:
            before = float(state.gradient.w @ state.gradient.image)
            share = (sqnorm - float(gradient.w @ state.gradient.image)) / (before or np.inf)
            direction = direction.moved(max(share, 0.0), state.direction)
            direction_drift += max(share, 0.0) * state.direction_drift
        length, _ = yield from search(terms, smoothing, point, direction)
        if (drift := state.drift + length * direction_drift) > _MOST_DRIFT:
            images = yield from self.matrix.images([point.w, direction.w], is_counted)
            point, direction = Point(point.w, images[0]), Point(direction.w, images[1])
            length, _ = yield from search(terms, smoothing, point, direction)
            drift, direction_drift = 1.0, 0.0
        point = point.moved(length, direction)

        following = ConjugateState(point, smoothing, drift)
        if sqnorm / 2 <= _SMALL_GRADIENT * smoothing.shift(alpha):
            following = ConjugateState(point, smoothing.narrowed(terms, alpha, _NARROWING), drift)
        elif length:
            following = ConjugateState(
                point, smoothing, drift, direction, gradient, direction_drift
            )
        return Step(following, Candidate(point.w, terms.objective(point.w, point.image)), bound)
