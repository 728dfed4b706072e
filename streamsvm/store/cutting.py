"""Cutting a stream of rows into blocks, and adding up its columns on the way."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit, prefetch
from streamsvm.store.manifest import COLUMN_DTYPES, StoreLayout
from streamsvm.store.records import Piece
from streamsvm.system.arrays import Array, Vector

# A pass holds about ten numbers for each row of a block. Counting them keeps a block of short
# rows from taking several times its size in memory.
WORKING_BYTES_PER_ROW = 80

_AHEAD = np.uint64(24)  # entries, by which their columns' totals are prefetched


def cut_blocks(
    pieces: Iterable[Piece], layout: StoreLayout, block_size: int
) -> Iterator[list[Piece]]:
    """The parts of each block. Cuts depend on the rows alone, not on how they were pieced."""
    parts: list[Piece] = []
    room = block_size
    for piece in pieces:
        counts = np.arange(piece.rows.size() + 1)
        entries = layout.entries_for(counts, piece.rows.indptr.view(np.int64))
        sizes: Array = layout.bytes_for(counts, entries) + WORKING_BYTES_PER_ROW * counts
        start = 0
        while start < piece.rows.size():
            stop = int(np.searchsorted(sizes, sizes[start] + room, "right")) - 1
            stop = max(stop, start + (not parts))  # One row may exceed a block by itself.
            if stop > start:
                parts.append(piece.slice(start, stop))
                room -= int(sizes[stop] - sizes[start])
            if stop < piece.rows.size():
                yield parts
                parts, room = [], block_size
            start = stop
    if parts:
        yield parts


def join(parts: list[Piece]) -> Piece:
    indptr = np.cumsum(np.concatenate([[0], *(part.rows.lengths() for part in parts)]))
    spans = [(part.rows, slice(part.rows.indptr[0], part.rows.indptr[-1])) for part in parts]
    indices = np.concatenate([rows.indices[span] for rows, span in spans])
    values = parts[0].rows.values
    if values is not None:
        values = np.concatenate([rows.values[span] for rows, span in spans])
    return Piece(
        SparseRows(indptr.view(np.uint64), indices, values),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.positions for part in parts]),
        np.concatenate([part.weights for part in parts]),
    )


class ColumnTotals:
    """Sums run over the rows in store order, so that their rounding is the same every time."""

    BYTES_PER_COLUMN = 32  # three totals, and one of them again while it is written

    def __init__(self, features: int) -> None:
        self._totals = np.zeros((features, len(COLUMN_DTYPES)))  # A column's share a cache line.

    def add(self, rows: SparseRows) -> None:
        values = np.zeros(0, np.float32) if rows.values is None else rows.values
        _add_entries(rows.indices, values, self._totals)

    def add_stored(self, layout: StoreLayout, arrays: Mapping[str, Array]) -> None:
        """The same for a block that is written already."""
        rows, count = layout.wrap(arrays), len(arrays["labels"])
        if isinstance(rows, SparseRows):
            self.add(rows)
            return
        height = 2**16 // layout.features + 1
        for start in range(0, count, height):
            self.add(layout.to_sparse(rows.slice(start, start + height)))

    def arrays(self) -> Iterator[tuple[str, Array]]:
        for place, (name, dtype) in enumerate(COLUMN_DTYPES.items()):
            yield name, self._totals[:, place].astype(dtype)


@jit
def _add_entries(indices: Array, values: Array, totals: Vector) -> None:
    last = np.uint64(len(indices) - 1)
    for k in range(np.uint64(len(indices))):
        prefetch(totals, 3 * indices[min(k + _AHEAD, last)])
        j, value = indices[k], np.float64(values[k]) if len(values) else 1.0
        totals[j, 0] += 1
        totals[j, 1] += value * value
        totals[j, 2] = max(totals[j, 2], abs(value))
