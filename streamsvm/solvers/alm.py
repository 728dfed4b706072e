"""This is the augmented Lagrangian method of Nie, Huang, Wang and Huang (ICML 2014).

It minimises ½‖w‖² + Σ costᵢ·max(0, 1 − mᵢ)ᵖ, where mᵢ = yᵢ·w·xᵢ is a row's margin. The losses
of regression take the same steps, with their own prox.

The paper gives each row a variable eᵢ, tied to w by a constraint with the multiplier λᵢ. Here they
are written as zᵢ = 1 − yᵢeᵢ and αᵢ = −yᵢλᵢ, which turns its equation 7 into

    L(w, z, α) = ½‖w‖² + Σ costᵢ·loss(zᵢ) + αᵢ(zᵢ − mᵢ) + μ/2·(zᵢ − mᵢ)².

Minimising over zᵢ (equations 10 to 13) is the loss's prox, and the *multiplier estimate*
âᵢ = αᵢ + μ(zᵢ − mᵢ) that it returns is a feasible dual variable. The gradient in w is then
w − Σ âᵢyᵢxᵢ, so the pass that computes the gradient yields the certificate too.

Each of the three variants gives its own equations, departures, passes and memory:

    AlternatingALM   the paper's Algorithms 1 and 2, which minimise over z and w in turn
    NewtonALM        minimises over z and w together
    AutoALM          starts with Algorithm 2, and changes to `NewtonALM`

All of them depart from the paper in two ways that every solver here shares: w starts at 0 and not
at 1, and the duality gap replaces the test of the gradient.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Needs, Reduce, Scope, Steps, Totals
from streamsvm.problem.losses import ProximalLoss
from streamsvm.solvers import cholesky, hessian, newton_direction
from streamsvm.solvers.hessian import ConjugateGradients, preconditioner
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import CHANGE, MARGIN, Certificate, Margins, proximal_derivatives
from streamsvm.solvers.newton_direction import Direction
from streamsvm.solvers.solver import LONG_PATIENCE, BinaryContext, Patience, Step
from streamsvm.system.arrays import Array, Vector

_MULTIPLIER = "multiplier"  # row state: α, or â + μ·m in `AlternatingALM`

_RELAXATION = 1.7
_EXACT_REDUCTION = 0.05  # of the residual, in a solve by conjugate gradients

# These are factors of μ. The second is for a μ so small that L hardly changed.
_GROWTH, _QUICK_GROWTH = 2.0, 16.0
_NO_DECREASE = 1e-6  # as a share of the slack
_MOST_MU = 1e6  # times the first μ. Beyond that, rounding in the margins swamps â.
_SMALL_DECREASE, _SMALL_DECREASE_IF_STIFF = 0.1, 0.01  # as shares of the slack
_MOST_STIFFNESS = 10  # the largest μ·‖x‖² at the start, in units of the rows for each feature
_SMALL_SLACK = 0.5  # as a share of the tolerance

_STEPS_TO_HALVE = 3  # in which Algorithm 2 must halve the gap, or hand over


@dataclass(frozen=True)
class AlternatingALMState:
    w: Vector
    image: Vector  # Σ αᵢyᵢxᵢ
    system: Array | None = None  # the factor of H, or its preconditioner, after the first pass
    solve: ConjugateGradients | None = None


@dataclass(frozen=True)
class AlternatingALM:
    """These are Algorithms 1 and 2 of the paper, which update z, then w, and then α.

    With z fixed, L is the least-squares problem of equation 14, whose Hessian is H = R + μ·XᵀX,
    where R is the penalty's. Algorithm 1 (`exact`) solves it. Algorithm 2 takes one step along the
    gradient with the best length (equations 16 to 18), which is the first step of conjugate
    gradients.

    Departures from the paper:

    - μ is constant, because letting it grow freezes the iterate above the optimum.
    - The gradient is preconditioned by the diagonal of H, since columns differ in scale.
    - Algorithm 1 is over-relaxed. H never changes, so it is factored once if it is small. Otherwise
      conjugate gradients solve the system, and take the same steps as the paper's LSQR.
    - Equation 9 needs the new margins, so α is updated at the start of the next pass. Until then, a
      row holds the single number â + μ·m.

    An iteration of Algorithm 2 takes two passes. One of Algorithm 1 takes one pass with a factor,
    and otherwise one more for each product. The memory is one row vector, and what `needs` lists.
    """

    exact: bool

    state_type = AlternatingALMState
    state_version = 1
    patience = LONG_PATIENCE

    def needs(self, dimension: int) -> Needs:
        vector, matrix = 8 * (dimension + 1), self.exact * hessian.matrix_bytes(dimension)
        return Needs(18 * vector + 3 * matrix, 3 * vector + 2 * matrix, row_vectors=1)

    def init(self, context: BinaryContext, start: Vector | None) -> Steps[AlternatingALMState]:
        yield from ()
        return AlternatingALMState(context.origin() if start is None else start, context.zeros())

    def weights(self, state: AlternatingALMState) -> Vector:
        return state.w

    def step(
        self, context: BinaryContext, state: AlternatingALMState
    ) -> Steps[Step[AlternatingALMState]]:
        problem, mu = context.problem, _first_mu(context)
        step, solve = Step(state), state.solve
        if solve is None:
            certificate, system = yield from self._update_rows(context, state)
            step = Step(
                replace(state, system=system), certificate.candidate, certificate.lower_bound
            )
            relaxed = state.image + self._relaxation * (certificate.dual.image - state.image)
            rhs = relaxed - problem.penalty.gradient(state.w)
            if system.ndim == 2:
                w = state.w + cholesky.solve(system, rhs)
                return replace(
                    step, state=AlternatingALMState(w, problem.penalty.gradient(w), system)
                )
            solve = ConjugateGradients.start(rhs, system, _EXACT_REDUCTION)
        solve = yield from solve.advance(problem, lambda block: mu, Scope.ALL_BLOCKS)
        if self.exact and not solve.is_done:
            return replace(step, state=replace(step.state, solve=solve), iterations=0)
        w = state.w + solve.solution
        image = problem.penalty.gradient(w) + solve.residual
        return replace(step, state=AlternatingALMState(w, image, step.state.system))

    @property
    def _relaxation(self) -> float:
        return _RELAXATION if self.exact else 1.0

    def _update_rows(
        self, context: BinaryContext, state: AlternatingALMState
    ) -> Steps[tuple[Certificate, Array]]:
        """Do step 3 of the last iteration and step 1 of this one, in one pass.

        Return the certificate, and H's factor or preconditioner, which the first pass adds up.
        """
        problem, mu, is_first = context.problem, _first_mu(context), state.system is None
        is_explicit = self.exact and hessian.is_explicit(context.extent.dimension)

        def visit(block: Block) -> None:
            margins, carried = Margins.of(problem, block), block.write(_MULTIPLIER)
            alpha = np.zeros(len(carried)) if is_first else carried - mu * margins.values
            estimate, _ = proximal_derivatives(margins, alpha, mu)
            margins.add_certificate(block, estimate)
            carried[:] = alpha + self._relaxation * (estimate - alpha) + mu * margins.values
            if is_first:
                add = block.add_gram if is_explicit else block.add_squares
                add("hessian", np.full(len(carried), mu))

        totals = yield from Reduce(visit, {"w": state.w}, name="update multipliers")
        system = state.system
        if system is None:
            prepare = hessian.factor if is_explicit else preconditioner
            system = prepare(problem, totals["hessian"])
        return Certificate.of(problem, state.w, totals), system


def _first_mu(context: BinaryContext) -> float:
    """Return the μ at which a margin that is a unit off lifts α to the mean cost in 20 steps."""
    return 0.05 * (context.problem.total_cost / context.extent.rows) * context.problem.sharpness


@dataclass(frozen=True)
class NewtonALMState:
    w: Vector
    mu: float
    growth: float | None = None  # of μ, if the next pass starts with an update of α
    # While conjugate gradients take passes of their own, these four fields describe w.
    direction: Direction | None = None
    slack: float = 0.0
    objective: float = 0.0
    dual_term: float = 0.0


@dataclass(frozen=True)
class NewtonALM:
    """This is the method of multipliers: minimise L over z and w, then update α and raise μ.

    The paper does not have this variant. With z minimised out, L is a smooth function of w, whose
    Hessian R + Xᵀ·diag(h)·X involves only the rows with curvature. For the hinge, those are the
    rows near the margin. A step is a semismooth Newton step on that function, with a line search on
    the cached margins. Newton's method does not depend on how the columns are scaled, so this
    variant solves problems on which the others crawl.

    For w and â, the duality gap is the sum of two parts:

        ½‖w − Σ âᵢyᵢxᵢ‖²                      which Newton steps remove, and
        Σ costᵢ·loss(mᵢ) − g(âᵢ) + âᵢ·mᵢ      the *slack*, which updates of α remove.

    So α is updated once a step's decrease is small beside the slack, and no longer once the slack
    is well within the tolerance.

    Where rows are long for their cost, the usual μ makes every step cross many kinks. Such a
    *stiff* problem starts from a smaller μ, and minimises each L more closely before α is updated.

    A step takes two passes, and the memory is three row vectors. `newton_direction` adds the passes
    and the memory of the linear system.
    """

    state_type = NewtonALMState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        return newton_direction.needs(dimension, row_vectors=3)

    def init(self, context: BinaryContext, start: Vector | None) -> Steps[NewtonALMState]:
        yield from ()
        w = context.origin() if start is None else start
        return NewtonALMState(w, min(_first_mu(context), _stiff_mu(context)))

    def weights(self, state: NewtonALMState) -> Vector:
        return state.w

    def step(self, context: BinaryContext, state: NewtonALMState) -> Steps[Step[NewtonALMState]]:
        problem, step = context.problem, Step(state)
        if state.direction is not None:
            direction = yield from state.direction.refined(context, Scope.ALL_BLOCKS)
        else:
            mu, totals = yield from _differentiate(context, state)
            certifying = newton_direction.certificate(context, state.w, totals, Scope.ALL_BLOCKS)
            candidate, dual, bound, slack = yield from certifying
            step = Step(state, candidate, bound, starts_subproblem=mu > state.mu)
            state = NewtonALMState(
                state.w, mu, slack=slack, objective=candidate.objective, dual_term=dual.dual_term
            )
            gradient = problem.penalty.gradient(state.w) - dual.image
            direction = yield from Direction.find(context, gradient, totals)
        if direction.solve is not None:
            return replace(step, state=replace(state, direction=direction), iterations=0)
        return replace(step, state=(yield from _move(context, state, direction)))


def _is_stiff(context: BinaryContext) -> bool:
    """Tell whether the rows are too long for the usual first μ."""
    return _stiff_mu(context) < _first_mu(context)


def _stiff_mu(context: BinaryContext) -> float:
    """Return the largest first μ that the rows' lengths allow."""
    extent = context.extent
    return _MOST_STIFFNESS * max(extent.rows / (extent.dimension + 1), 1) / (extent.mean_sqnorm + 1)


