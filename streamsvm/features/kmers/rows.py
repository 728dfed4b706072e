"""This module treats sequences as rows of k-mer features, which it expands one row at a time.

With the paper's settings a row touches 2,000 scattered weights, and most of the time goes on cache
misses. Sweeps have no alternative, but passes use the faster products of `folded.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.rows import ROW_METHODS
from streamsvm.blocks.sequences import window_at, words_for
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import inline, local_zeros, methods, prefetch
from streamsvm.features.kmers.index import KmerIndex, kmers_below, slot_size
from streamsvm.options import Kmers
from streamsvm.system.arrays import Array, Vector

_ONE, _TWO = np.uint64(1), np.uint64(2)
_MOST_ORDER = np.uint64(Kmers.MOST_ORDER)
_AHEAD = np.uint64(8)  # positions, for which one window still has the bases


class Orders(NamedTuple):
    """This selects k-mers by their length k, or else only the longest that starts at a position."""

    least: Any
    most: Any
    only_longest: bool = False


ALL, LONGEST = Orders(_ONE, _MOST_ORDER), Orders(_ONE, _MOST_ORDER, True)
# Only short k-mers are common enough to be damped. They make up most of a spectrum's norm.
_SHORT, _LONG = Orders(_ONE, np.uint64(4)), Orders(np.uint64(5), _MOST_ORDER)
_SHORT_KMERS = slot_size(int(_SHORT.most))


@methods(*ROW_METHODS)
class KmerRows(NamedTuple):
    """These are sequences with the operations of `Rows`, which act on their k-mer features."""

    sequences: SparseRows  # rows of words, as `blocks/sequences.py` packs them
    scales: Array  # (rows, ranges): 1 over each spectrum's norm, or 0 if it has no k-mer
    width: Any  # the number of words that a row's bases take
    parts: Array  # as in KmerIndex
    values: Array  # as in KmerIndex

    @classmethod
    def of(cls, kmers: KmerIndex, sequences: SparseRows, scales: Array) -> "KmerRows":
        return cls(sequences, scales, np.uint64(words_for(kmers.length)), kmers.parts, kmers.values)

    def row_dot(self, i: Any, w: Vector) -> float:
        total = 0.0
        for number in range(len(self.parts)):
            part = self.parts[number]
            found = walk(self, i, part, self.values[number], Read(w), ALL, w)
            total += scale_of(self, i, part) * found
        return total

    def row_dot_sequential(self, i: Any, w: Vector) -> float:
        return self.row_dot(i, w)

    def row_add(self, i: Any, scale: float, w: Vector) -> None:
        for number in range(len(self.parts)):
            part = self.parts[number]
            add = Add(w, scale * scale_of(self, i, part))
            walk(self, i, part, self.values[number], add, ALL)

    def row_sqnorm(self, i: Any) -> float:
        total = 0.0
        for number in range(len(self.parts)):
            part = self.parts[number]
            if part.range >= 0:
                total += scale_of(self, i, part) > 0
            elif _is_plain(self, i):
                total += 1.0
            else:
                total += walk(self, i, part, self.values[number], _ScaledValue(1.0), ALL)
        return total

    def row_add_squares(self, i: Any, scale: float, w: Vector) -> None:
        for number in range(len(self.parts)):
            part = self.parts[number]
            add = Add(w, scale * scale_of(self, i, part) ** 2)
            _walk_squares(self, i, number, add)

    def row_add_shares(self, i: Any, scale: float, shares: Array, w: Vector) -> None:
        for number in range(len(self.parts)):
            part, values = self.parts[number], self.values[number]
            add = Add(w, scale * scale_of(self, i, part))
            walk(self, i, part, values, _AddShare(add, shares), _SHORT)
            walk(self, i, part, values, add, _LONG)

    def row_sqnorm_shares(self, i: Any, shares: Array) -> float:
        total = self.row_sqnorm(i)
        for number in range(len(self.parts)):
            damped = _walk_squares(self, i, number, _DampedPart(shares))
            total -= damped * scale_of(self, i, self.parts[number]) ** 2
        return total

    def row_locate(self, i: Any) -> None:
        self.sequences.row_locate(i)

    def row_prefetch(self, i: Any) -> None:
        self.sequences.row_prefetch(i)
        prefetch(self.scales, i * np.uint64(self.scales.shape[1]))

    def row_prefetch_weights(self, i: Any, w: Array) -> None:
        pass  # Finding the weights' places would cost as much as the step itself.

    def row_copy(self, i: Any, target: "KmerRows", j: Any) -> None:
        self.sequences.row_copy(i, target.sequences, j)
        for k in range(self.scales.shape[1]):
            target.scales[j, k] = self.scales[i, k]

    def size(self) -> int:
        return self.sequences.size()

    def entries(self) -> int:
        return self.sequences.entries()

    def lengths(self) -> Array:
        return self.sequences.lengths()

    def slice(self, start: int, stop: int) -> "KmerRows":
        sequences = self.sequences.slice(start, stop)
        return self._replace(sequences=sequences, scales=self.scales[start:stop])

    def begin_at(self, row: int, entry: int) -> None:
        self.sequences.begin_at(row, entry)


@inline
def _is_plain(rows: KmerRows, i: Any) -> Any:
    """Tell whether row i has no ambiguous base."""
    return rows.sequences.indptr[i + _ONE] - rows.sequences.indptr[i] == rows.width


@inline
def scale_of(rows: KmerRows, i: Any, part: Any) -> Any:
    """Return the factor that normalises one part of row i. The weighted degree needs none."""
    return 1.0 if part.range < 0 else rows.scales[i, np.uint64(part.range)]


@inline
def walk(
    rows: KmerRows,
    i: Any,
    part: Any,
    values: Vector,
    visitor: Any,
    orders: Orders,
    uncached: Any = None,
) -> float:
    """Return Σ value·visitor.visit(place in w, value) over some k-mers of one part of row i.

    If the vector `uncached` is given, its entries for long k-mers are prefetched.
    """
    words, first = rows.sequences.indices, rows.sequences.indptr[i]
    start, end, total = part.start, rows.sequences.indptr[i + _ONE], 0.0
    offset, stride, order = part.offset, part.stride, part.order
    for gap in range(first + rows.width, end + _ONE):  # Each ambiguous base ends a clean stretch.
        stop = min(np.uint64(words[gap]), part.stop) if gap < end else part.stop
        for position in range(start, stop):
            window, slot = window_at(words, first, rows.width, position), offset + position * stride
            if uncached is not None and stride:
                for k in range(_LONG.least, _LONG.most + _ONE):
                    if k <= order:
                        prefetch(
                            uncached, _place(slot + _AHEAD * stride, window << _TWO * _AHEAD, k)
                        )
            longest, found = min(order, stop - position), 0.0
            for k in range(orders.least, orders.most + _ONE):  # The compiler unrolls this loop.
                if k == longest or (k < longest and not orders.only_longest):
                    found += values[k] * visitor.visit(_place(slot, window, k), values[k])
            total += found
        start = max(start, stop + _ONE)
    return total


@inline
def _walk_squares(rows: KmerRows, i: Any, number: int, visitor: Any) -> float:
    """Walk the short k-mers of one part, with the squares of their features for the values.

    A k-mer that occurs several times is visited as often, each time with what its square gains.
    """
    part, values = rows.parts[number], rows.values[number]
    if part.stride:
        return walk(rows, i, part, values, Squares(_Once(1.0), visitor), _SHORT)
    counts = Count(local_zeros(_SHORT_KMERS), part.offset, 0)
    return walk(rows, i, part, values, Squares(counts, visitor), _SHORT)


@inline
def _place(slot: Any, window: Any, k: Any) -> Any:
    """Return the place in w of the k-mer that a window begins with."""
    return slot + kmers_below(k) + (window >> np.uint64(64) - _TWO * k)


@methods("visit")
class Read(NamedTuple):
    """This visitor returns each k-mer's weight, so that `walk` computes a dot product."""

    w: Vector

    def visit(self, place: Any, value: float) -> Any:
        return self.w[place]


