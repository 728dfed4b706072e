"""Newton's method on a smoothing of the loss under which every row has some curvature.

The other Newton methods see only the rows near a corner of the loss. Where the data is separable
and C·‖x‖² is huge, those rows change at every step, and in the end their shortfalls are smaller
than rounding. Here the shortfall max(0, ξ) becomes the hyperbola (ξ + √(ξ² + ε²))/2, whose tail
acts as a barrier: it keeps rows strictly beyond the margin, with an α that is known to full
precision however small it is. The path of minima is followed as ε falls, and ε falls once a step
gains little beside the *slack*, the part of the gap that the smoothing causes.

It takes several times the steps of the others, but hardly more on one problem than on another.

Passes a step: 2; and see `newton_direction`. Memory: two row vectors.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from streamsvm.compiled import inline, jit, methods
from streamsvm.engine.operations import Block, Needs, Reduce, Scope, Steps
from streamsvm.problem.losses import Derivatives, Huber, Loss, PowerHinge
from streamsvm.solvers import newton_direction
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import CHANGE, MARGIN, Margins, derivatives
from streamsvm.solvers.newton_direction import Direction
from streamsvm.solvers.solver import Job, Patience, Step
from streamsvm.system.arrays import Vector

_FIRST_WIDTH, _LEAST_WIDTH, _NARROWING = 1.0, 1e-120, 1 / 3
_SMALL_GAIN = 0.03  # as a share of the slack
_SMALL_SLACK = 0.3  # as a share of the tolerance


@methods("descent", "curvature")
class Softened(NamedTuple):
    """A power of the shortfall, or Huber's loss if `half` is its half-width, on the hyperbola."""

    p: float
    half: float
    width: float  # ε

    def descent(self, margin: float) -> float:
        ramp, root = _hyperbola(1.0 + self.half - margin, self.width)
        return _slope_and_bend(self, ramp)[0] * (ramp / root)

    def curvature(self, margin: float) -> float:
        ramp, root = _hyperbola(1.0 + self.half - margin, self.width)
        slope, bend = _slope_and_bend(self, ramp)
        return bend * (ramp / root) ** 2 + slope * (self.width / root) ** 2 / (2 * root)


@inline
def _hyperbola(shortfall: float, width: float) -> tuple[float, float]:
    root = math.sqrt(shortfall * shortfall + width * width)
    return (root + shortfall if shortfall > 0 else width * width / (root - shortfall)) / 2, root


@inline
def _slope_and_bend(loss: Softened, shortfall: float) -> tuple[float, float]:
    if shortfall < 2 * loss.half:
        return shortfall / (2 * loss.half), 1 / (2 * loss.half)
    slope = loss.p * math.pow(shortfall, loss.p - 1)
    return slope, slope * (loss.p - 1) / shortfall


@dataclass(frozen=True)
class BarrierState:
    w: Vector
    width: float = _FIRST_WIDTH
    direction: Direction | None = None  # This and the rest describe w while products take passes.
    slack: float = 0.0
    objective: float = 0.0


@dataclass(frozen=True)
class Barrier:
    state_type = BarrierState
    state_version = 1
    patience = Patience(100)

    def needs(self, dimension: int) -> Needs:
        return newton_direction.needs(dimension, row_vectors=2)

    def init(self, job: Job, start: Vector | None) -> Steps[BarrierState]:
        """The path begins far from the optimum, so a saved model is of no use to it."""
        yield from ()
        return BarrierState(job.zeros())

    def weights(self, state: BarrierState) -> Vector:
        return state.w

    def step(self, job: Job, state: BarrierState) -> Steps[Step[BarrierState]]:
        step, loss = Step(state), _softened(job.problem.loss, state.width)
        if state.direction is not None:
            direction = yield from state.direction.refined(job, Scope.ALL_BLOCKS)
        else:
            totals = yield from _differentiate(job, loss, state.w)
            certifying = newton_direction.certificate(job, state.w, totals, Scope.ALL_BLOCKS)
            candidate, dual, bound, slack = yield from certifying
            step = Step(state, candidate, bound)
            state = replace(state, slack=slack, objective=candidate.objective)
            gradient = job.problem.penalty.gradient(state.w) - dual.image
            direction = yield from Direction.find(job, gradient, totals)
        if direction.solve is not None:
            return replace(step, state=replace(state, direction=direction), iterations=0)
        moved = yield from _move(job, loss, state, direction)
        return replace(step, state=moved, is_milestone=moved.width < state.width)


def _softened(loss: Loss, width: float) -> Derivatives:
    match loss:
        case PowerHinge(p):
            return Softened(p, 0.0, width)
        case Huber(half):
            return Softened(1.0, half, width)
    return loss


def _differentiate(job: Job, loss: Derivatives, w: Vector) -> Reduce:
    def visit(block: Block) -> None:
        margins = Margins.of(job.problem, block)
        block.write(MARGIN)[:] = margins.values
        alpha, h = derivatives(loss, margins.values, margins.costs)
        newton_direction.add_derivatives(job, block, margins, alpha, h)

    return Reduce(visit, {"w": w}, gather=newton_direction.gather(job), name="gradient")


def _move(
    job: Job, loss: Derivatives, state: BarrierState, direction: Direction
) -> Steps[BarrierState]:
    """Go to the minimum along the direction, and narrow the smoothing if little is left to gain."""

    def along(block: Block, length: float) -> tuple[float, float]:
        _, costs = job.problem.targets.of(block)
        return _along(loss, block.read(MARGIN), block.read(CHANGE), costs, length)

    line = Line(job.problem, state.w, direction.vector)
    yield from line.cache_changes()
    length = yield from line.minimise(along, direction.slope)
    gain = -0.5 * direction.slope * max(length, 1)
    narrows = gain <= _SMALL_GAIN * state.slack and state.width > _LEAST_WIDTH
    narrows &= state.slack > _SMALL_SLACK * job.tol * state.objective
    return BarrierState(state.w + length * direction.vector, state.width * _NARROWING**narrows)


@jit
def _along(
    loss: Derivatives, margins: Vector, changes: Vector, costs: Vector, length: float
) -> tuple[float, float]:
    slope = bend = 0.0
    for i in range(len(margins)):
        margin = margins[i] + length * changes[i]
        slope -= costs[i] * loss.descent(margin) * changes[i]
        bend += costs[i] * loss.curvature(margin) * changes[i] * changes[i]
    return slope, bend
