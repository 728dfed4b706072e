"""Algorithm 1: minimise the bound, search the line towards its minimum, and cut there.

With shrinking, the rows whose hyperplanes cross a ball around w are the working set, and all the
others one linear term. That is f^Q of equation 25, which equals the objective inside the ball and
is below it everywhere. Iterations then run on f^Q, cuts included, and read no block.

Departures from the paper:

- One ball at a time, not a nest of them, sized by the share of the rows that it holds.
- Iterations go on beyond the ball, since few of the rows that could change sides do. A search on
  the true objective, from the centre towards where they ended, then gives the next centre. So the
  objective still never rises. The ball grows when that search stops short.
- Data with more features than the kept rows can span starts with ten epochs of Pegasos, whose dual
  point is also the first aggregate.

Passes: 2 for each ball, or without shrinking for each iteration. Memory: three row vectors.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.engine.operations import Block, Gather, Needs, Reduce, Scope, Steps, Sweep
from streamsvm.problem.certificate import Dual, combined, lower_bound
from streamsvm.solvers.cutting.bundle import add_plane, plane_of
from streamsvm.solvers.hyperpass import bound
from streamsvm.solvers.hyperpass.bound import NORM, Parts
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import CHANGE, MARGIN, Margins
from streamsvm.solvers.pegasos import Pegasos, PegasosState
from streamsvm.solvers.solver import Candidate, Job, Step

_WIDE = 1000  # features
_PEGASOS_EPOCHS = 10

_FIRST_SHARE, _LEAST_SHARE = 0.1, 0.01
_MOST_ITERATIONS = 30  # in one ball
_REDUCTION = 0.3  # of the gap, in one ball


@dataclass(frozen=True)
class Point:
    """w, and the parts of the bound there. The margins at w are row state."""

    w: Vector
    objective: float
    cut: Dual
    aggregate: Dual
    tangent: Dual


@dataclass(frozen=True)
class HyperpassState:
    point: Point | None = None
    pegasos: PegasosState | None = None  # before there is a point
    share: float = _FIRST_SHARE


class _Rows(NamedTuple):
    """The rows that an iteration visits, and the linear term that stands for all others."""

    scope: Scope
    others: Dual


@dataclass(frozen=True)
class Hyperpass:
    shrinking: bool
    starter: Pegasos

    state_type = HyperpassState
    state_version = 1

    def needs(self, dimension: int) -> Needs:
        vector = 8 * (dimension + 1)
        return Needs(24 * vector + 30 * 10**6, vector, 3, working_row_bytes=120)

    def init(self, job: Job, start: Vector | None) -> Steps[HyperpassState]:
        if start is None and job.extent.dimension > _WIDE:
            return HyperpassState(pegasos=(yield from self.starter.init(job, None)))
        zero = Dual(np.zeros(job.extent.dimension + 1), 0.0)
        return HyperpassState(
            (yield from self._begin(job, zero.image if start is None else start, zero))
        )

    def weights(self, state: HyperpassState) -> Vector:
        current = state.point or state.pegasos
        assert current is not None
        return current.w

    def step(self, job: Job, state: HyperpassState) -> Steps[Step[HyperpassState]]:
        rows, share = job.extent.rows, state.share
        if state.pegasos is not None:
            late = yield from self.starter.advance(job, state.pegasos)
            products = (late.epoch - state.pegasos.epoch) * rows
            if late.epoch <= _PEGASOS_EPOCHS:
                return Step(HyperpassState(pegasos=late), iterations=0, dot_products=products)
            point, iterations = (yield from self._begin(job, late.w, late.dual())), 0
        else:
            assert state.point is not None
            target, aggregate, iterations, products = yield from self._aim(job, state.point)
            everything = _Rows(Scope.ALL_BLOCKS, Dual(np.zeros(1), 0.0))
            length, cut = yield from _search(job, everything, state.point.w, target)
            share = min(2 * share, 1.0) if length < 0.5 else max(0.7 * share, _LEAST_SHARE)
            w = state.point.w + length * (target - state.point.w)
            objective, tangent = yield from _move(job, everything, w, length, self._ball(share))
            point = Point(w, objective, cut, aggregate, tangent)
        candidate = Candidate(point.w, point.objective)
        best = lower_bound(job.problem, point.aggregate, [])
        return Step(
            HyperpassState(point, share=share), candidate, best, iterations, products + rows
        )

    def _ball(self, share: float) -> float:
        """Without shrinking, the working set has only the rows that the bound may keep."""
        return share if self.shrinking else 0.0

    def _begin(self, job: Job, w: Vector, aggregate: Dual) -> Steps[Point]:
        def visit(block: Block) -> None:
            block.write(MARGIN)[:] = Margins.of(job.problem, block).values
            block.write(NORM)[:] = bound.norms(job.problem, block)

        yield from Reduce(visit, {"w": w})
        everything = _Rows(Scope.ALL_BLOCKS, Dual(np.zeros(1), 0.0))
        objective, tangent = yield from _move(job, everything, w, 0.0, self._ball(_FIRST_SHARE))
        return Point(w, objective, tangent, aggregate, tangent)

    def _aim(self, job: Job, point: Point) -> Steps[tuple[Vector, Dual, int, int]]:
        """Where to search towards, the aggregate, and the iterations and dot products spent."""
        problem = job.problem
        if not self.shrinking:
            aggregate, products, _ = yield from _minimise_bound(job, point)
            return aggregate.image, aggregate, 1, products
        _, inside = yield from _move(
            job, _Rows(Scope.WORKING_SET, Dual(np.zeros(1), 0.0)), point.w, 0.0
        )
        others = Dual(point.tangent.image - inside.image, point.tangent.gain - inside.gain)
        ball, spent = _Rows(Scope.WORKING_SET, others), 0
        enough = _REDUCTION * (point.objective - lower_bound(problem, point.aggregate, []))
        for iterations in range(1, _MOST_ITERATIONS + 1):  # noqa: B007
            aggregate, products, size = yield from _minimise_bound(job, point)
            length, cut = yield from _search(job, ball, point.w, aggregate.image)
            w = point.w + length * (aggregate.image - point.w)
            objective, tangent = yield from _move(job, ball, w, length)
            point, spent = Point(w, objective, cut, aggregate, tangent), spent + products + size
            if objective - lower_bound(problem, aggregate, []) <= enough:
                break
        return point.w, point.aggregate, iterations, spent


def _minimise_bound(job: Job, point: Point) -> Steps[tuple[Dual, int, int]]:
    """The new aggregate, the dot products spent, and the size of the working set."""
    parts = Parts(point.cut, point.aggregate, point.tangent)

    def visit(block: Block, _: object) -> tuple[Dual, int, int]:
        return *bound.minimise(job.problem, block, parts, job.problem.total_cost), len(block.labels)

    return (yield from Sweep(visit, (point.aggregate, 0, 0), Scope.WORKING_SET))


def _search(job: Job, rows: _Rows, w: Vector, target: Vector) -> Steps[tuple[float, Dual]]:
    """The best length on the line from w to the target, and the cut at the target."""
    problem, direction = job.problem, target - w

    def visit(block: Block) -> None:
        changes = Margins.of(problem, block, "direction")
        block.write(CHANGE)[:] = changes.values
        add_plane(block, changes._replace(values=block.read(MARGIN) + changes.values))

    cut = plane_of(problem, (yield from Reduce(visit, {"direction": direction}, rows.scope)))
    other_slope = -float((rows.others.image * direction).sum())
    length = yield from Line(problem, w, direction, rows.scope).minimise_hinge(other_slope)
    return length, combined([cut, rows.others])


def _move(
    job: Job, rows: _Rows, w: Vector, length: float, ball: float | None = None
) -> Steps[tuple[float, Dual]]:
    """Bring the margins to w, and return the objective and the tangent. `ball` gathers a share."""
    problem = job.problem

    def visit(block: Block) -> None:
        margins = Margins(problem, block.write(MARGIN), *problem.targets(block))
        margins.values[:] += length * block.read(CHANGE)
        add_plane(block, margins)
        if ball is not None:
            count = max(int(ball * len(margins.costs)), bound.KEPT_ROWS)
            block.offer(-bound.distances(block, margins.costs), count)

    gather = None if ball is None else Gather((MARGIN, CHANGE, NORM))
    totals = yield from Reduce(visit, over=rows.scope, gather=gather)
    tangent = combined([plane_of(problem, totals), rows.others])
    return problem.penalty(w) + tangent.gain - float(tangent.image @ w), tangent
