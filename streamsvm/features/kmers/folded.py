"""X·w and Xᵀ·r for k-mer features, without the cache misses of going row by row.

Before a pass, w is *folded*: each k-mer gets the sum of value × weight over its prefixes, itself
included. A position then takes one look-up, for its longest k-mer, instead of one for each k. And
rows are walked position by position, so that only the 512 kB table of that position is in use.
A spectrum has one table for all positions, so one of k + 1 bases serves a *pair* of them at once.
Xᵀ·r is the same in reverse: r is added to the longest k-mers, and *unfolded* onto their prefixes.

Rows with an ambiguous base have k-mers of other lengths, so they read the same tables row by row.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.dense import add_expanded_gram
from streamsvm.blocks.sequences import RUN, window_at
from streamsvm.compiled import inline, jit, methods, touch
from streamsvm.features.kmers.folding import fold, fold_pairs, unfold
from streamsvm.features.kmers.index import KmerIndex, kmers_below
from streamsvm.features.kmers.rows import Add, Count, KmerRows, Read, new_counts, scale_of, walk
from streamsvm.system.arrays import Array, Vector

BYTES_PER_ROW = 48  # that a product holds while it runs

_ONE, _TWO = np.uint64(1), np.uint64(2)
_PER_LINE = np.uint64(8)  # entries of a table in a line of the cache
# Rows that are walked at once: enough to pay for loading a position's table, or so few that they
# leave a spectrum's table in the cache.
_POSITIONAL_ROWS, _SPECTRUM_ROWS = 2**18, 2**11


@dataclass(frozen=True)
class KmerOperator:
    kmers: KmerIndex

    @property
    def dimension(self) -> int:
        return self.kmers.dimension

    @property
    def sweep_cost(self) -> int:
        # A look-up for each k instead of one, and each from further away.
        return 3 * int(self.kmers.parts["order"].max())

    @property
    def prepared_size(self) -> int:
        """The folded tables, the tables of pairs, and the intercept."""
        return self._pairs_at(self.kmers.ranges) + 1

    def _pairs_at(self, spectrum: int) -> int:
        return int(self.dimension + spectrum * 4 ** (self.kmers.settings.spectrum_order + 1))

    def explicit(self, rows: KmerRows, picks: Array | None = None) -> KmerRows:
        return rows

    def prepare(self, w: Vector) -> Array:
        tables = np.empty(self.prepared_size)
        tables[-1] = w[-1]
        for number, part in enumerate(self.kmers.parts):
            slots = self.kmers.slots(tables, number)
            fold(self.kmers.slots(w, number), self.kmers.values[number], slots)
            if part["range"] >= 0:
                longest = slots[0, kmers_below(part["order"]) :]
                fold_pairs(longest, tables[self._pairs_at(part["range"]) :])
        return tables

    def dot(self, rows: KmerRows, prepared: Array) -> Vector:
        out, picks = np.full(rows.size(), prepared[-1]), _Picks.of(rows, True)
        sums = np.zeros(len(picks.plain))
        for number, spectrum in enumerate(rows.parts["range"].tolist()):
            pairs = self._pairs_at(spectrum) if spectrum >= 0 else 0
            picks.walk(rows, number, _ReadTables(prepared, sums), pairs)
            _move_scaled(rows, number, picks.plain, sums, out)
        _dot_by_row(rows, picks.ambiguous, np.ones(rows.values.shape[1]), prepared, out)
        return out

    def new_sum(self) -> Array:
        return np.zeros(self.dimension + 1)

    def add_rows(self, rows: KmerRows, scales: Vector, total: Array) -> None:
        _add(rows, len(rows.parts), scales, total)

    def add_squares(self, rows: KmerRows, scales: Vector, total: Array) -> None:
        # At one position a k-mer occurs once at most, so only a spectrum has counts to square.
        positional = len(rows.parts) - self.kmers.ranges
        _add(rows, positional, scales, total)
        for number in range(positional, len(rows.parts)):
            squares, counts = rows.values[number] ** 2, new_counts(rows)
            _add_squared_counts(rows, number, squares, counts, scales, total)

    def finish(self, total: Array) -> Vector:
        for number, values in enumerate(self.kmers.values):
            unfold(self.kmers.slots(total, number), values)
        return total

    def finish_squares(self, total: Array) -> Vector:
        if self.kmers.settings.wd_order:
            unfold(self.kmers.slots(total, 0), self.kmers.values[0] ** 2)
        return total

    def add_gram(self, rows: KmerRows, scales: Vector, total: Array) -> None:
        add_expanded_gram(rows, scales, total)


def _add(rows: KmerRows, parts: int, scales: Vector, total: Array) -> None:
    """Add to the longest k-mers of the first parts."""
    picks = _Picks.of(rows, scales != 0)
    for number, part in enumerate(rows.parts[:parts]):
        amounts = scales[picks.plain]
        if part["range"] >= 0:
            amounts *= rows.scales[picks.plain, part["range"]]
        picks.walk(rows, number, _AddToTables(total, amounts))
    _add_by_row(rows, parts, picks.ambiguous, np.ones(rows.values.shape[1]), scales, total)
    total[-1] += scales.sum()


class _Picks(NamedTuple):
    plain: Array
    ambiguous: Array
    firsts: Array  # the first word of each plain row

    @classmethod
    def of(cls, rows: KmerRows, wanted: Array | bool) -> "_Picks":
        if wanted is True and rows.entries() == rows.size() * int(rows.width):
            return cls(np.arange(rows.size()), np.arange(0), rows.sequences.indptr[:-1])
        is_plain = rows.lengths() == int(rows.width)
        plain = np.flatnonzero(wanted & is_plain)
        return cls(plain, np.flatnonzero(wanted & ~is_plain), rows.sequences.indptr[plain])

    def walk(self, rows: KmerRows, number: int, visitor: Any, pairs: int = 0) -> None:
        most = _POSITIONAL_ROWS if rows.parts[number]["stride"] else _SPECTRUM_ROWS
        if count := len(self.plain):
            windows = np.empty(math.ceil(count / math.ceil(count / most)), np.uint64)
            _walk_positions(rows, number, self.firsts, windows, visitor, np.uint64(pairs))


@methods("visit_one", "visit_two")
class _ReadTables(NamedTuple):
    tables: Array
    sums: Vector

    def visit_one(self, row: Any, place: Any) -> None:
        self.sums[row] += self.tables[place]

    def visit_two(self, row: Any, place: Any, other: Any) -> None:
        self.sums[row] += self.tables[place] + self.tables[other]


@methods("visit_one", "visit_two")
class _AddToTables(NamedTuple):
    tables: Array
    amounts: Vector

    def visit_one(self, row: Any, place: Any) -> None:
        self.tables[place] += self.amounts[row]

    def visit_two(self, row: Any, place: Any, other: Any) -> None:
        amount = self.amounts[row]
        self.tables[place] += amount
        self.tables[other] += amount


@jit
def _walk_positions(
    rows: KmerRows, number: int, firsts: Array, windows: Array, visitor: Any, pairs: Any
) -> None:
    """Visit each position's longest k-mer in the rows at these words, a row to a window.

    `pairs` is where the part's table of pairs starts, or 0 if it has none.
    """
    part, words = rows.parts[number], rows.sequences.indices
    for top in range(np.uint64(0), np.uint64(len(firsts)), np.uint64(len(windows))):
        count = min(np.uint64(len(windows)), np.uint64(len(firsts)) - top)
        for start in range(part.start - part.start % RUN, part.stop, RUN):
            for row in range(count):
                windows[row] = window_at(words, firsts[top + row], rows.width, start)
            stop = min(start + RUN, part.stop)
            for position in range(max(start, part.start), stop, _TWO):
                one = _table(part, position, start, count, visitor.tables)
                is_last = position + _ONE == stop
                is_pair = pairs > 0 and not is_last and position + part.order < part.stop
                if is_pair:
                    one = pairs, one[1] - _TWO, one[2] << _TWO | one[2]  # one base longer
                if is_last or is_pair:
                    for row in range(count):
                        visitor.visit_one(top + row, _place(one, windows[row]))
                    continue
                # Two positions at once halve the traffic in windows and sums.
                other = _table(part, position + _ONE, start, count, visitor.tables)
                for row in range(count):
                    window = windows[row]
                    visitor.visit_two(top + row, _place(one, window), _place(other, window))


@inline
def _table(part: Any, position: Any, start: Any, rows: Any, tables: Array) -> tuple[Any, Any, Any]:
    """Where a position's table is, and the shift and mask of its k-mer in a window from `start`."""
    k = min(part.order, part.stop - position)
    first, size = part.offset + position * part.stride + kmers_below(k), _ONE << _TWO * k
    if part.stride and _TWO * _PER_LINE * rows > size:  # Most lines will be needed.
        for place in range(first, first + size, _PER_LINE):
            touch(tables, place)  # In order, they load several times as fast.
    return first, np.uint64(64) - _TWO * (position - start + k), size - _ONE


