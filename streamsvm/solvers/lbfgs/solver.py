"""This is L-BFGS on exact gradients, whose initial matrix is the Hessian that a sample estimates.

**The first pass learns as it reads.** It takes the blocks in *segments* that grow geometrically,
and makes a Newton step after each, on the objective of the rows so far. The earlier segments are
not read again. A quadratic model stands in for them, whose gradient is what the last step left
unsolved. Most rows are thus met with weights that are nearly right.

**Each later pass** gives the objective and the gradient at one point, and a lower bound. The next
direction is that of the two-loop recursion, in the matrix form of Byrd, Nocedal and Schnabel
(1994). The step has length 1, and is halved whenever the objective does not fall enough. Passes
alternate in direction, so that each begins with the blocks that the page cache still holds.

An iteration takes one pass, and no row state. The memory is the sample, twelve planes for the
pairs of steps and changes of the gradient, and what `needs` lists.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from streamsvm.engine.operations import (
    Block,
    CombinePlanes,
    Gather,
    Needs,
    PlaneProducts,
    Reduce,
    Steps,
    StorePlane,
    Totals,
)
from streamsvm.problem.certificate import Candidate, combined, dual_parts, lower_bound
from streamsvm.solvers.lbfgs.sample import BYTES_PER_ROW, Moments, Sample
from streamsvm.solvers.margins import Margins, derivatives
from streamsvm.solvers.order import block_order
from streamsvm.solvers.solver import BinaryContext, Patience, Step
from streamsvm.system.arrays import Array, Vector

_PAIRS = 6
_GROWTH = 0.5  # A segment of the first pass has this share of the blocks before it.
_LEAST_SEGMENT = 2  # blocks
# The sample has this share of the store's rows, if there is room. The first pass needs fewer.
_SAMPLE_SHARE, _FIRST_SAMPLE_SHARE = 1 / 8, 1 / 64
_LEAST_SAMPLE = 2**14  # rows
# A row counts with a curvature of at least this times its α, which limits a step where the loss is
# straight. The first step starts far from the optimum, so its limit is tighter.
_LEAST_CURVATURE, _LEAST_FIRST_CURVATURE = 0.05, 0.5
_ENOUGH_DECREASE = 1e-4  # as a share of what the slope promises, in Armijo's condition
# The curvature is measured again after a step that promises more than this share of the objective.
_LARGE_DECREASE = 1e-2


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


@dataclass(frozen=True)
class LBFGS:
    """This is the solver `lbfgs`."""

    seed: int

    state_type = LBFGSState
    state_version = 1
    patience = Patience(is_steady=True)

    def needs(self, dimension: int) -> Needs:
        vector = 8 * (dimension + 1)
        return Needs(
            30 * vector,
            4 * vector,
            working_row_bytes=BYTES_PER_ROW,
            works_on_sample=True,
            plane_slots=2 * _PAIRS,
            slot_bytes=vector,
            weight_vectors=1,
            passing_bytes=14 * vector,
            lasting_row_bytes=BYTES_PER_ROW,
        )

    def init(self, context: BinaryContext, start: Vector | None) -> Steps[LBFGSState]:
        yield from ()
        zeros = context.zeros()
        if start is None:
            return LBFGSState(zeros, Moments(zeros, zeros))
        return LBFGSState(start, Moments(zeros, zeros), cursor=context.extent.blocks)

    def weights(self, state: LBFGSState) -> Vector:
        return state.w

    def step(self, context: BinaryContext, state: LBFGSState) -> Steps[Step[LBFGSState]]:
        order = block_order(context.extent.blocks, self.seed, 0)
        if state.cursor < len(order):
            return Step((yield from _learn_segment(context, state, order)), iterations=0)
        return (yield from _iterate(context, state, order if state.passes % 2 else order[::-1]))


def _learn_segment(
    context: BinaryContext, state: LBFGSState, order: list[int]
) -> Steps[LBFGSState]:
    """Read the next segment of the first pass, and take a Newton step for the rows so far."""
    problem, cursor = context.problem, state.cursor
    count = _LEAST_SEGMENT * max(math.ceil(_GROWTH * cursor / _LEAST_SEGMENT), 1)
    is_last = cursor + 1.5 * count > len(order)  # It takes along what would be a short segment.
    blocks = order[cursor:] if is_last else order[cursor : cursor + count]
    share = _sample_share(context, _FIRST_SAMPLE_SHARE) * len(order) / len(blocks)
    totals = yield from _differentiate(context, state.w, blocks, share)
    rhs = -problem.penalty.gradient(state.w) if state.residual is None else state.residual
    rhs, moments = rhs + combined(dual_parts(totals)).image, state.moments.plus(totals)
    sample = yield from Sample.at(problem, state.w)
    step, residual = yield from sample.solve(moments, rhs)
    return LBFGSState(state.w + step, moments, cursor + len(blocks), residual)


def _iterate(
    context: BinaryContext, state: LBFGSState, order: list[int]
) -> Steps[Step[LBFGSState]]:
    """Evaluate the weights in one pass, bound the optimum, and choose the next weights."""
    problem, penalty, w, before = context.problem, context.problem.penalty, state.w, state.point
    share = _sample_share(context, _SAMPLE_SHARE) if state.needs_curvature else 0.0
    totals = yield from _differentiate(context, w, order, share)
    if state.needs_curvature:
        state = replace(state, moments=Moments(totals["sums"], totals["squares"]), residual=None)
    parts, objective = dual_parts(totals), penalty.value(w) + float(totals["loss"])
    point = Point(w, objective, penalty.project(penalty.gradient(w) - combined(parts).image))
    bound, length = lower_bound(problem, combined(parts), parts), 1.0

    if before:
        state = yield from _with_pair(state, w - before.w, point.gradient - before.gradient)
        promised = float(before.gradient @ (w - before.w))
        if not objective <= before.objective + _ENOUGH_DECREASE * promised:
            point, length = before, state.length / 2
    sample = yield from Sample.at(problem, point.w)
    if point is not before and objective - bound > (allowed_gap := context.tol * objective):
        bound = max(bound, (yield from sample.lower_bound(point.gradient, parts, allowed_gap)))
    del parts

    direction = yield from _direction(state, sample, point.gradient)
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


def _sample_share(context: BinaryContext, share: float) -> float:
    return max(share, _LEAST_SAMPLE / context.extent.rows)


def _differentiate(
    context: BinaryContext, w: Vector, blocks: list[int], share: float
) -> Steps[Totals]:
    """Add up the blocks' loss and dual sums, of which the image is minus the loss's gradient.

    With a `share` above 0, also add up their moments, and make that share of them the sample.
    """
    problem, stride = context.problem, max(round(1 / share), 1) if share else 0
    least = _LEAST_CURVATURE if w.any() else _LEAST_FIRST_CURVATURE

    def visit(block: Block) -> None:
        margins = Margins.of(problem, block)
        alpha, h = derivatives(problem.loss, margins.values, margins.costs)
        margins.add_certificate(block, alpha)
        if stride:
            Moments.add(block, np.maximum(h, least * alpha))
            is_sampled = np.zeros(len(h))
            is_sampled[::stride] = h[::stride] > 0
            block.offer(is_sampled)

    return (yield from Reduce(visit, {"w": w}, blocks, Gather(()) if stride else None, "gradient"))


def _with_pair(state: LBFGSState, s: Vector, y: Vector) -> Steps[LBFGSState]:
    """Store a step and the gradient's change, in place of the oldest pair if there is no room."""
    if not s @ y > 0:
        return state
    place, count = state.pairs % _PAIRS, min(state.pairs + 1, _PAIRS)
    yield from StorePlane(2 * place, s)
    yield from StorePlane(2 * place + 1, y)
    products = state.products.copy()
    products[:count, place] = (yield from PlaneProducts(y, 2 * count))[::2]
    return replace(state, pairs=state.pairs + 1, products=products)


def _direction(state: LBFGSState, sample: Sample, gradient: Vector) -> Steps[Vector]:
    """Return the L-BFGS direction. Each loop of the recursion is a triangular solve here."""
    count = min(state.pairs, _PAIRS)
    if not count:
        return (yield from sample.solve(state.moments, -gradient))[0]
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
    direction, _ = yield from sample.solve(state.moments, -gradient - changes)
    products = (yield from PlaneProducts(direction, 2 * count))[y_planes]
    second = np.linalg.solve(upper.T, upper.diagonal() * first - products)
    return direction + (yield from combination(s_planes, second))
