"""The engine serves the solvers' operations from their own process, which is the coordinator.

The coordinator keeps the working set and the cutting planes. The stored blocks and their row state
are in shards: `ThreadedEngine` has a single shard in this process, and `ClusterEngine` has one on
each worker.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.rows import Rows
from streamsvm.engine import sharing
from streamsvm.engine.memory import MemoryPlan
from streamsvm.engine.operations import (
    CombinePlanes,
    Extent,
    Operation,
    Over,
    PlaneProducts,
    ReadAhead,
    Reduce,
    Result,
    Scatter,
    Scope,
    Steps,
    StorePlane,
    Sweep,
    Totals,
)
from streamsvm.engine.paged import LongVectors, PagedVectors
from streamsvm.engine.shard import Gathering, Shard
from streamsvm.engine.sharing import StoredOperation
from streamsvm.engine.source import block_bytes
from streamsvm.engine.stacking import stack_width
from streamsvm.engine.view import View
from streamsvm.engine.visits import Pool, Reduction, Runner, Task, Visit, shares_of
from streamsvm.engine.working_set import PickedRows, Slot, WorkingSet
from streamsvm.system.arrays import Array, Vector

# The working set is reduced in tiles that are no larger than a block. A tile needs about this many
# entries to be worth a thread.
_LEAST_TILE_ENTRIES = 2**18


class Engine(ABC):
    """An engine runs generators of operations on a view, within a memory plan.

    It must be entered as a context first. A subclass says where the stored blocks and their row
    state are.
    """

    row_state: LongVectors
    threads: int  # how many threads visit stored blocks, in all processes
    workers = 0

    def __init__(self, view: View, plan: MemoryPlan, scratch: Path) -> None:
        source, operator = view.source, view.operator
        self._operator, self._pool = operator, Pool(plan.threads)
        rows = sum(block.rows for block in source.blocks)
        share = min(plan.working_rows / (rows + len(source.blocks)), 1.0)
        self.extent = Extent(
            operator.dimension,
            rows,
            len(source.blocks),
            source.mean_sqnorm,
            operator.sweep_cost,
            share,
            plan.kept_share,
            plan.plane_slots,
            max(plan.threads // plan.problems_at_once, 1),
        )
        self._slot_length = plan.slot_length or operator.dimension + 1
        self.planes = PagedVectors(self._slot_length, plan.plane_slots_in_memory, scratch)
        self._problems_at_once = plan.problems_at_once
        self._stack_width = stack_width(view)
        self.working_set = WorkingSet(view, plan)
        self.store_bytes = sum(block_bytes(source))
        self._tile_rows = max(block.rows for block in source.blocks)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self.planes.close)
            self._open(stack)
            stack.enter_context(self._pool)
            self._problem_threads = stack.enter_context(ThreadPoolExecutor(self._problems_at_once))
            stack.callback(self._pool.closing.set)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    @property
    @abstractmethod
    def bytes_read(self) -> int:
        """The bytes of features that this engine's visits to stored blocks have read."""

    @property
    def passes(self) -> float:
        return self.bytes_read / self.store_bytes

    def has_new_workers(self) -> bool:
        """Tell whether an engine that was opened now would have workers that this one lacks."""
        return False

    def run(self, steps: Steps[Result]) -> Result:
        """Serve each operation that `steps` yields, and return the generator's result."""
        return self.run_together({"": steps})[""]

    def run_together(
        self, steps: Mapping[str, Steps[Result]], is_light: bool = False
    ) -> dict[str, Result]:
        """Run the generators of several problems in shared passes, and return their results.

        The keys are the problems' prefixes, and none may be the start of another. Each generator
        runs until it asks for stored blocks, and then one read serves all that are waiting. If
        the work between reads `is_light`, threads would only slow it down.
        """
        problems = {prefix: _RunningProblem(prefix, own) for prefix, own in steps.items()}
        ready, waiting = list(problems.values()), dict[str, StoredOperation]()
        while True:
            self._advance_all(ready, 1 if is_light else self._problems_at_once)
            waiting |= {problem.prefix: problem.asked for problem in ready if problem.asked}
            if not waiting:
                return {prefix: problem.value for prefix, problem in problems.items()}
            ready = [problems[prefix] for prefix in sharing.next_served(waiting)]
            results = self._serve_stored({each.prefix: waiting.pop(each.prefix) for each in ready})
            for problem in ready:
                problem.value = results.pop(problem.prefix)

    def release(self, prefix: str) -> None:
        """Drop a problem's row state from the working set, so that gathers no longer copy it."""
        self.working_set.drop(prefix)

    def restore_working_set(self, numbers: Array, vectors: Sequence[str]) -> None:
        """Read the rows of a saved working set again, or as many as this plan has room for."""
        working = self.working_set
        working.clear(vectors)
        if self.extent.working_share and len(numbers):
            blocks = working.blocks_of(numbers)
            for run in np.split(numbers, np.flatnonzero(np.diff(blocks)) + 1):
                index = int(working.blocks_of(run[0]))
                picks = run - working.block_starts[index]
                working.append(self._fetch(index, picks, tuple(vectors)))

    @abstractmethod
    def _open(self, stack: ExitStack) -> None:
        """Open the shards, and leave their cleanup on `stack`."""

    @abstractmethod
    def _reduce(
        self, operation: Reduce, blocks: Sequence[int], slots: Mapping[int, Slot]
    ) -> Totals:
        """Reduce stored blocks. In a gather, pass the rows for each slot to `WorkingSet.fill`."""

    @abstractmethod
    def _sweep(self, operation: Sweep[Result], blocks: Sequence[int]) -> Result:
        """Visit stored blocks in the given order, and return the last carry."""

    @abstractmethod
    def _fetch(self, index: int, picks: Array, vectors: tuple[str, ...]) -> PickedRows:
        """Return some rows of one stored block, with the named vectors of their row state."""

    def _read_ahead(self, blocks: Sequence[int]) -> None:  # noqa: B027
        """Start to read blocks in the background. This is only a hint, which may be ignored."""

    def _blocks(self, over: Over) -> Sequence[int]:
        return range(self.extent.blocks) if isinstance(over, Scope) else over

    def _advance_all(self, problems: Sequence["_RunningProblem"], most: int) -> None:
        """Advance several problems in parallel, since a solver mostly uses only one thread."""
        at_once = max(min(most, len(problems)), 1)
        advance = functools.partial(self._advance, threads=max(self._pool.threads // at_once, 1))
        list((self._problem_threads.map if at_once > 1 else map)(advance, problems))

    def _advance(self, problem: "_RunningProblem", threads: int) -> None:
        """Run a problem's generator until it ends or asks for stored blocks."""
        problem.asked = None
        while not self._pool.closing.is_set():
            try:
                operation = problem.steps.send(problem.value)
            except StopIteration as stop:
                problem.value = stop.value
                return
            problem.value = None  # Free this result before making the next. Both may be large.
            if isinstance(operation, Reduce | Sweep) and operation.over is not Scope.WORKING_SET:
                problem.asked = operation
                return
            problem.value = self._serve_here(operation, problem.prefix, threads)

    def _serve_here(self, operation: Operation[Any], prefix: str, threads: int) -> Any:
        """Serve an operation on the working set or the planes, which reads no stored block."""
        match operation:
            case Reduce():
                return self._reduce_working_set(operation, prefix, threads)
            case Sweep():
                return self._sweep_working_set(operation, prefix)
            case Scatter():
                return self.working_set.scatter(self.row_state, self.working_set.names_in(prefix))
            case ReadAhead(blocks):
                return self._read_ahead(blocks)
            case StorePlane(slot, vector):
                return self.planes[f"{prefix}{slot}"].assign(vector)
            case PlaneProducts(vector, count):
                planes = (self.planes[f"{prefix}{slot}"] for slot in range(count))
                return np.array([plane.dot(vector) for plane in planes])
            case CombinePlanes(scales):
                total = np.zeros(self._slot_length)
                for slot in np.flatnonzero(scales).tolist():
                    self.planes[f"{prefix}{slot}"].add_to(total, scales[slot])
                return total
        raise TypeError(f"{operation!r} is not an operation")

    def _serve_stored(self, operations: Mapping[str, Any]) -> dict[str, Any]:
        """Serve some problems' reduces, or their sweeps in the same order, as one operation."""
        (prefix, first), *_ = operations.items()
        if isinstance(first, Sweep):
            return self._sweep(sharing.joint_sweep(operations), self._blocks(first.over))
        if not prefix:  # A problem that runs alone needs no joint operation.
            return {prefix: self._reduce_and_gather(first)}
        held = dict.fromkeys(self.working_set.vectors)  # a set that keeps its order
        for prefix, reduce in operations.items():
            if reduce.gather:
                held |= dict.fromkeys(prefix + name for name in reduce.gather.vectors)
        joint = sharing.joint_reduce(operations, list(held), self.extent.blocks, self._stack_width)
        totals = self._reduce_and_gather(joint)
        return {prefix: sharing.totals_of(prefix, totals) for prefix in operations}

    def _reduce_and_gather(self, operation: Reduce) -> Totals:
        blocks = self._blocks(operation.over)
        if not operation.gather:
            return self._reduce(operation, blocks, {})
        slots = self.working_set.open_slots(operation.gather, blocks)
        totals = self._reduce(operation, blocks, slots)
        filled = self.working_set.close_slots()
        totals.gathered_all = all(slot.gathered_all for slot in filled)
        totals.wanted_share = max(slot.wanted_share for slot in filled)
        return totals

    def _reduce_working_set(self, operation: Reduce, prefix: str, threads: int) -> Totals:
        size = self._working_rows(prefix)
        entries = self.working_set.part(0, size).entries()
        threads = min(threads, entries // _LEAST_TILE_ENTRIES + 1)
        tiles = threads * (size // (threads * self._tile_rows) + 1)
        spans = [slice(size * k // tiles, size * (k + 1) // tiles) for k in range(tiles)]
        visits = [
            functools.partial(_WorkingSetVisit, self.working_set, prefix, span)
            for span in spans
            if span.stop > span.start
        ]
        reduction = Reduction(operation, self._operator, visits, self._pool, threads)
        return reduction.advance(self._pool.run).totals()

    def _sweep_working_set(self, operation: Sweep[Result], prefix: str) -> Result:
        if not (size := self._working_rows(prefix)):
            return operation.carry
        block = _WorkingSetVisit(self.working_set, prefix, slice(0, size), Task(self._operator, {}))
        return operation.visit(block, operation.carry)

    def _working_rows(self, prefix: str) -> int:
        """Return the size of the working set, or 0 for a problem that has not gathered yet."""
        working = self.working_set
        return working.size if working.names_in(prefix) or not working.vectors else 0


@dataclass
class _RunningProblem:
    """This is a problem's generator, and how far it has got."""

    prefix: str
    steps: Steps[Any]
    asked: StoredOperation | None = None  # the operation that it is waiting for
    value: Any = None  # the result of its last operation, and in the end that of the generator


class _WorkingSetVisit(Visit):
    """This presents a span of the working set to one problem as a block."""

    def __init__(self, working_set: WorkingSet, prefix: str, span: slice, task: Task) -> None:
        super().__init__(task, index=-1)
        self._working_set, self._prefix, self._span = working_set, prefix, span
        self._rows = working_set.part(span.start, span.stop)

    @property
    def loaded(self) -> Rows:
        return self._rows

    @property
    def labels(self) -> Array:
        return self._working_set.attributes["labels"][self._span]

    @property
    def label_sets(self) -> LabelSets | None:
        return self._working_set.label_sets(self._span.start, self._span.stop)

    @property
    def row_weights(self) -> Vector | None:
        return self._optional("row_weights")

    @property
    def folds(self) -> Array | None:
        return self._optional("folds")

    @property
    def numbers(self) -> Array:
        return self._working_set.numbers[self._span]

    def _optional(self, name: str) -> Array | None:
        whole = self._working_set.attributes.get(name)
        return None if whole is None else whole[self._span]

    def read(self, name: str) -> Vector:
        return self._working_set.vectors[self._prefix + name][self._span]

    def write(self, name: str) -> Vector:
        self._working_set.about_to_change(self._prefix + name)
        return self.read(name)

    def temporary(self, name: str) -> Vector:
        return self._working_set.temporary(self._prefix + name)[self._span]

    def offer(self, scores: Vector, spares: int = 0) -> None:
        self._working_set.rank(self._span, scores)


class ThreadedEngine(Engine):
    """This engine visits every block in this process, on dask's threaded scheduler."""

    def __init__(
        self, view: View, plan: MemoryPlan, scratch: Path, runner: Runner | None = None
    ) -> None:
        """If `runner` is given, it visits the stored blocks in place of the engine's threads."""
        super().__init__(view, plan, scratch)
        self._shard = Shard(view, plan, scratch, range(len(view.source.blocks)), self._pool)
        self._run = runner or self._pool.run
        self.row_state, self.threads = self._shard.row_state, plan.threads

    @property
    def bytes_read(self) -> int:
        return self._shard.bytes_read

    def _open(self, stack: ExitStack) -> None:
        stack.callback(self._shard.close)

    def _reduce(
        self, operation: Reduce, blocks: Sequence[int], slots: Mapping[int, Slot]
    ) -> Totals:
        gather = operation.gather
        gathering = Gathering(gather.vectors, slots, self.working_set.fill) if gather else None
        return self._shard.reduction(operation, blocks, gathering).advance(self._run).totals()

    def _sweep(self, operation: Sweep[Result], blocks: Sequence[int]) -> Result:
        ends: list[Result] = []
        self._run(operation.name, [lambda: ends.append(self._shard.sweep(operation, blocks))])
        return ends.pop()

    def _fetch(self, index: int, picks: Array, vectors: tuple[str, ...]) -> PickedRows:
        return self._shard.fetch(index, picks, vectors)

    def _read_ahead(self, blocks: Sequence[int]) -> None:
        # Take no more than the working set holds, since the page cache may be no larger than that.
        shares, room = (
            shares_of(blocks, self.threads),
            self.extent.working_share * self.extent.blocks,
        )
        for share in shares:
            for index in share[: int(room / len(shares))]:
                self._shard.read_ahead(index)
