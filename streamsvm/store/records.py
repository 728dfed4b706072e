"""Rows wait on disk for the external sort as self-contained records.

A record is a run of 32-bit words:

    0, 1    the row's position in the input
    2       its label code, or the size of its set of labels and a flag that says so; and in
            higher bits, the widths of its indices and values, and a flag for a measurement
    3       its number of entries
    4, 5    its row weight
    then    its indices, of one or two half-words each, or of none if they count up from 0
    then    its values, of 0, 1 or 2 words each
    then    the codes of its set of labels, of a half-word each, or its measurement in two words

The widths differ between batches, because those of the store are known only when the input ends.
So too the first rows may have codes, in an input whose labels turn out to be measurements.
The words of a DNA sequence are packed as if they were indices.
"""

from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.layout import index_dtype_for
from streamsvm.blocks.sequences import SequenceLayout
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import inline, jit, prefetch
from streamsvm.readers.decimals import as_written
from streamsvm.store.manifest import StoreLayout
from streamsvm.system.arrays import Array, Vector

HEADER_WORDS = 6
VALUE_DTYPES = (None, "float32", "float64")  # by their width in words

_HAS_SET, _WIDTHS_SHIFT, _HAS_MEASUREMENT = 2**17, 18, 2**22  # in word 2
_MEASUREMENT_HALVES = 4

_LINE = 16  # words in a cache line
_WORDS_AHEAD, _RECORDS_AHEAD, _LONGEST_PREFETCH = 1024, 4, 512


class Piece(NamedTuple):
    """A piece is some rows, with their labels, their positions in the input and their weights."""

    rows: SparseRows
    labels: Array
    positions: Array
    weights: Vector
    label_sets: LabelSets | None = None

    def slice(self, start: int, stop: int) -> "Piece":
        span, sets = slice(start, stop), self.label_sets and self.label_sets.slice(start, stop)
        per_row = self.labels[span], self.positions[span], self.weights[span]
        return Piece(self.rows.slice(start, stop), *per_row, sets)


def join(parts: list[Piece]) -> Piece:
    """Concatenate pieces into new arrays, in which the first row's entries start at 0."""
    indptr = np.cumsum(np.concatenate([[0], *(part.rows.lengths() for part in parts)]))
    spans = [(part.rows, slice(part.rows.indptr[0], part.rows.indptr[-1])) for part in parts]
    indices = np.concatenate([rows.indices[span] for rows, span in spans])
    values = parts[0].rows.values
    if values is not None:
        values = np.concatenate([rows.values[span] for rows, span in spans])
    sets = [part.label_sets for part in parts if part.label_sets]
    return Piece(
        SparseRows(indptr.view(np.uint64), indices, values),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.positions for part in parts]),
        np.concatenate([part.weights for part in parts]),
        LabelSets.joined(sets) if sets else None,
    )


def value_width(values: Array | None) -> int:
    """Return the number of words in a value, which is 0 for binary rows."""
    return 0 if values is None else values.itemsize // 4


def pack(piece: Piece, buckets: Array, bucket_count: int) -> tuple[Array, Array]:
    """Return a piece's records grouped by bucket, and the offset at which each group starts.

    Within a group, the records keep the order of their rows.
    """
    rows, width = piece.rows, value_width(piece.rows.values)
    indptr, halves = rows.indptr.view(np.int64), _index_halves(rows)
    sizes = HEADER_WORDS + (halves * rows.lengths() + 1) // 2 + width * rows.lengths()
    labels, codes = piece.labels, np.zeros(0, np.uint16)
    if sets := piece.label_sets:
        labels, codes = sets.lengths() | _HAS_SET, sets.codes
        sizes += (sets.lengths() + 1) // 2
    elif labels.dtype.kind == "f":
        labels, codes = np.full(len(labels), _HAS_MEASUREMENT), labels.copy().view(np.uint16)
        sizes += _MEASUREMENT_HALVES // 2
    starts = _group_starts(buckets, sizes, bucket_count)
    words = np.empty(starts[-1], np.uint32)
    values = np.zeros(0, np.uint32) if rows.values is None else rows.values.view(np.uint32)
    content = indptr, rows.indices.astype(np.uint32, copy=False), values, codes
    row_arrays = labels.astype(np.uint32), piece.positions, piece.weights.view(np.uint32), buckets
    _pack(content, halves, width, row_arrays, starts.copy(), words, words.view(np.uint16))
    return words, starts


