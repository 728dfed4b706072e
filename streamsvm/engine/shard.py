"""A shard holds consecutive blocks and their row state, in the process that visits them."""

import functools
import resource
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.rows import Rows
from streamsvm.engine.memory import MemoryPlan
from streamsvm.engine.operations import Reduce, Result, Sweep
from streamsvm.engine.paged import PagedVectors
from streamsvm.engine.source import block_bytes, block_starts
from streamsvm.engine.view import View
from streamsvm.engine.visits import Pool, Reduction, Task, Visit, shares_of
from streamsvm.engine.working_set import PickedRows, Slot
from streamsvm.system.arrays import Array, Vector

_FILES_PER_BLOCK = 5


class Gathering(NamedTuple):
    """This tells a shard where to deliver the rows that its blocks offer in a gather."""

    vectors: tuple[str, ...]
    slots: Mapping[int, Slot]
    deliver: Callable[[Slot, PickedRows], None]


class Shard:
    """On threads, a single shard has every block. On a cluster, each worker has a shard."""

    def __init__(
        self,
        view: View,
        plan: MemoryPlan,
        scratch: Path,
        blocks: range,
        pool: Pool,
    ) -> None:
        self.view, self._operator, self._blocks, self._pool = view, view.operator, blocks, pool
        self.source = source = view.source
        self.starts = block_starts(source)
        self.first_row = self.starts[blocks.start]
        rows = self.starts[blocks.stop] - self.first_row
        self.row_state = PagedVectors(rows, plan.row_vectors_in_memory, scratch)
        self.reads = np.zeros(len(source.blocks), np.int64)  # the reads of each block's features
        self._sizes = np.array(block_bytes(source))
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = _FILES_PER_BLOCK + view.store.multilabel
        mappable = len(blocks) if open_files < 0 else open_files // 2 // files
        self._staying = blocks[: min(plan.resident_blocks, mappable)]
        self._resident: dict[tuple[Any, int], Any] = {}
        # Blocks are cut into pieces only where the arithmetic takes far longer than the reading.
        self._reads_ahead = plan.reads_ahead and len(source.blocks) == len(view.store.blocks)
        self._readers = ThreadPoolExecutor(pool.threads)  # They only wait for the disk.

    @property
    def bytes_read(self) -> int:
        return int(self.reads @ self._sizes)

    def reduction(
        self, operation: Reduce, blocks: Iterable[int], gathering: Gathering | None
    ) -> Reduction:
        """Set up a reduce over those of `blocks` that belong to this shard."""
        visit = functools.partial(_StoredVisit, self, gathering=gathering)
        own, threads = [index for index in blocks if index in self._blocks], self._pool.threads
        visits = [
            functools.partial(visit, index=index, following=following)
            for share in shares_of(own, threads)
            for index, following in zip_longest(share, share[1:])
        ]
        return Reduction(operation, self._operator, visits, self._pool, threads)

    def sweep(self, operation: Sweep[Result], blocks: Sequence[int]) -> Result:
        task, carry = Task(self._operator, {}), operation.carry
        for index, following in zip_longest(blocks, blocks[1:]):
            if self._pool.closing.is_set():
                break
            carry = operation.visit(_StoredVisit(self, task, index, following), carry)
        return carry

    def fetch(self, index: int, picks: Array, vectors: tuple[str, ...]) -> PickedRows:
        """Return some rows of one block, with the named vectors of their row state."""
        return PickedRows.of(_StoredVisit(self, Task(self._operator, {}), index), picks, vectors)

    def load(self, read: Callable[[int], Result], index: int) -> Result:
        """Return `read(index)`, and keep that part of the block mapped if the plan has room."""
        if index not in self._staying:
            return read(index)
        if (read, index) not in self._resident:
            self._resident[read, index] = read(index)
        part: Result = self._resident[read, index]
        return part

    def read_ahead(self, index: int) -> None:
        """Have the disk deliver a block in the background. Loading it will report any fault."""
        if self._reads_ahead and (self.source.block_rows, index) not in self._resident:
            self._readers.submit(self.view.store.read_ahead, index)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._resident.clear()
        self.row_state.close()


class _StoredVisit(Visit):
    """This presents a stored block, and loads each of its parts only when it is used."""

    def __init__(
        self,
        shard: Shard,
        task: Task,
        index: int,
        following: int | None = None,
        gathering: Gathering | None = None,
    ) -> None:
        """`following` is the block that the same thread will visit next."""
        super().__init__(task, index)
        self._shard, self._following, self._gathering = shard, following, gathering
        self._rows: Rows | None = None
        self._start, self._stop = shard.starts[index : index + 2]

    @property
    def loaded(self) -> Rows:
        if self._rows is None:
            if self._following is not None:
                self._shard.read_ahead(self._following)
            self._rows = self._shard.load(self._shard.source.block_rows, self.index)
            self._shard.reads[self.index] += 1
        return self._rows

    @property
    def labels(self) -> Array:
        return self._shard.load(self._shard.source.block_labels, self.index)

    @property
    def label_sets(self) -> LabelSets | None:
        return self._shard.load(self._shard.view.block_label_sets, self.index)

    @property
    def row_weights(self) -> Vector | None:
        return self._shard.load(self._shard.source.block_weights, self.index)

    @property
    def folds(self) -> Array | None:
        return self._shard.load(self._shard.view.block_folds, self.index)

    @property
    def numbers(self) -> Array:
        return np.arange(self._start, self._stop)

    def read(self, name: str) -> Vector:
        first = self._shard.first_row
        return self._shard.row_state[name].view(self._start - first, self._stop - first)

    def write(self, name: str) -> Vector:
        self._shard.row_state[name].changes += 1
        return self.read(name)

    def offer(self, scores: Vector, spares: int = 0) -> None:
        assert self._gathering is not None
        vectors, slots, deliver = self._gathering
        slot, picks = slots[self.index].choose(self.loaded, scores, spares)
        deliver(slot, PickedRows.of(self, picks, vectors))