def _differentiate(context: BinaryContext, state: NewtonALMState) -> Steps[tuple[float, Totals]]:
    """Add up the certificate, the gradient and the Hessian, and also return the μ in use."""
    mu = min((state.growth or 1) * state.mu, _MOST_MU * _first_mu(context))
    updated_at = state.mu if state.growth else None

    def visit(block: Block) -> None:
        margins = Margins.of(context.problem, block)
        block.write(MARGIN)[:] = margins.values
        if updated_at:
            alpha = block.write(_MULTIPLIER)
            alpha[:], _ = proximal_derivatives(margins, alpha, updated_at)
        estimate, h = proximal_derivatives(margins, block.read(_MULTIPLIER), mu)
        newton_direction.add_derivatives(context, block, margins, estimate, h)

    gather = newton_direction.gather(context)
    return mu, (yield from Reduce(visit, {"w": state.w}, gather=gather, name="gradient"))


def _move(
    context: BinaryContext, state: NewtonALMState, direction: Direction
) -> Steps[NewtonALMState]:
    """Go to the minimum of L along the direction, and decide whether α is due for an update."""
    mu = state.mu

    def along(block: Block, length: float) -> tuple[float, float]:
        _, costs = context.problem.targets.of(block)
        vectors = block.read(MARGIN), block.read(CHANGE), block.read(_MULTIPLIER)
        return _line_derivatives(context.problem.proximal_loss, *vectors, costs, mu, length)

    line = Line(context.problem, state.w, direction.vector)
    yield from line.cache_changes()
    length = yield from line.minimise(along, direction.slope)
    # This is the decrease that the Newton step promised, which a short step has yet to deliver.
    decrease = -0.5 * direction.slope * max(length, 1)
    small = _SMALL_DECREASE * state.slack
    if _is_stiff(context):  # On separable data, L can be far smaller than the slack.
        small = _SMALL_DECREASE_IF_STIFF * min(state.slack, state.dual_term)
    growth = None
    if decrease <= small and state.slack > _SMALL_SLACK * context.tol * state.objective:
        has_hardly_moved = state.mu < _first_mu(context) and decrease <= _NO_DECREASE * state.slack
        growth = _QUICK_GROWTH if has_hardly_moved else _GROWTH
    return NewtonALMState(state.w + length * direction.vector, state.mu, growth)