def _index_halves(rows: SparseRows) -> int:
    """Return the half-words that an index needs. Dense rows need none."""
    indices, lengths = rows.indices[rows.indptr[0] : rows.indptr[-1]], rows.lengths()
    if len(indices) and (lengths == lengths[0]).all():
        columns = np.arange(lengths[0], dtype=np.uint32)
        if (indices.reshape(len(lengths), -1) == columns).all():
            return 0
    return 1 + int(indices.max(initial=0) >= 2**16)


def locate(words: Array) -> tuple[Array, Array]:
    """Find the whole records in `words`.

    Return their offsets, followed by that of the last one's end, and their rows' positions.
    """
    most = len(words) // HEADER_WORDS
    offsets, positions = np.empty(most + 1, np.int64), np.empty(most, np.uint64)
    count = _locate(words, offsets, positions)
    return offsets[: count + 1].copy(), positions[:count].copy()


def regroup(words: Array, offsets: Array, buckets: Array, bucket_count: int) -> tuple[Array, Array]:
    """Group existing records by bucket, and return what `pack` would."""
    starts = _group_starts(buckets, np.diff(offsets), bucket_count)
    grouped = np.empty(starts[-1], np.uint32)
    _regroup(words, offsets, buckets, starts.copy(), grouped)
    return grouped, starts


class Unpacking(NamedTuple):
    """This gives the types and the index base of the rows that `unpack` makes."""

    index_dtype: str
    index_base: int
    value_dtype: str | None
    has_decimals: bool = False  # whether a float32 that is widened stands for its shortest decimal
    measurements: Vector | None = None  # the number of each code, if labels are to be numbers

    @classmethod
    def for_layout(
        cls, layout: StoreLayout, index_base: int, has_decimals: bool = False
    ) -> "Unpacking":
        if isinstance(layout, SequenceLayout):
            return cls("uint32", 0, None)
        return cls(index_dtype_for(layout.features), index_base, layout.value_dtype, has_decimals)


def unpack(words: Array, offsets: Array, positions: Array, form: Unpacking) -> Piece:
    """Return the rows of the records at `offsets`, in that order."""
    indptr = np.zeros(len(offsets) + 1, np.uint64)
    np.cumsum(words[offsets + 3], out=indptr[1:])
    indices = np.empty(indptr[-1], form.index_dtype)
    values = np.empty(len(indices) if form.value_dtype else 0, form.value_dtype or "float32")
    views = words, words.view(np.uint16), words.view(np.float32)
    _unpack(
        views, offsets, form.index_base, form.has_decimals, indices, values, values.view(np.uint32)
    )
    rows = SparseRows(indptr, indices, values if form.value_dtype else None)
    weights = np.column_stack([words[offsets + 4], words[offsets + 5]]).view(np.float64).ravel()
    labels = words[offsets + 2]
    if form.measurements is not None:
        is_own, numbers = labels & _HAS_MEASUREMENT > 0, np.empty(len(labels))
        own = np.empty(np.count_nonzero(is_own))
        _unpack_label_sets(words, words.view(np.uint16), offsets, own.view(np.uint16))
        numbers[is_own], numbers[~is_own] = (
            own,
            form.measurements[labels[~is_own].astype(np.uint16)],
        )
        return Piece(rows, numbers, positions, weights)
    if not (labels[:1] & _HAS_SET).any():
        return Piece(rows, labels.astype(np.uint16), positions, weights)
    ends = np.zeros_like(indptr)
    np.cumsum(labels & (_HAS_SET - 1), out=ends[1:])
    sets = LabelSets(ends, np.empty(ends[-1], np.uint16))
    _unpack_label_sets(words, words.view(np.uint16), offsets, sets.codes)
    return Piece(rows, np.zeros(len(labels), np.uint16), positions, weights, sets)


def _group_starts(buckets: Array, sizes: Array, bucket_count: int) -> Array:
    totals = np.bincount(buckets, sizes, bucket_count)
    return np.concatenate([[0], np.cumsum(totals)]).astype(np.int64)


@inline
def _copy(source: Array, start: int, target: Array, to: int, count: int, less: int = 0) -> None:
    """Copy `count` elements, and subtract `less` from each."""
    for k in range(np.uint64(count)):
        target[np.uint64(to) + k] = source[np.uint64(start) + k] - less


@inline
def _prefetch(words: Array, start: int, count: int) -> None:
    for k in range(start, start + min(count, _LONGEST_PREFETCH), _LINE):
        prefetch(words, k)


