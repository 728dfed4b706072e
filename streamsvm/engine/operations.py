"""These operations are all that a solver can ask of the engine, and its only ways to the data.

A solver's step is a generator. `result = yield from operation` hands the operation to the engine,
which may run it in this process or on a cluster, alone or in one pass with the operations of other
problems. A function that visits blocks must therefore have all its effects through the block.
Everything that the function refers to is sent to each worker of a cluster, so it should not refer
to a solver's whole state.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.rows import Rows
from streamsvm.system.arrays import Array, Vector

Result = TypeVar("Result")

_JOINT_ROW_BYTES = 24  # for each row of a block, to join the offers of several problems
# A gather needs this much to rank each working row. With one problem it reuses memory that the
# solver has freed, but malloc reserves what another thread frees for that thread.
_RANKING_ROW_BYTES = 56


class Block(Protocol):
    """A block is some rows, as a visiting function sees them.

    Their features are read only if they are used. `dot` and the sums extend each row by a constant
    1, but `rows` does not.

    A weight vector may be a *stack*, a matrix with a row for each of several vectors. Its scores,
    and the scales of a sum that should be a stack, have a column for each. Since these are large,
    a visit takes them for one *span* of the rows at a time. See `blocks/stacks.py`.
    """

    @property
    def index(self) -> int: ...

    @property
    def labels(self) -> Array:
        """Each row's class code, or its number if the store has measurements."""

    @property
    def label_sets(self) -> LabelSets | None:
        """Each row's labels, or None if the store has no sets of them."""

    @property
    def row_weights(self) -> Vector | None:
        """The weight of each row, or None if all are 1."""

    @property
    def folds(self) -> Array | None:
        """The fold of each row, or None if the view has no folds."""

    @property
    def numbers(self) -> Array:
        """The number of each row in the whole store."""

    @property
    def rows(self) -> Rows: ...

    def read(self, name: str) -> Vector:
        """Return these rows' part of a named vector of row state, which starts as zeros."""

    def write(self, name: str) -> Vector:
        """Return the same part as `read`, for the caller to change in place."""

    def carried(self, name: str, initial: Any) -> Any:
        """Return a value that this thread carries from block to block, within one reduce.

        It starts as a copy of `initial`, and the caller changes it in place.
        """

    def temporary(self, name: str) -> Vector:
        """Return these rows' part of a named vector that only the working set has.

        It is never saved, so a step must fill it before reading it.
        """

    def dot(self, name: str, span: slice | None = None) -> Array:
        """Return X·w, where w is the operation's weight vector of that name."""

    def add(self, name: str, value: Any) -> None:
        """Add a number, an array or a `Largest` to a named total."""

    def add_rows(self, name: str, scales: Array, span: slice | None = None) -> None:
        """Add Xᵀ·scales to a named total."""

    def add_squares(self, name: str, scales: Array, span: slice | None = None) -> None:
        """Add the diagonal of Xᵀ·diag(scales)·X to a named total."""

    def add_gram(self, name: str, scales: Array, span: slice | None = None) -> None:
        """Add Xᵀ·diag(scales)·X to a named total, of which only the upper triangle counts."""

    def offer(self, scores: Vector, spares: int = 0) -> None:
        """In a gather, ask for the rows that score above 0, and for the best `spares` others.

        On the working set, this instead ranks the rows for the next gather that keeps some of them.
        The set may also hold rows that only other problems have asked for.
        """


class Scope(Enum):
    ALL_BLOCKS = auto()
    WORKING_SET = auto()


Over = Scope | Sequence[int]  # a scope, or the indices of some blocks


class Totals(dict[str, Any]):
    """A reduce returns these named totals. A total that nothing was added to is 0."""

    gathered_all = True  # whether every row that scored above 0 found room
    wanted_share = 0.0  # the largest share of any one block that scored above 0

    def __missing__(self, name: str) -> float:
        return 0.0


@dataclass(frozen=True)
class Largest:
    """This wraps a number or an array whose total in a reduce is the maximum, not the sum."""

    value: Any

    def __add__(self, other: "Largest") -> "Largest":
        return Largest(np.maximum(self.value, other.value))


@dataclass(frozen=True)
class Gather:
    """A gather refills the working set from the rows that a reduce's blocks offer, best first.

    The rows bring copies of the row state that `vectors` names. With `keep`, the best-ranked rows
    from blocks that the reduce does not visit stay in the set. They take at most
    `Extent.kept_share` of its room.
    """

    vectors: tuple[str, ...]
    keep: bool = False


