"""This is Hyperpass, of Do and Artières (ECML 2008), for the hinge.

It minimises f(w) = ½‖w‖² + Σ costᵢ·max(0, 1 − yᵢ·w·xᵢ). The paper's λ is 1/(C·n).

Each row has a hyperplane, on which its margin is 1. An iteration of Algorithm 1 minimises a lower
bound that is exact around the present point, searches the line towards that minimum, and cuts
there. Beside the penalty, the bound (equation 15) is the greatest of three parts, so unlike a
bundle of cutting planes it never grows:

1. The *cut* is a plane at the last bound's minimum (equation 11).
2. The *aggregate* is the one plane that has the same minimum as the last bound.
3. The *tangent* is the plane at w, in which the rows on their hyperplanes keep their whole hinge
   (equation 14, which writes w_{t−1} where the variable w is meant).

With shrinking (section 4.4), the rows whose hyperplanes cross a ball around w are the working set,
and all the others form one linear term. That is f^Q of equation 25, which equals the objective
inside the ball and is nowhere above it. Iterations then run on f^Q, cuts included, and read no
block.

Departures from the paper:

- In floating point no row is exactly on its hyperplane, and duplicates tie by the hundred. The
  tangent is a lower bound whichever rows it keeps, so it keeps a fixed number of the nearest.
- There is one ball at a time, not a nest of them, since there is one working set. It is sized by
  the share of the rows that it holds.
- Iterations go on beyond the ball, since few of the rows that could change sides do. A search on
  the true objective, from the centre towards where they ended, then gives the next centre. So the
  objective still never rises. The ball grows when that search stops short.
- The ten epochs of Pegasos that start wide data (section 5) have a dual point, which becomes the
  first aggregate.

Each ball takes two passes, and so does each iteration without shrinking. The memory is three row
vectors and the working set.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamsvm.engine.operations import Block, Gather, Needs, Reduce, Scope, Steps, Sweep
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import Candidate, DualSums, combined, lower_bound
from streamsvm.solvers.cutting.risk import add_plane, plane_of
from streamsvm.solvers.few_rows import FewRows, sqnorms
from streamsvm.solvers.line_search import HISTOGRAM_BYTES, Line
from streamsvm.solvers.margins import CHANGE, MARGIN, Margins, cache_margins, needs_fresh_margins
from streamsvm.solvers.pegasos import Pegasos, PegasosState
from streamsvm.solvers.solver import BinaryContext, Patience, Step
from streamsvm.system.arrays import Array, Vector

_WIDE = 1000  # Data with more features than this starts with Pegasos.
_PEGASOS_EPOCHS = 10

_FIRST_SHARE, _LEAST_SHARE = 0.5, 0.01  # of the rows, in the ball
_SHORT = 0.5  # Below this length, the true objective has turned up well before f^Q does.
# A ball is left once the gap has fallen to this share, or its dot products amount to this many
# passes, or after this many iterations.
_REDUCTION, _MOST_PASSES, _MOST_ITERATIONS = 0.3, 2, 60

_NORM = "norm"  # row state: ‖x‖, with the intercept's 1
_KEPT_ROWS = 32  # that keep their whole hinge in the tangent


class BoundParts(NamedTuple):
    """These are the three planes of equation 15."""

    cut: DualSums
    aggregate: DualSums
    tangent: DualSums


@dataclass(frozen=True)
class Point:
    """A point has w and the parts of the bound there. The margins at w are row state."""

    w: Vector
    objective: float
    parts: BoundParts


@dataclass(frozen=True)
class HyperpassState:
    point: Point | None = None
    pegasos: PegasosState | None = None  # before there is a point
    first_objective: float = 0.0
    share: float = _FIRST_SHARE


class _Rows(NamedTuple):
    """These are the rows that an iteration visits, and the linear term for all the others."""

    scope: Scope
    others: DualSums = DualSums(np.zeros(1), 0.0)


class _Target(NamedTuple):
    """A target is the point to search towards, with the work that it took to find."""

    w: Vector
    aggregate: DualSums
    dot_products: int
    iterations: int = 1


_ALL_ROWS = _Rows(Scope.ALL_BLOCKS)


@dataclass(frozen=True)
class Hyperpass:
    """This is the solver `hyperpass`."""

    shrinking: bool
    starter: Pegasos

    state_type = HyperpassState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        vector, qp_library = 8 * (dimension + 1), 20 * 10**6
        return Needs(
            24 * vector + qp_library,
            vector + HISTOGRAM_BYTES,
            3,
            working_row_bytes=120,
            passing_bytes=qp_library,
            lasting_row_bytes=40,
        )

    def init(self, context: BinaryContext, start: Vector | None) -> Steps[HyperpassState]:
        if start is None and context.extent.dimension > _WIDE:
            return HyperpassState(pegasos=(yield from self.starter.init(context, None)))
        zero = DualSums(np.zeros(context.extent.dimension + 1), 0.0)
        point = yield from self._begin(context, zero.image if start is None else start, zero)
        return HyperpassState(point, first_objective=point.objective)

    def weights(self, state: HyperpassState) -> Vector:
        current = state.point or state.pegasos
        assert current is not None
        return current.w

    def step(self, context: BinaryContext, state: HyperpassState) -> Steps[Step[HyperpassState]]:
        if state.pegasos is not None:
            return (yield from self._start_by_pegasos(context, state.pegasos))
        assert state.point is not None
        point = state.point
        target = (
            yield from _target_in_ball(context, point)
            if self.shrinking
            else _target(context, point)
        )
        length, cut = yield from _search(context, _ALL_ROWS, point.w, target.w)
        share = min(2 * state.share, 1.0) if length < _SHORT else max(state.share / 2, _LEAST_SHARE)
        w = point.w + length * (target.w - point.w)
        objective, tangent = yield from _move(
            context, _ALL_ROWS, w, length, self._gathered_share(share)
        )
        passes = 1
        if needs_fresh_margins(context.problem, objective, state.first_objective):
            yield from cache_margins(context.problem, w)
            objective, tangent = yield from _move(
                context, _ALL_ROWS, w, 0.0, self._gathered_share(share)
            )
            passes = 2
        point = Point(w, objective, BoundParts(cut, target.aggregate, tangent))
        return Step(
            replace(state, point=point, share=share),
            Candidate(w, objective),
            lower_bound(context.problem, target.aggregate, []),
            target.iterations,
            target.dot_products + passes * context.extent.rows,
        )

    def _start_by_pegasos(
        self, context: BinaryContext, before: PegasosState
    ) -> Steps[Step[HyperpassState]]:
        after = yield from self.starter.advance(context, before)
        epochs = after.epoch - before.epoch
        products = epochs * context.extent.rows
        if after.epoch <= _PEGASOS_EPOCHS:
            return Step(HyperpassState(pegasos=after), iterations=epochs, dot_products=products)
        point = yield from self._begin(context, after.w, after.dual())
        candidate = Candidate(point.w, point.objective)
        state = HyperpassState(point, first_objective=point.objective)
        return Step(state, candidate, dot_products=products + context.extent.rows)

    def _begin(self, context: BinaryContext, w: Vector, aggregate: DualSums) -> Steps[Point]:
        """Cache the margins and norms of all rows, and return the first point."""

        def visit(block: Block) -> None:
            block.write(MARGIN)[:] = Margins.of(context.problem, block).values
            block.write(_NORM)[:] = _norms(context.problem, block)

        yield from Reduce(visit, {"w": w}, name="margins")
        objective, tangent = yield from _move(
            context, _ALL_ROWS, w, 0.0, self._gathered_share(_FIRST_SHARE)
        )
        return Point(w, objective, BoundParts(tangent, aggregate, tangent))

    def _gathered_share(self, share: float) -> float:
        """Return the share of rows to gather. Without shrinking, the bound's few are enough."""
        return share if self.shrinking else 0.0


