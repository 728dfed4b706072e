"""The Walsh basis is an orthonormal basis of all that rows of gapped k-mers can span.

Let c be a sequence's counts of the 4ᴸ L-mers, and ĉ their Walsh-Hadamard transform:
ĉ(a) = Σ c(l)·(−1)^ones(a & l). The *order* j of the index a is its number of non-zero digits in
base 4. The counts of a pattern's k-mers are the inverse transform of ĉ at the indices within
the pattern, and C(L − j, K − j) patterns contain a. So two rows have the product

    Σ C(L − j, K − j) / 4ᴷ · ĉ(a)·ĉ′(a),    over the indices of order j ≤ K.

The reverse complement has ±ĉ(a) at the reversed index, where the sign is (−1)^ones(a). With both
strands, an index and its reverse therefore share one *coordinate*.

For L = 11 and K = 7, some 600,000 coordinates stand for 5.4 million features. Between them and the
table of L-mers lies one transform, whatever the number of rows.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamsvm.compiled import count_ones, inline, jit, methods, prefetch
from streamsvm.compiled.lanes import LANES, add_scaled, aligned_zeros, load_lanes, store_lanes
from streamsvm.features.gapped.index import GappedIndex
from streamsvm.system.arrays import Array, Vector

_HADAMARD = functools.reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * 4)  # of the lanes
_COORDINATE_BYTES = 17
_AHEAD = 128  # coordinates


@methods("count_in")
class Coordinates(NamedTuple):
    """Coordinate j of a row is factors[j]·(ĉ(indices[j]) + signs[j]·ĉ(reverses[j]))."""

    indices: Array
    reverses: Array
    signs: Array  # all 0 for one strand
    factors: Vector
    span: int

    def count_in(self, j: Any, code: Any, other: Any) -> Any:
        """Return what an L-mer and its reverse complement add to coordinate j."""
        ours, theirs = _sign(code & self.indices[j]), _sign(code & self.reverses[j])
        return self.factors[j] * (ours + self.signs[j] * theirs)


@dataclass(frozen=True)
class WalshBasis:
    """This converts among coordinates, tables and features. Tables are overwritten on the way."""

    index: GappedIndex

    @property
    def dimension(self) -> int:
        span, kept = self.index.span, self.index.kept
        if self.index.strands == 1:
            return _indices_up_to(kept, span)
        # An index may be its own reverse. Of those with a middle digit, two in three cancel.
        with_middle = span % 2 * _indices_up_to((kept - 1) // 2, span // 2)
        without = _indices_up_to(kept // 2, span // 2)
        return (_indices_up_to(kept, span) + without - with_middle) // 2

    @property
    def table_bytes(self) -> int:
        return 8 * max(1 << 2 * self.index.span, LANES)

    @property
    def nbytes(self) -> int:
        return _COORDINATE_BYTES * self.dimension

    @property
    def coordinates(self) -> Coordinates:
        return _coordinates(self)

    def new_table(self, spare: int = 0) -> Vector:
        size = self.table_bytes // 8
        return aligned_zeros(size // LANES + spare).ravel()[: size + spare]

    def table_of(self, w: Vector, intercept: float = 0.0) -> Vector:
        """Return what each L-mer adds to a row's product with w, and then the intercept."""
        table = self.new_table(spare=1)
        _spread(self.coordinates, w, table)
        transform(table[:-1])
        table[-1] = intercept
        return table

    def add_counts(self, counts: Vector, total: Vector) -> None:
        """Add the coordinates of a table of counts to `total`."""
        _collect(self.coordinates, transform(counts), total)

    def to_features(self, w: Vector, out: Vector) -> None:
        """Write the same vector as w into `out`, in terms of the features."""
        spectrum, size = self.new_table(), 1 << 2 * self.index.kept
        _spread(self.coordinates, w, spectrum)
        part = np.zeros(max(size, LANES))
        for coef, (within, shares) in zip(out.reshape(-1, size), self._patterns(), strict=True):
            part[:size], part[size:] = spectrum[within] * shares, 0
            coef[:] = transform(part)[:size]

    def from_features(self, coef: Vector) -> Vector:
        """Return the coordinates of a vector of features. What no row can see is lost."""
        spectrum, size = self.new_table(), 1 << 2 * self.index.kept
        part, w = np.zeros(max(size, LANES)), np.zeros(self.dimension)
        for own, (within, shares) in zip(coef.reshape(-1, size), self._patterns(), strict=True):
            part[:size], part[size:] = own, 0
            spectrum[within] += transform(part)[:size] * shares
        _collect(self.coordinates, spectrum, w)
        return w

    def _patterns(self) -> Iterator[tuple[Array, Vector]]:
        """Yield the indices that lie within each pattern, and the pattern's share of each."""
        index, digits = self.index, np.arange(4)
        orders = _outer_sum([np.minimum(digits, 1)] * index.kept)
        shares = 1 / (index.strands * _containing(index)[orders])
        for shifts in index.features().shifts:
            yield _outer_sum([digits << shift for shift in shifts]), shares


