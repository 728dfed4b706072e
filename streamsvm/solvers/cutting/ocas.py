"""CPA and OCAS are Algorithms 1 and 2 of Franc and Sonnenburg.

Both add one cutting plane in each iteration, and solve the reduced problem again. They differ in
where they cut. The package's docstring has the problem and the planes.
"""

import math
from dataclasses import dataclass, replace

from streamsvm.engine.operations import Needs, Steps
from streamsvm.problem.certificate import Candidate, DualSums
from streamsvm.solvers.cutting import bundle
from streamsvm.solvers.cutting.bundle import Bundle, ReducedSolution
from streamsvm.solvers.cutting.risk import risk_of
from streamsvm.solvers.margins import needs_fresh_margins
from streamsvm.solvers.solver import LinearContext, Patience, Step
from streamsvm.system.arrays import Vector

_MU = 0.1  # μ of equation 9
_GAP_LEVELS = 0.9  # The method's own gap makes progress whenever it passes a power of this.
_WIDEST_BASE = 2**20  # the most features for which the plane at the best point is kept


@dataclass(frozen=True)
class CPAState:
    reduced: ReducedSolution
    best_objective: float


@dataclass(frozen=True)
class CPA:
    """This is Algorithm 1, which cuts at the solution of the reduced problem.

    An iteration takes one pass. The memory is the planes, and no row vector.
    """

    outputs: int = 1

    state_type = CPAState
    state_version = 1
    # It may take hundreds of steps until any model beats w = 0.
    patience = Patience(heeds_bound=True)

    def needs(self, dimension: int) -> Needs:
        return bundle.needs(dimension, self.outputs, row_vectors=0)

    def init(self, context: LinearContext, start: Vector | None) -> Steps[CPAState]:
        yield from ()
        w = context.zeros() if start is None else start
        return CPAState(
            ReducedSolution(Bundle.empty(), w, 0.0), context.problem.objective_at_zero()
        )

    def weights(self, state: CPAState) -> Vector:
        return state.reduced.w

    def step(self, context: LinearContext, state: CPAState) -> Steps[Step[CPAState]]:
        w = state.reduced.w
        loss, plane = yield from risk_of(context.problem).cut(w)
        candidate = Candidate(w, context.problem.penalty.value(w) + loss)
        best = min(state.best_objective, candidate.objective)
        reduced = yield from state.reduced.bundle.cut(context, plane, best)
        return Step(CPAState(reduced, best), candidate, reduced.lower_bound)


@dataclass(frozen=True)
class OCASState:
    best: Vector
    reduced: ReducedSolution
    first_objective: float
    base: DualSums | None = None


@dataclass(frozen=True)
class OCAS:
    """This is Algorithm 2, which the paper calls OCAS for two classes and OCAM for many.

    The best point moves to the exact minimum on the line towards the reduced problem's solution,
    perhaps beyond it (equation 8), so its objective never rises. The next cut is a tenth of the way
    from there to that solution (equation 9). The margins at both points follow from the cached
    ones.

    Departures from the paper:

    - The line search narrows a histogram, so that it need not hold and sort all breakpoints.
    - For two classes, the plane at the best point is kept as a *base*, if it is small. A cut then
      reads only the rows that have crossed the margin, and adds or removes them.

    An iteration takes two passes, of which the second skips most rows. The memory is the planes,
    and two row vectors for each row of weights.
    """

    outputs: int = 1

    state_type = OCASState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        needs = bundle.needs(dimension, self.outputs, row_vectors=2 * self.outputs)
        base = 8 * (dimension + 1) * self._keeps_base(dimension)
        return replace(
            needs, fixed_bytes=needs.fixed_bytes + 2 * base, thread_bytes=needs.thread_bytes + base
        )

    def init(self, context: LinearContext, start: Vector | None) -> Steps[OCASState]:
        if start is None:
            start, objective = context.zeros(), context.problem.objective_at_zero()
        else:
            objective = yield from risk_of(context.problem).cache(start)
        return OCASState(start, ReducedSolution(Bundle.empty(), start, 0.0), objective)

    def weights(self, state: OCASState) -> Vector:
        return state.best

    def step(self, context: LinearContext, state: OCASState) -> Steps[Step[OCASState]]:
        problem, direction = context.problem, state.reduced.w - state.best
        risk = risk_of(problem, self._keeps_base(context.extent.dimension))
        length = to_cut = 0.0
        if direction.any():  # At the start there is no line yet, and the cut is at the best point.
            length = yield from risk.search(state.best, direction)
            to_cut = _MU * (1 - length)
        best = state.best + length * direction
        del direction

        loss, plane, base = yield from risk.move_and_cut(length, to_cut, state.base)
        objective = problem.penalty.value(best) + loss
        if needs_fresh_margins(problem, objective, state.first_objective):
            objective, base = (yield from risk.cache(best)), None
        reduced = yield from state.reduced.bundle.cut(context, plane, objective)
        # After another solver, the run's bound may be far above the planes', and hide their rise.
        before, after = (_level(objective, it, context.tol) for it in (state.reduced, reduced))
        state = replace(state, best=best, reduced=reduced, base=base)
        candidate = Candidate(best, objective)
        return Step(state, candidate, reduced.lower_bound, starts_subproblem=after > before)

    def _keeps_base(self, dimension: int) -> bool:
        return self.outputs == 1 and dimension <= _WIDEST_BASE


def _level(objective: float, reduced: ReducedSolution, tol: float) -> int:
    """Count the levels that the gap to the planes' bound has passed, on its way to `tol`."""
    return int(math.log(max(tol, 1 - reduced.lower_bound / objective), _GAP_LEVELS))
