"""Algorithm 2: OCAS for two classes, and OCAM for many.

The best point moves to the exact minimum on the line towards the reduced problem's solution,
perhaps beyond it (equation 8), so its objective never rises. The next cut is a tenth of the way
from there to that solution (equation 9). The margins of both follow from the cached ones.

Departures from the paper: the line search narrows a histogram instead of sorting all breakpoints.
And for two classes, the plane at the best point is kept, if it is small. A cut then adds or removes
only the rows that have crossed the margin.

Passes an iteration: 2, of which the second skips most rows. Memory: two row vectors
for each row of weights, and the planes.
"""

from dataclasses import dataclass, replace

from streamsvm.engine.operations import Needs, Steps
from streamsvm.problem.certificate import Candidate, Dual
from streamsvm.solvers.cutting import bundle
from streamsvm.solvers.cutting.bundle import Bundle, Reduced
from streamsvm.solvers.cutting.risk import risk_of
from streamsvm.solvers.margins import is_blurred
from streamsvm.solvers.solver import AnyJob, Patience, Step
from streamsvm.system.arrays import Vector

_MU = 0.1
_WIDEST_BASE = 2**20  # features


@dataclass(frozen=True)
class OptimizedState:
    best: Vector
    reduced: Reduced
    first_objective: float
    base: Dual | None = None


@dataclass(frozen=True)
class Optimized:
    outputs: int = 1

    state_type = OptimizedState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        needs = bundle.needs(dimension, self.outputs, row_vectors=2 * self.outputs)
        base = 8 * (dimension + 1) * self._keeps_base(dimension)
        return replace(
            needs, fixed_bytes=needs.fixed_bytes + 2 * base, thread_bytes=needs.thread_bytes + base
        )

    def init(self, job: AnyJob, start: Vector | None) -> Steps[OptimizedState]:
        if start is None:
            start, objective = job.zeros(), job.problem.objective_at_zero()
        else:
            objective = yield from risk_of(job.problem).cache(start)
        return OptimizedState(start, Reduced(Bundle.empty(), start, 0.0), objective)

    def weights(self, state: OptimizedState) -> Vector:
        return state.best

    def step(self, job: AnyJob, state: OptimizedState) -> Steps[Step[OptimizedState]]:
        problem, direction = job.problem, state.reduced.w - state.best
        risk = risk_of(problem, self._keeps_base(job.extent.dimension))
        length = to_cut = 0.0
        if direction.any():  # At the start there is no line yet, and the cut is at the best point.
            length = yield from risk.search(state.best, direction)
            to_cut = _MU * (1 - length)
        best = state.best + length * direction
        del direction

        loss, plane, base = yield from risk.move_and_cut(length, to_cut, state.base)
        objective = problem.penalty.value(best) + loss
        if is_blurred(problem, objective, state.first_objective):
            objective, base = (yield from risk.cache(best)), None
        reduced = yield from state.reduced.bundle.cut(job, plane, objective)
        state = replace(state, best=best, reduced=reduced, base=base)
        return Step(state, Candidate(best, objective), reduced.lower_bound)

    def _keeps_base(self, dimension: int) -> bool:
        return self.outputs == 1 and dimension <= _WIDEST_BASE