@inline
def _shape(words: Array, offset: int) -> tuple[int, int, int, int]:
    """Return a record's length, half-words per index, words per value, and offset of values."""
    length = int(np.int64(words[offset + 3]))
    widths = int(np.int64(words[offset + 2])) >> _WIDTHS_SHIFT
    halves, width = widths >> 2 & 3, widths & 3
    return length, halves, width, offset + HEADER_WORDS + (halves * length + 1) // 2


@inline
def _label_set(words: Array, offset: int) -> tuple[int, int]:
    """Return the offset and the half-words of a record's last part: a set, or a measurement."""
    length, _, width, first_value = _shape(words, offset)
    label = int(np.int64(words[offset + 2]))
    count = label & (_HAS_SET - 1) if label & _HAS_SET else 0
    return first_value + length * width, _MEASUREMENT_HALVES if label & _HAS_MEASUREMENT else count


@jit
def _pack(
    content: tuple[Array, Array, Array, Array],
    halves: int,
    width: int,
    row_arrays: tuple[Array, Array, Array, Array],
    cursors: Array,
    words: Array,
    half_words: Array,
) -> None:
    (indptr, indices, values, codes), (labels, positions, weights, buckets) = content, row_arrays
    packed_codes = 0
    for i in range(len(labels)):
        start, length, to = indptr[i], indptr[i + 1] - indptr[i], cursors[buckets[i]]
        words[to], words[to + 1] = positions[i], positions[i] >> np.uint64(32)
        words[to + 2], words[to + 3] = labels[i] | (halves << 2 | width) << _WIDTHS_SHIFT, length
        _copy(weights, 2 * i, words, to + 4, 2)
        if halves == 1:
            _copy(indices, start, half_words, 2 * (to + HEADER_WORDS), length)
        elif halves == 2:
            _copy(indices, start, words, to + HEADER_WORDS, length)
        first_value = _shape(words, to)[3]
        _copy(values, start * width, words, first_value, length * width)
        first_code, count = _label_set(words, to)
        _copy(codes, packed_codes, half_words, 2 * first_code, count)
        packed_codes += count
        cursors[buckets[i]] = first_code + (count + 1) // 2


@jit
def _locate(words: Array, offsets: Array, positions: Array) -> int:
    count = offset = offsets[0] = 0
    while offset + HEADER_WORDS <= len(words):
        first_code, codes = _label_set(words, offset)
        stop = first_code + (codes + 1) // 2
        if stop > len(words):
            break
        _prefetch(words, offset + _WORDS_AHEAD, stop - offset)
        positions[count] = np.uint64(words[offset + 1]) << np.uint64(32) | words[offset]
        offsets[count + 1] = stop
        count, offset = count + 1, stop
    return count


@jit
def _regroup(words: Array, offsets: Array, buckets: Array, cursors: Array, out: Array) -> None:
    for i in range(len(buckets)):
        size = offsets[i + 1] - offsets[i]
        _copy(words, offsets[i], out, cursors[buckets[i]], size)
        cursors[buckets[i]] += size


@jit
def _unpack(
    views: tuple[Array, Array, Array],
    offsets: Array,
    base: int,
    has_decimals: bool,
    indices: Array,
    values: Any,
    raw: Array,
) -> None:
    """Fill `indices` and `values` from the records. `raw` is a view of `values` as words."""
    words, half_words, singles = views
    target_width, to = (values.itemsize // 4 if len(values) else 0), 0
    usual = len(words) // max(len(offsets), 1) + _LINE
    for i, offset in enumerate(offsets):
        _prefetch(words, offsets[min(i + _RECORDS_AHEAD, len(offsets) - 1)], usual)
        length, halves, width, first_value = _shape(words, offset)
        if halves == 1:
            _copy(half_words, 2 * (offset + HEADER_WORDS), indices, to, length, base)
        elif halves == 2:
            _copy(words, offset + HEADER_WORDS, indices, to, length, base)
        else:
            for column in range(np.uint64(length)):
                indices[np.uint64(to) + column] = column
        if width == target_width:
            _copy(words, first_value, raw, to * width, length * width)
        else:
            for k in range(length):
                single = singles[first_value + k] if width else np.float32(1)
                values[to + k] = as_written(single) if has_decimals and width else single
        to += length


@jit
def _unpack_label_sets(words: Array, half_words: Array, offsets: Array, codes: Array) -> None:
    to = 0
    for offset in offsets:
        first_code, count = _label_set(words, offset)
        _copy(half_words, 2 * first_code, codes, to, count)
        to += count
