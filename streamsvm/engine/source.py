"""A block source hands out the blocks of a view. It is a store, or something that wraps one."""

import math
import threading
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.rows import Rows
from streamsvm.system.arrays import Array

Part = TypeVar("Part")

_BYTES_PER_PIECE = 1000  # in `CutSource.blocks`, and in an engine's own lists of blocks
_MATRIX_BYTES_PER_ENTRY = 40  # including the copies that a kernel's tiles are computed from


class BlockSize(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def entries(self) -> int: ...


class RowLayout(Protocol):
    """A layout knows the size of some rows in memory, and can allocate them."""

    def bytes_for(self, rows: int, entries: int) -> int: ...

    def allocate(self, rows: int, entries: int) -> Rows:
        """Return unwritten rows, which take up memory only as they are filled."""


class BlockSource(Protocol):
    """A source hands out numbered blocks to any thread."""

    @property
    def layout(self) -> RowLayout: ...

    @property
    def blocks(self) -> Sequence[BlockSize]: ...

    @property
    def weighted(self) -> bool: ...

    @property
    def mean_sqnorm(self) -> float:
        """The mean of ‖x‖² over the rows."""

    @property
    def largest_column_share(self) -> float:
        """The largest share that one column has of the sum of all squared values."""

    def block_rows(self, index: int) -> Rows: ...

    def block_labels(self, index: int) -> Array: ...

    def block_weights(self, index: int) -> Array | None: ...


class SameRows:
    """This is the base of a source that has the same rows as the source that it wraps."""

    def __init__(self, source: BlockSource) -> None:
        self._source, self.layout, self.weighted = source, source.layout, source.weighted

    @property
    def mean_sqnorm(self) -> float:
        return self._source.mean_sqnorm

    @property
    def largest_column_share(self) -> float:
        return self._source.largest_column_share


def block_starts(source: BlockSource) -> list[int]:
    """Return the number of each block's first row, followed by the count of all rows."""
    return list(accumulate((block.rows for block in source.blocks), initial=0))


def block_bytes(source: BlockSource) -> list[int]:
    return [source.layout.bytes_for(block.rows, block.entries) for block in source.blocks]


class Piece(NamedTuple):
    """A piece is a run of rows within one block of the wrapped source."""

    block: int
    start: int
    rows: int
    entries: int  # For sparse rows this is an estimate, in proportion to the rows.


class CutSource(SameRows):
    """This cuts a source's blocks into pieces, for rows that cost much more than their bytes.

    Each thread keeps the block that it last loaded, since its next piece is usually in that block
    too.
    """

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
        self.thread_bytes = _MATRIX_BYTES_PER_ENTRY * max(piece.entries for piece in self.blocks)

    def block_rows(self, index: int) -> Rows:
        """Return the rows of a piece, which keep their whole block in memory."""
        block, start, rows, _ = self.blocks[index]
        return self._whole(self._source.block_rows, block).slice(start, start + rows)

    def block_labels(self, index: int) -> Array:
        return self.piece_of(self._source.block_labels, index)

    def block_weights(self, index: int) -> Array | None:
        return self.piece_of(self._source.block_weights, index) if self.weighted else None

    def piece_of(self, read: Callable[[int], Any], index: int) -> Array:
        """Return a piece's part of an array that `read` gives for the rows of a whole block."""
        block, start, rows, _ = self.blocks[index]
        piece: Array = self._whole(read, block)[start : start + rows].copy()
        return piece

    def sets_of(self, read: Callable[[int], LabelSets], index: int) -> LabelSets:
        """Do the same for sets of labels."""
        block, start, rows, _ = self.blocks[index]
        sets = self._whole(read, block).slice(start, start + rows)
        return sets._replace(codes=sets.codes.copy())

    def _whole(self, read: Callable[[int], Part], block: int) -> Part:
        kept = vars(self._last).setdefault(read.__name__, {})
        if block not in kept:
            kept.clear()
            kept[block] = read(block)
        whole: Part = kept[block]
        return whole
