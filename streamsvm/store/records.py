"""Rows as self-contained records, the form in which they wait on disk to be reordered.

A record is 32-bit words: the row's position (two words), its label code and value width, its
length, its weight (two words), its indices, and its values at 0, 1 or 2 words each. Widths differ
between batches, since the store's is known only when the input ends.
"""

from typing import Any, NamedTuple

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import at, inline, kernel
from streamsvm.readers.decimals import as_written

HEADER_WORDS = 6
VALUE_DTYPES = (None, "float32", "float64")  # by their width in words


class Piece(NamedTuple):
    """Rows with their labels, their positions in the input, and their weights."""

    rows: SparseRows
    labels: Array
    positions: Array
    weights: Vector

    def slice(self, start: int, stop: int) -> "Piece":
        return Piece(self.rows.slice(start, stop), *(column[start:stop] for column in self[1:]))


def value_width(values: Array | None) -> int:
    return 0 if values is None else values.itemsize // 4


def pack(piece: Piece, buckets: Array, bucket_count: int) -> tuple[Array, Array]:
    """The records grouped by bucket, each group in its rows' order, and where the groups start."""
    rows, width = piece.rows, value_width(piece.rows.values)
    sizes = HEADER_WORDS + (1 + width) * rows.lengths()
    starts = _group_starts(buckets, sizes, bucket_count)
    words = np.empty(starts[-1], np.uint32)
    values = np.zeros(0, np.uint32) if rows.values is None else rows.values.view(np.uint32)
    indptr, indices = rows.indptr.view(np.int64), rows.indices.astype(np.uint32, copy=False)
    row_arrays = piece.labels, piece.positions, piece.weights.view(np.uint32), buckets
    _pack(indptr, indices, values, width, *row_arrays, starts.copy(), words)
    return words, starts


def locate(words: Array) -> tuple[Array, Array]:
    """The offsets of the whole records in `words`, with that of their end, and their positions."""
    count = _locate(words, np.zeros(0, np.int64), np.zeros(0, np.uint64))
    offsets, positions = np.zeros(count + 1, np.int64), np.empty(count, np.uint64)
    _locate(words, offsets, positions)
    return offsets, positions


def regroup(words: Array, offsets: Array, buckets: Array, bucket_count: int) -> tuple[Array, Array]:
    """Like `pack`, for rows that are records already."""
    starts = _group_starts(buckets, np.diff(offsets), bucket_count)
    grouped = np.empty(starts[-1], np.uint32)
    _regroup(words, offsets, buckets, starts.copy(), grouped)
    return grouped, starts


class Unpacking(NamedTuple):
    index_dtype: str
    index_base: int
    value_dtype: str | None


def unpack(words: Array, offsets: Array, positions: Array, form: Unpacking) -> Piece:
    """The records at `offsets`, in that order."""
    indptr = np.zeros(len(offsets) + 1, np.uint64)
    np.cumsum(words[offsets + 3], out=indptr[1:])
    indices = np.empty(indptr[-1], form.index_dtype)
    values = np.empty(len(indices) if form.value_dtype else 0, form.value_dtype or "float32")
    _unpack(
        words,
        words.view(np.float32),
        offsets,
        form.index_base,
        indices,
        values,
        values.view(np.uint32),
    )
    rows = SparseRows(indptr, indices, values if form.value_dtype else None)
    weights = np.column_stack([words[offsets + 4], words[offsets + 5]]).view(np.float64).ravel()
    return Piece(rows, words[offsets + 2].astype(np.uint16), positions, weights)


def _group_starts(buckets: Array, sizes: Array, bucket_count: int) -> Array:
    totals = np.bincount(buckets, sizes, bucket_count)
    return np.concatenate([[0], np.cumsum(totals)]).astype(np.int64)


@inline
def _copy(source: Array, start: int, target: Array, to: int, count: int) -> None:
    for k in range(np.uint64(count)):
        target[np.uint64(to) + k] = source[np.uint64(start) + k]


@inline
def _shape(words: Array, offset: int) -> tuple[int, int]:
    """A record's length and value width."""
    return int(np.int64(words[offset + 3])), int(np.int64(words[offset + 2])) >> 16


@kernel
def _pack(
    indptr: Array,
    indices: Array,
    values: Array,
    width: int,
    labels: Array,
    positions: Array,
    weights: Array,
    buckets: Array,
    cursors: Array,
    words: Array,
) -> None:
    for i in range(len(labels)):
        start, length, to = indptr[i], indptr[i + 1] - indptr[i], cursors[buckets[i]]
        words[to], words[to + 1] = positions[i], positions[i] >> np.uint64(32)
        words[to + 2], words[to + 3] = labels[i] | width << 16, length
        _copy(weights, 2 * i, words, to + 4, 2)
        _copy(indices, start, words, to + HEADER_WORDS, length)
        _copy(values, start * width, words, to + HEADER_WORDS + length, length * width)
        cursors[buckets[i]] = to + HEADER_WORDS + length * (1 + width)


@kernel
def _locate(words: Array, offsets: Array, positions: Array) -> int:
    """Count the whole records, and describe as many as there is room for."""
    count = offset = 0
    while offset + HEADER_WORDS <= len(words):
        length, width = _shape(words, offset)
        stop = offset + HEADER_WORDS + length * (1 + width)
        if stop > len(words):
            break
        if count < len(positions):
            positions[count] = np.uint64(words[offset + 1]) << np.uint64(32) | words[offset]
            offsets[count + 1] = stop
        count, offset = count + 1, stop
    return count


@kernel
def _regroup(words: Array, offsets: Array, buckets: Array, cursors: Array, out: Array) -> None:
    for i in range(len(buckets)):
        size = offsets[i + 1] - offsets[i]
        _copy(words, offsets[i], out, cursors[buckets[i]], size)
        cursors[buckets[i]] += size


@kernel
def _unpack(
    words: Array, singles: Array, offsets: Array, base: int, indices: Array, values: Any, raw: Array
) -> None:
    """`singles` is `words` seen as float32, and `raw` is `values` seen as words."""
    target_width, to = (values.itemsize // 4 if len(values) else 0), 0
    for offset in offsets:
        length, width = _shape(words, offset)
        start = offset + HEADER_WORDS
        for k in range(length):
            indices[np.uint64(to + k)] = at(words, start + k) - base
        if width == target_width:
            _copy(words, start + length, raw, to * width, length * width)
        else:
            for k in range(length):
                values[to + k] = as_written(singles[start + length + k]) if width else 1.0
        to += length