@jit
def _line_derivatives(
    loss: ProximalLoss,
    margins: Vector,
    changes: Vector,
    alpha: Vector,
    costs: Vector,
    mu: float,
    length: float,
) -> tuple[float, float]:
    """Return the rows' part of the first two derivatives of L along the line."""
    slope = curvature = 0.0
    for i in range(len(margins)):
        estimate, h = loss.prox(margins[i] + length * changes[i], alpha[i], costs[i], 1 / mu)
        slope -= estimate * changes[i]
        curvature += h * changes[i] * changes[i]
    return slope, curvature


_GRADIENT, _NEWTON = AlternatingALM(exact=False), NewtonALM()


@dataclass(frozen=True)
class AutoALMState:
    gradient: AlternatingALMState | None = None
    newton: NewtonALMState | None = None
    gap_to_halve: float = 1.0
    steps_left: int = _STEPS_TO_HALVE


@dataclass(frozen=True)
class AutoALM:
    """This runs Algorithm 2 while that pays, and then takes Newton steps from where it ended.

    Both cost two passes a step, and a Newton step also has a system to solve, but Newton's method
    keeps halving the gap every few steps. So the change comes once Algorithm 2 no longer does.
    """

    state_type = AutoALMState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        return _NEWTON.needs(dimension)

    def init(self, context: BinaryContext, start: Vector | None) -> Steps[AutoALMState]:
        # A saved model is past the part that Algorithm 2 is good at, and a stiff problem has none.
        if start is not None or _is_stiff(context):
            return AutoALMState(newton=(yield from _NEWTON.init(context, start)))
        return AutoALMState(gradient=(yield from _GRADIENT.init(context, start)))

    def weights(self, state: AutoALMState) -> Vector:
        current = state.newton or state.gradient
        assert current is not None
        return current.w

    def step(self, context: BinaryContext, state: AutoALMState) -> Steps[Step[AutoALMState]]:
        if state.newton is not None:
            newton_step = yield from _NEWTON.step(context, state.newton)
            return newton_step.with_state(AutoALMState(newton=newton_step.state))
        assert state.gradient is not None
        step = yield from _GRADIENT.step(context, state.gradient)
        assert step.candidate is not None
        gap = 1 - step.lower_bound / step.candidate.objective
        if gap <= state.gap_to_halve / 2:
            return step.with_state(AutoALMState(step.state, gap_to_halve=gap))
        if state.steps_left > 1:
            return step.with_state(
                replace(state, gradient=step.state, steps_left=state.steps_left - 1)
            )
        return step.with_state(AutoALMState(newton=(yield from _hand_over(context, step.state.w))))


def _hand_over(context: BinaryContext, w: Vector) -> Steps[NewtonALMState]:
    """Finish the update of α that Algorithm 2 leaves for its next pass."""
    mu = _first_mu(context)

    def visit(block: Block) -> None:
        margins = Margins.of(context.problem, block).values
        np.subtract(block.read(_MULTIPLIER), mu * margins, out=block.write(_MULTIPLIER))

    yield from Reduce(visit, {"w": w}, name="update multipliers")
    return NewtonALMState(w, mu)
