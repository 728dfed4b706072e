"""These layouts hold DNA sequences at 2 bits a base.

A sequence is a row of 32-bit *words*. Such rows vary in length as sparse rows do, so they are held,
shuffled and copied as the indices of `SparseRows`. Readers give them as *framed* rows:

    0       the number of bases
    1       the number of ambiguous bases
    then    the bases, 16 to a word with the first in the highest bits, and ambiguous ones as A
    then    the positions of the ambiguous bases, ascending
    then    the sequence's name, if it has one, in UTF-8 and padded with zero bytes

A store keeps the names apart. `RaggedLayout` otherwise has the rows as they are. `SequenceLayout`
is for sequences of one length, and has *bare* rows, without the first two words. On disk its bases
are a matrix, and the ambiguous positions are a list of (row, position), so it stores no offsets.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.layout import ArraySpec, Count
from streamsvm.blocks.rows import Rows
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import inline, jit, move
from streamsvm.system.arrays import Array

BASES = b"ACGT"  # in the order of their 2-bit codes
AMBIGUOUS = "NRYSWKMBDHV"  # the IUPAC codes of ambiguous bases
BASES_PER_WORD = 16
FRAME_WORDS = 2
MIXED = -1  # It stands for the length of sequences that differ in length.
NAMES = "name_indptr", "names"  # the arrays that hold a block's `Names`

WINDOW_SPAN = np.uint64(BASES_PER_WORD)  # One window serves the k-mers of this many positions.

_ONE, _FRAME = np.uint64(1), np.uint64(FRAME_WORDS)


def words_for(length: Count) -> Count:
    return -(-length // BASES_PER_WORD)


def lengths_of(rows: SparseRows) -> Array:
    """Return the number of bases in each framed row."""
    return rows.indices[rows.indptr[:-1]].astype(np.int64)


def ambiguous_of(rows: SparseRows) -> Array:
    """Return the number of ambiguous bases in each framed row."""
    return rows.indices[rows.indptr[:-1] + _ONE].astype(np.int64)


def common_length(rows: SparseRows) -> int:
    """Return the length of all these framed rows, or MIXED, which empty ones also get."""
    lengths = lengths_of(rows)
    return int(lengths[0]) if lengths[:1].any() and (lengths == lengths[0]).all() else MIXED


def bare(rows: SparseRows) -> SparseRows:
    """Return framed rows without their frames and names."""
    return _runs(rows.indices, rows.indptr[:-1] + _FRAME, _bare_sizes(rows))


def letters(rows: SparseRows) -> list[bytes]:
    """Return the text of each framed row, with N for every ambiguous base."""
    ends, text = _offsets(lengths_of(rows)), _spelled(rows, BASES + b"N").tobytes()
    return [text[start:stop] for start, stop in pairwise(ends.tolist())]


def codes_of(rows: SparseRows) -> Array:
    """Return the codes of all bases of framed rows in turn, with 4 for an ambiguous one."""
    return _spelled(rows, bytes(range(len(BASES) + 1)))


def _spelled(rows: SparseRows, alphabet: bytes) -> Array:
    ends = _offsets(lengths_of(rows))
    out = np.empty(ends[-1], np.uint8)
    _write_letters(rows, np.frombuffer(alphabet, np.uint8), ends, out)
    return out


class Names(NamedTuple):
    """Row i has the name text[indptr[i] : indptr[i + 1]], which may be empty."""

    indptr: Array
    text: Array  # bytes

    @classmethod
    def of(cls, rows: SparseRows) -> "Names":
        """Return the names in framed rows."""
        starts = rows.indptr[:-1] + _FRAME + _bare_sizes(rows).view(np.uint64)
        words = _runs(rows.indices, starts, (rows.indptr[1:] - starts).view(np.int64))
        padded, sizes = words.indices.view(np.uint8), 4 * words.lengths()
        last_words = words.indices[words.indptr[1:][sizes > 0] - _ONE]
        sizes[sizes > 0] -= (last_words.view(np.uint8).reshape(-1, 4) == 0).sum(axis=1)
        return cls(_offsets(sizes), padded[padded != 0])

    def slice(self, start: int, stop: int) -> "Names":
        return self._replace(indptr=self.indptr[start : stop + 1])

    def tolist(self) -> list[str]:
        text, spans = self.text.data, pairwise(self.indptr.tolist())
        return [str(text[start:stop], "utf-8", "replace") for start, stop in spans]

    def attached_to(self, rows: SparseRows) -> SparseRows:
        """Return framed rows that had no names, with these."""
        indptr = _offsets(rows.lengths() + (np.diff(self.indptr.view(np.int64)) + 3) // 4)
        words = np.zeros(indptr[-1], np.uint32)
        _attach(rows, self, indptr, words, words.view(np.uint8))
        return SparseRows(indptr, words, None)

    def is_sound(self) -> bool:
        return _are_offsets(self.indptr, len(self.text)) and bool(self.text.all())


@inline
def window_at(words: Array, first: Any, width: Any, position: Any) -> Any:
    """Return the bases from `position` to the end of the next word, the first in the highest bits.

    The row starts at word `first` and has `width` words of bases. All arguments must be unsigned.
    Bits past the end of the row mean nothing.
    """
    word = position // WINDOW_SPAN
    high, low = words[first + word], words[first + min(word + _ONE, width - _ONE)]
    return (np.uint64(high) << np.uint64(32) | np.uint64(low)) << (position % WINDOW_SPAN << _ONE)


@dataclass(frozen=True)
class SequenceLayout:
    """This is the counterpart of `Layout` for DNA of one length. An entry is a word."""

    features: int  # the number of bases in a row

    name = "dna"
    value_dtype = None

    @property
    def length(self) -> int:
        return self.features

    @property
    def width(self) -> int:
        """The fewest words that a row takes, which here are those of its bases."""
        return words_for(self.features)

    def entries_for(self, rows: Count, words: Count) -> Count:
        """Return the entries of rows that have so many words when they are bare."""
        return words

    def entry_offsets(self, rows: SparseRows) -> Array:
        """Return the entry at which each framed row would start, and the last one end."""
        words = _offsets(_bare_sizes(rows)).view(np.int64)
        return self.entries_for(np.arange(len(words)), words)

    def bytes_for(self, rows: Count, entries: Count) -> Count:
        size: Count = 8 * rows + 4 * entries
        return size

    def loading_bytes(self, rows: int, entries: int) -> int:
        # If any base is ambiguous, `wrap` copies the mapped arrays, so both forms are held.
        ambiguous = entries - rows * self.width
        return self.bytes_for(rows, entries) + (4 * (entries + ambiguous) if ambiguous else 0)

    def arrays_for(self, rows: int, entries: int) -> dict[str, ArraySpec]:
        return {
            "bases": ((rows, self.width), "uint32"),
            "ambiguous": ((entries - rows * self.width, 2), "uint32"),
        }

    def wrap(self, arrays: Mapping[str, Array]) -> SparseRows:
        bases, ambiguous = arrays["bases"], arrays["ambiguous"]
        if not len(ambiguous):
            indptr = np.arange(0, bases.size + 1, self.width, dtype=np.uint64)
            return SparseRows(indptr, bases.ravel(), None)
        rows = self.allocate(len(bases), bases.size + len(ambiguous))
        _pack_rows(bases, ambiguous, rows)
        return rows

    def allocate(self, rows: int, entries: int) -> SparseRows:
        return SparseRows(np.zeros(rows + 1, np.uint64), np.zeros(entries, np.uint32), None)

    def from_sparse(self, rows: SparseRows) -> dict[str, Array]:
        """Return this layout's arrays. The rows must be framed."""
        rows = bare(rows)
        specs = self.arrays_for(rows.size(), rows.entries())
        arrays = {name: np.empty(*spec) for name, spec in specs.items()}
        _unpack_rows(rows, arrays["bases"], arrays["ambiguous"])
        return arrays

    def to_sparse(self, rows: Rows) -> SparseRows:
        """Return loaded rows as framed ones."""
        assert isinstance(rows, SparseRows)
        indptr = _offsets(rows.lengths() + FRAME_WORDS)
        framed = SparseRows(indptr, np.empty(indptr[-1], np.uint32), None)
        _frame(rows, self.features, self.width, framed)
        return framed

    def is_sound(self, arrays: Mapping[str, Array]) -> bool:
        """Tell whether compiled loops, which check no bounds, can use the ambiguous positions."""
        return _ascends_within(arrays["ambiguous"], len(arrays["bases"]), self.features)


