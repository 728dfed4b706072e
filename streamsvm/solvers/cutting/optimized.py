"""Algorithm 2: OCAS for two classes, and OCAM for many.

The best point moves to the exact minimum on the line towards the reduced problem's solution,
perhaps beyond it (equation 8), so its objective never rises. The next cut is a tenth of the way
from there to that solution (equation 9). The margins of both follow from the cached ones.

Departure from the paper: the line search narrows a histogram instead of sorting all breakpoints.

Passes an iteration: 2, of which the second touches only violating rows. Memory: two row vectors
for each row of weights, and the planes.
"""

from dataclasses import dataclass, replace

from streamsvm.arrays import Vector
from streamsvm.engine.operations import Needs, Steps
from streamsvm.solvers.cutting import bundle
from streamsvm.solvers.cutting.bundle import Bundle, Reduced
from streamsvm.solvers.cutting.risk import risk_of
from streamsvm.solvers.margins import is_blurred
from streamsvm.solvers.solver import AnyJob, Candidate, Patience, Step

_MU = 0.1


@dataclass(frozen=True)
class OptimizedState:
    best: Vector
    reduced: Reduced
    first_objective: float


@dataclass(frozen=True)
class Optimized:
    outputs: int = 1

    state_type = OptimizedState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        return bundle.needs(dimension, self.outputs, row_vectors=2 * self.outputs)

    def init(self, job: AnyJob, start: Vector | None) -> Steps[OptimizedState]:
        if start is None:
            start, objective = job.zeros(), job.problem.objective_at_zero()
        else:
            objective = yield from risk_of(job.problem).cache(start)
        return OptimizedState(start, Reduced(Bundle.empty(), start, 0.0), objective)

    def weights(self, state: OptimizedState) -> Vector:
        return state.best

    def step(self, job: AnyJob, state: OptimizedState) -> Steps[Step[OptimizedState]]:
        problem, risk, direction = job.problem, risk_of(job.problem), state.reduced.w - state.best
        length = to_cut = 0.0
        if direction.any():  # At the start there is no line yet, and the cut is at the best point.
            length = yield from risk.search(state.best, direction)
            to_cut = _MU * (1 - length)
        best = state.best + length * direction
        del direction

        loss, plane = yield from risk.move_and_cut(length, to_cut)
        objective = problem.penalty(best) + loss
        if is_blurred(problem, objective, state.first_objective):
            objective = yield from risk.cache(best)
        reduced = yield from state.reduced.bundle.cut(job, plane, objective)
        state = replace(state, best=best, reduced=reduced)
        return Step(state, Candidate(best, objective), reduced.lower_bound)
