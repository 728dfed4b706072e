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

Passes a step: 2. With many features, the rows with curvature are gathered for conjugate
gradients; if they do not fit, each product is one more pass. Memory: four row vectors, and see
`needs`.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.compiled import kernel
from streamsvm.engine.operations import Block, Gather, Needs, Reduce, Scope, Steps, Totals
from streamsvm.problem.losses import Loss
from streamsvm.solvers import curvature, line_search
from streamsvm.solvers.alm.lagrangian import Certificate, Margins, first_mu
from streamsvm.solvers.curvature import ConjugateGradients
from streamsvm.solvers.solver import Job, Step

MULTIPLIER, _MARGIN, _CHANGE, _CURVATURE = "multiplier", "margin", "change", "curvature"

_GROWTH = 2.0
_MOST_MU = 1e6  # times the first. Beyond that, rounding in the margins swamps â.
_SMALL_GAIN = 0.1  # as a share of the slack
_SMALL_SLACK = 0.5  # as a share of the tolerance
_REDUCTION = 0.1  # of the residual, in a solve by conjugate gradients


@dataclass(frozen=True)
class NewtonState:
    w: Vector
    mu: float
    updates_alpha: bool = False  # at the start of the next pass
    slack: float = 0.0
    objective: float = 0.0
    gradient: Vector | None = None  # These two are set while products take passes.
    solve: ConjugateGradients | None = None


@dataclass(frozen=True)
class Newton:
    state_type = NewtonState
    state_version = 1

    def needs(self, dimension: int) -> Needs:
        vector, matrix = 8 * (dimension + 1), curvature.matrix_bytes(dimension)
        working_row = None if curvature.is_explicit(dimension) else 8
        return Needs(18 * vector + 2 * matrix, 3 * vector + 2 * matrix, 4, working_row)

    def init(self, job: Job, start: Vector | None) -> Steps[NewtonState]:
        yield from ()
        w = np.zeros(job.extent.dimension + 1) if start is None else start
        return NewtonState(w, first_mu(job.problem))

    def weights(self, state: NewtonState) -> Vector:
        return state.w

    def step(self, job: Job, state: NewtonState) -> Steps[Step[NewtonState]]:
        problem, step = job.problem, Step(state)
        if state.solve is not None and state.gradient is not None:
            gradient, solve, over = state.gradient, state.solve, Scope.ALL_BLOCKS
        else:
            state, totals = yield from _differentiate(job, state)
            candidate, dual, bound = Certificate.of(problem, state.w, totals)
            slack = float(totals["loss"] - dual.gain + dual.image @ state.w)
            state = replace(state, slack=slack, objective=candidate.objective)
            step = Step(state, candidate, bound)
            gradient = problem.penalized(state.w) - dual.image
            if curvature.is_explicit(job.extent.dimension):
                upper = curvature.factor(problem, totals.pop("hessian"))
                direction = curvature.solve_factored(upper, -gradient)
                return replace(step, state=(yield from _move(job, state, gradient, direction)))
            scales = curvature.preconditioner(problem, totals.pop("hessian"))
            solve = ConjugateGradients.start(-gradient, scales, _REDUCTION)
            over = Scope.WORKING_SET if totals.gathered_all else Scope.ALL_BLOCKS
        while not solve.is_done:
            solve = yield from solve.advance(problem, lambda block: block.read(_CURVATURE), over)
            if over is Scope.ALL_BLOCKS and not solve.is_done:
                state = replace(state, gradient=gradient, solve=solve)
                return replace(step, state=state, ends_iteration=False)
        return replace(step, state=(yield from _move(job, state, gradient, solve.solution)))


def _differentiate(job: Job, state: NewtonState) -> Steps[tuple[NewtonState, Totals]]:
    """The pass for the certificate, the gradient, and the Hessian or its diagonal and rows."""
    problem, is_explicit = job.problem, curvature.is_explicit(job.extent.dimension)
    mu = min(_GROWTH * state.mu, _MOST_MU * first_mu(problem)) if state.updates_alpha else state.mu

    def visit(block: Block) -> None:
        margins = Margins.of(problem, block)
        block.write(_MARGIN)[:] = margins.values
        if state.updates_alpha:
            alpha = block.write(MULTIPLIER)
            alpha[:], _ = margins.estimate(alpha, state.mu)
        estimate, h = margins.estimate(block.read(MULTIPLIER), mu)
        margins.add_certificate(block, estimate)
        if is_explicit:
            block.add_gram("hessian", h)
        else:
            block.add_squares("hessian", h)
            block.write(_CURVATURE)[:] = h
            block.offer(h)

    gather = None if is_explicit else Gather((_CURVATURE,))
    totals = yield from Reduce(visit, {"w": state.w}, gather=gather)
    return NewtonState(state.w, mu), totals


def _move(job: Job, state: NewtonState, gradient: Vector, direction: Vector) -> Steps[NewtonState]:
    """Go to the minimum of L along the direction. Only the first trial reads features."""
    problem, penalized = job.problem, job.problem.penalized(direction)
    penalty_slope, penalty_curvature = float(state.w @ penalized), float(direction @ penalized)
    has_changes = False

    def derivatives(length: float) -> Steps[tuple[float, float]]:
        nonlocal has_changes
        is_first, has_changes = not has_changes, True

        def visit(block: Block) -> None:
            signs, costs = problem.targets(block.labels)
            if is_first:
                np.multiply(signs, block.dot("direction"), out=block.write(_CHANGE))
            vectors = block.read(_MARGIN), block.read(_CHANGE), block.read(MULTIPLIER)
            block.add("sums", np.array(_along(problem.loss, *vectors, costs, state.mu, length)))

        totals = yield from Reduce(visit, {"direction": direction} if is_first else {})
        slope, bend = totals["sums"].tolist()
        return penalty_slope + length * penalty_curvature + slope, penalty_curvature + bend

    slope = float(gradient @ direction)
    length = yield from line_search.minimise(derivatives, slope)
    # The gain that the Newton step promised, which a short step has yet to deliver.
    gain = -0.5 * slope * max(length, 1)
    is_due = gain <= _SMALL_GAIN * state.slack
    is_needed = state.slack > _SMALL_SLACK * job.tol * state.objective
    return NewtonState(state.w + length * direction, state.mu, is_due and is_needed)


@kernel
def _along(
    loss: Loss,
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
