"""This layout holds DNA sequences of one length, at 2 bits a base.

In memory a sequence is a row of 32-bit *words*. Its bases come first, 16 to a word with the first
base in the highest bits. An ambiguous base is packed as A, and the positions of those follow in
ascending order, one to a word. Such rows vary in length as sparse rows do, so they are held,
shuffled and copied as the indices of `SparseRows`.

On disk the bases are a matrix, and the ambiguous positions are a list of (row, position), so no
offsets need to be stored.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.blocks.layout import ArraySpec, Count
from streamsvm.blocks.rows import Rows
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import inline, jit
from streamsvm.system.arrays import Array

BASES = b"ACGT"  # in the order of their 2-bit codes
AMBIGUOUS = "NRYSWKMBDHV"  # the IUPAC codes of ambiguous bases
BASES_PER_WORD = 16

WINDOW_SPAN = np.uint64(BASES_PER_WORD)  # One window serves the k-mers of this many positions.

_ONE = np.uint64(1)


def words_for(length: int) -> int:
    return -(-length // BASES_PER_WORD)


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
    """This is the counterpart of `Layout` for DNA. An entry is a word."""

    features: int  # the number of bases in a row

    name = "dna"
    value_dtype = None

    @property
    def width(self) -> int:
        """The number of words that a row's bases take."""
        return words_for(self.features)

    def entries_for(self, rows: Count, words: Count) -> Count:
        return words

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
        """Return this layout's arrays. The rows of words must start at entry 0."""
        specs = self.arrays_for(rows.size(), rows.entries())
        arrays = {name: np.empty(*spec) for name, spec in specs.items()}
        _unpack_rows(rows, arrays["bases"], arrays["ambiguous"])
        return arrays

    def to_sparse(self, rows: Rows) -> SparseRows:
        assert isinstance(rows, SparseRows)
        return rows

    def is_sound(self, arrays: Mapping[str, Array]) -> bool:
        """Tell whether compiled loops, which check no bounds, can use the ambiguous positions."""
        return _ascends_within(arrays["ambiguous"], len(arrays["bases"]), self.features)

    def letters(self, rows: SparseRows) -> Array:
        """Return the sequences as a matrix of bytes, with N for every ambiguous base."""
        out = np.empty((rows.size(), self.features), np.uint8)
        _write_letters(rows, self.width, np.frombuffer(BASES + b"N", np.uint8), out)
        return out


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
def _write_letters(rows: SparseRows, width: int, alphabet: Array, out: Array) -> None:
    for i in range(len(out)):
        first = rows.indptr[i]
        for position in range(np.uint64(out.shape[1])):
            window = window_at(rows.indices, first, np.uint64(width), position)
            out[i, position] = alphabet[window >> np.uint64(62)]
        for k in range(first + np.uint64(width), rows.indptr[i + 1]):
            out[i, rows.indices[k]] = alphabet[4]