@methods("visit")
class Add(NamedTuple):
    """This visitor adds scale·value to each k-mer's weight."""

    w: Vector
    scale: float

    def visit(self, place: Any, value: float) -> Any:
        self.w[place] += self.scale * value
        return 0.0


@methods("visit")
class _ScaledValue(NamedTuple):
    """This visitor returns scale·value, so that `walk` sums the squares of the values."""

    scale: float

    def visit(self, place: Any, value: float) -> Any:
        return self.scale * value


@methods("visit")
class Count(NamedTuple):
    """This visitor returns how much each occurrence raises the square of its k-mer's count.

    It counts within one spectrum of one row.
    """

    counts: Any
    offset: Any  # where the part starts in w
    floor: int  # Counts start here, above any that earlier rows left, so none has to be cleared.

    def visit(self, place: Any, value: float) -> Any:
        count = max(self.counts[place - self.offset], self.floor)
        self.counts[place - self.offset] = count + 1
        return 2.0 * (count - self.floor) + 1.0


@methods("visit")
class _Once(NamedTuple):
    """This takes the place of `Count` in the weighted degree, where no feature occurs twice."""

    gain: float

    def visit(self, place: Any, value: float) -> Any:
        return self.gain


@methods("visit")
class Squares(NamedTuple):
    """This visitor passes on to another what each occurrence adds to its feature's square."""

    counter: Any
    visitor: Any

    def visit(self, place: Any, value: float) -> Any:
        gain = value * self.counter.visit(place, value)
        return gain * self.visitor.visit(place, gain * value)


@methods("visit")
class _AddShare(NamedTuple):
    """This visitor adds only each k-mer's share of what `Add` would."""

    add: Add
    shares: Array

    def visit(self, place: Any, value: float) -> Any:
        return self.add.visit(place, value * self.shares[place])


@methods("visit")
class _DampedPart(NamedTuple):
    """This visitor returns the part of each k-mer that its share leaves out."""

    shares: Array

    def visit(self, place: Any, value: float) -> Any:
        return 1.0 - self.shares[place]
