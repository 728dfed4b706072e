"""DNA sequences of one length, at 2 bits a base.

In memory a sequence is a row of 32-bit *words*: its bases, 16 to a word with the first one highest,
and then the ascending positions of the ambiguous ones, which are packed as A. Such rows vary in
length as sparse ones do, so they are held, shuffled and copied as the indices of `SparseRows`.
On disk the bases are a matrix and the ambiguous positions a list, which saves the offsets.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.arrays import Array
from streamsvm.blocks.layout import ArraySpec, Count
from streamsvm.blocks.rows import Rows
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import inline, kernel

BASES = b"ACGT"  # by their codes
AMBIGUOUS = "NRYSWKMBDHV"  # the IUPAC codes
BASES_PER_WORD = 16

RUN = np.uint64(BASES_PER_WORD)  # positions whose k-mers one window holds

_ONE = np.uint64(1)


def words_for(length: int) -> int:
    return -(-length // BASES_PER_WORD)


@inline
def window_at(words: Array, first: Any, width: Any, position: Any) -> Any:
    """The bases from `position` to the end of the next word, the first highest.

    The row starts at word `first`. All numbers are unsigned. Bits past the row's end mean nothing.
    """
    word = position // RUN
    high, low = words[first + word], words[first + min(word + _ONE, width - _ONE)]
    return (np.uint64(high) << np.uint64(32) | np.uint64(low)) << (position % RUN << _ONE)


@dataclass(frozen=True)
class SequenceLayout:
    """The counterpart of `Layout`. An entry is a word."""

    features: int  # the bases of a row

    name = "dna"
    value_dtype = None

    @property
    def width(self) -> int:
        return words_for(self.features)

    def entries_for(self, rows: Count, words: Count) -> Count:
        return words

    def bytes_for(self, rows: Count, entries: Count) -> Count:
        size: Count = 8 * rows + 4 * entries
        return size

    def arrays_for(self, rows: int, entries: int) -> dict[str, ArraySpec]:
        return {
            "bases": ((rows, self.width), "uint32"),
            "ambiguous": ((entries - rows * self.width, 2), "uint32"),
        }

    def wrap(self, arrays: Mapping[str, Array]) -> SparseRows:
        bases, (owners, positions) = arrays["bases"], arrays["ambiguous"].T
        indptr, words = np.arange(0, bases.size + 1, self.width, dtype=np.uint64), bases.ravel()
        if len(owners):
            words = np.insert(words, self.width * (owners.astype(np.intp) + 1), positions)
            indptr[1:] += np.cumsum(np.bincount(owners, minlength=len(bases)), dtype=np.uint64)
        return SparseRows(indptr, words, None)

    def allocate(self, rows: int, entries: int) -> SparseRows:
        return SparseRows(np.zeros(rows + 1, np.uint64), np.zeros(entries, np.uint32), None)

    def from_sparse(self, rows: SparseRows) -> dict[str, Array]:
        """This layout's arrays, from rows of words that start at entry 0."""
        extras = rows.lengths() - self.width
        owners = np.repeat(np.arange(rows.size(), dtype=np.uint32), extras)
        places = self.width * (owners.astype(np.intp) + 1) + np.arange(len(owners))
        return {
            "bases": np.delete(rows.indices, places).reshape(-1, self.width),
            "ambiguous": np.column_stack([owners, rows.indices[places]]),
        }

    def to_sparse(self, rows: Rows) -> SparseRows:
        assert isinstance(rows, SparseRows)
        return rows

    def is_sound(self, arrays: Mapping[str, Array]) -> bool:
        """Whether kernels, which check no bounds, can follow the ambiguous positions."""
        owners, positions = arrays["ambiguous"].T
        places = owners.astype(np.int64) * self.features + positions
        return bool(
            (owners < len(arrays["bases"])).all()
            and (positions < self.features).all()
            and (places[1:] > places[:-1]).all()
        )

    def letters(self, rows: SparseRows) -> Array:
        """The sequences as a matrix of bytes, with N for every ambiguous base."""
        out = np.empty((rows.size(), self.features), np.uint8)
        _spell(rows, self.width, np.frombuffer(BASES + b"N", np.uint8), out)
        return out


@kernel
def _spell(rows: SparseRows, width: int, alphabet: Array, out: Array) -> None:
    for i in range(len(out)):
        first = rows.indptr[i]
        for position in range(np.uint64(out.shape[1])):
            window = window_at(rows.indices, first, np.uint64(width), position)
            out[i, position] = alphabet[window >> np.uint64(62)]
        for k in range(first + np.uint64(width), rows.indptr[i + 1]):
            out[i, rows.indices[k]] = alphabet[4]
