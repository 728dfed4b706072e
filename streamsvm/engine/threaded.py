"""The engine that runs operations on dask's threaded scheduler, in this process."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import dask.threaded
import numpy as np
from threadpoolctl import threadpool_limits

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.features import Features
from streamsvm.blocks.rows import Rows
from streamsvm.engine.operations import (
    Combine,
    Extent,
    Over,
    Products,
    Reduce,
    Result,
    Scatter,
    Scope,
    Shelve,
    Steps,
    Sweep,
    Totals,
)
from streamsvm.engine.paged import PagedVectors
from streamsvm.engine.plan import Plan
from streamsvm.engine.source import BlockSource
from streamsvm.engine.visits import Task, Visit, combine
from streamsvm.engine.working_set import WorkingSet

# The working set is reduced in tiles: large enough to be worth a task, and no larger than a block.
_LEAST_TILE_ENTRIES = 2**18


class ThreadedEngine:
    def __init__(
        self, source: BlockSource, features: Features[Any], plan: Plan, scratch: Path
    ) -> None:
        self.source, self._features, self._plan = source, features, plan
        rows = sum(block.rows for block in source.blocks)
        share = min(plan.working_rows / (rows + len(source.blocks)), 1.0)
        self.extent = Extent(
            features.dimension,
            rows,
            len(source.blocks),
            source.mean_sqnorm,
            features.sweep_cost,
            share,
            plan.shelf_slots,
        )
        self.row_state = PagedVectors(rows, plan.row_vectors_in_memory, scratch)
        self.shelf = PagedVectors(features.dimension + 1, plan.shelf_slots_in_memory, scratch)
        self.working_set = WorkingSet(source, plan)
        self.block_bytes = [source.layout.bytes_for(b.rows, b.entries) for b in source.blocks]
        self.bytes_read = 0
        self._tile_rows = max(block.rows for block in source.blocks)
        self._resident: dict[tuple[Any, int], Any] = {}
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(threadpool_limits(1))  # BLAS's threads would nest under ours.
            stack.callback(self.row_state.close)
            stack.callback(self.shelf.close)
            self._pool = stack.enter_context(ThreadPoolExecutor(self._plan.threads))
            stack.callback(self._closing.set)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    @property
    def passes(self) -> float:
        return self.bytes_read / sum(self.block_bytes)

    def run(self, steps: Steps[Result]) -> Result:
        """Serve each operation that `steps` asks for, and return what it returns."""
        result: Any = None
        while True:
            try:
                operation = steps.send(result)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            result = None  # It may be large, and the next one may be too.
            match operation:
                case Reduce():
                    result = self._reduce(operation)
                case Sweep():
                    result = self._sweep(operation)
                case Scatter():
                    self.working_set.scatter(self.row_state)
                case Shelve(slot, vector):
                    self.shelf[str(slot)].assign(vector)
                case Products(vector, count):
                    result = np.array([self.shelf[str(slot)].dot(vector) for slot in range(count)])
                case Combine(scales):
                    result = np.zeros(self.extent.dimension + 1)
                    for slot in np.flatnonzero(scales).tolist():
                        self.shelf[str(slot)].add_to(result, scales[slot])
                case _:
                    raise TypeError(f"{operation!r} is not an operation")

    def restore_working_set(self, numbers: Array, vectors: Sequence[str]) -> None:
        """Read a saved working set again, or as much of it as this plan has room for."""
        working, task = self.working_set, Task(self._features, {}, {})
        working.clear(vectors)
        if self._plan.working_rows and len(numbers):
            blocks = working.blocks_of(numbers)
            for run in np.split(numbers, np.flatnonzero(np.diff(blocks)) + 1):
                index = int(working.blocks_of(run[0]))
                working.append(_StoredVisit(self, task, index), run - working.block_starts[index])

    def load(self, read: Callable[[int], Result], index: int) -> Result:
        """A part of a block, which stays mapped if the plan has room for it."""
        if index >= self._plan.resident_blocks:
            return read(index)
        if (read, index) not in self._resident:
            self._resident[read, index] = read(index)
        part: Result = self._resident[read, index]
        return part

    def _reduce(self, operation: Reduce) -> Totals:
        prepared = {name: self._features.prepare(w) for name, w in operation.weights.items()}
        visits = self._visits(operation.over, self._tile_count())
        slots = {}
        if operation.gather:
            slots = self.working_set.open_slots(operation.gather, self._blocks(operation.over))

        def work(first: int, stop: int) -> Task:
            task = Task(self._features, prepared, slots)
            for make_visit in visits[first:stop]:
                if self._closing.is_set():
                    break
                operation.visit(make_visit(task))
            return task

        # Each task has a fixed share of the blocks, so that sums are the same in every run.
        count = max(min(self._plan.threads, len(visits)), 1)
        edges = [len(visits) * k // count for k in range(count + 1)]
        graph = {("reduce", k): (work, edges[k], edges[k + 1]) for k in range(count)}
        tasks = (
            dask.threaded.get(graph, list(graph), pool=self._pool) if count > 1 else [work(*edges)]
        )
        self.bytes_read += sum(task.bytes_read for task in tasks)
        totals = combine(tasks)
        if operation.gather:
            self.working_set.close_slots(slots)
            totals.gathered_all = all(slot.gathered_all for slot in slots.values())
            totals.wanted_share = max(slot.wanted_share for slot in slots.values())
        return totals

    def _sweep(self, operation: Sweep[Result]) -> Result:
        task, carry = Task(self._features, {}, {}), operation.carry
        for make_visit in self._visits(operation.over, tiles=1):
            carry = operation.visit(make_visit(task), carry)
        self.bytes_read += task.bytes_read
        return carry

    def _blocks(self, over: Over) -> Sequence[int]:
        return range(self.extent.blocks) if isinstance(over, Scope) else over

    def _visits(self, over: Over, tiles: int) -> list[Callable[[Task], Visit]]:
        if over is not Scope.WORKING_SET:
            return [functools.partial(_StoredVisit, self, index=i) for i in self._blocks(over)]
        size = self.working_set.size
        spans = [(size * k // tiles, size * (k + 1) // tiles) for k in range(tiles)]
        return [
            functools.partial(_WorkingVisit, self.working_set, start=start, stop=stop)
            for start, stop in spans
            if stop > start
        ]

    def _tile_count(self) -> int:
        rows = self.working_set.part(0, self.working_set.size)
        threads = min(self._plan.threads, rows.entries() // _LEAST_TILE_ENTRIES + 1)
        return threads * (rows.size() // (threads * self._tile_rows) + 1)


class _StoredVisit(Visit):
    def __init__(self, engine: ThreadedEngine, task: Task, index: int) -> None:
        super().__init__(task, index)
        self._engine = engine
        self._rows: Rows | None = None
        self._start, self._stop = engine.working_set.block_starts[index : index + 2].tolist()

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            self._rows = self._engine.load(self._engine.source.block_rows, self.index)
            self.task.bytes_read += self._engine.block_bytes[self.index]
        return self._rows

    @property
    def labels(self) -> Array:
        return self._engine.load(self._engine.source.block_labels, self.index)

    @property
    def weights(self) -> Vector | None:
        return self._engine.load(self._engine.source.block_weights, self.index)

    @property
    def numbers(self) -> Array:
        return np.arange(self._start, self._stop)

    def read(self, name: str) -> Vector:
        return self._engine.row_state[name].view(self._start, self._stop)

    def write(self, name: str) -> Vector:
        self._engine.row_state[name].changes += 1
        return self.read(name)

    def offer(self, scores: Vector, spares: int = 0) -> None:
        self._engine.working_set.fill(self.task.slots[self.index], self, scores, spares)


class _WorkingVisit(Visit):
    def __init__(self, working_set: WorkingSet, task: Task, start: int, stop: int) -> None:
        super().__init__(task, index=-1)
        self._working_set, self._span = working_set, slice(start, stop)
        self._rows = working_set.part(start, stop)

    @property
    def rows(self) -> Rows:
        return self._rows

    @property
    def labels(self) -> Array:
        return self._working_set.labels[self._span]

    @property
    def weights(self) -> Vector | None:
        weights = self._working_set.weights
        return None if weights is None else weights[self._span]

    @property
    def numbers(self) -> Array:
        return self._working_set.numbers[self._span]

    def read(self, name: str) -> Vector:
        return self._working_set.vectors[name][self._span]

    def write(self, name: str) -> Vector:
        self._working_set.about_to_change(name)
        return self.read(name)

    def offer(self, scores: Vector, spares: int = 0) -> None:
        self._working_set.ranks[self._span] = scores
