"""Algorithm 2 while it pays, then Newton steps from where it has got to.

Both cost two passes a step, and a Newton step also has a system to solve, but Newton's method
keeps halving the gap every few steps. So the change comes once Algorithm 2 no longer does.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamsvm.engine.operations import Block, Needs, Reduce, Steps
from streamsvm.solvers.alm.alternating import CARRIED, Alternating, AlternatingState
from streamsvm.solvers.alm.lagrangian import first_mu
from streamsvm.solvers.alm.newton import MULTIPLIER, Newton, NewtonState, is_stiff
from streamsvm.solvers.margins import Margins
from streamsvm.solvers.solver import Job, Patience, Step
from streamsvm.system.arrays import Vector

_STEPS_TO_HALVE = 3

_GRADIENT, _NEWTON = Alternating(exact=False), Newton()


@dataclass(frozen=True)
class AutomaticState:
    gradient: AlternatingState | None = None
    newton: NewtonState | None = None
    gap_to_halve: float = 1.0
    steps_left: int = _STEPS_TO_HALVE


@dataclass(frozen=True)
class Automatic:
    state_type = AutomaticState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        return _NEWTON.needs(dimension)

    def init(self, job: Job, start: Vector | None) -> Steps[AutomaticState]:
        # A saved model is past the part that Algorithm 2 is good at, and a stiff problem has none.
        if start is not None or is_stiff(job):
            return AutomaticState(newton=(yield from _NEWTON.init(job, start)))
        return AutomaticState(gradient=(yield from _GRADIENT.init(job, start)))

    def weights(self, state: AutomaticState) -> Vector:
        current = state.newton or state.gradient
        assert current is not None
        return current.w

    def step(self, job: Job, state: AutomaticState) -> Steps[Step[AutomaticState]]:
        if state.newton is not None:
            late = yield from _NEWTON.step(job, state.newton)
            return late.with_state(AutomaticState(newton=late.state))
        assert state.gradient is not None
        step = yield from _GRADIENT.step(job, state.gradient)
        assert step.candidate is not None
        gap = 1 - step.lower_bound / step.candidate.objective
        if gap <= state.gap_to_halve / 2:
            return step.with_state(AutomaticState(step.state, gap_to_halve=gap))
        if state.steps_left > 1:
            return step.with_state(
                replace(state, gradient=step.state, steps_left=state.steps_left - 1)
            )
        return step.with_state(AutomaticState(newton=(yield from _hand_over(job, step.state.w))))


def _hand_over(job: Job, w: Vector) -> Steps[NewtonState]:
    """Finish the update of α that Algorithm 2 leaves for its next pass."""
    mu = first_mu(job)

    def visit(block: Block) -> None:
        margins = Margins.of(job.problem, block).values
        np.subtract(block.read(CARRIED), mu * margins, out=block.write(MULTIPLIER))

    yield from Reduce(visit, {"w": w}, name="update multipliers")
    return NewtonState(w, mu)
