"""This is L-BFGS on exact gradients, whose initial matrix is an estimate of the Hessian.

For a binary problem, a sample supplies that matrix. For softmax, and on dense rows that are wide or
serve many problems, products with a sample would cost more than the passes that they save. There
the matrix is one of `estimates`, scaled to the curvature along the last step, and the sample only
tightens the last bound.

**The first pass learns as it reads.** It takes the blocks in *segments* that grow geometrically,
and makes a Newton step after each, on the objective of the rows so far. The earlier segments are
not read again. A quadratic model stands in for them, whose gradient is what the last step left
unsolved. Most rows are thus met with weights that are nearly right. Without the sample, a step is
too rough to be trusted for good, so the segments are shorter and their steps are damped, as in a
stochastic Newton method.

**Each later pass** gives the objective and the gradient at one point, and a lower bound. The next
direction is that of the two-loop recursion, in the matrix form of Byrd, Nocedal and Schnabel
(1994). The step has length 1, and is halved whenever the objective does not fall enough. Passes
alternate in direction, so that each begins with the blocks that the page cache still holds.

An iteration takes one pass, and no row state. The memory is the sample, twelve planes for the
pairs of steps and changes of the gradient, and what `needs` lists.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from streamsvm.blocks.stacks import span_bytes
from streamsvm.engine.operations import (
    Block,
    CombinePlanes,
    Extent,
    Gather,
    Needs,
    PlaneProducts,
    Reduce,
    Steps,
    StorePlane,
    Totals,
)
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import Candidate, combined
from streamsvm.problem.softmax import SoftmaxProblem
from streamsvm.solvers.lbfgs.estimates import Diagonal, Estimate, Inverse, Moments
from streamsvm.solvers.lbfgs.sample import Sample, inverse_of
from streamsvm.solvers.lbfgs.terms import BYTES_PER_ROW, BinaryTerms, SoftmaxTerms, Terms
from streamsvm.solvers.order import block_order
from streamsvm.solvers.solver import Context, Patience, Step
from streamsvm.system.arrays import Array, Vector

SmoothContext = Context[BinaryProblem | SoftmaxProblem]

_PAIRS = 6
_GROWTH = 0.5  # A segment of the first pass has this share of the blocks before it.
_LEAST_SEGMENT = 2  # blocks
# Damped steps need short segments, but not too few rows in each, nor too few segments in all.
_SLOW_GROWTH, _ROWS_PER_WEIGHT, _ROWS_PER_FEATURE, _FEWEST_SEGMENTS = 0.1, 0.5, 16, 4
_GAIN = 3  # A damped step has this length, times its segment's share of the rows so far.
# The sample has this share of the store's rows, if there is room. The first pass needs fewer.
_SAMPLE_SHARE, _FIRST_SAMPLE_SHARE = 1 / 8, 1 / 64
_LEAST_SAMPLE = 2**14  # rows
# A row counts with a curvature of at least this times its α, which limits a step where the loss is
# straight. The first step starts far from the optimum, so its limit is tighter.
_LEAST_CURVATURE, _LEAST_FIRST_CURVATURE = 0.05, 0.5
_ENOUGH_DECREASE = 1e-4  # as a share of what the slope promises, in Armijo's condition
# The curvature is measured again after a step that promises more than this share of the objective.
_LARGE_DECREASE = 1e-2
_ASTRAY = 2  # A start is dropped if its objective is this many times that of zero.
_NOISE = 1e-14  # Rounding alone can raise the objective by this share.
# Passes narrow the plain gap by about this many powers of ten for the work of a bound from a sample
# of all rows. Where the sample serves only the bound, it waits for a plain gap that is wider still.
_DECADES_OF_SAMPLE = 4
# Without the sample's bound at every step, the gap stays near 1 for much of the way.
_PATIENCE_WITHOUT_SAMPLE = Patience(100, heeds_bound=True)
_SCORE_ARRAYS = 8  # A thread holds at most so many spans of scores, or tiles of rows, at once.


@dataclass(frozen=True)
class Point:
    w: Vector
    objective: float
    gradient: Vector


@dataclass(frozen=True)
class LBFGSState:
    w: Vector  # the weights that the next blocks are read with
    moments: Moments  # of all the rows that have been read
    cursor: int = 0  # blocks read in the first pass
    residual: Vector | None = None  # minus the gradient of those blocks' quadratic model
    passes: int = 0  # after the first
    point: Point | None = None  # the best so far, from which the step to w was taken
    length: float = 1.0  # of that step
    needs_curvature: bool = True  # The next pass measures the moments, and draws a new sample.
    pairs: int = 0  # Pair k has the step s and the gradient's change y, in planes 2k and 2k + 1.
    products: Array = field(default_factory=lambda: np.zeros((_PAIRS, _PAIRS)))  # sᵢ·yⱼ
    scale: float = 1.0  # of the initial matrix, unless the sample gives that
    class_sums: Array | None = None  # for softmax with a free intercept


@dataclass(frozen=True)
class LBFGS:
    """This is the solver `lbfgs`. With the `Exact` estimate, it is `newton` for softmax."""

    seed: int
    outputs: int = 1
    estimate: Estimate = field(default_factory=Diagonal)

    state_type = LBFGSState
    state_version = 1

    @property
    def patience(self) -> Patience:
        return Patience(is_steady=True) if self._steps_by_sample else _PATIENCE_WITHOUT_SAMPLE

    def needs(self, dimension: int) -> Needs:
        vector, own = (
            8 * self.outputs * (dimension + 1),
            self.estimate.needs(dimension, self.outputs),
        )
        scores = _SCORE_ARRAYS * span_bytes(self.outputs) * (self.outputs > 1)
        return replace(
            own,
            fixed_bytes=30 * vector + own.fixed_bytes,
            thread_bytes=4 * vector + own.thread_bytes + scores,
            working_row_bytes=BYTES_PER_ROW,
            works_on_sample=True,
            plane_slots=2 * _PAIRS,
            slot_bytes=vector,
            weight_vectors=1 if self.outputs == 1 else 4 * self.outputs,
            passing_bytes=14 * vector,
            lasting_row_bytes=BYTES_PER_ROW,
            outputs=self.outputs,
        )

    def init(self, context: SmoothContext, start: Vector | None) -> Steps[LBFGSState]:
        state, problem = LBFGSState(context.origin(), Moments.none()), context.problem
        if isinstance(problem, SoftmaxProblem) and problem.intercept == "free":
            state = replace(state, class_sums=(yield from problem.class_sums()))
        if start is not None:
            terms = _terms(context, state)
            state = replace(state, w=terms.centred(terms.shaped(start.copy())))
        elif self._learns_in_first_pass(context.extent):
            return state
        return replace(state, cursor=context.extent.blocks)

    def weights(self, state: LBFGSState) -> Vector:
        return state.w

    def step(self, context: SmoothContext, state: LBFGSState) -> Steps[Step[LBFGSState]]:
        order = block_order(context.extent.blocks, self.seed, 0)
        if state.cursor < len(order):
            learn = self._learn_segment if self._steps_by_sample else self._follow_segment
            return Step((yield from learn(context, state, order)), iterations=0)
        return (
            yield from self._iterate(context, state, order if state.passes % 2 else order[::-1])
        )

    @property
    def _steps_by_sample(self) -> bool:
        """Whether the sample improves the initial matrix, as it does where little else is known."""
        return self.outputs == 1 and isinstance(self.estimate, Diagonal)

    def _learns_in_first_pass(self, extent: Extent) -> bool:
        if isinstance(self.estimate, Diagonal):  # Damped steps would need the correlations.
            return self._steps_by_sample
        return extent.blocks >= _FEWEST_SEGMENTS * self._least_segment(extent)

    def _learn_segment(
        self, context: SmoothContext, state: LBFGSState, order: list[int]
    ) -> Steps[LBFGSState]:
        """Read the next segment of the first pass, and take a Newton step for the rows so far."""
        terms, blocks = _terms(context, state), _segment(order, state.cursor, _GROWTH)
        share = _sample_share(context, _FIRST_SAMPLE_SHARE) * len(order) / len(blocks)
        totals = yield from self._differentiate(context, state, blocks, share)
        rhs = -terms.problem.penalty.gradient(state.w) if state.residual is None else state.residual
        rhs, moments = rhs + combined(terms.dual(totals)).image, state.moments.plus(totals)
        sample = yield from Sample.at(terms, self.estimate, state.w)
        step, residual = yield from sample.solve(moments, rhs)
        return LBFGSState(state.w + step, moments, state.cursor + len(blocks), residual)

    def _follow_segment(
        self, context: SmoothContext, state: LBFGSState, order: list[int]
    ) -> Steps[LBFGSState]:
        """Read the next segment of the first pass, and take a damped step on its gradient."""
        terms, penalty = _terms(context, state), context.problem.penalty
        blocks = _segment(order, state.cursor, _SLOW_GROWTH, self._least_segment(context.extent))
        totals = yield from self._differentiate(context, state, blocks, 0.0)
        cursor, stands_for = state.cursor + len(blocks), len(order) / len(blocks)
        rate = min(_GAIN * len(blocks) / cursor, 1.0)
        rhs = stands_for * combined(terms.dual(totals)).image - penalty.gradient(state.w)
        moments = state.moments.times(1 - rate).plus(totals, rate * stands_for)
        step = rate * inverse_of(terms, self.estimate, moments)(rhs)
        return replace(state, w=state.w + step, moments=moments, cursor=cursor)

    def _least_segment(self, extent: Extent) -> int:
        """Return how many blocks have enough rows for a damped step to be more than noise."""
        rows = max(_ROWS_PER_WEIGHT * self.outputs, _ROWS_PER_FEATURE) * (extent.dimension + 1)
        return _LEAST_SEGMENT * math.ceil(rows / extent.rows * extent.blocks / _LEAST_SEGMENT)

    def _iterate(
        self, context: SmoothContext, state: LBFGSState, order: list[int]
    ) -> Steps[Step[LBFGSState]]:
        """Evaluate the weights in one pass, bound the optimum, and choose the next weights."""
        terms, penalty, w, before = (
            _terms(context, state),
            context.problem.penalty,
            state.w,
            state.point,
        )
        share = _sample_share(context, _SAMPLE_SHARE)
        totals = yield from self._differentiate(
            context, state, order, share * state.needs_curvature
        )
        if state.needs_curvature:
            state = replace(state, moments=Moments.none().plus(totals), residual=None)
        parts, objective = terms.dual(totals), penalty.value(w) + float(totals["loss"])
        if not (before or objective <= _ASTRAY * context.problem.objective_at_zero()):
            return Step(replace(state, w=context.origin()), Candidate(w, objective))
        point = Point(w, objective, penalty.project(penalty.gradient(w) - combined(parts).image))
        bound, length, allowed_gap = terms.lower_bound(parts), 1.0, context.tol * objective

        inverse = None if self._steps_by_sample else inverse_of(terms, self.estimate, state.moments)
        if before:
            state = yield from _with_pair(state, before, point, inverse)
            promised = float(before.gradient @ (w - before.w))
            if not objective <= (1 + _NOISE) * before.objective + _ENOUGH_DECREASE * promised:
                point, length = before, state.length / 2
        wants_bound = point is not before and objective - bound > allowed_gap
        if wants_bound and inverse:
            wants_bound = _sample_pays(context, state, inverse, point, objective - bound)
        if wants_bound or not inverse:
            sample = yield from Sample.at(terms, self.estimate, point.w)
        if wants_bound:
            bound = max(bound, (yield from sample.lower_bound(point.gradient, parts, allowed_gap)))
        del parts

        def solve(rhs: Vector) -> Steps[Vector]:
            if inverse:
                return state.scale * inverse(rhs)
            return (yield from sample.solve(state.moments, rhs))[0]

        direction = yield from _direction(state, solve, point.gradient)
        decrease = -float(point.gradient @ direction) / 2
        state = replace(
            state,
            w=point.w + length * direction,
            passes=state.passes + 1,
            point=point,
            length=length,
            needs_curvature=point is before or decrease > _LARGE_DECREASE * point.objective,
        )
        return Step(state, Candidate(w, objective), bound)

    def _differentiate(
        self, context: SmoothContext, state: LBFGSState, blocks: list[int], share: float
    ) -> Steps[Totals]:
        """Add up the blocks' loss and dual sums, and their moments if the state needs those.

        With a `share` above 0, also make that share of their rows the sample.
        """
        terms = _terms(context, replace(state, class_sums=None))  # Workers have no use for them.
        add_moments = self.estimate.add if state.needs_curvature else None
        least = _LEAST_CURVATURE if state.w.any() else _LEAST_FIRST_CURVATURE
        stride = max(round(1 / share), 1) if share else 0

        def visit(block: Block) -> None:
            is_curved = terms.add_gradient(block, add_moments, least)
            if stride:
                is_sampled = np.zeros(len(is_curved))
                is_sampled[::stride] = is_curved[::stride]
                block.offer(is_sampled)

        weights, gather = {"w": terms.shaped(state.w)}, Gather(()) if stride else None
        return (yield from Reduce(visit, weights, blocks, gather, "gradient"))


def _terms(context: SmoothContext, state: LBFGSState) -> Terms:
    if isinstance(context.problem, SoftmaxProblem):
        return SoftmaxTerms(context.problem, state.class_sums)
    return BinaryTerms(context.problem)


def _segment(order: list[int], cursor: int, growth: float, unit: int = _LEAST_SEGMENT) -> list[int]:
    """Return the next blocks of the first pass. The last segment takes along a short rest."""
    count = unit * max(math.ceil(growth * cursor / unit), 1)
    return order[cursor:] if cursor + 1.5 * count > len(order) else order[cursor : cursor + count]


def _sample_share(context: SmoothContext, share: float) -> float:
    return max(share, _LEAST_SAMPLE / context.extent.rows)


def _sample_pays(
    context: SmoothContext, state: LBFGSState, inverse: Inverse, point: Point, plain_gap: float
) -> bool:
    """Tell whether the sample's bound could be tight enough, and would save more than it costs."""
    extent, allowed_gap = context.extent, context.tol * point.objective
    share = min(_sample_share(context, _SAMPLE_SHARE), extent.working_share)
    # With fewer rows than weights, a sample absorbs little and slowly, so it is a last resort.
    work = share if share * extent.rows > len(point.w) else 1.0
    if plain_gap < allowed_gap * 10 ** (1 + _DECADES_OF_SAMPLE * work):
        return False
    excess = state.scale * float(point.gradient @ inverse(point.gradient)) / 2
    return excess < share * allowed_gap


