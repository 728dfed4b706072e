"""This is Newton's method on a smoothing of the loss under which every row has some curvature.

It minimises ½‖w‖² + Σ costᵢ·loss(mᵢ) for any loss, and follows none of the papers.

The other Newton methods see only the rows near a corner of the loss. Where the data is separable
and C·‖x‖² is huge, those rows change at every step, and in the end their shortfalls ξ = 1 − m are
smaller than rounding. Here max(0, ξ) becomes the hyperbola

    (ξ + √(ξ² + ε²))/2,

whose tail acts as a barrier: it keeps rows strictly beyond the margin, with an α that is known to
full precision however small it is. The method follows the path of minima as ε falls. It lowers ε
once a step's decrease is small beside the *slack*, the part of the gap that the smoothing causes.
A loss of regression is the sum of two such shortfalls, one for each side of its tube.

It takes several times as many steps as the other Newton methods, but hardly more on one problem
than on another.

A step takes two passes, and the memory is two row vectors. `newton_direction` adds the passes and
the memory of the linear system.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from streamsvm.compiled import inline, jit, methods
from streamsvm.engine.operations import Block, Needs, Reduce, Scope, Steps
from streamsvm.problem.losses import Derivatives, Huber, Insensitive, Loss, PowerHinge
from streamsvm.solvers import newton_direction
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import CHANGE, MARGIN, Margins, derivatives
from streamsvm.solvers.newton_direction import Direction
from streamsvm.solvers.solver import BinaryContext, Patience, Step
from streamsvm.system.arrays import Vector

_FIRST_WIDTH, _LEAST_WIDTH, _NARROWING = 1.0, 1e-120, 1 / 3
_SMALL_DECREASE = 0.03  # as a share of the slack
_SMALL_SLACK = 0.3  # as a share of the tolerance


@methods("negative_slope", "curvature")
class SmoothedLoss(NamedTuple):
    """This is a power of the hinge, or the Huber loss, with the hyperbola as its shortfall."""

    p: float
    huber_width: float  # 0 for a power of the hinge
    width: float  # ε

    def negative_slope(self, margin: float) -> float:
        return _smoothed_derivatives(self, 1.0 + self.huber_width - margin)[0]

    def curvature(self, margin: float) -> float:
        return _smoothed_derivatives(self, 1.0 + self.huber_width - margin)[1]


@methods("negative_slope", "curvature")
class SmoothedTube(NamedTuple):
    """This is an ε-insensitive loss, whose two sides are each smoothed in that way."""

    side: SmoothedLoss
    epsilon: float  # the tube's half-width

    def negative_slope(self, margin: float) -> float:
        below = _smoothed_derivatives(self.side, -margin - self.epsilon)
        return below[0] - _smoothed_derivatives(self.side, margin - self.epsilon)[0]

    def curvature(self, margin: float) -> float:
        below = _smoothed_derivatives(self.side, -margin - self.epsilon)
        return below[1] + _smoothed_derivatives(self.side, margin - self.epsilon)[1]


@inline
def _smoothed_derivatives(loss: SmoothedLoss, shortfall: float) -> tuple[float, float]:
    """Return the first two derivatives of the smoothed loss with respect to a shortfall."""
    ramp, root = _hyperbola(shortfall, loss.width)
    slope, curvature = _loss_derivatives(loss, ramp)
    curvature = curvature * (ramp / root) ** 2 + slope * (loss.width / root) ** 2 / (2 * root)
    return slope * (ramp / root), curvature


@inline
def _hyperbola(shortfall: float, width: float) -> tuple[float, float]:
    """Return the smoothed shortfall, in a form that does not cancel, and √(ξ² + ε²)."""
    root = math.sqrt(shortfall * shortfall + width * width)
    return (root + shortfall if shortfall > 0 else width * width / (root - shortfall)) / 2, root


@inline
def _loss_derivatives(loss: SmoothedLoss, shortfall: float) -> tuple[float, float]:
    """Return the first two derivatives of the plain loss with respect to its shortfall."""
    if shortfall < 2 * loss.huber_width:
        return shortfall / (2 * loss.huber_width), 1 / (2 * loss.huber_width)
    slope = loss.p * math.pow(shortfall, loss.p - 1)
    return slope, slope * (loss.p - 1) / shortfall


@dataclass(frozen=True)
class BarrierState:
    w: Vector
    width: float = _FIRST_WIDTH
    # While conjugate gradients take passes of their own, these three fields describe w.
    direction: Direction | None = None
    slack: float = 0.0
    objective: float = 0.0


@dataclass(frozen=True)
class Barrier:
    """This is the solver `barrier`."""

    state_type = BarrierState
    state_version = 1
    patience = Patience(100)

    def needs(self, dimension: int) -> Needs:
        return newton_direction.needs(dimension, row_vectors=2)

    def init(self, context: BinaryContext, start: Vector | None) -> Steps[BarrierState]:
        """Start cold. The path begins far from the optimum, so a saved model is of no use."""
        yield from ()
        return BarrierState(context.origin())

    def weights(self, state: BarrierState) -> Vector:
        return state.w

    def step(self, context: BinaryContext, state: BarrierState) -> Steps[Step[BarrierState]]:
        step, width = Step(state), state.width * context.problem.margin_unit
        loss = _smoothed(context.problem.loss, width)
        if state.direction is not None:
            direction = yield from state.direction.refined(context, Scope.ALL_BLOCKS)
        else:
            totals = yield from _differentiate(context, loss, state.w)
            certifying = newton_direction.certificate(context, state.w, totals, Scope.ALL_BLOCKS)
            candidate, dual, bound, slack = yield from certifying
            step = Step(state, candidate, bound)
            state = replace(state, slack=slack, objective=candidate.objective)
            gradient = context.problem.penalty.gradient(state.w) - dual.image
            direction = yield from Direction.find(context, gradient, totals)
        if direction.solve is not None:
            return replace(step, state=replace(state, direction=direction), iterations=0)
        moved = yield from _move(context, loss, state, direction)
        return replace(step, state=moved, starts_subproblem=moved.width < state.width)


def _smoothed(loss: Loss, width: float) -> Derivatives:
    """Return the loss for this ε. The logistic loss has curvature everywhere, and is kept."""
    match loss:
        case PowerHinge(p):
            return SmoothedLoss(p, 0.0, width)
        case Huber(huber_width):
            return SmoothedLoss(1.0, huber_width, width)
        case Insensitive(p, epsilon):
            return SmoothedTube(SmoothedLoss(p, 0.0, width), epsilon)
    return loss


def _differentiate(context: BinaryContext, loss: Derivatives, w: Vector) -> Reduce:
    """Return the pass that adds up the objective, the bound, the gradient and the Hessian."""

    def visit(block: Block) -> None:
        margins = Margins.of(context.problem, block)
        block.write(MARGIN)[:] = margins.values
        alpha, h = derivatives(loss, margins.values, margins.costs)
        newton_direction.add_derivatives(context, block, margins, alpha, h)

    return Reduce(visit, {"w": w}, gather=newton_direction.gather(context), name="gradient")


def _move(
    context: BinaryContext, loss: Derivatives, state: BarrierState, direction: Direction
) -> Steps[BarrierState]:
    """Go to the minimum along the direction, and lower ε if the decrease was small."""

    def along(block: Block, length: float) -> tuple[float, float]:
        _, costs = context.problem.targets.of(block)
        return _line_derivatives(loss, block.read(MARGIN), block.read(CHANGE), costs, length)

    line = Line(context.problem, state.w, direction.vector)
    yield from line.cache_changes()
    length = yield from line.minimise(along, direction.slope)
    decrease = -0.5 * direction.slope * max(length, 1)
    narrows = decrease <= _SMALL_DECREASE * state.slack and state.width > _LEAST_WIDTH
    narrows &= state.slack > _SMALL_SLACK * context.tol * state.objective
    return BarrierState(state.w + length * direction.vector, state.width * _NARROWING**narrows)


@jit
def _line_derivatives(
    loss: Derivatives, margins: Vector, changes: Vector, costs: Vector, length: float
) -> tuple[float, float]:
    slope = curvature = 0.0
    for i in range(len(margins)):
        margin = margins[i] + length * changes[i]
        slope -= costs[i] * loss.negative_slope(margin) * changes[i]
        curvature += costs[i] * loss.curvature(margin) * changes[i] * changes[i]
    return slope, curvature