class Operation(Generic[Result]):
    """An operation is a request to the engine. `yield from` submits it and gives its result."""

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
    name: str = "pass"  # what the dashboard shows
    reads_features: bool = True  # False if it reads only labels and row state


@dataclass(frozen=True)
class Sweep(Operation[Result]):
    """Visit blocks one after another, passing each visit the carry that the last one returned.

    The working set is visited as a single block, and not at all while it is empty.
    """

    visit: Callable[[Block, Result], Result]
    carry: Result
    over: Over
    name: str = "sweep"


@dataclass(frozen=True)
class Scatter(Operation[None]):
    """Write the working set's row state back. A step that changes it must do so before it ends."""


@dataclass(frozen=True)
class ReadAhead(Operation[None]):
    """Name the blocks of the next pass, so that the disk can begin while the solver computes."""

    blocks: Sequence[int]


# The engine keeps the vectors of cutting planes in numbered slots, and pages them to disk if a
# solver has more of them than memory holds.


@dataclass(frozen=True)
class StorePlane(Operation[None]):
    """Copy a vector into a slot of the planes."""

    slot: int
    vector: Vector


@dataclass(frozen=True)
class PlaneProducts(Operation[Vector]):
    """Compute the dot product of a vector with each of the first `count` slots."""

    vector: Vector
    count: int


@dataclass(frozen=True)
class CombinePlanes(Operation[Vector]):
    """Add up the first slots, each times its scale. A slot whose scale is 0 is not read."""

    scales: Vector


@dataclass(frozen=True)
class Extent:
    """This is what a solver may know about the size of the data and about the room that it has."""

    dimension: int
    rows: int
    blocks: int
    mean_sqnorm: float  # the mean of ‖x‖² over the rows
    sweep_cost: int  # about how many times as long a row takes in a sweep as in a reduce
    working_share: float  # the share of the data that the working set can hold
    kept_share: float  # the share of the working set in which rows may stay through a gather
    plane_slots: int  # how many planes each problem may store
    solving_threads: int = 1  # how many threads one problem may use on the working set
    remote_threads: int = 0  # the threads of a cluster's workers, if all have `remote_thread_bytes`


@dataclass(frozen=True)
class Needs:
    """This is the memory that a job needs, apart from the data."""

    fixed_bytes: int = 0
    thread_bytes: int = 0  # for the accumulators of each thread
    row_vectors: int = 0  # how many vectors of row state it keeps
    working_row_bytes: int | None = None  # None for a solver that has no working set
    works_on_sample: bool = False  # Any number of problems can share such a working set.
    plane_slots: int = 0  # the most planes that the solver can use
    slot_bytes: int = 0
    weight_vectors: int = 2  # the most vectors that one pass multiplies the rows by
    visit_row_bytes: int = 0  # for each row of a block, beyond a few vectors and the row state
    kept_row_bytes: int = 0  # for each row of a block that stays in memory, beside its label
    remote_thread_bytes: int = 0  # A worker's thread gets this too, if all workers have the room.
    # Problems that share passes take turns with the memory that a step holds only between passes.
    passing_bytes: int = 0  # the part of `fixed_bytes` that is held only between passes
    lasting_row_bytes: int = 0  # the part of `working_row_bytes` that is held during passes too
    shared_bytes: int = 0  # the part of `fixed_bytes` that all problems hold only once
    outputs: int = 1  # how many vectors are in each stack that a pass multiplies the rows by
    stack_width: int = 1  # how many problems' vectors the view can multiply as one stack
    problems: int = 1  # Vectors and slots are counted for each problem, and bytes for all together.
    at_once: int = 1  # how many of the problems compute at the same time between passes

    def together(self, problems: int, threads: int) -> "Needs":
        """Return the needs of `problems` problems like this one that share their passes."""
        if problems == 1:
            return self
        at_once = min(problems, threads)
        waiting, row_bytes = problems - at_once, self.working_row_bytes
        shared_row_bytes = waiting * self.lasting_row_bytes + _RANKING_ROW_BYTES * (at_once > 1)
        spared = waiting * self.passing_bytes + (problems - 1) * self.shared_bytes
        return replace(
            self,
            fixed_bytes=problems * self.fixed_bytes - spared,
            thread_bytes=problems * self.thread_bytes,
            remote_thread_bytes=problems * self.remote_thread_bytes,
            working_row_bytes=row_bytes and at_once * row_bytes + shared_row_bytes,
            visit_row_bytes=self.visit_row_bytes
            + _JOINT_ROW_BYTES
            + problems * self.lasting_row_bytes,
            problems=problems,
            at_once=at_once,
        )
