"""Newton's method in the primal, of Chapelle (2007), for a linear model.

For a smooth loss, αᵢ = −costᵢ·loss′(mᵢ) is a feasible dual variable and the gradient is
w − Σ αᵢyᵢxᵢ. So one pass gives the objective, the bound, the gradient and the Hessian.

That bound lags by ½‖gradient‖², which is large on badly scaled data even when w is good. So near
the end the pass also tries the α that the last step predicted, whose image is the new w itself.

For the squared hinge and the Huber loss, few rows change their curvature in a step, so a pass only
updates the Hessian by those.

The hinge is minimised as the Huber loss of equation 2.18, and certified as itself. The width
shrinks once a step gains little beside the *slack*, the part of the gap that the smoothing causes.

As in Algorithm 2.1, the problem is first solved on a sample, recursively. Samples here are every
8th block, every 64th and so on, not halves, so that all of them together cost about one pass.

Departures from the paper: it takes full steps unchecked. Here the next pass checks the full step,
and if that fell short, a line search between the cached margins of both ends corrects it.

Passes a step: 1, or 2 with a correction; and see `newton_direction`. Memory: two row vectors.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Needs, Reduce, Steps
from streamsvm.problem.binary import total_loss
from streamsvm.problem.certificate import add_dual, combined, dual_parts, lower_bound
from streamsvm.problem.losses import HINGE, Huber, Logistic, Loss
from streamsvm.solvers import curvature, line_search, newton_direction
from streamsvm.solvers.margins import MARGIN, Margins, derivatives
from streamsvm.solvers.newton_direction import Direction
from streamsvm.solvers.solver import Job, Patience, Step
from streamsvm.system.arrays import Array, Vector

_AT_ORIGIN = "origin"  # row state: the margins before the step

_COLD_WIDTH, _WARM_WIDTH, _LEAST_WIDTH = 0.5, 0.1, 1e-9
_NARROWING = 1 / 3
_SMALL_GAIN = 0.01  # as a share of the slack
_SMALL_SLACK = 0.5  # as a share of the tolerance
_ENOUGH_DECREASE = 0.2  # times the slope. On a parabola, a full step gives 0.5.
_NEAR, _NEAR_ENOUGH = 10, 0.01  # gains, as shares of the tolerance and of the objective

_SAMPLE_RATIO = 8
_SAMPLE_TOL = 1e-3  # A sample's optimum is only near the real one, so more care is lost on it.
_MOST_SAMPLE_STEPS = 20


@dataclass(frozen=True)
class Trial:
    """The full step that led to w."""

    origin: Vector
    direction: Vector
    slope: float
    value_before: float

    def is_within(self, share: float) -> bool:
        """Whether it promised to gain less than this share of the objective."""
        return -0.5 * self.slope < share * self.value_before


@dataclass(frozen=True)
class NewtonState:
    w: Vector
    width: float
    stride: int = 1  # between the blocks of the sample
    sample_steps: int = 0
    trial: Trial | None = None
    direction: Direction | None = None  # This and the rest describe w while products take passes.
    value: float = 0.0
    slack: float = 0.0
    gram: Array | None = None  # the rows' part of the Hessian at the cached margins, if it is kept


@dataclass(frozen=True)
class Newton:
    state_type = NewtonState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        needs = newton_direction.needs(dimension, row_vectors=2)
        return replace(needs, fixed_bytes=needs.fixed_bytes + curvature.matrix_bytes(dimension))

    def init(self, job: Job, start: Vector | None) -> Steps[NewtonState]:
        yield from ()
        if start is not None:
            return NewtonState(start, _WARM_WIDTH)
        # Below some rows for each feature, a sample says little about the optimum.
        extent, stride = job.extent, 1
        while stride * _SAMPLE_RATIO <= min(
            2 * extent.blocks, extent.rows / (extent.dimension + 1)
        ):
            stride *= _SAMPLE_RATIO
        return NewtonState(np.zeros(extent.dimension + 1), _COLD_WIDTH, stride)

    def weights(self, state: NewtonState) -> Vector:
        return state.w

    def step(self, job: Job, state: NewtonState) -> Steps[Step[NewtonState]]:
        step = yield from self._step(job, state)
        return replace(step, stride=step.state.stride)

    def _step(self, job: Job, state: NewtonState) -> Steps[Step[NewtonState]]:
        problem, step = job.problem, Step(state)
        if state.direction is not None:
            direction = yield from state.direction.refined(job, _sample(job, state))
        else:
            totals = yield from _differentiate(job, state)
            if _keeps_gram(job):
                if state.gram is not None:
                    totals["hessian"] += state.gram
                state = replace(state, gram=totals["hessian"])
            certifying = newton_direction.certificate(job, state.w, totals, _sample(job, state))
            candidate, dual, bound, slack = yield from certifying
            if parts := dual_parts(totals, "predicted"):
                bound = max(bound, lower_bound(problem, combined(parts), parts))
            # A sample's α is feasible for all rows, so its bound counts. Its objective does not.
            step = Step(state, candidate if state.stride == 1 else None, bound)
            value, trial = (
                problem.penalty.value(state.w) + float(totals["smooth loss"]),
                state.trial,
            )
            if trial and not value <= trial.value_before + _ENOUGH_DECREASE * trial.slope:
                corrected = yield from _corrected(job, state, trial)
                return replace(step, state=corrected, iterations=0)
            state = replace(state, trial=None, value=value, slack=slack)
            # Smoothing, or the balance that a free intercept needs, adds to the gap.
            is_all_of_gap = problem.loss is not HINGE and problem.intercept != "free"
            gradient = problem.penalty.gradient(state.w) - dual.image
            direction = yield from Direction.find(job, gradient, totals, value * is_all_of_gap)
        if direction.solve is not None:
            return replace(step, state=replace(state, direction=direction), iterations=0)
        moved = _moved(job, state, direction)
        return replace(step, state=moved, is_milestone=moved.width < state.width)


def _sample(job: Job, state: NewtonState) -> range:
    return range(0, job.extent.blocks, state.stride)


def _smooth_loss(job: Job, state: NewtonState) -> Loss:
    return Huber(state.width) if job.problem.loss is HINGE else job.problem.loss


def _keeps_gram(job: Job) -> bool:
    loss = job.problem.loss
    is_fixed_spline = not (loss is HINGE or isinstance(loss, Logistic))
    return is_fixed_spline and not job.large and curvature.is_explicit(job.extent.dimension)


def _differentiate(job: Job, state: NewtonState) -> Reduce:
    loss, is_trial = _smooth_loss(job, state), state.trial is not None
    is_update = state.gram is not None
    is_near = state.trial is not None and state.trial.is_within(max(_NEAR * job.tol, _NEAR_ENOUGH))

    def visit(block: Block) -> None:
        margins, cached = Margins.of(job.problem, block), block.write(MARGIN)
        alpha, h = derivatives(loss, margins.values, margins.costs)
        if is_update:
            h -= derivatives(loss, cached, margins.costs)[1]
        if is_trial:
            block.write(_AT_ORIGIN)[:] = cached
        if is_near:
            predicted = np.empty(len(cached))
            _predict(loss, cached, margins.values, margins.costs, predicted)
            add_dual(job.problem, block, predicted, margins.signs, margins.costs, "predicted")
        cached[:] = margins.values
        block.add("smooth loss", total_loss(loss, margins.values, margins.costs))
        newton_direction.add_derivatives(job, block, margins, alpha, h)

    gather = newton_direction.gather(job)
    return Reduce(visit, {"w": state.w}, _sample(job, state), gather, "gradient")


def _moved(job: Job, state: NewtonState, direction: Direction) -> NewtonState:
    """Try the full step. Or, if it promises little, go on to a narrower width or more rows."""
    gain, is_sample = -0.5 * direction.slope, state.stride > 1
    # A sample leaves some room, so that the width need not change when steps are dear.
    allowed = (max(job.tol, _SAMPLE_TOL) / 2 if is_sample else job.tol) * state.value
    stays = NewtonState(state.w, state.width, state.stride, state.sample_steps + 1, gram=state.gram)
    if is_sample and state.sample_steps >= _MOST_SAMPLE_STEPS:
        return NewtonState(state.w, state.width, state.stride // _SAMPLE_RATIO)
    if state.slack > _SMALL_SLACK * allowed and state.width > _LEAST_WIDTH:
        if gain <= _SMALL_GAIN * state.slack and job.problem.loss is HINGE:
            return replace(stays, width=_NARROWING * state.width)
    elif is_sample and gain <= _SMALL_SLACK * allowed:
        return NewtonState(state.w, state.width, state.stride // _SAMPLE_RATIO)
    trial = Trial(state.w, direction.vector, direction.slope, state.value)
    return replace(stays, w=state.w + direction.vector, trial=trial)


def _corrected(job: Job, state: NewtonState, trial: Trial) -> Steps[NewtonState]:
    """The minimum along the trial's direction. This reads no features."""
    loss = _smooth_loss(job, state)

    def along(block: Block, length: float) -> tuple[float, float]:
        _, costs = job.problem.targets.of(block)
        return _along(loss, block.read(_AT_ORIGIN), block.read(MARGIN), costs, length)

    line = line_search.Line(job.problem, trial.origin, trial.direction, _sample(job, state))
    length = yield from line.minimise(along, trial.slope)
    return replace(state, w=trial.origin + length * trial.direction, trial=None)


@jit
def _predict(loss: Loss, before: Vector, after: Vector, costs: Vector, alpha: Vector) -> None:
    """α after the step, had each row kept its curvature, within the dual's limits."""
    steepest = loss.descent(-math.inf)
    for i in range(len(before)):
        descent = loss.descent(before[i]) - loss.curvature(before[i]) * (after[i] - before[i])
        alpha[i] = costs[i] * min(max(descent, 0.0), steepest)


@jit
def _along(
    loss: Loss, before: Vector, after: Vector, costs: Vector, length: float
) -> tuple[float, float]:
    slope = bend = 0.0
    for i in range(len(before)):
        change = after[i] - before[i]
        margin = before[i] + length * change
        slope -= costs[i] * loss.descent(margin) * change
        bend += costs[i] * loss.curvature(margin) * change * change
    return slope, bend
