"""Algorithm 2 for two classes, OCAS.

The best point moves to the exact minimum on the line towards the reduced problem's solution,
perhaps beyond it (equation 8), so its objective never rises. The next cut is a tenth of the way
from there to that solution (equation 9). The margins of both follow from the cached ones.

Departure from the paper: the line search narrows a histogram instead of sorting all breakpoints.

Passes an iteration: 2, of which the second touches only violating rows. Memory: two row vectors,
and the planes.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.engine.operations import Block, Needs, Reduce, Steps
from streamsvm.solvers.cutting import bundle
from streamsvm.solvers.cutting.bundle import Bundle, Reduced
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import CHANGE, MARGIN, Margins, cache_margins, is_blurred
from streamsvm.solvers.solver import Candidate, Job, Step

_MU = 0.1


@dataclass(frozen=True)
class OptimizedState:
    best: Vector
    reduced: Reduced
    first_objective: float


@dataclass(frozen=True)
class Optimized:
    state_type = OptimizedState
    state_version = 1

    def needs(self, dimension: int) -> Needs:
        return bundle.needs(dimension, row_vectors=2)

    def init(self, job: Job, start: Vector | None) -> Steps[OptimizedState]:
        if start is None:
            start, objective = np.zeros(job.extent.dimension + 1), job.problem.objective_at_zero()
        else:
            objective = yield from cache_margins(job.problem, start)
        return OptimizedState(start, Reduced(Bundle.empty(), start, 0.0), objective)

    def weights(self, state: OptimizedState) -> Vector:
        return state.best

    def step(self, job: Job, state: OptimizedState) -> Steps[Step[OptimizedState]]:
        problem, direction = job.problem, state.reduced.w - state.best
        length = to_cut = 0.0
        if direction.any():  # At the start there is no line yet, and the cut is at the best point.
            line = Line(problem, state.best, direction)
            yield from line.cache_changes()
            length = yield from line.minimise_hinge()
            to_cut = _MU * (1 - length)
        best = state.best + length * direction
        del direction

        def visit(block: Block) -> None:
            margins = Margins(problem, block.write(MARGIN), *problem.targets(block))
            changes = block.read(CHANGE)
            margins.values[:] += length * changes
            margins.add_loss(block)
            bundle.add_plane(block, margins._replace(values=margins.values + to_cut * changes))

        totals = yield from Reduce(visit, name="cutting plane")
        objective = problem.penalty(best) + float(totals["loss"])
        if is_blurred(problem, objective, state.first_objective):
            objective = yield from cache_margins(problem, best)
        plane = bundle.plane_of(problem, totals)
        reduced = yield from state.reduced.bundle.cut(job, plane, objective)
        state = replace(state, best=best, reduced=reduced)
        return Step(state, Candidate(best, objective), reduced.lower_bound)