@dataclass(frozen=True)
class RaggedLayout(SequenceLayout):
    """This holds sequences of different lengths. `features` is the longest."""

    name = "ragged-dna"

    @property
    def length(self) -> int:
        return MIXED

    @property
    def width(self) -> int:
        return FRAME_WORDS + 1

    def entries_for(self, rows: Count, words: Count) -> Count:
        entries: Count = words + FRAME_WORDS * rows
        return entries

    def loading_bytes(self, rows: int, entries: int) -> int:
        return self.bytes_for(rows, entries)

    def arrays_for(self, rows: int, entries: int) -> dict[str, ArraySpec]:
        return {"indptr": ((rows + 1,), "uint64"), "words": ((entries,), "uint32")}

    def wrap(self, arrays: Mapping[str, Array]) -> SparseRows:
        return SparseRows(arrays["indptr"], arrays["words"], None)

    def from_sparse(self, rows: SparseRows) -> dict[str, Array]:
        unnamed = _runs(rows.indices, rows.indptr[:-1], _bare_sizes(rows) + FRAME_WORDS)
        return {"indptr": unnamed.indptr, "words": unnamed.indices}

    def to_sparse(self, rows: Rows) -> SparseRows:
        assert isinstance(rows, SparseRows)
        return rows

    def is_sound(self, arrays: Mapping[str, Array]) -> bool:
        rows = self.wrap(arrays)
        return _are_offsets(rows.indptr, len(rows.indices)) and _are_framed(rows, self.features)


def _offsets(sizes: Array) -> Array:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets.view(np.uint64)


