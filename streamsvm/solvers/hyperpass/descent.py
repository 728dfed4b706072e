"""Algorithm 1: minimise the bound, search the line towards its minimum, and cut there.

With shrinking, the rows whose hyperplanes cross a ball around w are the working set, and all the
others one linear term. That is f^Q of equation 25, which equals the objective inside the ball and
is below it everywhere. Iterations then run on f^Q, cuts included, and read no block.

Departures from the paper:

- One ball at a time, not a nest of them, sized by the share of the rows that it holds.
- Iterations go on beyond the ball, since few of the rows that could change sides do. A search on
  the true objective, from the centre towards where they ended, then gives the next centre. So the
  objective still never rises. The ball grows when that search stops short.
- The ten epochs of Pegasos that start wide data also give the first aggregate: their dual point.

Passes: 2 for each ball, or without shrinking for each iteration. Memory: three row vectors.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamsvm.engine.operations import Block, Gather, Needs, Reduce, Scope, Steps, Sweep
from streamsvm.problem.certificate import Candidate, Dual, combined, lower_bound
from streamsvm.solvers.breakpoints import HISTOGRAM_BYTES
from streamsvm.solvers.cutting.risk import add_plane, plane_of
from streamsvm.solvers.hyperpass import bound
from streamsvm.solvers.hyperpass.bound import NORM, Parts
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import CHANGE, MARGIN, Margins, cache_margins, is_blurred
from streamsvm.solvers.pegasos import Pegasos, PegasosState
from streamsvm.solvers.solver import Job, Patience, Step
from streamsvm.system.arrays import Vector

_WIDE = 1000  # features
_PEGASOS_EPOCHS = 10

_FIRST_SHARE, _LEAST_SHARE = 0.5, 0.01  # of the rows, in the ball
_SHORT = 0.5  # a length at which the true objective turns up well before f^Q does
# A ball is left once it has cut the gap to this share, or has had as many dot products as some
# passes, or after some iterations.
_REDUCTION, _MOST_PASSES, _MOST_ITERATIONS = 0.3, 2, 60


@dataclass(frozen=True)
class Point:
    """w, and the parts of the bound there. The margins at w are row state."""

    w: Vector
    objective: float
    parts: Parts


@dataclass(frozen=True)
class HyperpassState:
    point: Point | None = None
    pegasos: PegasosState | None = None  # before there is a point
    first_objective: float = 0.0
    share: float = _FIRST_SHARE


class _Rows(NamedTuple):
    """The rows that an iteration visits, and the linear term that stands for all others."""

    scope: Scope
    others: Dual = Dual(np.zeros(1), 0.0)


class _Aim(NamedTuple):
    """Where to search towards, and what it took to find that."""

    target: Vector
    aggregate: Dual
    dot_products: int
    iterations: int = 1


_ALL_ROWS = _Rows(Scope.ALL_BLOCKS)


@dataclass(frozen=True)
class Hyperpass:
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

    def init(self, job: Job, start: Vector | None) -> Steps[HyperpassState]:
        if start is None and job.extent.dimension > _WIDE:
            return HyperpassState(pegasos=(yield from self.starter.init(job, None)))
        zero = Dual(np.zeros(job.extent.dimension + 1), 0.0)
        point = yield from self._begin(job, zero.image if start is None else start, zero)
        return HyperpassState(point, first_objective=point.objective)

    def weights(self, state: HyperpassState) -> Vector:
        current = state.point or state.pegasos
        assert current is not None
        return current.w

    def step(self, job: Job, state: HyperpassState) -> Steps[Step[HyperpassState]]:
        if state.pegasos is not None:
            return (yield from self._start_by_pegasos(job, state.pegasos))
        assert state.point is not None
        point = state.point
        aim = yield from _aim_in_ball(job, point) if self.shrinking else _aim(job, point)
        length, cut = yield from _search(job, _ALL_ROWS, point.w, aim.target)
        share = min(2 * state.share, 1.0) if length < _SHORT else max(state.share / 2, _LEAST_SHARE)
        w = point.w + length * (aim.target - point.w)
        objective, tangent = yield from _move(job, _ALL_ROWS, w, length, self._ball(share))
        passes = 1
        if is_blurred(job.problem, objective, state.first_objective):
            yield from cache_margins(job.problem, w)
            objective, tangent = yield from _move(job, _ALL_ROWS, w, 0.0, self._ball(share))
            passes = 2
        point = Point(w, objective, Parts(cut, aim.aggregate, tangent))
        return Step(
            replace(state, point=point, share=share),
            Candidate(w, objective),
            lower_bound(job.problem, aim.aggregate, []),
            aim.iterations,
            aim.dot_products + passes * job.extent.rows,
        )

    def _start_by_pegasos(self, job: Job, before: PegasosState) -> Steps[Step[HyperpassState]]:
        after = yield from self.starter.advance(job, before)
        epochs = after.epoch - before.epoch
        products = epochs * job.extent.rows
        if after.epoch <= _PEGASOS_EPOCHS:
            return Step(HyperpassState(pegasos=after), iterations=epochs, dot_products=products)
        point = yield from self._begin(job, after.w, after.dual())
        candidate = Candidate(point.w, point.objective)
        state = HyperpassState(point, first_objective=point.objective)
        return Step(state, candidate, dot_products=products + job.extent.rows)

    def _begin(self, job: Job, w: Vector, aggregate: Dual) -> Steps[Point]:
        def visit(block: Block) -> None:
            block.write(MARGIN)[:] = Margins.of(job.problem, block).values
            block.write(NORM)[:] = bound.norms(job.problem, block)

        yield from Reduce(visit, {"w": w}, name="margins")
        objective, tangent = yield from _move(job, _ALL_ROWS, w, 0.0, self._ball(_FIRST_SHARE))
        return Point(w, objective, Parts(tangent, aggregate, tangent))

    def _ball(self, share: float) -> float:
        """Without shrinking, the working set has only the rows that the bound may keep."""
        return share if self.shrinking else 0.0


def _aim(job: Job, point: Point) -> Steps[_Aim]:
    """The minimum of the bound."""

    def visit(block: Block, _: _Aim) -> _Aim:
        aggregate, products = bound.minimise(job.problem, block, point.parts, point.objective)
        return _Aim(aggregate.image, aggregate, products)

    without_rows = _Aim(point.parts.aggregate.image, point.parts.aggregate, 0)
    return (yield from Sweep(visit, without_rows, Scope.WORKING_SET))


def _aim_in_ball(job: Job, point: Point) -> Steps[_Aim]:
    """Where iterations on f^Q lead."""
    problem, tangent = job.problem, point.parts.tangent
    size = yield from Sweep(lambda block, _: len(block.labels), 0, Scope.WORKING_SET)
    _, inside = yield from _move(job, _Rows(Scope.WORKING_SET), point.w, 0.0)
    ball = _Rows(Scope.WORKING_SET, Dual(tangent.image - inside.image, tangent.gain - inside.gain))

    def gap(point: Point) -> float:
        return point.objective - lower_bound(problem, point.parts.aggregate, [])

    enough, products, iterations = _REDUCTION * gap(point), 0, 0
    while not iterations or (
        gap(point) > enough
        and products < _MOST_PASSES * job.extent.rows
        and iterations < _MOST_ITERATIONS
    ):
        aim = yield from _aim(job, point)
        length, cut = yield from _search(job, ball, point.w, aim.target)
        w = point.w + length * (aim.target - point.w)
        objective, tangent = yield from _move(job, ball, w, length)
        point = Point(w, objective, Parts(cut, aim.aggregate, tangent))
        products, iterations = products + aim.dot_products + size, iterations + 1
    return _Aim(point.w, point.parts.aggregate, products, iterations)


def _search(job: Job, rows: _Rows, w: Vector, target: Vector) -> Steps[tuple[float, Dual]]:
    """The best length on the line from w to the target, and the cut at the target."""
    problem, direction = job.problem, target - w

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
    job: Job, rows: _Rows, w: Vector, length: float, ball: float | None = None
) -> Steps[tuple[float, Dual]]:
    """Bring the margins to w, and return the objective and the tangent. `ball` gathers a share."""
    problem = job.problem

    def visit(block: Block) -> None:
        margins = Margins(problem, block.write(MARGIN), *problem.targets.of(block))
        margins.values[:] += length * block.read(CHANGE)
        margins.add_loss(block)
        add_plane(block, margins)
        if ball is not None:
            count = max(int(ball * len(margins.costs)), bound.KEPT_ROWS)
            block.offer(-bound.distances(block, margins.costs), count)

    gather = None if ball is None else Gather((MARGIN, CHANGE, NORM))
    totals = yield from Reduce(visit, over=rows.scope, gather=gather, name="tangent")
    linear_term = rows.others.gain - float((rows.others.image * w).sum())
    objective = problem.penalty.value(w) + float(totals["loss"]) + linear_term
    return objective, combined([plane_of(problem, totals), rows.others])