def transform(table: Vector) -> Vector:
    """Apply the Walsh-Hadamard transform in place, to a power of 4 of at least `LANES` numbers."""
    _transform(table.reshape(-1, LANES), _HADAMARD, np.zeros((1, LANES)))
    return table


def _outer_sum(parts: list[Array]) -> Array:
    total: Array = functools.reduce(lambda low, high: np.add.outer(high, low).ravel(), parts[::-1])
    return total


def _indices_up_to(order: int, digits: int) -> int:
    return int(sum(math.comb(digits, j) * 3**j for j in range(order + 1)))


def _containing(index: GappedIndex) -> Array:
    """Return how many patterns contain an index, by its order."""
    return np.array([math.comb(index.span - j, index.kept - j) for j in range(index.kept + 1)])


@functools.lru_cache(1)  # A basis does not hold them, so that it is small to send to a worker.
def _coordinates(basis: WalshBasis) -> Coordinates:
    index, size = basis.index, basis.dimension
    indices, reverses = np.empty((2, size), np.uint32)
    signs, factors = np.empty(size, np.int8), np.empty(size)
    coordinates = Coordinates(indices, reverses, signs, factors, index.span)
    _enumerate(np.sqrt(_containing(index) / 4**index.kept), index.strands == 2, coordinates)
    return coordinates


@inline
def _sign(bits: Any) -> int:
    return 1 - 2 * (int(np.int64(count_ones(bits))) & 1)


@jit
def _enumerate(factors: Vector, has_both: bool, out: Coordinates) -> None:
    """Fill in the coordinates, given the factor of each order.

    An index's first two digits change right after its last two, so that neighbouring coordinates
    share their cache lines at the reversed indices too.
    """
    j, shift = 0, 2 * out.span - 4
    for k in range(1 << 2 * out.span):
        index = (k >> 4 & 15) << shift | k >> 8 << 4 | k & 15 if shift >= 4 else k
        order = count_ones((index | index >> 1) & 0x55555555)
        if order >= len(factors):
            continue
        reverse, sign = index, 0
        if has_both:
            reverse, sign = 0, _sign(index)
            for digit in range(out.span):
                reverse = reverse << 2 | index >> 2 * digit & 3
        if index < reverse or (index == reverse and sign >= 0):
            out.indices[j], out.reverses[j], out.signs[j] = index, reverse, sign
            out.factors[j] = factors[order] * (1.0 if index == reverse else math.sqrt(2))
            j += 1


@inline
def _prefetch_ahead(coordinates: Coordinates, j: int, spectrum: Vector) -> None:
    later = np.uint64(min(j + _AHEAD, len(coordinates.factors) - 1))
    prefetch(spectrum, coordinates.indices[later])
    prefetch(spectrum, coordinates.reverses[later])


@jit
def _spread(coordinates: Coordinates, w: Vector, spectrum: Vector) -> None:
    for j in range(len(coordinates.factors)):
        _prefetch_ahead(coordinates, j, spectrum)
        amount = coordinates.factors[j] * w[j]
        spectrum[coordinates.indices[j]] += amount
        spectrum[coordinates.reverses[j]] += coordinates.signs[j] * amount


@jit
def _collect(coordinates: Coordinates, spectrum: Vector, total: Vector) -> None:
    """Apply the transpose of `_spread`."""
    for j in range(len(coordinates.factors)):
        _prefetch_ahead(coordinates, j, spectrum)
        reverse = coordinates.signs[j] * spectrum[coordinates.reverses[j]]
        total[j] += coordinates.factors[j] * (spectrum[coordinates.indices[j]] + reverse)


@jit
def _transform(table: Array, hadamard: Array, zeros: Array) -> None:
    """Transform each row of lanes, and join four parts as soon as they are done, while cached."""
    for row in range(len(table)):
        total = load_lanes(zeros, 0)
        for lane in range(LANES):
            total = add_scaled(total, table[row, lane], load_lanes(hadamard, lane))
        store_lanes(table, row, total)
        size = 1
        while (row + 1) & (4 * size - 1) == 0:
            for first in range(row + 1 - 4 * size, row + 1 - 3 * size):
                _butterfly(table, first, size)
            size *= 4


@inline
def _butterfly(table: Array, first: int, step: int) -> None:
    a, b = _sum_and_difference(load_lanes(table, first), load_lanes(table, first + step))
    c, d = _sum_and_difference(
        load_lanes(table, first + 2 * step), load_lanes(table, first + 3 * step)
    )
    (a, c), (b, d) = _sum_and_difference(a, c), _sum_and_difference(b, d)
    store_lanes(table, first, a)
    store_lanes(table, first + step, b)
    store_lanes(table, first + 2 * step, c)
    store_lanes(table, first + 3 * step, d)


@inline
def _sum_and_difference(left: Any, right: Any) -> tuple[Any, Any]:
    return add_scaled(left, 1.0, right), add_scaled(left, -1.0, right)