def _are_offsets(indptr: Array, size: int) -> bool:
    return bool(indptr[0] == 0 and indptr[-1] == size and (indptr[1:] >= indptr[:-1]).all())


def _bare_sizes(rows: SparseRows) -> Array:
    sizes: Array = words_for(lengths_of(rows)) + ambiguous_of(rows)
    return sizes


def _runs(words: Array, starts: Array, sizes: Array) -> SparseRows:
    """Copy a run of words for each row into new rows."""
    indptr = _offsets(sizes)
    rows = SparseRows(indptr, np.empty(indptr[-1], np.uint32), None)
    _copy_runs(words, starts, rows)
    return rows


@inline
def parts_of(rows: SparseRows, i: Any) -> tuple[Any, Any, Any, Any]:
    """Return a framed row's length, its bases' first word, and the span of ambiguous positions."""
    start = rows.indptr[i]
    length, first = np.uint64(rows.indices[start]), start + _FRAME
    gaps = first + (length + WINDOW_SPAN - _ONE) // WINDOW_SPAN
    return length, first, gaps, gaps + np.uint64(rows.indices[start + _ONE])


@inline
def base_at(words: Array, first: Any, position: Any) -> Any:
    """Return the code of a base, in a row whose bases start at the word `first`."""
    word = np.uint64(words[first + position // WINDOW_SPAN])
    return word >> (~position % WINDOW_SPAN << _ONE) & np.uint64(3)


@jit
def _copy_runs(words: Array, starts: Array, out: SparseRows) -> None:
    for i in range(len(starts)):
        move(words, starts[i], out.indices, out.indptr[i], out.indptr[i + 1] - out.indptr[i])


@jit
def _frame(rows: SparseRows, length: int, width: int, out: SparseRows) -> None:
    for i in range(len(rows.indptr) - 1):
        size, to = rows.indptr[i + 1] - rows.indptr[i], out.indptr[i]
        out.indices[to], out.indices[to + _ONE] = length, size - np.uint64(width)
        move(rows.indices, rows.indptr[i], out.indices, to + _FRAME, size)


@jit
def _attach(rows: SparseRows, names: Names, indptr: Array, words: Array, text: Array) -> None:
    """Write each row and then its name. `text` is a view of `words` as bytes."""
    for i in range(len(indptr) - 1):
        size, start = rows.indptr[i + 1] - rows.indptr[i], names.indptr[i]
        move(rows.indices, rows.indptr[i], words, indptr[i], size)
        move(
            names.text, start, text, (indptr[i] + size) * np.uint64(4), names.indptr[i + 1] - start
        )


@jit
def _are_framed(rows: SparseRows, longest: int) -> bool:
    """Tell whether each row is as its frame says, with no name."""
    for i in range(len(rows.indptr) - 1):
        if rows.indptr[i + 1] - rows.indptr[i] <= _FRAME:
            return False
        length, _, gaps, end = parts_of(rows, i)
        if end != rows.indptr[i + 1] or not 0 < length <= longest:
            return False
        for k in range(gaps, end):
            if rows.indices[k] >= length or (
                k > gaps and rows.indices[k] <= rows.indices[k - _ONE]
            ):
                return False
    return True


@jit
def _pack_rows(bases: Array, ambiguous: Array, rows: SparseRows) -> None:
    """Fill rows of words from the two arrays that are stored on disk."""
    entry = k = 0
    for i in range(len(bases)):
        for word in bases[i]:
            rows.indices[entry], entry = word, entry + 1
        while k < len(ambiguous) and ambiguous[k, 0] == i:
            rows.indices[entry], entry, k = ambiguous[k, 1], entry + 1, k + 1
        rows.indptr[i + 1] = entry


@jit
def _unpack_rows(rows: SparseRows, bases: Array, ambiguous: Array) -> None:
    """Fill the two arrays that are stored on disk from rows of words."""
    k, width = 0, bases.shape[1]
    for i in range(len(bases)):
        words = rows.indices[rows.indptr[i] : rows.indptr[i + 1]]
        for j in range(width):
            bases[i, j] = words[j]
        for position in words[width:]:
            ambiguous[k, 0], ambiguous[k, 1], k = i, position, k + 1


@jit
def _ascends_within(ambiguous: Array, rows: int, length: int) -> bool:
    """Tell whether the pairs of (row, position) are in bounds and strictly ascending."""
    last = -1
    for k in range(len(ambiguous)):
        row, position = np.int64(ambiguous[k, 0]), np.int64(ambiguous[k, 1])
        if row >= rows or position >= length or row * length + position <= last:
            return False
        last = int(row * length + position)
    return True


@jit
def _write_letters(rows: SparseRows, alphabet: Array, starts: Array, out: Array) -> None:
    for i in range(len(starts) - 1):
        length, first, gaps, end = parts_of(rows, i)
        for position in range(length):
            out[starts[i] + position] = alphabet[base_at(rows.indices, first, position)]
        for k in range(gaps, end):
            out[starts[i] + rows.indices[k]] = alphabet[4]
