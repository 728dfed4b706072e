"""What a solver can ask of the engine: its only ways to the data.

A solver's step is a generator. `result = yield from operation` hands the operation to whoever
drives the step, which may run it here or elsewhere, alone or in one pass with those of others.
A function that visits blocks must therefore leave its mark through the block alone. All that it
refers to is sent to each worker of a cluster, so it should not refer to a whole state.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from streamsvm.blocks.rows import Rows
from streamsvm.system.arrays import Array, Vector

Result = TypeVar("Result")

_JOINT_ROW_BYTES = 24  # in which the offers of several problems are joined
# In which a gather ranks the working rows. With one problem it reuses what the solver has freed,
# but malloc keeps what another thread frees for that thread.
_RANKING_ROW_BYTES = 56


class Block(Protocol):
    """Some rows, as a visiting function sees them. Features are read only if they are used.

    Rows are extended by a constant 1 in `dot` and the sums, though not in `rows`.
    """

    @property
    def index(self) -> int: ...

    @property
    def labels(self) -> Array:
        """Each row's class code."""

    @property
    def row_weights(self) -> Vector | None:
        """Each row's weight, unless all are 1."""

    @property
    def folds(self) -> Array | None:
        """Each row's fold, if the view has folds."""

    @property
    def numbers(self) -> Array:
        """Each row's number in the store, across blocks."""

    @property
    def rows(self) -> Rows: ...

    def read(self, name: str) -> Vector:
        """These rows' part of a named vector of row state, which starts as zeros."""

    def write(self, name: str) -> Vector:
        """The same, to be changed in place."""

    def dot(self, name: str) -> Vector:
        """X·w, for the operation's weight vector of that name."""

    def add(self, name: str, value: Any) -> None:
        """Add a number, an array or a `Largest` to a named total."""

    def add_rows(self, name: str, scales: Vector) -> None:
        """Add Xᵀ·scales to a named total."""

    def add_squares(self, name: str, scales: Vector) -> None:
        """Add the diagonal of Xᵀ·diag(scales)·X to a named total."""

    def add_gram(self, name: str, scales: Vector) -> None:
        """Add Xᵀ·diag(scales)·X to a named total, of which only the upper triangle counts."""

    def offer(self, scores: Vector, spares: int = 0) -> None:
        """In a gather, ask for the rows that score above 0, and for the best `spares` others.

        On the working set, rank its rows for the next gather that keeps some of them. The set may
        also have rows that only other problems have asked for.
        """


class Scope(Enum):
    ALL_BLOCKS = auto()
    WORKING_SET = auto()


Over = Scope | Sequence[int]  # or the numbers of some blocks


class Totals(dict[str, Any]):
    """The named totals of a reduce. One that nothing was added to is 0."""

    gathered_all = True  # whether every row that scored above 0 found room
    wanted_share = 0.0  # the largest share of any block that such rows were

    def __missing__(self, name: str) -> float:
        return 0.0


@dataclass(frozen=True)
class Largest:
    """A number or an array whose total in a reduce is the maximum, and not the sum."""

    value: Any

    def __add__(self, other: "Largest") -> "Largest":
        return Largest(np.maximum(self.value, other.value))


@dataclass(frozen=True)
class Gather:
    """Refill the working set from the rows that a reduce's blocks offer, best first.

    The rows bring copies of the row state in `vectors`. With `keep`, the best-ranked rows that the
    set has from other blocks stay, in at most the extent's `kept_share` of the room.
    """

    vectors: tuple[str, ...]
    keep: bool = False


class Operation(Generic[Result]):
    def __iter__(self) -> "Steps[Result]":
        result: Result = yield self
        return result


Steps = Generator[Operation[Any], Any, Result]


@dataclass(frozen=True)
class Reduce(Operation[Totals]):
    """Visit blocks in parallel, and add up their totals in a fixed order."""

    visit: Callable[[Block], None]
    weights: Mapping[str, Vector] = field(default_factory=dict)
    over: Over = Scope.ALL_BLOCKS
    gather: Gather | None = None
    name: str = "pass"  # on the dashboard
    reads_features: bool = True  # or only labels and row state


@dataclass(frozen=True)
class Sweep(Operation[Result]):
    """Visit blocks one after another, each time with what the last visit returned.

    The working set is visited as a single block, and not at all while it is empty.
    """

    visit: Callable[[Block, Result], Result]
    carry: Result
    over: Over
    name: str = "sweep"


@dataclass(frozen=True)
class Scatter(Operation[None]):
    """Write the working set's row state back. A step that changes it must end with it written."""


# The shelf keeps weight vectors in numbered slots, for a solver that has more than memory holds.


@dataclass(frozen=True)
class StorePlane(Operation[None]):
    """Copy a vector into a slot."""

    slot: int
    vector: Vector


@dataclass(frozen=True)
class PlaneProducts(Operation[Vector]):
    """The dot product of a vector with each of the first `count` slots."""

    vector: Vector
    count: int


@dataclass(frozen=True)
class CombinePlanes(Operation[Vector]):
    """The sum of the first slots, each times its scale. One whose scale is 0 is not read."""

    scales: Vector


@dataclass(frozen=True)
class Extent:
    """What a solver may know of the data and of the room that it has."""

    dimension: int
    rows: int
    blocks: int
    mean_sqnorm: float  # of a row
    sweep_cost: int  # about how many times as long a row takes in a sweep as in a reduce
    working_share: float  # of the data, that the working set can hold
    kept_share: float  # of that room, in which rows may stay through a gather
    plane_slots: int


@dataclass(frozen=True)
class Needs:
    """A solver's memory, apart from the data."""

    fixed_bytes: int = 0
    thread_bytes: int = 0  # accumulators
    row_vectors: int = 0
    working_row_bytes: int | None = None  # None for a solver that has no working set
    plane_slots: int = 0  # the most that are of use
    slot_bytes: int = 0
    weight_vectors: int = 2  # the most that a pass multiplies by
    visit_row_bytes: int = 0  # for each row of a block, beyond a few vectors and the row state
    kept_row_bytes: int = 0  # for each row of a block that stays in memory, beside its label
    # Of the fixed bytes, those that a step holds only between passes. Of a working row's, those
    # that it holds during passes too. Problems that share passes take turns with the rest.
    passing_bytes: int = 0
    lasting_row_bytes: int = 0
    problems: int = 1  # Vectors and slots are counted for each, and bytes for all.
    at_once: int = 1  # of the problems, that compute between passes

    def together(self, problems: int, threads: int) -> "Needs":
        """Those of so many problems over the same passes."""
        if problems == 1:
            return self
        at_once = min(problems, threads)
        waiting, row_bytes = problems - at_once, self.working_row_bytes
        shared_row_bytes = waiting * self.lasting_row_bytes + _RANKING_ROW_BYTES * (at_once > 1)
        return replace(
            self,
            fixed_bytes=problems * self.fixed_bytes - waiting * self.passing_bytes,
            thread_bytes=problems * self.thread_bytes,
            working_row_bytes=row_bytes and at_once * row_bytes + shared_row_bytes,
            visit_row_bytes=self.visit_row_bytes
            + _JOINT_ROW_BYTES
            + problems * self.lasting_row_bytes,
            problems=problems,
            at_once=at_once,
        )