def _with_pair(
    state: LBFGSState, before: Point, after: Point, inverse: Inverse | None
) -> Steps[LBFGSState]:
    """Store a step and the gradient's change, in place of the oldest pair if there is no room.

    If the initial matrix is an `inverse`, also scale that to the curvature along the step. It is
    never scaled up, since it already has about the largest curvature of any direction.
    """
    s, y = after.w - before.w, after.gradient - before.gradient
    if not s @ y > 0:
        return state
    if inverse and (norm := float(y @ inverse(y))) > 0:
        state = replace(state, scale=min(float(s @ y) / norm, 1.0))
    place, count = state.pairs % _PAIRS, min(state.pairs + 1, _PAIRS)
    yield from StorePlane(2 * place, s)
    yield from StorePlane(2 * place + 1, y)
    products = state.products.copy()
    products[:count, place] = (yield from PlaneProducts(y, 2 * count))[::2]
    return replace(state, pairs=state.pairs + 1, products=products)


def _direction(
    state: LBFGSState, solve: Callable[[Vector], Steps[Vector]], gradient: Vector
) -> Steps[Vector]:
    """Return the L-BFGS direction. Each loop of the recursion is a triangular solve here."""
    count = min(state.pairs, _PAIRS)
    if not count:
        return (yield from solve(-gradient))
    places = np.arange(state.pairs - count, state.pairs) % _PAIRS  # from the oldest pair on
    s_planes, y_planes = 2 * places, 2 * places + 1
    upper = np.triu(state.products[np.ix_(places, places)])

    def combination(planes: Array, scales: Array) -> CombinePlanes:
        of_all = np.zeros(2 * count)
        of_all[planes] = scales
        return CombinePlanes(of_all)

    slopes = yield from PlaneProducts(gradient, 2 * count)
    first: Array = np.linalg.solve(upper, -slopes[s_planes])
    changes = yield from combination(y_planes, first)
    direction = yield from solve(-gradient - changes)
    products = (yield from PlaneProducts(direction, 2 * count))[y_planes]
    second = np.linalg.solve(upper.T, upper.diagonal() * first - products)
    return direction + (yield from combination(s_planes, second))
