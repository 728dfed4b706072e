"""This module computes X·w and Xᵀ·r for k-mers, without the cache misses of going row by row.

Before a pass, w is *folded* into tables: each k-mer gets the sum of value × weight over its
prefixes, itself included. A position then takes one look-up, for its longest k-mer, instead of one
for each k. Rows are walked position by position, so that only that position's table of 512 kB is in
use at a time.

A spectrum has one table for all its positions. So a table of *pairs*, which is indexed by k + 1
bases, serves two neighbouring positions with one look-up.

Xᵀ·r is the same in reverse: r is added to the longest k-mers, and then *unfolded* onto their
prefixes.

A row is *plain* if it has no ambiguous base. In other rows the longest k-mers have other lengths,
so those rows read the same tables one row at a time.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.dense import add_expanded_gram
from streamsvm.blocks.sequences import WINDOW_SPAN, window_at
from streamsvm.compiled import inline, jit, methods, touch
from streamsvm.features.kmers.index import KmerIndex, kmers_below, slot_size
from streamsvm.features.kmers.rows import (
    ALL,
    LONGEST,
    Add,
    Count,
    KmerRows,
    Read,
    Squares,
    scale_of,
    walk,
)
from streamsvm.system.arrays import Array, Vector

BYTES_PER_ROW = 48  # the temporary memory of a product, for each row of its block

_ONE, _TWO = np.uint64(1), np.uint64(2)
_ENTRIES_PER_LINE = np.uint64(8)  # the entries of a table that fit in a cache line
# This many rows are walked at once. The weighted degree takes enough to pay for loading each
# position's table. A spectrum takes few, so that they leave its one table in the cache.
_POSITIONAL_ROWS, _SPECTRUM_ROWS = 2**18, 2**11


@dataclass(frozen=True)
class KmerOperator:
    """This is the `Operator` of k-mer features. It folds w before a pass and unfolds sums after."""

    kmers: KmerIndex

    @property
    def dimension(self) -> int:
        return self.kmers.dimension

    @property
    def sweep_cost(self) -> int:
        # A row on its own takes a look-up for each k instead of one, and each from slower memory.
        return 3 * int(self.kmers.parts["order"].max())

    @property
    def prepared_size(self) -> int:
        """The length of a prepared w: the folded tables, the tables of pairs, and the intercept."""
        return self._pairs_offset(self.kmers.ranges) + 1

    def _pairs_offset(self, spectrum: int) -> int:
        """Return where this spectrum's table of pairs starts in a prepared w."""
        return int(self.dimension + spectrum * 4 ** (self.kmers.settings.spectrum_order + 1))

    def explicit(self, rows: KmerRows, picks: Array | None = None) -> KmerRows:
        return rows

    def prepare(self, w: Vector) -> Array:
        tables = np.empty(self.prepared_size)
        tables[-1] = w[-1]
        for number, part in enumerate(self.kmers.parts):
            slots = self.kmers.slots(tables, number)
            _fold(self.kmers.slots(w, number), self.kmers.values[number], slots)
            if part["range"] >= 0:
                longest = slots[0, kmers_below(part["order"]) :]
                _fold_pairs(longest, tables[self._pairs_offset(part["range"]) :])
        return tables

    def dot(self, rows: KmerRows, prepared: Array) -> Vector:
        out, groups = np.full(rows.size(), prepared[-1]), _RowGroups.of(rows, True)
        sums = np.zeros(len(groups.plain))
        for number, spectrum in enumerate(rows.parts["range"].tolist()):
            pairs = self._pairs_offset(spectrum) if spectrum >= 0 else 0
            groups.walk(rows, number, _ReadTables(prepared, sums), pairs)
            _flush_sums(rows, number, groups.plain, sums, out)
        _dot_by_row(rows, groups.ambiguous, np.ones(rows.values.shape[1]), prepared, out)
        return out

    def new_sum(self) -> Array:
        return np.zeros(self.dimension + 1)

    def add_rows(self, rows: KmerRows, scales: Vector, total: Array) -> None:
        _add_to_longest(rows, len(rows.parts), scales, total)

    def add_squares(self, rows: KmerRows, scales: Vector, total: Array) -> None:
        # A k-mer occurs at most once at one position, so only a spectrum has counts to square.
        positional = len(rows.parts) - self.kmers.ranges
        _add_to_longest(rows, positional, scales, total)
        for number in range(positional, len(rows.parts)):
            counts = np.zeros(slot_size(self.kmers.settings.spectrum_order), np.int64)
            _add_squared_counts(rows, number, counts, scales, total)

    def finish(self, total: Array) -> Vector:
        for number, values in enumerate(self.kmers.values):
            _unfold(self.kmers.slots(total, number), values)
        return total

    def finish_squares(self, total: Array) -> Vector:
        if self.kmers.wd_order:
            _unfold(self.kmers.slots(total, 0), self.kmers.values[0] ** 2)
        return total

    def add_gram(self, rows: KmerRows, scales: Vector, total: Array) -> None:
        add_expanded_gram(rows, scales, total)