def _target(context: BinaryContext, point: Point) -> Steps[_Target]:
    """Return the minimum of the bound: line 6 of Algorithm 1."""

    def visit(block: Block, _: _Target) -> _Target:
        aggregate, products = _minimise_bound(context.problem, block, point.parts, point.objective)
        return _Target(aggregate.image, aggregate, products)

    without_rows = _Target(point.parts.aggregate.image, point.parts.aggregate, 0)
    return (yield from Sweep(visit, without_rows, Scope.WORKING_SET))


def _target_in_ball(context: BinaryContext, point: Point) -> Steps[_Target]:
    """Iterate on f^Q, and return the point that this leads to."""
    problem, tangent = context.problem, point.parts.tangent
    size = yield from Sweep(lambda block, _: len(block.labels), 0, Scope.WORKING_SET)
    _, inside = yield from _move(context, _Rows(Scope.WORKING_SET), point.w, 0.0)
    ball = _Rows(
        Scope.WORKING_SET,
        DualSums(tangent.image - inside.image, tangent.dual_term - inside.dual_term),
    )

    def gap(point: Point) -> float:
        return point.objective - lower_bound(problem, point.parts.aggregate, [])

    enough, products, iterations = _REDUCTION * gap(point), 0, 0
    while not iterations or (
        gap(point) > enough
        and products < _MOST_PASSES * context.extent.rows
        and iterations < _MOST_ITERATIONS
    ):
        target = yield from _target(context, point)
        length, cut = yield from _search(context, ball, point.w, target.w)
        w = point.w + length * (target.w - point.w)
        objective, tangent = yield from _move(context, ball, w, length)
        point = Point(w, objective, BoundParts(cut, target.aggregate, tangent))
        products, iterations = products + target.dot_products + size, iterations + 1
    return _Target(point.w, point.parts.aggregate, products, iterations)


