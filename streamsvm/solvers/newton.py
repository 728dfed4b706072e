"""This is Newton's method in the primal, of Chapelle (2007), for a linear model.

It minimises P(w) = ½‖w‖² + Σ costᵢ·loss(mᵢ), where mᵢ = yᵢ·w·xᵢ is a row's margin. For a smooth
loss, αᵢ = −costᵢ·loss′(mᵢ) is a feasible dual variable, and

    ∇P = w − Σ αᵢyᵢxᵢ,    ∇²P = I + Σ costᵢ·loss″(mᵢ)·xᵢxᵢᵀ.

So one pass gives the objective, the bound, the gradient and the Hessian. For the squared hinge and
the Huber loss, few rows change their curvature in a step, so a pass only updates the Hessian by
those rows.

The bound of that α lags by ½‖∇P‖², which is large on badly scaled data even when w is good. So near
the end, the pass also tries the α that the last step predicted, whose image is the new w itself.

The hinge is minimised as the Huber loss of equation 2.18, but is certified as the hinge. The width
shrinks once a step's decrease is small beside the *slack*, the part of the gap that the smoothing
causes. The ε-insensitive loss has two such corners, and is treated alike.

Departures from the paper:

- As in Algorithm 2.1, the problem is first solved on a sample, recursively. But the samples are
  every 8th block, every 64th and so on, not halves, so that together they cost about one pass.
- The paper takes full steps unchecked, which need not lower the objective. Here the next pass
  checks the full step. If it fell short, a line search between the cached margins of both ends
  corrects it.
- Far from the optimum, full steps are too short, each by much the same factor. So a step there has
  the length that the slopes at both ends of the last one call for.

A step takes one pass, or two with a correction. The memory is two row vectors. `newton_direction`
adds the passes and the memory of the linear system.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Needs, Reduce, Steps, Totals
from streamsvm.problem.binary import total_loss
from streamsvm.problem.certificate import add_dual, combined, dual_parts, lower_bound
from streamsvm.problem.losses import Logistic, Loss, has_corner, rounded
from streamsvm.solvers import hessian, line_search, newton_direction
from streamsvm.solvers.margins import MARGIN, Margins, derivatives
from streamsvm.solvers.newton_direction import Direction
from streamsvm.solvers.solver import BinaryContext, Patience, Step
from streamsvm.system.arrays import Array, Vector

_AT_ORIGIN = "origin"  # row state: the margins before the step

_COLD_WIDTH, _WARM_WIDTH, _LEAST_WIDTH = 0.5, 0.1, 1e-9
_NARROWING = 1 / 3
_SMALL_DECREASE = 0.01  # a decrease that allows a narrower width, as a share of the slack
_SMALL_SLACK = 0.5  # as a share of the tolerance
# A full step must lower the objective by this share of its slope. On a parabola, it gives 0.5.
_ARMIJO = 0.2
# The end is near once a step promises less than the larger of these shares of the objective: a
# multiple of the tolerance, and a constant.
_NEAR, _NEAR_ENOUGH = 10, 0.01

_LONGEST = 1.8  # a step, in Newton directions

_SAMPLE_RATIO = 8
# A sample's optimum is only near the real one, so a tighter tolerance would be wasted on it.
_SAMPLE_TOL = 1e-3
_MOST_SAMPLE_STEPS = 20


@dataclass(frozen=True)
class Trial:
    """A trial is the step that led to w, which the next pass has yet to check."""

    origin: Vector
    direction: Vector
    slope: float  # along the Newton direction
    value_before: float
    length: float = 1.0  # of the step, in Newton directions

    def is_within(self, share: float) -> bool:
        """Tell whether the step promised a decrease below this share of the objective."""
        return -0.5 * self.slope < share * self.value_before


@dataclass(frozen=True)
class PrimalNewtonState:
    w: Vector
    width: float  # of the parabolas that stand for the loss's corners, in units of the margins
    stride: int = 1  # between the blocks of the sample
    sample_steps: int = 0
    trial: Trial | None = None
    # While conjugate gradients take passes of their own, the next three fields describe w.
    direction: Direction | None = None
    value: float = 0.0  # the smoothed objective
    slack: float = 0.0
    gram: Array | None = None  # the rows' part of the Hessian at the cached margins, if it is kept


@dataclass(frozen=True)
class PrimalNewton:
    """This is the solver `newton`."""

    state_type = PrimalNewtonState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        needs = newton_direction.needs(dimension, row_vectors=2)
        return replace(needs, fixed_bytes=needs.fixed_bytes + hessian.matrix_bytes(dimension))

    def init(self, context: BinaryContext, start: Vector | None) -> Steps[PrimalNewtonState]:
        yield from ()
        if start is not None:
            return PrimalNewtonState(start, _WARM_WIDTH)
        # With too few rows for each feature, a sample says little about the optimum.
        extent, stride = context.extent, 1
        while stride * _SAMPLE_RATIO <= min(
            2 * extent.blocks, extent.rows / (extent.dimension + 1)
        ):
            stride *= _SAMPLE_RATIO
        return PrimalNewtonState(context.origin(), _COLD_WIDTH, stride)

    def weights(self, state: PrimalNewtonState) -> Vector:
        return state.w

    def step(
        self, context: BinaryContext, state: PrimalNewtonState
    ) -> Steps[Step[PrimalNewtonState]]:
        step = yield from self._step(context, state)
        return replace(step, stride=step.state.stride)

    def _step(
        self, context: BinaryContext, state: PrimalNewtonState
    ) -> Steps[Step[PrimalNewtonState]]:
        problem, step, trial = context.problem, Step(state), state.trial
        if state.direction is not None:
            direction = yield from state.direction.refined(context, _sample(context, state))
        else:
            totals = yield from _differentiate(context, state)
            state = _with_gram(context, state, totals)
            certifying = newton_direction.certificate(
                context, state.w, totals, _sample(context, state)
            )
            candidate, dual, bound, slack = yield from certifying
            if parts := dual_parts(totals, "predicted"):
                bound = max(bound, lower_bound(problem, combined(parts), parts))
            # A sample's α is feasible for all rows, so its bound counts. Its objective does not.
            step = Step(state, candidate if state.stride == 1 else None, bound)
            value = problem.penalty.value(state.w) + float(
                totals.get("smooth loss", totals["loss"])
            )
            if trial and not value <= trial.value_before + _ARMIJO * trial.slope:
                corrected = yield from _corrected(context, state, trial)
                return replace(step, state=corrected, iterations=0)
            state = replace(state, trial=None, value=value, slack=slack)
            # Smoothing adds to the gap, and so does the Σαy = 0 that a free intercept needs.
            is_all_of_gap = not has_corner(problem.loss) and problem.intercept != "free"
            gradient = problem.penalty.gradient(state.w) - dual.image
            direction = yield from Direction.find(context, gradient, totals, value * is_all_of_gap)
        if direction.solve is not None:
            return replace(step, state=replace(state, direction=direction), iterations=0)
        moved = _moved(context, state, direction, trial)
        return replace(step, state=moved, starts_subproblem=moved.width < state.width)


def _sample(context: BinaryContext, state: PrimalNewtonState) -> range:
    return range(0, context.extent.blocks, state.stride)


def _smooth_loss(context: BinaryContext, state: PrimalNewtonState) -> Loss:
    return rounded(context.problem.loss, state.width * context.problem.margin_unit)


def _reuses_gram(context: BinaryContext, state: PrimalNewtonState) -> bool:
    """Tell whether the next pass keeps the last Hessian of a loss whose curvature always changes.

    It does after a step so small that the pass is likely to be the last.
    """
    is_last = state.trial is not None and state.trial.is_within(context.tol)
    return is_last and state.gram is not None and isinstance(context.problem.loss, Logistic)


def _updates_gram(context: BinaryContext, state: PrimalNewtonState) -> bool:
    """Tell whether the next pass adds only the changes of curvature to the last Hessian."""
    return state.gram is not None and not isinstance(context.problem.loss, Logistic)


def _with_gram(
    context: BinaryContext, state: PrimalNewtonState, totals: Totals
) -> PrimalNewtonState:
    """Complete the Hessian in the totals of a pass, and keep it if the next pass can use it."""
    is_explicit = hessian.is_explicit(context.extent.dimension)
    if has_corner(context.problem.loss) or context.large or not is_explicit:
        return state
    is_reused = _reuses_gram(context, state)
    if is_reused or _updates_gram(context, state):
        totals["hessian"] += state.gram
    return replace(state, gram=None if is_reused else totals["hessian"])


def _differentiate(context: BinaryContext, state: PrimalNewtonState) -> Reduce:
    """Return the pass that adds up the objective, the bound, the gradient and the Hessian."""
    loss, is_trial = _smooth_loss(context, state), state.trial is not None
    is_update, is_reuse = _updates_gram(context, state), _reuses_gram(context, state)
    is_near = state.trial is not None and state.trial.is_within(
        max(_NEAR * context.tol, _NEAR_ENOUGH)
    )

    def visit(block: Block) -> None:
        margins, cached = Margins.of(context.problem, block), block.write(MARGIN)
        alpha, h = derivatives(loss, margins.values, margins.costs)
        if is_update:
            h -= derivatives(loss, cached, margins.costs)[1]
        if is_reuse:
            h[:] = 0
        if is_trial:
            block.write(_AT_ORIGIN)[:] = cached
        if is_near:
            predicted = np.empty(len(cached))
            _predict(loss, cached, margins.values, margins.costs, predicted)
            add_dual(context.problem, block, predicted, margins.signs, margins.costs, "predicted")
        cached[:] = margins.values
        if has_corner(context.problem.loss):
            block.add("smooth loss", total_loss(loss, margins.values, margins.costs))
        newton_direction.add_derivatives(context, block, margins, alpha, h)

    gather = newton_direction.gather(context)
    return Reduce(visit, {"w": state.w}, _sample(context, state), gather, "gradient")


def _moved(
    context: BinaryContext, state: PrimalNewtonState, direction: Direction, last: Trial | None
) -> PrimalNewtonState:
    """Try a step or, if it promises little, go on to a narrower width or to more rows."""
    decrease, is_sample = -0.5 * direction.slope, state.stride > 1
    # On a sample, aim below the tolerance, so that the width need not change once steps are dear.
    allowed = (max(context.tol, _SAMPLE_TOL) / 2 if is_sample else context.tol) * state.value
    unmoved = PrimalNewtonState(
        state.w, state.width, state.stride, state.sample_steps + 1, gram=state.gram
    )
    if is_sample and state.sample_steps >= _MOST_SAMPLE_STEPS:
        return PrimalNewtonState(state.w, state.width, state.stride // _SAMPLE_RATIO)
    if state.slack > _SMALL_SLACK * allowed and state.width > _LEAST_WIDTH:
        if decrease <= _SMALL_DECREASE * state.slack and has_corner(context.problem.loss):
            return replace(unmoved, width=_NARROWING * state.width)
    elif is_sample and decrease <= _SMALL_SLACK * allowed:
        return PrimalNewtonState(state.w, state.width, state.stride // _SAMPLE_RATIO)
    length = _length(context, state, direction, last)
    trial = Trial(state.w, length * direction.vector, direction.slope, state.value, length)
    return replace(unmoved, w=state.w + trial.direction, trial=trial)


def _length(
    context: BinaryContext, state: PrimalNewtonState, direction: Direction, last: Trial | None
) -> float:
    """Return the length that would have been best for the last step, unless the end is near."""
    loss, promised = context.problem.loss, -0.5 * direction.slope
    if has_corner(loss) or promised <= _NEAR_ENOUGH * state.value:
        return 1.0
    if last is None:  # The logistic loss has its highest curvature at 0, so it falls short there.
        is_cold = isinstance(loss, Logistic) and not state.w.any()
        return min(1 + is_cold * promised / state.value, _LONGEST)
    rise = float(direction.gradient @ last.direction) / last.length - last.slope
    return min(max(-last.length * last.slope / rise, 1.0), _LONGEST) if rise > 0 else 1.0


def _corrected(
    context: BinaryContext, state: PrimalNewtonState, trial: Trial
) -> Steps[PrimalNewtonState]:
    """Replace a failed full step by the minimum along its direction. This reads no features."""
    loss = _smooth_loss(context, state)

    def along(block: Block, length: float) -> tuple[float, float]:
        _, costs = context.problem.targets.of(block)
        return _line_derivatives(loss, block.read(_AT_ORIGIN), block.read(MARGIN), costs, length)

    line = line_search.Line(context.problem, trial.origin, trial.direction, _sample(context, state))
    length = yield from line.minimise(along, trial.length * trial.slope)
    return replace(state, w=trial.origin + length * trial.direction, trial=None)


@jit
def _predict(loss: Loss, before: Vector, after: Vector, costs: Vector, alpha: Vector) -> None:
    """Compute the α after the step as if each row had kept its curvature, and make it feasible."""
    least_slope, largest_slope = loss.negative_slope(math.inf), loss.negative_slope(-math.inf)
    for i in range(len(before)):
        slope = loss.negative_slope(before[i]) - loss.curvature(before[i]) * (after[i] - before[i])
        alpha[i] = costs[i] * min(max(slope, least_slope), largest_slope)


@jit
def _line_derivatives(
    loss: Loss, before: Vector, after: Vector, costs: Vector, length: float
) -> tuple[float, float]:
    slope = curvature = 0.0
    for i in range(len(before)):
        change = after[i] - before[i]
        margin = before[i] + length * change
        slope -= costs[i] * loss.negative_slope(margin) * change
        curvature += costs[i] * loss.curvature(margin) * change * change
    return slope, curvature