# Folding and its transpose, which run once for each pass.


@jit
def _fold(weights: Array, values: Vector, tables: Array) -> None:
    """Give each k-mer of each slot the sum of value × weight over its prefixes, itself included."""
    for slot in range(len(weights)):
        source, table = weights[slot], tables[slot]
        for place in range(4):
            table[place] = values[1] * source[place]
        for k in range(2, _order_of(tables) + 1):
            value = values[k]
            for prefix in range(kmers_below(k - 1), kmers_below(k)):
                inherited, first = table[prefix], _first_extension(prefix)
                for place in range(first, first + np.uint64(4)):
                    table[place] = inherited + value * source[place]


@jit
def _fold_pairs(longest: Array, pairs: Array) -> None:
    """Give each (k + 1)-mer the sum of the folded entries of its first and its last k bases."""
    for both in range(4 * len(longest)):
        pairs[both] = longest[both >> 2] + longest[both & len(longest) - 1]


@jit
def _unfold(tables: Array, values: Vector) -> None:
    """Apply the transpose of `_fold`, in place.

    Each k-mer gets the sum over itself and all k-mers that begin with it, times its value.
    """
    order = _order_of(tables)
    for slot in range(len(tables)):
        table = tables[slot]
        for k in range(order, 1, -1):
            value = values[k]
            for prefix in range(kmers_below(k - 1), kmers_below(k)):
                total, first = table[prefix], _first_extension(prefix)
                for place in range(first, first + np.uint64(4)):
                    total += table[place]
                    table[place] *= value
                table[prefix] = total
        for place in range(4):
            table[place] *= values[1]


@inline
def _order_of(slots: Array) -> int:
    """Return the largest k that slots of this size hold."""
    order = 1
    while kmers_below(order + 1) < slots.shape[1]:
        order += 1
    return order


@inline
def _first_extension(place: Any) -> Any:
    """Return the place in a slot of the k-mer at `place` with an A appended.

    The extensions by C, G and T follow directly.
    """
    return np.uint64(4) * (place + np.uint64(1))


# The products of one block with the folded tables.


def _add_to_longest(rows: KmerRows, parts: int, scales: Vector, total: Array) -> None:
    """Add each row's scale to its longest k-mers, in the first `parts` parts only."""
    groups = _RowGroups.of(rows, scales != 0)
    for number, part in enumerate(rows.parts[:parts]):
        amounts = scales[groups.plain]
        if part["range"] >= 0:
            amounts *= rows.scales[groups.plain, part["range"]]
        groups.walk(rows, number, _AddToTables(total, amounts))
    _add_by_row(rows, parts, groups.ambiguous, np.ones(rows.values.shape[1]), scales, total)
    total[-1] += scales.sum()


class _RowGroups(NamedTuple):
    """These are the numbers of the wanted rows, split by whether they have an ambiguous base."""

    plain: Array
    ambiguous: Array
    firsts: Array  # the offset of each plain row's first word

    @classmethod
    def of(cls, rows: KmerRows, wanted: Array | bool) -> "_RowGroups":
        if wanted is True and rows.entries() == rows.size() * int(rows.width):
            return cls(np.arange(rows.size()), np.arange(0), rows.sequences.indptr[:-1])
        is_plain = rows.lengths() == int(rows.width)
        plain = np.flatnonzero(wanted & is_plain)
        return cls(plain, np.flatnonzero(wanted & ~is_plain), rows.sequences.indptr[plain])

    def walk(self, rows: KmerRows, number: int, visitor: Any, pairs: int = 0) -> None:
        """Visit the longest k-mers of the plain rows in one part, in tiles of even size."""
        most = _POSITIONAL_ROWS if rows.parts[number]["stride"] else _SPECTRUM_ROWS
        if count := len(self.plain):
            windows = np.empty(math.ceil(count / math.ceil(count / most)), np.uint64)
            _walk_positions(rows, number, self.firsts, windows, visitor, np.uint64(pairs))


