"""The method of multipliers proper: minimise L over z and w together, then update α and raise μ.

With z minimised out, L is a smooth function of w, whose Hessian R + Xᵀ·diag(h)·X involves only the
rows with curvature: for the hinge, those near the margin. A step is a semismooth Newton step on
it, with a line search on the cached margins. Newton's method does not mind how the columns are
scaled, so this variant solves problems on which the others crawl.

For w and â, the duality gap is the sum of two parts:

    ½‖w − Σ âᵢyᵢxᵢ‖²                          which Newton steps remove, and
    Σ costᵢ·loss(mᵢ) − gain(âᵢ) + âᵢ·mᵢ       the *slack*, which updates of α remove.

So α is updated once a step gains little beside the slack, and no more once the slack is well
within the tolerance.

Where rows are long for their cost, the usual μ makes every step cross many kinks. Such a *stiff*
problem starts from a smaller μ, and has each L minimised more closely before α is updated.

Passes a step: 2; and see `newton_direction`. Memory: three row vectors.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Needs, Reduce, Scope, Steps, Totals
from streamsvm.problem.losses import ProximalLoss
from streamsvm.solvers import newton_direction
from streamsvm.solvers.alm.lagrangian import estimates, first_mu
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import CHANGE, MARGIN, Margins
from streamsvm.solvers.newton_direction import Direction
from streamsvm.solvers.solver import Job, Patience, Step
from streamsvm.system.arrays import Vector

MULTIPLIER = "multiplier"

_GROWTH, _QUICK_GROWTH = 2.0, 16.0  # The second is for a μ so small that L hardly changed.
_NO_GAIN = 1e-6  # as a share of the slack
_MOST_MU = 1e6  # times the first. Beyond that, rounding in the margins swamps â.
_SMALL_GAIN, _SMALL_GAIN_IF_STIFF = 0.1, 0.01  # as shares of the slack
_MOST_STIFFNESS = 10  # μ·‖x‖² at the start, for each row that a feature has
_SMALL_SLACK = 0.5  # as a share of the tolerance


@dataclass(frozen=True)
class NewtonState:
    w: Vector
    mu: float
    growth: float | None = None  # of μ, if the next pass starts with an update of α
    direction: Direction | None = None  # This and the rest describe w while products take passes.
    slack: float = 0.0
    objective: float = 0.0
    dual_gain: float = 0.0


@dataclass(frozen=True)
class Newton:
    state_type = NewtonState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        return newton_direction.needs(dimension, row_vectors=3)

    def init(self, job: Job, start: Vector | None) -> Steps[NewtonState]:
        yield from ()
        w = np.zeros(job.extent.dimension + 1) if start is None else start
        return NewtonState(w, min(first_mu(job), _gentle_mu(job)))

    def weights(self, state: NewtonState) -> Vector:
        return state.w

    def step(self, job: Job, state: NewtonState) -> Steps[Step[NewtonState]]:
        problem, step = job.problem, Step(state)
        if state.direction is not None:
            direction = yield from state.direction.refined(job, Scope.ALL_BLOCKS)
        else:
            mu, totals = yield from _differentiate(job, state)
            certifying = newton_direction.certificate(job, state.w, totals, Scope.ALL_BLOCKS)
            candidate, dual, bound, slack = yield from certifying
            step = Step(state, candidate, bound, is_milestone=mu > state.mu)
            state = NewtonState(
                state.w, mu, slack=slack, objective=candidate.objective, dual_gain=dual.gain
            )
            gradient = problem.penalty.gradient(state.w) - dual.image
            direction = yield from Direction.find(job, gradient, totals)
        if direction.solve is not None:
            return replace(step, state=replace(state, direction=direction), iterations=0)
        return replace(step, state=(yield from _move(job, state, direction)))


def is_stiff(job: Job) -> bool:
    return _gentle_mu(job) < first_mu(job)


def _gentle_mu(job: Job) -> float:
    extent = job.extent
    return _MOST_STIFFNESS * max(extent.rows / (extent.dimension + 1), 1) / (extent.mean_sqnorm + 1)


def _differentiate(job: Job, state: NewtonState) -> Steps[tuple[float, Totals]]:
    """The pass for the certificate, the gradient and the Hessian, and the μ that it used."""
    mu = min((state.growth or 1) * state.mu, _MOST_MU * first_mu(job))
    updated_at = state.mu if state.growth else None

    def visit(block: Block) -> None:
        margins = Margins.of(job.problem, block)
        block.write(MARGIN)[:] = margins.values
        if updated_at:
            alpha = block.write(MULTIPLIER)
            alpha[:], _ = estimates(margins, alpha, updated_at)
        estimate, h = estimates(margins, block.read(MULTIPLIER), mu)
        newton_direction.add_derivatives(job, block, margins, estimate, h)

    gather = newton_direction.gather(job)
    return mu, (yield from Reduce(visit, {"w": state.w}, gather=gather, name="gradient"))


def _move(job: Job, state: NewtonState, direction: Direction) -> Steps[NewtonState]:
    """Go to the minimum of L along the direction."""
    mu = state.mu

    def along(block: Block, length: float) -> tuple[float, float]:
        _, costs = job.problem.targets.of(block)
        vectors = block.read(MARGIN), block.read(CHANGE), block.read(MULTIPLIER)
        return _along(job.problem.proximal_loss, *vectors, costs, mu, length)

    line = Line(job.problem, state.w, direction.vector)
    yield from line.cache_changes()
    length = yield from line.minimise(along, direction.slope)
    # The gain that the Newton step promised, which a short step has yet to deliver.
    gain = -0.5 * direction.slope * max(length, 1)
    small = _SMALL_GAIN * state.slack
    if is_stiff(job):  # On separable data, L can be far smaller than the slack.
        small = _SMALL_GAIN_IF_STIFF * min(state.slack, state.dual_gain)
    growth = None
    if gain <= small and state.slack > _SMALL_SLACK * job.tol * state.objective:
        is_idle = state.mu < first_mu(job) and gain <= _NO_GAIN * state.slack
        growth = _QUICK_GROWTH if is_idle else _GROWTH
    return NewtonState(state.w + length * direction.vector, state.mu, growth)


@jit
def _along(
    loss: ProximalLoss,
    margins: Vector,
    changes: Vector,
    alpha: Vector,
    costs: Vector,
    mu: float,
    length: float,
) -> tuple[float, float]:
    """The rows' share of the first two derivatives of L along the line."""
    slope = bend = 0.0
    for i in range(len(margins)):
        estimate, h = loss.prox(margins[i] + length * changes[i], alpha[i], costs[i], 1 / mu)
        slope -= estimate * changes[i]
        bend += h * changes[i] * changes[i]
    return slope, bend
