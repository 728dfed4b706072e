"""This is a proximal Newton method (Lee, Sun and Saunders, 2014), for the elastic net.

It minimises f(w) + r·‖w‖₁ + (1 − r)·½‖w‖², where f is the summed loss. A step does this:

1. A pass gives f, its gradient and the certificate, and gathers the rows that have curvature.
2. The *movable* weights are chosen: those that are not 0, and those whose slope is beyond their
   threshold. All others stay at 0 for this step.
3. f is replaced by its quadratic model, whose minimum with the penalty is the next point. If the
   movable weights are few, their Hessian is a matrix. Otherwise the working set multiplies by it.

A step is taken whole, and the next pass tells whether the objective fell. If not, one more pass
finds a shorter length. The Hessian is often singular, so it is damped in proportion to each
column's squares, and the damping follows the lengths that work, as in Levenberg and Marquardt's
method. A large store is first solved roughly on every 4ᵏ-th block, for falling k.

**A loss with a corner** has no useful Hessian. f is then the augmented Lagrangian of `alm`, whose
multipliers are updated once the gap is mostly slack. Each step searches its length.

**The bound** comes from each pass, and `bounds` tightens it where that saves passes.

A step takes one pass, and one more each for a search and for a matrix whose rows do not fit. The
memory is the working set, one or two row vectors, and what `needs` lists.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from streamsvm.blocks.stacks import span_bytes
from streamsvm.engine.operations import Block, Extent, Gather, Needs, Over, Reduce, Scope, Steps
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import Candidate, combined
from streamsvm.problem.losses import Huber, Insensitive, PowerHinge
from streamsvm.problem.penalty import ElasticNet
from streamsvm.problem.softmax import SoftmaxProblem
from streamsvm.solvers.lbfgs.terms import BYTES_PER_ROW, BinaryTerms, SoftmaxTerms, Terms
from streamsvm.solvers.proximal.bounds import Bounds, allowed_excess
from streamsvm.solvers.proximal.curvature import FACTOR, Hessian, offer_sample
from streamsvm.solvers.proximal.quadratic import (
    Means,
    Minimum,
    Product,
    Quadratic,
    minimise_with_matrix,
    minimise_with_products,
)
from streamsvm.solvers.proximal.smooth import (
    Lagrangian,
    Point,
    Smooth,
    SummedLoss,
    SummedSoftmax,
)
from streamsvm.solvers.solver import Context, Patience, Step
from streamsvm.system.arrays import Array, Vector, best_of

SparseProblem = BinaryProblem | SoftmaxProblem
SparseContext = Context[SparseProblem]
Discounts = Callable[[Any, float], Vector]  # from a problem, and an objective that it reaches

_LARGEST_MATRIX = 1024  # weights
_MOST_SUPPORT, _MOST_MOVABLE = 0.75, 4  # for a step with a matrix, in units of its largest size
_REDUCTION, _MOST_REDUCTION = 0.15, 1e-4  # of the model's slopes, in a solve by products
_PAIRS = 3

_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-4, 1e-16, 1e8
_EASING, _SHORT = 8.0, 0.25  # The damping falls after a whole step, and rises after a short one.
_LENGTHS = np.append([1, 0.7, 0.5, 0.35], 0.5 ** np.arange(2, 12))
_SUFFICIENT = 0.05  # of the decrease that the model promised
_NOISE = 1e-13  # of a value

_COARSENING, _LEAST_ROWS = 4, 2**15  # of the blocks in a rough solve, and its fewest rows
_ROUGH, _MOST_ROUGH_STEPS = 0.03, 6  # It ends with a decrease of this share of the objective.

_NARROW = 0.05  # A Huber loss of a smaller width counts as having a corner.
_FIRST_MU, _GROWTH, _MOST_MU = 0.5, 3.0, 1e6  # in units of a row's cost
_REST_FOR_SLACK, _REST = 30.0, 0.7  # The gap that is not slack must be within both shares.
_MOST_STIFFNESS = 10  # the largest μ·‖x‖² at the start, in units of the rows for each feature
_SMALL_DECREASE, _SMALL_SLACK = 0.05, 0.4  # as shares of the slack, and of the tolerance


class Origin(NamedTuple):
    """This is the point that the last step left."""

    w: Vector
    gradient: Vector  # of f
    value: float  # of f
    decrease: float  # that the model promised. It is 0 once a search has confirmed the step.


@dataclass(frozen=True)
class ProximalState:
    w: Vector
    objective: float  # the least so far, or one that the optimum is known to be below
    damping: float = _FIRST_DAMPING
    stride: int = 1
    rough_steps: int = 0  # at this stride
    has_paused: bool = False  # The last step saw a gap within the tolerance, and so did not move.
    mu: float | None = None  # if f is an augmented Lagrangian
    update_at: float | None = None  # the last μ, if the next pass updates the multipliers
    squares: Vector | None = None  # Σ cost·x² of each feature, in the blocks of this stride
    origin: Origin | None = None
    steps: Array | None = None  # the last ones, with a row for each
    changes: Array | None = None  # of the gradient along them
    class_sums: Array | None = None  # for softmax with a free intercept

    @property
    def pairs(self) -> list[tuple[Vector, Vector]]:
        if self.steps is None or self.changes is None:
            return []
        return list(zip(self.steps, self.changes, strict=True))


@dataclass(frozen=True)
class ProximalNewton:
    seed: int
    outputs: int = 1
    has_columns: bool = True  # The rows hold their features, so some can be picked for a matrix.
    discounts: Discounts | None = None  # of the thresholds, if the rows are rounded

    state_type = ProximalState
    state_version = 1
    patience = Patience(100, heeds_bound=True)

    def needs(self, dimension: int) -> Needs:
        size = self.outputs * (dimension + 1)
        vector, matrix = 8 * size, 8 * min(size, _LARGEST_MATRIX) ** 2 * self.has_columns
        passing = max((20 + 2 * _PAIRS) * vector, 4 * matrix)
        return Needs(
            fixed_bytes=(14 + 4 * _PAIRS) * vector + passing,
            thread_bytes=5 * vector + 3 * matrix + 5 * span_bytes(self.outputs),
            row_vectors=2,
            working_row_bytes=8 + BYTES_PER_ROW,
            lasting_row_bytes=8 + BYTES_PER_ROW,
            visit_row_bytes=48,
            passing_bytes=passing,
            outputs=self.outputs,
        )

    def init(self, context: SparseContext, start: Vector | None) -> Steps[ProximalState]:
        problem = context.problem
        w = context.origin() if start is None else start
        state = ProximalState(w, problem.objective_at_zero())
        if isinstance(problem, SoftmaxProblem):
            if problem.intercept == "free":
                state = replace(state, class_sums=(yield from problem.class_sums()))
        elif _lacks_hessian(problem):
            return replace(state, mu=_first_mu(context))
        return replace(state, stride=_first_stride(context.extent) if start is None else 1)

    def weights(self, state: ProximalState) -> Vector:
        return state.w

    def step(self, context: SparseContext, state: ProximalState) -> Steps[Step[ProximalState]]:
        state, point = yield from _Iteration(self, context, state).differentiate()
        iteration = _Iteration(self, context, state)
        step = iteration.certified(point)
        if _is_within(step, context.tol) and not state.has_paused:
            return replace(step, state=replace(state, has_paused=True), iterations=0)
        if iteration.has_overshot(point):
            state = yield from iteration.shortened()
        else:
            iteration = _Iteration(self, context, iteration.having_learnt(point))
            w, decrease = yield from iteration.minimise_model(point)
            step = yield from iteration.tightened(point, decrease, step)
            state = yield from iteration.moved(point, w, decrease, step.lower_bound)
        has_grown = state.update_at is not None and state.update_at != state.mu
        state = replace(state, has_paused=False)
        return replace(step, state=state, stride=state.stride, starts_subproblem=has_grown)


class _Iteration:
    """These are the parts of a step, for one state."""

    def __init__(self, solver: ProximalNewton, context: SparseContext, state: ProximalState):
        self.solver, self.context, self.state = solver, context, state
        problem, blocks = context.problem, context.extent.blocks
        self.blocks = range(0, blocks, state.stride)
        self.over: Over = self.blocks if state.stride > 1 else Scope.ALL_BLOCKS
        # The method minimises with the lowered thresholds, for which its bound has to hold.
        discounts = solver.discounts and solver.discounts(problem, state.objective)
        self.penalty = replace(cast(ElasticNet, problem.penalty), discounts=discounts)
        self.smooth, self.terms = _smooth_part(problem, state), _terms(problem, state)

    def differentiate(self) -> Steps[tuple[ProximalState, Point]]:
        """Make the pass, and return the state with what that has settled."""
        state, smooth, extent = self.state, self.smooth, self.context.extent
        share, seed = extent.working_share * extent.blocks / len(self.blocks), self.solver.seed
        targets, needs_squares = self.context.problem.targets, state.squares is None

        def visit(block: Block) -> None:
            offer_sample(block, *smooth.add_derivatives(block), share, seed)
            if needs_squares:
                block.add_squares("squares", targets.of(block)[1])

        weights = {"w": self.terms.shaped(state.w)}
        totals = yield from Reduce(visit, weights, self.over, Gather((FACTOR,)), "gradient")
        loss, parts = float(totals["loss"]), self.terms.dual(totals)
        point = Point(
            loss,
            float(totals.get("value", loss)),
            parts,
            -combined(parts).image,
            totals["diagonal"].ravel(),
            np.atleast_2d(totals["sums"]),
            bool(totals["omitted"]) or not totals.gathered_all,
        )
        if state.stride == 1:
            objective = loss + self.context.problem.penalty.value(state.w)
            state = replace(state, objective=min(state.objective, objective))
        return replace(state, squares=totals.get("squares", state.squares), update_at=None), point

    def certified(self, point: Point) -> Step[ProximalState]:
        state = self.state
        if state.stride > 1:
            return Step(state)
        objective = point.loss + self.context.problem.penalty.value(state.w)
        return Step(state, Candidate(state.w, objective), self._bounds(point).plain())

    # The last step.

    def has_overshot(self, point: Point) -> bool:
        origin = self.state.origin
        if origin is None or not origin.decrease:
            return False
        return not self._is_sufficient(origin, point.value + self.penalty.value(self.state.w))

    def shortened(self) -> Steps[ProximalState]:
        """Find the best length for the last step, in a pass."""
        state, smooth, shaped = self.state, self.smooth, self.terms.shaped
        origin = cast(Origin, state.origin)
        step = state.w - origin.w
        totals = yield from Reduce(
            lambda block: smooth.add_values(block, _LENGTHS),
            {"w": shaped(origin.w), "vector": shaped(step)},
            self.over,
            name="line search",
        )
        values = totals["values"] + [self.penalty.value(origin.w + it * step) for it in _LENGTHS]
        best = int(np.argmin(np.nan_to_num(values, nan=np.inf)))
        if values[0] <= values[best] + self._noise(origin):
            best = 0
        length = float(_LENGTHS[best])
        factor = 1 / _EASING if length == 1 else max(_SHORT / length, 1)
        if not values[best] <= self._merit(origin) + self._noise(origin):
            length, factor = 0.0, 1 / _LENGTHS[-1]
        w = state.w if length == 1 else origin.w + length * step
        state = replace(state, w=w, origin=origin._replace(decrease=0.0))
        return _with_damping(state, factor)

    def having_learnt(self, point: Point) -> ProximalState:
        """Return the state with the last step as a pair, if the Hessian is only an estimate."""
        state, origin = self.state, self.state.origin
        if origin and origin.decrease:
            state = _with_damping(state, 1 / _EASING)
        if origin is None or not point.omits_rows:
            return replace(state, origin=None, steps=None, changes=None)

        def joined(earlier: Array | None, last: Vector) -> Array:
            return last[None] if earlier is None else np.vstack([earlier[1 - _PAIRS :], last])

        steps = joined(state.steps, state.w - origin.w)
        changes = joined(state.changes, point.gradient - origin.gradient)
        return replace(state, origin=None, steps=steps, changes=changes)

    # The next step.

    def minimise_model(self, point: Point) -> Steps[Minimum]:
        state, dimension = self.state, self.context.extent.dimension
        extra = self._extra_diagonal(state.damping)
        whole = Quadratic.at(state.w, point.gradient, self.penalty, point.diagonal + extra)
        places, is_few = self._movable(whole)
        q = Quadratic(*(vector[places] for vector in whole))
        hessian = Hessian(self.smooth, self.terms, state.w, places, extra[places])
        del whole, extra
        if not q.first_error() > 0:
            return Minimum(state.w, 0.0)
        if is_few:
            over = self.over if point.omits_rows else Scope.WORKING_SET
            minimum = minimise_with_matrix(q, (yield from hessian.matrix(over, dimension)))
        else:
            times: Product = hessian.exact
            if point.omits_rows:
                times = yield from hessian.estimated(point.diagonal, state.pairs)
            means, is_close = Means.of(point.sums, places), self._stopping_rule(q, point)
            minimum = yield from minimise_with_products(q, times, means, is_close)
        w = state.w.copy()
        w[places] = minimum.z
        return minimum._replace(z=w)

    def moved(self, point: Point, w: Vector, decrease: float, bound: float) -> Steps[ProximalState]:
        """Go to the model's minimum, and to the next subproblem if this one is solved."""
        before, context = self.state, self.context
        origin = Origin(before.w, point.gradient, point.value, max(decrease, 0.0))
        state = replace(before, w=w, origin=origin)
        if state.stride > 1:
            steps = state.rough_steps + 1
            if decrease > _ROUGH * self._merit(origin) and steps < _MOST_ROUGH_STEPS:
                return replace(state, rough_steps=steps)
            state = yield from _Iteration(self.solver, context, state).shortened()
            stride = state.stride // _COARSENING
            return replace(state, stride=stride, rough_steps=0, squares=None, origin=None)
        if state.mu is None:
            return state
        state = yield from _Iteration(self.solver, context, state).shortened()
        if not self._is_update_due(point, decrease, bound):
            return state
        mu = min(_GROWTH * cast(float, state.mu), _MOST_MU * _mu_unit(context))
        return replace(state, mu=mu, update_at=state.mu, origin=None)

    def _is_update_due(self, point: Point, decrease: float, bound: float) -> bool:
        """Tell whether the gap is now mostly slack, which only an update of α can remove."""
        w, dual_term = self.state.w, combined(point.parts).dual_term
        objective, slack = point.loss + self.penalty.value(w), point.slack(w)
        if slack <= _SMALL_SLACK * self.context.tol * self.state.objective:
            return False
        # On separable data at a large C, the slack can be far above the optimum itself. And a
        # damped step gains little even where α is far from feasible, which the rest shows.
        rest = objective - bound - slack
        is_feasible = rest <= min(_REST_FOR_SLACK * slack, _REST * (objective - slack))
        return is_feasible and decrease <= _SMALL_DECREASE * min(slack, abs(dual_term))

    def _stopping_rule(self, q: Quadratic, point: Point) -> Callable[[Vector], bool]:
        """Solve more closely as the model gets better, but no more so than the bound needs."""
        error, reduction = q.first_error(), _REDUCTION
        if not (point.omits_rows or self.state.mu):
            reduction = min(max(error / np.sqrt(self.state.objective), _MOST_REDUCTION), reduction)
        steepest = np.abs(q.least_slopes(q.w, q.gradient)).max()
        enough = min(allowed_excess(self.context.tol, self.penalty), _REDUCTION * steepest)
        return lambda slopes: q.error(slopes) <= reduction * error or np.abs(slopes).max() <= enough

    def _movable(self, q: Quadratic) -> tuple[Array, bool]:
        """Return the places of the weights that may move, and whether a matrix can hold them."""
        gains = self.penalty.project(np.abs(q.least_slopes(q.w, q.gradient)) / np.sqrt(q.diagonal))
        is_kept = self.penalty.project(np.abs(q.w) + (q.thresholds == 0)) != 0
        support, movable = np.count_nonzero(is_kept), np.count_nonzero(is_kept | (gains > 0))
        most = _LARGEST_MATRIX * self.solver.has_columns
        if movable > most and support <= _MOST_SUPPORT * most and movable <= _MOST_MOVABLE * most:
            return best_of(np.where(is_kept, np.inf, gains), most), True
        if movable > most and self.state.steps is not None:  # The pairs need all of their places.
            is_kept = is_kept | self.state.steps.any(axis=0)
        return np.flatnonzero(is_kept | (gains > 0)), bool(movable <= most)

    # The bound.

    def tightened(
        self, point: Point, decrease: float, step: Step[ProximalState]
    ) -> Steps[Step[ProximalState]]:
        """Return the step with a better bound, if the model's small decrease makes one worth it."""
        if not step.candidate:
            return step
        bounds, objective, bound = self._bounds(point), step.candidate.objective, step.lower_bound
        if not self.state.mu and bounds.is_worth_correcting(decrease, objective):
            bound = yield from bounds.corrected(self._extra_diagonal(_LEAST_DAMPING))
        if bounds.is_blurred(decrease, objective, bound):
            bound = max(bound, (yield from bounds.whitened(cast(SummedLoss, self.smooth))))
        return replace(step, lower_bound=bound)

    def _bounds(self, point: Point) -> Bounds:
        lowered = _terms(replace(self.context.problem, penalty=self.penalty), self.state)
        return Bounds(self.context, self.state.w, point, self.terms, lowered)

    # What all of these share.

    def _extra_diagonal(self, damping: float) -> Vector:
        """Return what the penalty and the damping add to the Hessian."""
        squares = cast(Vector, self.state.squares)
        damped = np.where(squares > 0, damping * self.context.problem.sharpness * squares, 1.0)
        extra: Vector = np.tile(damped, self.solver.outputs)
        return extra + self.penalty.gradient(np.ones(len(extra)))

    def _merit(self, origin: Origin) -> float:
        return origin.value + self.penalty.value(origin.w)

    def _noise(self, origin: Origin) -> float:
        return _NOISE * (abs(origin.value) + self.state.objective)

    def _is_sufficient(self, origin: Origin, merit: float) -> bool:
        return merit <= self._merit(origin) - _SUFFICIENT * origin.decrease + self._noise(origin)


