"""This module walks the L-mers of framed rows, and compares them in pairs.

An L-mer's *code* has two bits for each base, the first in the highest. Two L-mers that differ in m
places share C(L − m, K) gapped k-mers. So a row's squared length is the sum of that over all pairs
of its own L-mers. Pairs are many, but one instruction compares dozens, and none misses the cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.sequences import base_at, parts_of
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import count_ones, inline, jit, methods
from streamsvm.system.arrays import Array, Vector

_ZERO, _ONE, _TWO, _THREE = map(np.uint64, range(4))
_PADDING = 128  # A loop over a multiple of this many L-mers has no slow remainder.
_TALLIED = 2**14  # distances at a time. They stay in the fastest cache, and a count fits 16 bits.


@inline
def walk(rows: SparseRows, i: Any, span: int, visitor: Any) -> float:
    """Return Σ visitor.visit_lmer(position, code, code of the reverse complement) over row i.

    `span` is L. An L-mer that has an ambiguous base is left out.
    """
    length, first, gaps, end = parts_of(rows, i)
    before, total, start = np.uint64(span - 1), 0.0, _ZERO
    mask = (_ONE << _TWO * np.uint64(span)) - _ONE
    for gap in range(gaps, end + _ONE):  # Each ambiguous base ends a clean stretch.
        stop, code, other = np.uint64(rows.indices[gap]) if gap < end else length, _ZERO, _ZERO
        for last in range(start, stop):
            base = base_at(rows.indices, first, last)
            code, other = (
                (code << _TWO | base) & mask,
                other >> _TWO | (base ^ _THREE) << _TWO * before,
            )
            if last >= start + before:
                total += visitor.visit_lmer(last - before, code, other)
        start = stop + _ONE
    return total


def count_lmers(rows: SparseRows, span: int) -> Array:
    """Return the number of whole L-mers in each row."""
    counts = np.empty(rows.size(), np.int64)
    _count_lmers(rows, span, counts)
    return counts


def squares_by_pairs(
    rows: SparseRows, picks: Array, counts: Array, span: int, kept: int, strands: int
) -> Vector:
    """Return the squared lengths of the picked rows, which have these `counts` of L-mers."""
    shared = np.array([math.comb(span - m, kept) for m in range(span - kept + 1)])
    room, out = 2 * int(counts.max(initial=0)) + _PADDING, np.empty(len(picks))
    planes, distances = np.zeros((4, room), np.uint16), np.empty(_TALLIED + room, np.uint8)
    _compare_pairs(rows, picks, span, strands, shared, planes, distances, out)
    return out


@jit
def _count_lmers(rows: SparseRows, span: int, out: Array) -> None:
    for i in range(len(out)):
        length, _, gaps, end = parts_of(rows, i)
        start = count = 0
        for gap in range(gaps, end + _ONE):
            stop = int(np.int64(rows.indices[gap]) if gap < end else np.int64(length))
            count, start = count + max(stop - start - span + 1, 0), stop + 1
        out[i] = count


@methods("visit_lmer")
class _Split(NamedTuple):
    """This visitor lists the L-mers of both strands, each as its bases' high bits and low bits."""

    planes: Array
    listed: Array  # One word says how many are listed.

    def visit_lmer(self, position: Any, code: Any, other: Any) -> float:
        k = self.listed[0]
        self.planes[0, k], self.planes[1, k] = _even_bits(code >> _ONE), _even_bits(code)
        self.planes[2, k], self.planes[3, k] = _even_bits(other >> _ONE), _even_bits(other)
        self.listed[0] = k + _ONE
        return 1.0


@inline
def _even_bits(code: Any) -> Any:
    """Return the even bits of a code within 16 bits. Their order does not matter to a distance."""
    bits = code & np.uint64(0x555555)
    return (bits | bits >> np.uint64(15)) & np.uint64(0xFFFF)


@jit
def _compare_pairs(
    rows: SparseRows,
    picks: Array,
    span: int,
    strands: int,
    shared: Array,
    planes: Array,
    distances: Array,
    out: Vector,
) -> None:
    """Add up `shared` at the distance of each pair of a row's L-mers.

    The L-mers stand in a ring, which is compared with itself at each turn. A pair has the same
    distance in either order, even if its second is complemented, so half of the turns suffice.
    """
    for k in range(len(picks)):
        counter = out[k : k + 1].view(np.uint64)
        counter[0] = 0
        count, total = int(walk(rows, picks[k], span, _Split(planes, counter))), 0
        for plane in planes:
            for place in range(count):
                plane[count + place] = plane[place]
        for strand in range(strands):
            ring = planes[0], planes[1], planes[2 * strand], planes[2 * strand + 1]
            half = (count + 1) // 2
            total += _add_turns(ring, count, 0, 1, shared, distances)
            total += 2 * _add_turns(ring, count, 1, half, shared, distances)
            total += _add_turns(ring, count, half, count // 2 + 1, shared, distances)
        out[k] = strands * total


@inline
def _add_turns(
    ring: Any, count: int, first: int, stop: int, shared: Array, distances: Array
) -> int:
    """Return the sum for some turns of a ring. numba's operators would widen the lanes."""
    high, low, other_high, other_low = ring
    padded, filled, total = np.uint64(-(-count // _PADDING) * _PADDING), 0, 0
    for turn in range(first, stop):
        turned_high, turned_low, out = other_high[turn:], other_low[turn:], distances[filled:]
        for k in range(padded):
            out[k] = count_ones(
                np.bitwise_or(
                    np.bitwise_xor(high[k], turned_high[k]), np.bitwise_xor(low[k], turned_low[k])
                )
            )
        filled += count
        if filled >= _TALLIED or turn == stop - 1:
            total, filled = total + _tally(distances, filled, shared), 0
    return total


@inline
def _tally(distances: Array, size: int, shared: Array) -> int:
    total = 0
    for start in range(0, size, 2 * _TALLIED):
        part = distances[start : min(start + 2 * _TALLIED, size)]
        for distance in range(len(shared)):
            wanted, found = np.uint8(distance), np.uint16(0)
            for k in range(np.uint64(len(part))):
                found = np.add(found, np.uint16(part[k] == wanted))
            total += shared[distance] * int(found)
    return total
