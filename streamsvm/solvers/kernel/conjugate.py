"""This is Algorithm 2.2 of Chapelle: conjugate gradients on β, preconditioned by K.

The gradient of equation 2.13 is K·g, for g = β − yα with α = −cost·loss′. Preconditioning leaves g.
Its image is Kβ − K·yα, so a step needs only the columns of the support vectors, and that product
gives the bound of α as well. The images of the direction and of β follow from it by updates, and
are computed afresh before their rounding could show in the objective.

Departures from the paper:

- The update is Polak and Ribière's, which restarts by itself when the support vectors change.
- The intercept is one more coordinate.

A step takes one pass, and now and then two. The memory is only vectors of length n.
"""

from dataclasses import dataclass

import numpy as np

from streamsvm.engine.operations import Needs, Steps
from streamsvm.problem.certificate import Candidate
from streamsvm.problem.kernel_matrix import KernelMatrix
from streamsvm.solvers.kernel.smoothing import Point, Smoothing, search, vector_needs
from streamsvm.solvers.solver import LONG_PATIENCE, KernelContext, Step
from streamsvm.system.arrays import Vector

_MOST_DRIFT = 100.0
_SMALL_GRADIENT = 1.0  # as a share of the dual's increase from new multipliers
_NARROWING = 0.9


@dataclass(frozen=True)
class KernelCGState:
    point: Point
    smoothing: Smoothing
    drift: float = 1.0  # the image's rounding error, in units of that of one product
    direction: Point | None = None  # the last one, unless the objective has changed since
    gradient: Point | None = None
    direction_drift: float = 0.0


@dataclass(frozen=True)
class KernelCG:
    """This is the kernel method `cg`."""

    matrix: KernelMatrix

    state_type = KernelCGState
    state_version = 1
    patience = LONG_PATIENCE

    def needs(self, dimension: int) -> Needs:
        return vector_needs(dimension)

    def init(self, context: KernelContext, start: Vector | None) -> Steps[KernelCGState]:
        objective = yield from context.problem.load_objective()
        w = context.zeros() if start is None else start
        point = yield from Point.of(self.matrix, w, objective.costs > 0)
        return KernelCGState(point, Smoothing.first(objective, point.w))

    def weights(self, state: KernelCGState) -> Vector:
        return state.point.w

    def step(self, context: KernelContext, state: KernelCGState) -> Steps[Step[KernelCGState]]:
        objective, point, smoothing = (
            (yield from context.problem.load_objective()),
            state.point,
            state.smoothing,
        )
        is_counted, margins = objective.costs > 0, objective.margins(point.image)
        alpha, _ = smoothing.derivatives(objective, margins)
        dual_weights, dual = objective.weights_of(alpha), objective.feasible(alpha)
        images = yield from self.matrix.images(
            [dual_weights, objective.weights_of(dual)], is_counted
        )
        bound, penalized = objective.lower_bound(dual, images[1]), objective.binary.penalty.gradient
        gradient = Point(penalized(point.w) - dual_weights, penalized(point.image) - images[0])
        sqnorm = float(gradient.w @ gradient.image)

        direction, direction_drift = Point(-gradient.w, -gradient.image), state.drift + 1
        if state.direction and state.gradient:
            before = float(state.gradient.w @ state.gradient.image)
            polak_ribiere = (sqnorm - float(gradient.w @ state.gradient.image)) / (before or np.inf)
            direction = direction.moved(max(polak_ribiere, 0.0), state.direction)
            direction_drift += max(polak_ribiere, 0.0) * state.direction_drift
        length, _ = yield from search(objective, smoothing, point, direction)
        if (drift := state.drift + length * direction_drift) > _MOST_DRIFT:
            images = yield from self.matrix.images([point.w, direction.w], is_counted)
            point, direction = Point(point.w, images[0]), Point(direction.w, images[1])
            length, _ = yield from search(objective, smoothing, point, direction)
            drift, direction_drift = 1.0, 0.0
        point = point.moved(length, direction)

        following = KernelCGState(point, smoothing, drift)
        if sqnorm / 2 <= _SMALL_GRADIENT * smoothing.dual_increase(alpha):
            following = KernelCGState(
                point, smoothing.narrowed(objective, alpha, _NARROWING), drift
            )
        elif length:
            following = KernelCGState(point, smoothing, drift, direction, gradient, direction_drift)
        return Step(following, Candidate(point.w, objective.value(point.w, point.image)), bound)
