"""Where blocks come from."""

import math
import threading
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

from streamsvm.blocks.rows import Rows
from streamsvm.system.arrays import Array

Part = TypeVar("Part")

_BYTES_PER_PIECE = 1000  # in this list, and in those that an engine makes of its blocks
_MATRIX_BYTES_PER_ENTRY = 40  # with the copies that a kernel's tiles are computed from


class BlockSize(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def entries(self) -> int: ...


class RowLayout(Protocol):
    def bytes_for(self, rows: int, entries: int) -> int: ...

    def allocate(self, rows: int, entries: int) -> Rows:
        """Unwritten rows. They take up memory only as they are filled."""


class BlockSource(Protocol):
    """A store, or anything else that can hand out numbered blocks from any thread."""

    @property
    def layout(self) -> RowLayout: ...

    @property
    def blocks(self) -> Sequence[BlockSize]: ...

    @property
    def weighted(self) -> bool: ...

    @property
    def mean_sqnorm(self) -> float:
        """Of a row."""

    @property
    def largest_column_share(self) -> float:
        """Of all squares."""

    def block_rows(self, index: int) -> Rows: ...

    def block_labels(self, index: int) -> Array: ...

    def block_weights(self, index: int) -> Array | None: ...


class SameRows:
    """The base of a source that has the rows of another."""

    def __init__(self, source: BlockSource) -> None:
        self._source, self.layout, self.weighted = source, source.layout, source.weighted

    @property
    def mean_sqnorm(self) -> float:
        return self._source.mean_sqnorm

    @property
    def largest_column_share(self) -> float:
        return self._source.largest_column_share


def block_starts(source: BlockSource) -> list[int]:
    """The number of each block's first row, and then that of all rows."""
    return list(accumulate((block.rows for block in source.blocks), initial=0))


def block_bytes(source: BlockSource) -> list[int]:
    return [source.layout.bytes_for(block.rows, block.entries) for block in source.blocks]


class Piece(NamedTuple):
    block: int
    start: int
    rows: int
    entries: int  # of sparse rows, only its share of the block's


class CutSource(SameRows):
    """Each thread keeps the block that it last loaded, since its next piece is mostly there too."""

    def __init__(self, source: BlockSource, most_rows: int) -> None:
        super().__init__(source)
        self._last = threading.local()
        self.blocks: list[Piece] = []
        for index, size in enumerate(source.blocks):
            count = math.ceil(size.rows / most_rows)
            for start, stop in pairwise(size.rows * k // count for k in range(count + 1)):
                entries = size.entries * (stop - start) // size.rows
                self.blocks.append(Piece(index, start, stop - start, entries))
        self.held_bytes = _BYTES_PER_PIECE * len(self.blocks)
        self.thread_bytes = _MATRIX_BYTES_PER_ENTRY * max(it.entries for it in self.blocks)

    def block_rows(self, index: int) -> Rows:
        """They keep their whole block in memory."""
        block, start, rows, _ = self.blocks[index]
        return self._whole(self._source.block_rows, block).slice(start, start + rows)

    def block_labels(self, index: int) -> Array:
        return self.piece_of(self._source.block_labels, index)

    def block_weights(self, index: int) -> Array | None:
        return self.piece_of(self._source.block_weights, index) if self.weighted else None

    def piece_of(self, read: Callable[[int], Any], index: int) -> Array:
        """Of what has a number for each row of a whole block."""
        block, start, rows, _ = self.blocks[index]
        piece: Array = self._whole(read, block)[start : start + rows].copy()
        return piece

    def _whole(self, read: Callable[[int], Part], block: int) -> Part:
        kept = vars(self._last).setdefault(read.__name__, {})
        if block not in kept:
            kept.clear()
            kept[block] = read(block)
        whole: Part = kept[block]
        return whole
