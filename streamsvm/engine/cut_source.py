"""The blocks of a source in smaller pieces, for rows that cost much more than their bytes."""

import math
import threading
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from streamsvm.blocks.rows import Rows
from streamsvm.engine.source import BlockSource, SameRows
from streamsvm.system.arrays import Array

Part = TypeVar("Part")

_BYTES_PER_PIECE = 1000  # in this list, and in those that an engine makes of its blocks
_MATRIX_BYTES_PER_ENTRY = 40  # with the copies that a kernel's tiles are computed from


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