def _smooth_part(problem: SparseProblem, state: ProximalState) -> Smooth:
    if isinstance(problem, SoftmaxProblem):
        return SummedSoftmax(problem)
    return Lagrangian(problem, state.mu, state.update_at) if state.mu else SummedLoss(problem)


def _terms(problem: SparseProblem, state: ProximalState) -> Terms:
    if isinstance(problem, SoftmaxProblem):
        return SoftmaxTerms(problem, state.class_sums)
    return BinaryTerms(problem)


def _lacks_hessian(problem: BinaryProblem) -> bool:
    """Tell whether the loss has a corner, or a point near which its curvature is huge."""
    loss = problem.loss
    if isinstance(loss, Huber):
        return loss.width < _NARROW
    return isinstance(loss, PowerHinge | Insensitive) and loss.p < 2


def _mu_unit(context: SparseContext) -> float:
    return context.problem.total_cost / context.extent.rows / context.problem.margin_unit


def _first_mu(context: SparseContext) -> float:
    """Return a μ that suits the rows' cost, unless each step would then cross many corners."""
    extent, mu = context.extent, _FIRST_MU * _mu_unit(context)
    if extent.dimension < _LARGEST_MATRIX:  # There, long rows mostly mean a few unscaled columns.
        return mu
    height = max(extent.rows / (extent.dimension + 1), 1)
    return min(mu, _MOST_STIFFNESS * height / (extent.mean_sqnorm + 1))


def _first_stride(extent: Extent) -> int:
    stride = _COARSENING
    while 2 * stride <= extent.blocks and extent.rows >= stride * _LEAST_ROWS:
        stride *= _COARSENING
    return stride // _COARSENING


def _is_within(step: Step[Any], tol: float) -> bool:
    return step.candidate is not None and step.lower_bound >= (1 - tol) * step.candidate.objective


def _with_damping(state: ProximalState, factor: float) -> ProximalState:
    damping = min(max(factor * state.damping, _LEAST_DAMPING), _MOST_DAMPING)
    return replace(state, damping=float(damping))
