"""This module defines what the training loop asks of a solver."""

from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from streamsvm.engine.operations import Extent, Needs, Steps
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import Candidate, LinearProblem
from streamsvm.problem.kernel import KernelProblem, Problem
from streamsvm.solvers.large_columns import LargeColumns
from streamsvm.system.arrays import Vector

State = TypeVar("State")
Other = TypeVar("Other")
Posed = TypeVar("Posed", bound=Problem, covariant=True)


@dataclass(frozen=True)
class Context(Generic[Posed]):
    """A context is all that a solver is told about its task, apart from its own state."""

    problem: Posed
    extent: Extent
    tol: float  # The loop decides when to stop. A solver uses this only to pace itself.
    large: LargeColumns | None = None  # the columns that a Newton method should whiten

    def zeros(self) -> Vector:
        return np.zeros(self.problem.outputs * (self.extent.dimension + 1))

    def origin(self) -> Vector:
        """Return the weights of a cold start. They are 0, apart from a regression's intercept."""
        w = self.zeros()
        w[-1] = self.problem.first_intercept if isinstance(self.problem, BinaryProblem) else 0.0
        return w


BinaryContext = Context[BinaryProblem]
LinearContext = Context[LinearProblem]
KernelContext = Context[KernelProblem]


@dataclass(frozen=True)
class Step(Generic[State]):
    """A step reports the solver's new state, and whatever it has learnt about the optimum."""

    state: State
    candidate: Candidate | None = None
    lower_bound: float = 0.0
    # This counts the iterations that the step completed. A long iteration is cut into several
    # steps, so that it can be saved on the way.
    iterations: int = 1
    dot_products: int = 0  # with rows, if the solver counts them
    # The step began the next of a finite series of subproblems. That counts as progress, even if
    # the gap does not show it.
    starts_subproblem: bool = False
    # The solver has reached its own limit, and stops unless --max-passes asks for more.
    is_at_own_limit: bool = False
    # The problem has outgrown this solver's memory, so the next solver takes over.
    exceeds_memory: bool = False
    # The next step reads only every `stride`-th block. Problems that share passes wait for this
    # one, since their full passes would otherwise come at different times.
    stride: int = 1

    def with_state(self, state: Other) -> "Step[Other]":
        return replace(cast("Step[Other]", self), state=state)


class Patience(NamedTuple):
    """Patience says how long a solver may go without progress before it counts as stalled.

    The default is generous, because a Newton method's bound moves in late jumps.
    """

    evaluations: int = 50  # without progress in the gap
    heeds_bound: bool = False  # A rising bound is progress too, though the gap may not show it.
    # The solver's gap falls evenly, so a slow spell is a reason to change solvers.
    is_steady: bool = False
    own_limit: int | None = None  # the iterations after which its steps are `is_at_own_limit`


# With short steps, the bound can stay near 0 for hundreds of them and then converge.
LONG_PATIENCE = Patience(500)


class Solver(Protocol[State]):
    """A solver is frozen settings. All that changes is in its state, or the engine's row state.

    A state is a frozen dataclass of scalars, arrays, and dataclasses or named tuples of those. A
    field that may be None has that default. Its arrays are never changed in place, and only those
    of an exact kernel method have an entry for each row. A step depends on its state alone, never
    on the clock, which is what makes a resumed run identical to an unbroken one.
    """

    @property
    def state_type(self) -> type[State]: ...

    @property
    def state_version(self) -> int:
        """This number must rise whenever a saved state or its row state changes its meaning."""

    @property
    def patience(self) -> Patience: ...

    def needs(self, dimension: int) -> Needs:
        """Return the memory that the solver needs for this many features."""

    def init(self, context: Context[Any], start: Vector | None) -> Steps[State]:
        """Return the first state, which starts from the weights `start` if they are given."""

    def step(self, context: Context[Any], state: State) -> Steps[Step[State]]:
        """Take one step. A checkpoint can be saved between any two steps."""

    def weights(self, state: State) -> Vector:
        """Return the current iterate, whose objective may not be known yet."""