@methods("visit_one", "visit_two")
class _ReadTables(NamedTuple):
    """This visitor adds the visited entries of the tables to each row's sum."""

    tables: Array
    sums: Vector

    def visit_one(self, row: Any, place: Any) -> None:
        self.sums[row] += self.tables[place]

    def visit_two(self, row: Any, place: Any, other: Any) -> None:
        self.sums[row] += self.tables[place] + self.tables[other]


@methods("visit_one", "visit_two")
class _AddToTables(NamedTuple):
    """This visitor adds each row's amount to the visited entries of the tables."""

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
    """Visit the longest k-mer at each position of one part, in the rows that start at `firsts`.

    `windows` is scratch space with one window for each row of a tile. `pairs` is where the part's
    table of pairs starts, or 0 if it has none.
    """
    part, words = rows.parts[number], rows.sequences.indices
    for top in range(np.uint64(0), np.uint64(len(firsts)), np.uint64(len(windows))):
        count = min(np.uint64(len(windows)), np.uint64(len(firsts)) - top)
        for start in range(part.start - part.start % WINDOW_SPAN, part.stop, WINDOW_SPAN):
            for row in range(count):
                windows[row] = window_at(words, firsts[top + row], rows.width, start)
            stop = min(start + WINDOW_SPAN, part.stop)
            for position in range(max(start, part.start), stop, _TWO):
                one = _table(part, position, start, count, visitor.tables)
                is_last = position + _ONE == stop
                is_pair = pairs > 0 and not is_last and position + part.order < part.stop
                if is_pair:
                    one = (
                        pairs,
                        one[1] - _TWO,
                        one[2] << _TWO | one[2],
                    )  # Its index is one base longer.
                if is_last or is_pair:
                    for row in range(count):
                        visitor.visit_one(top + row, _place(one, windows[row]))
                    continue
                # Taking two positions at once halves the reads of windows and writes of sums.
                other = _table(part, position + _ONE, start, count, visitor.tables)
                for row in range(count):
                    window = windows[row]
                    visitor.visit_two(top + row, _place(one, window), _place(other, window))


@inline
def _table(part: Any, position: Any, start: Any, rows: Any, tables: Array) -> tuple[Any, Any, Any]:
    """Return the offset of a position's table, and the shift and mask that extract its k-mer.

    The shift is for a window that begins at `start`. If there are enough `rows` to need most of the
    table, this also loads it into the cache.
    """
    k = min(part.order, part.stop - position)
    first, size = part.offset + position * part.stride + kmers_below(k), _ONE << _TWO * k
    if part.stride and _TWO * _ENTRIES_PER_LINE * rows > size:
        for place in range(first, first + size, _ENTRIES_PER_LINE):
            touch(tables, place)  # Cache lines load several times as fast in order.
    return first, np.uint64(64) - _TWO * (position - start + k), size - _ONE


@inline
def _place(table: tuple[Any, Any, Any], window: Any) -> Any:
    first, shift, mask = table
    return first + (window >> shift & mask)


@jit
def _flush_sums(rows: KmerRows, number: int, picks: Array, sums: Vector, out: Vector) -> None:
    """Add one part's sums, scaled, to their rows of `out`, and clear the sums for the next part."""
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
            out[i] += scale_of(rows, i, part) * walk(rows, i, part, ones, Read(tables), LONGEST)


@jit
def _add_by_row(
    rows: KmerRows, parts: int, picks: Array, ones: Vector, scales: Vector, total: Array
) -> None:
    for pick in picks:
        i = np.uint64(pick)
        for number in range(parts):
            part = rows.parts[number]
            walk(rows, i, part, ones, Add(total, scales[i] * scale_of(rows, i, part)), LONGEST)


@jit
def _add_squared_counts(
    rows: KmerRows, number: int, counts: Array, scales: Vector, total: Array
) -> None:
    part = rows.parts[number]
    for i in range(np.uint64(len(scales))):
        if scales[i] != 0:
            counter = Count(counts, part.offset, int(np.int64(i * part.stop)))
            add = Add(total, scales[i] * scale_of(rows, i, part) ** 2)
            walk(rows, i, part, rows.values[number], Squares(counter, add), ALL)
