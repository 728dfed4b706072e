"""This module measures the length of each row's spectra, by which their features are divided.

A spectrum's squared length is Σₖ βₖ·Σ count², over the k-mers of its range. That is also a sum over
all pairs of positions: if the r bases up to both are the same, the pair adds β₁ + … + βᵣ. Pairs are
many more than k-mers, but one instruction compares a pair in 32 rows, and none misses the cache. So
only the k-mers of a long range are counted.

Since βₖ is in proportion to order + 1 − k, a pair's term is a whole number that fits in a byte.
"""

from typing import Any

import numpy as np

from streamsvm.blocks.sequences import WINDOW_SPAN
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import inline, jit
from streamsvm.features.kmers.index import KmerIndex, slot_size
from streamsvm.features.kmers.rows import ALL, Count, KmerRows, walk
from streamsvm.system.arrays import Array, Vector

_LONG_RANGE = 500  # bases
_TILE_ROWS = 256
_STRIDE = 7  # The terms of this many pairs add up to at most 252.


def measured(kmers: KmerIndex, sequences: SparseRows) -> KmerRows:
    """Return the rows of these sequences, with scales that give each spectrum a length of 1."""
    rows = KmerRows.of(kmers, sequences, np.zeros((sequences.size(), kmers.ranges)))
    for number, part in enumerate(rows.parts):
        if part["range"] >= 0:
            squares = _squared_lengths(rows, number)
            np.divide(1, np.sqrt(squares), out=rows.scales[:, part["range"]], where=squares > 0)
    return rows


def _squared_lengths(rows: KmerRows, number: int) -> Vector:
    part, betas, squares = rows.parts[number], rows.values[number] ** 2, np.empty(rows.size())
    span, order = int(part["stop"] - part["start"]), int(part["order"])
    if span > _LONG_RANGE:
        _count_kmers(rows, number, betas, np.zeros(slot_size(order), np.int64), squares)
        return squares
    bases, runs = (np.zeros(count * _TILE_ROWS, np.uint8) for count in (span + _STRIDE, 3))
    _compare_pairs(rows, number, bases, runs, np.empty(_TILE_ROWS, np.uint32), squares)
    return squares * float(betas[order])


@jit
def _count_kmers(rows: KmerRows, number: int, betas: Array, counts: Array, out: Array) -> None:
    part = rows.parts[number]
    for i in range(np.uint64(len(out))):
        counter = Count(counts, part.offset, int(np.int64(i * part.stop)))
        out[i] = walk(rows, i, part, betas, counter, ALL)


@jit
def _compare_pairs(
    rows: KmerRows, number: int, bases: Array, runs: Array, sums: Array, out: Array
) -> None:
    """Compute each row's squared length in units of the last β, a tile of rows at a time."""
    part = rows.parts[number]
    span, order = len(bases) // _TILE_ROWS - _STRIDE, np.uint8(part.order)
    for top in range(0, len(out), _TILE_ROWS):
        count = min(_TILE_ROWS, len(out) - top)
        _unpack(rows, top, count, part, sums, bases)
        sums[:] = 0
        for distance in range(span - 1, -1, -1):
            if distance == 0:  # Every other pair counts in both orders.
                for k in range(_TILE_ROWS):
                    sums[k] *= 2
            runs[:] = 0
            for position in range(0, span - distance, _STRIDE):
                ours = bases[position * _TILE_ROWS :]
                _add_pairs(ours, ours[distance * _TILE_ROWS :], order, runs, sums)
        for k in range(count):
            out[top + k] = sums[k]


@inline
def _unpack(rows: KmerRows, top: int, count: int, part: Any, words: Array, bases: Array) -> None:
    """Write a tile's bases by position, each as a bit of its own in a byte, or 0 if ambiguous."""
    entries, starts = rows.sequences.indices, rows.sequences.indptr[top:]
    for position in range(part.start, part.stop):
        if position == part.start or position % WINDOW_SPAN == 0:
            for k in range(count):
                words[k] = entries[starts[k] + position // WINDOW_SPAN]
        shift = np.uint32(np.uint64(2) * (~position % WINDOW_SPAN))
        own = bases[np.int64(position - part.start) * _TILE_ROWS :]
        for k in range(_TILE_ROWS):
            own[k] = np.left_shift(np.uint32(1), np.uint32(np.right_shift(words[k], shift) & 3))
    for k in range(count):
        for position in entries[starts[k] + rows.width : starts[k + 1]]:
            if part.start <= position < part.stop:
                bases[np.int64(position - part.start) * _TILE_ROWS + k] = 0


@inline
def _add_pairs(ours: Array, theirs: Array, order: Any, runs: Array, sums: Array) -> None:
    """Add the terms of the next pairs to each row's sum.

    `runs` has each row's length of the match so far, then its last term, and then scratch space.
    numba's operators would widen the bytes to 64 bits, which numpy's functions do not.
    """
    zero, one = np.uint8(0), np.uint8(1)
    for k in range(_TILE_ROWS):
        length, term, total = runs[k], runs[_TILE_ROWS + k], zero
        for step in range(_STRIDE):
            place = np.uint64(step * _TILE_ROWS + k)
            is_match = np.bitwise_and(ours[place], theirs[place]) != zero
            term = np.add(term, np.subtract(order, length)) if is_match else zero
            length = np.minimum(np.add(length, one), order) if is_match else zero
            total = np.add(total, term)
        runs[k], runs[_TILE_ROWS + k], runs[2 * _TILE_ROWS + k] = length, term, total
    for k in range(_TILE_ROWS):
        sums[k] += runs[2 * _TILE_ROWS + k]
