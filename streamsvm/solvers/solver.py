"""What the training loop asks of a solver."""

from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from streamsvm.engine.operations import Extent, Needs, Steps
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import Candidate, LinearProblem
from streamsvm.problem.kernel import Problem
from streamsvm.solvers.large_columns import LargeColumns
from streamsvm.system.arrays import Vector

State = TypeVar("State")
Other = TypeVar("Other")
Posed = TypeVar("Posed", bound=Problem, covariant=True)


@dataclass(frozen=True)
class JobOf(Generic[Posed]):
    problem: Posed
    extent: Extent
    tol: float  # the loop decides when to stop; a solver uses this only to pace itself
    large: LargeColumns | None = None  # for the Newton methods

    def zeros(self) -> Vector:
        return np.zeros(self.problem.outputs * (self.extent.dimension + 1))


Job = JobOf[BinaryProblem]
AnyJob = JobOf[LinearProblem]


@dataclass(frozen=True)
class Step(Generic[State]):
    state: State
    candidate: Candidate | None = None
    lower_bound: float = 0.0
    iterations: int = 1  # that it ended. A long one is cut into steps, so that it can be saved.
    dot_products: int = 0  # with rows, for a solver that counts them
    # It began the next of a finite series of subproblems, which is progress that the gap may hide.
    is_milestone: bool = False
    is_spent: bool = False  # It has done as much as it does, unless --max-passes asks for more.
    is_crowded: bool = False  # The problem has outgrown its memory, so the next solver takes over.
    # Its next step reads only every so many blocks. Problems that share passes wait for it, since
    # their full passes would otherwise be at different times.
    stride: int = 1

    def with_state(self, state: Other) -> "Step[Other]":
        return replace(cast("Step[Other]", self), state=state)


class Patience(NamedTuple):
    """When a solver counts as stuck. A Newton method's bound moves in late jumps."""

    evaluations: int = 50  # without progress in the gap
    heeds_bound: bool = False  # A rising bound is progress too, though the gap may not show it.
    is_steady: bool = False  # Its gap falls evenly, so a slow spell is reason to change solvers.


# With short steps, the bound can stay near 0 for hundreds of them and then converge.
LONG_PATIENCE = Patience(500)


class Solver(Protocol[State]):
    """Frozen settings. Everything that changes is in the state, or in the engine's row state.

    A state is a frozen dataclass of scalars, arrays, and dataclasses or named tuples of those. A
    field that may be None has that default. Its arrays are never changed in place, and only those
    of an exact kernel method have an entry for each row. A step depends on its state alone, never
    on the clock, which is what makes a resumed run identical to an unbroken one.
    """

    @property
    def state_type(self) -> type[State]: ...

    @property
    def state_version(self) -> int:
        """Raised whenever a saved state, or its row state, would mean something else."""

    @property
    def patience(self) -> Patience: ...

    def needs(self, dimension: int) -> Needs: ...

    def init(self, job: JobOf[Any], start: Vector | None) -> Steps[State]:
        """The first state, from nothing or from the weights of a saved model."""

    def step(self, job: JobOf[Any], state: State) -> Steps[Step[State]]: ...

    def weights(self, state: State) -> Vector:
        """The current iterate, whose objective may not be known yet."""
