"""What every engine does in the solver's own process: the working set and the shelf."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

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
from streamsvm.engine.paged import LongVectors, PagedVectors
from streamsvm.engine.plan import Plan
from streamsvm.engine.pool import Pool, Reduction
from streamsvm.engine.source import BlockSource, block_bytes
from streamsvm.engine.visits import Task, Visit
from streamsvm.engine.working_set import Haul, Slot, WorkingSet

# The working set is reduced in tiles: large enough to be worth a task, and no larger than a block.
_LEAST_TILE_ENTRIES = 2**18


class Engine(ABC):
    """A subclass says where the stored blocks and their row state are."""

    row_state: LongVectors
    threads: int  # that visit stored blocks
    workers = 0

    def __init__(
        self, source: BlockSource, features: Features[Any], plan: Plan, scratch: Path
    ) -> None:
        self._features, self._pool = features, Pool(plan.threads)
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
        self.shelf = PagedVectors(features.dimension + 1, plan.shelf_slots_in_memory, scratch)
        self.working_set = WorkingSet(source, plan)
        self.store_bytes = sum(block_bytes(source))
        self._tile_rows = max(block.rows for block in source.blocks)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self.shelf.close)
            self._open(stack)
            stack.enter_context(self._pool)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    @property
    @abstractmethod
    def bytes_read(self) -> int: ...

    @property
    def passes(self) -> float:
        return self.bytes_read / self.store_bytes

    def has_new_workers(self) -> bool:
        """Whether an engine that was opened now would have workers that this one lacks."""
        return False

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
                case Reduce(over=Scope.WORKING_SET):
                    result = self._reduce_working_set(operation)
                case Reduce():
                    result = self._reduce_and_gather(operation)
                case Sweep(over=Scope.WORKING_SET):
                    result = self._sweep_working_set(operation)
                case Sweep():
                    result = self._sweep(operation, self._blocks(operation.over))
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
        working = self.working_set
        working.clear(vectors)
        if self.extent.working_share and len(numbers):
            blocks = working.blocks_of(numbers)
            for run in np.split(numbers, np.flatnonzero(np.diff(blocks)) + 1):
                index = int(working.blocks_of(run[0]))
                picks = run - working.block_starts[index]
                working.append(self._fetch(index, picks, tuple(vectors)))

    @abstractmethod
    def _open(self, stack: ExitStack) -> None: ...

    @abstractmethod
    def _reduce(
        self, operation: Reduce, blocks: Sequence[int], slots: Mapping[int, Slot]
    ) -> Totals:
        """What the blocks offer for their slots goes to the working set's `fill`."""

    @abstractmethod
    def _sweep(self, operation: Sweep[Result], blocks: Sequence[int]) -> Result: ...

    @abstractmethod
    def _fetch(self, index: int, picks: Array, vectors: tuple[str, ...]) -> Haul: ...

    def _blocks(self, over: Over) -> Sequence[int]:
        return range(self.extent.blocks) if isinstance(over, Scope) else over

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

    def _reduce_working_set(self, operation: Reduce) -> Totals:
        size = self.working_set.size
        entries = self.working_set.part(0, size).entries()
        threads = min(self._pool.threads, entries // _LEAST_TILE_ENTRIES + 1)
        tiles = threads * (size // (threads * self._tile_rows) + 1)
        spans = [(size * k // tiles, size * (k + 1) // tiles) for k in range(tiles)]
        visits = [
            functools.partial(_WorkingVisit, self.working_set, start=start, stop=stop)
            for start, stop in spans
            if stop > start
        ]
        reduction = Reduction(operation, self._features, visits, self._pool)
        return reduction.advance(self._pool.run).totals()

    def _sweep_working_set(self, operation: Sweep[Result]) -> Result:
        if not (size := self.working_set.size):
            return operation.carry
        block = _WorkingVisit(self.working_set, Task(self._features, {}), 0, size)
        return operation.visit(block, operation.carry)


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
