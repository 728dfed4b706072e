"""Algorithm 1, the plain cutting-plane method.

Passes an iteration: 1. Memory: no row vector, and the planes.
"""

from dataclasses import dataclass

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.engine.operations import Block, Needs, Reduce, Steps
from streamsvm.solvers.cutting import bundle
from streamsvm.solvers.cutting.bundle import Bundle, Reduced
from streamsvm.solvers.margins import Margins
from streamsvm.solvers.solver import Candidate, Job, Step


@dataclass(frozen=True)
class PlainState:
    reduced: Reduced
    best_objective: float


@dataclass(frozen=True)
class Plain:
    state_type = PlainState
    state_version = 1

    def needs(self, dimension: int) -> Needs:
        return bundle.needs(dimension, row_vectors=0)

    def init(self, job: Job, start: Vector | None) -> Steps[PlainState]:
        yield from ()
        w = np.zeros(job.extent.dimension + 1) if start is None else start
        return PlainState(Reduced(Bundle.empty(), w, 0.0), job.problem.objective_at_zero())

    def weights(self, state: PlainState) -> Vector:
        return state.reduced.w

    def step(self, job: Job, state: PlainState) -> Steps[Step[PlainState]]:
        problem, w = job.problem, state.reduced.w

        def visit(block: Block) -> None:
            margins = Margins.of(problem, block)
            margins.add_loss(block)
            bundle.add_plane(block, margins)

        totals = yield from Reduce(visit, {"w": w}, name="cutting plane")
        candidate = Candidate(w, problem.penalty(w) + float(totals["loss"]))
        best = min(state.best_objective, candidate.objective)
        reduced = yield from state.reduced.bundle.cut(job, bundle.plane_of(problem, totals), best)
        return Step(PlainState(reduced, best), candidate, reduced.lower_bound)
