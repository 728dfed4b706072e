"""Algorithm 1, the plain cutting-plane method.

Passes an iteration: 1. Memory: no row vector, and the planes.
"""

from dataclasses import dataclass

from streamsvm.engine.operations import Needs, Steps
from streamsvm.problem.certificate import Candidate
from streamsvm.solvers.cutting import bundle
from streamsvm.solvers.cutting.bundle import Bundle, Reduced
from streamsvm.solvers.cutting.risk import risk_of
from streamsvm.solvers.solver import AnyJob, Patience, Step
from streamsvm.system.arrays import Vector


@dataclass(frozen=True)
class PlainState:
    reduced: Reduced
    best_objective: float


@dataclass(frozen=True)
class Plain:
    outputs: int = 1

    state_type = PlainState
    state_version = 1
    patience = Patience(heeds_bound=True)  # No model may beat 0 for hundreds of steps.

    def needs(self, dimension: int) -> Needs:
        return bundle.needs(dimension, self.outputs, row_vectors=0)

    def init(self, job: AnyJob, start: Vector | None) -> Steps[PlainState]:
        yield from ()
        w = job.zeros() if start is None else start
        return PlainState(Reduced(Bundle.empty(), w, 0.0), job.problem.objective_at_zero())

    def weights(self, state: PlainState) -> Vector:
        return state.reduced.w

    def step(self, job: AnyJob, state: PlainState) -> Steps[Step[PlainState]]:
        w = state.reduced.w
        loss, plane = yield from risk_of(job.problem).cut(w)
        candidate = Candidate(w, job.problem.penalty.value(w) + loss)
        best = min(state.best_objective, candidate.objective)
        reduced = yield from state.reduced.bundle.cut(job, plane, best)
        return Step(PlainState(reduced, best), candidate, reduced.lower_bound)