def _search(
    context: BinaryContext, rows: _Rows, w: Vector, target: Vector
) -> Steps[tuple[float, DualSums]]:
    """Return the best length on the line from w to the target (line 7), and the cut there."""
    problem, direction = context.problem, target - w

    def visit(block: Block) -> None:
        changes = Margins.of(problem, block, "direction")
        block.write(CHANGE)[:] = changes.values
        add_plane(block, changes._replace(values=block.read(MARGIN) + changes.values))

    totals = yield from Reduce(visit, {"direction": direction}, rows.scope, name="cutting plane")
    cut = plane_of(problem, totals)
    other_slope = -float((rows.others.image * direction).sum())
    length = yield from Line(problem, w, direction, rows.scope).minimise_hinge(other_slope)
    return length, combined([cut, rows.others])


def _move(
    context: BinaryContext, rows: _Rows, w: Vector, length: float, ball: float | None = None
) -> Steps[tuple[float, DualSums]]:
    """Bring the cached margins to w, and return the objective and the tangent there.

    If `ball` is given, that share of the rows, the nearest to w, becomes the working set.
    """
    problem = context.problem

    def visit(block: Block) -> None:
        margins = Margins(problem, block.write(MARGIN), *problem.targets.of(block))
        margins.values[:] += length * block.read(CHANGE)
        margins.add_loss(block)
        add_plane(block, margins)
        if ball is not None:
            count = max(int(ball * len(margins.costs)), _KEPT_ROWS)
            block.offer(-_distances(block, margins.costs), count)

    gather = None if ball is None else Gather((MARGIN, CHANGE, _NORM))
    totals = yield from Reduce(visit, over=rows.scope, gather=gather, name="tangent")
    linear_term = rows.others.dual_term - float((rows.others.image * w).sum())
    objective = problem.penalty.value(w) + float(totals["loss"]) + linear_term
    return objective, combined([plane_of(problem, totals), rows.others])


def _distances(block: Block, costs: Vector) -> Vector:
    """Return the distance from w to each row's hyperplane.

    A row that costs nothing, or is all zeros, has no hyperplane and so an infinite distance.
    """
    norms, found = block.read(_NORM), np.full(len(costs), np.inf)
    np.divide(np.abs(1 - block.read(MARGIN)), norms, out=found, where=(costs > 0) & (norms > 0))
    return found


def _norms(problem: BinaryProblem, block: Block) -> Vector:
    return np.sqrt(sqnorms(block.rows) + problem.bias)


def _minimise_bound(
    problem: BinaryProblem, block: Block, parts: BoundParts, scale: float
) -> tuple[DualSums, int]:
    """Minimise the bound by the dual programme of equation 17.

    Return the new aggregate, whose image is the minimum, and the dot products that this took.
    `block` has the rows nearest to w, and `scale` is about the size of the objective.
    """
    signs, costs = problem.targets.of(block)
    count = min(_KEPT_ROWS, len(costs))
    picks = np.sort(np.argpartition(_distances(block, costs), count - 1)[:count])
    kept = FewRows(block.rows, picks, signs[picks] * costs[picks], problem.bias)

    def with_kept(plane: DualSums, shares: Vector) -> DualSums:
        return DualSums(
            kept.added_to(plane.image, shares), plane.dual_term + float(shares @ costs[picks])
        )

    violating = block.read(MARGIN)[picks] <= 1
    planes = parts.cut, parts.aggregate, with_kept(parts.tangent, np.where(violating, -1.0, 0.0))
    gram = np.pad(kept.upper_gram(len(parts.cut.image) - 1), (3, 0))
    for k, plane in enumerate(planes):
        gram[k, k:] = [*(plane.image @ other.image for other in planes[k:]), *kept.dot(plane.image)]
    offsets = np.append([plane.dual_term for plane in planes], costs[picks])

    mixture, shares = _solve_programme(gram / scale, offsets / scale)
    mixed = [
        DualSums(m * image, m * dual_term)
        for m, (image, dual_term) in zip(mixture, planes, strict=True)
    ]
    return with_kept(combined(mixed), shares), 3 * count + count * (count + 1) // 2


def _solve_programme(upper_gram: Array, offsets: Vector) -> tuple[Vector, Vector]:
    """Return the planes' shares γ, with Σγ ≤ 1, and each kept row's α/cost, which is at most γ₃."""
    import clarabel
    from scipy import sparse

    size = len(offsets)
    upper_limits = np.eye(size)[2:]
    upper_limits[0, :3], upper_limits[1:, 2] = 1, -1
    limits = np.zeros(2 * size - 2)
    limits[0] = 1
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.direct_solve_method = False, "qdldl"
    constraints = sparse.csc_matrix(np.vstack([upper_limits, -np.eye(size)]))
    cones = [clarabel.NonnegativeConeT(len(limits))]
    programme = sparse.csc_matrix(upper_gram), -offsets, constraints, limits, cones, settings
    # However the solver ends, its answer is made feasible, so that the bound is true.
    found = np.clip(np.nan_to_num(clarabel.DefaultSolver(*programme).solve().x), 0, 1)
    mixture = found[:3] / max(found[:3].sum(), 1)
    return mixture, np.minimum(found[3:], mixture[2])
