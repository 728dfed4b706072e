"""A sequence's score is divided among its bases.

Each k-mer's part of the score goes in equal shares to the bases that it names, and the intercept
to all bases. So a sequence's shares add up to its score. A batch is cut into *stretches* of a
bounded number of bases, whatever the lengths of its sequences.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from streamsvm.blocks.sequences import BASES, codes_of, lengths_of
from streamsvm.blocks.sparse import SparseRows
from streamsvm.system.arrays import Array, Vector

_REACH = 11  # No k-mer has bases that lie further apart.


class Bases(NamedTuple):
    """These are consecutive bases of a batch, as compiled loops see them."""

    codes: Array
    rows: Array  # the sequence of each
    positions: Array  # within that sequence, from 0
    runs: Array  # how many unambiguous bases of that sequence end here


class Sharer(Protocol):
    """A feature map of DNA makes one of these for a model."""

    def scales(self, sequences: SparseRows) -> Array:
        """Return the factors that normalise each of these framed rows."""

    def add_shares(self, bases: Bases, scales: Array, output: int, out: Vector) -> None:
        """Share out the k-mers that lie wholly within these bases."""


class Shares(NamedTuple):
    """These are the shares of a stretch. Its first sequence may go on from the one before."""

    sequences: range  # within the batch, including any that are empty
    rows: Array  # the sequence of each base, counted from the first of those
    positions: Array
    codes: Array
    values: Array  # (bases, outputs)


class Measured:
    """This is a batch, ready for any thread to compute the shares of a stretch."""

    def __init__(self, sequences: SparseRows, sharer: Sharer, intercept: Vector) -> None:
        self._sharer, self._intercept = sharer, intercept
        self._scales, self._codes = sharer.scales(sequences), codes_of(sequences)
        self._lengths = lengths_of(sequences)
        self._starts = np.cumsum(self._lengths) - self._lengths

    def stretches(self, size: int) -> Iterator[range]:
        total = len(self._codes)
        return (range(start, min(start + size, total)) for start in range(0, total or 1, size))

    def shares(self, stretch: range) -> Shares:
        start, stop, total = stretch.start, stretch.stop, len(self._codes)
        first = max(start - _REACH, 0)
        bases = self._bases(first, min(stop + _REACH, total))
        values = np.zeros((len(self._intercept), len(bases.codes)))
        for output, out in enumerate(values):
            self._sharer.add_shares(bases, self._scales, output, out)
        values = values.T + self._intercept / self._lengths[bases.rows, None]
        own = slice(start - first, stop - first)
        codes, rows, positions, _ = (part[own] for part in bases)
        begun, ended = np.searchsorted(self._starts, [start, stop + (stop == total)]).tolist()
        begun -= bool(positions[:1].any())
        return Shares(range(begun, ended), rows - begun, positions, codes, values[own])

    def _bases(self, start: int, stop: int) -> Bases:
        places, codes = np.arange(start, stop), self._codes[start:stop]
        rows = np.searchsorted(self._starts, places, "right") - 1
        positions = places - self._starts[rows]
        breaks = np.maximum.accumulate(np.where(codes == len(BASES), places, start - 1))
        return Bases(codes, rows, positions, np.minimum(places - breaks, positions + 1))