@inline
def _place(table: tuple[Any, Any, Any], window: Any) -> Any:
    first, shift, mask = table
    return first + (window >> shift & mask)


@jit
def _move_scaled(rows: KmerRows, number: int, picks: Array, sums: Vector, out: Vector) -> None:
    """Add one part's sums to their rows, and clear them for the next part."""
    part = rows.parts[number]
    for k in range(len(picks)):
        i = np.uint64(picks[k])
        out[i] += scale_of(rows, i, part) * sums[k]
        sums[k] = 0


@jit
def _dot_by_row(rows: KmerRows, picks: Array, ones: Vector, tables: Array, out: Vector) -> None:
    for pick in picks:
        i = np.uint64(pick)
        for number in range(len(rows.parts)):
            part = rows.parts[number]
            out[i] += scale_of(rows, i, part) * walk(rows, i, part, ones, Read(tables), True)


@jit
def _add_by_row(
    rows: KmerRows, parts: int, picks: Array, ones: Vector, scales: Vector, total: Array
) -> None:
    for pick in picks:
        i = np.uint64(pick)
        for number in range(parts):
            part = rows.parts[number]
            walk(rows, i, part, ones, Add(total, scales[i] * scale_of(rows, i, part)), True)


@methods("visit")
class _AddSquare(NamedTuple):
    counter: Count
    add: Add

    def visit(self, place: Any, value: float) -> Any:
        return self.add.visit(place, value * self.counter.visit(place, value))


@jit
def _add_squared_counts(
    rows: KmerRows, number: int, squares: Vector, counts: Array, scales: Vector, total: Array
) -> None:
    part = rows.parts[number]
    for i in range(np.uint64(len(scales))):
        if scales[i] != 0:
            counter = Count(counts, part.offset, int(np.int64(i * part.stop)))
            add = Add(total, scales[i] * scale_of(rows, i, part) ** 2)
            walk(rows, i, part, squares, _AddSquare(counter, add), False)
