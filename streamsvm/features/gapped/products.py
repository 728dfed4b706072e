"""This module computes X·w and Xᵀ·r for gapped k-mers, with one look-up for each L-mer.

Before a pass, w is transformed into a table of L-mers. Xᵀ·r counts a block's L-mers in such a
table, and transforms that. With both strands, an L-mer and its reverse complement have one weight.
So only the one with A or C in the middle is looked up, and the cache needs only half the table.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.dense import add_expanded_gram
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import inline, jit, methods, prefetch
from streamsvm.features.gapped.lmers import count_lmers, squares_by_pairs, walk
from streamsvm.features.gapped.rows import GappedRows
from streamsvm.features.gapped.walsh import WalshBasis
from streamsvm.system.arrays import Array, Vector

# A transform takes as long as comparing so many pairs for each entry of its table, and some more.
_PAIRS_PER_ENTRY, _LEAST_PAIRS = 64, 2**20
_FEW_ROWS = 10  # Rows are few if there are more than so many coordinates for each.


@dataclass(frozen=True)
class WalshOperator:
    """This is the `Operator` of gapped k-mers in the Walsh basis."""

    basis: WalshBasis
    # Threads take turns with these tables, since a new one's pages cost as much as a transform.
    _idle: list[Vector] = field(default_factory=list)

    @property
    def dimension(self) -> int:
        return self.basis.dimension

    @property
    def sweep_cost(self) -> int:
        return self.dimension

    def measure(self, sequences: SparseRows) -> Vector:
        """Return the scale that gives each framed row a length of 1, or 0 if it has no L-mer.

        Comparing L-mers in pairs takes quadratic time, so a long sequence is transformed instead.
        """
        index, squares = self.basis.index, np.zeros(sequences.size())
        counts = count_lmers(sequences, index.span)
        is_long = counts > math.isqrt(_PAIRS_PER_ENTRY * self.basis.table_bytes // 8 + _LEAST_PAIRS)
        short = np.flatnonzero(~is_long & (counts > 0))
        settings = index.span, index.kept, index.strands
        squares[short] = squares_by_pairs(sequences, short, counts[short], *settings)
        for i in np.flatnonzero(is_long).tolist():
            row = np.zeros(self.basis.dimension)
            self._add_sequences(sequences.slice(i, i + 1), np.ones(1), row)
            squares[i] = np.rint(row @ row)  # It is a sum of squared counts.
        scales: Vector = np.divide(1, np.sqrt(squares), out=squares, where=squares > 0)
        return scales

    def rows_of(self, sequences: SparseRows, scales: Vector) -> GappedRows:
        return GappedRows(sequences, scales, self.basis.coordinates, self.dimension)

    def explicit(self, rows: GappedRows, picks: Array | None = None) -> GappedRows:
        return rows

    def prepare(self, w: Vector) -> Array:
        return self.basis.table_of(w, w[-1])

    def dot(self, rows: GappedRows, prepared: Array) -> Vector:
        out = np.empty(rows.size())
        _sum_table(rows.sequences, self.basis.index.span, _Read(prepared, _flip(self.basis)), out)
        scores: Vector = out * rows.scales + prepared[-1]
        return scores

    def new_sum(self) -> Array:
        return np.zeros(self.basis.dimension + 1)

    def add_rows(self, rows: GappedRows, scales: Vector, total: Array) -> None:
        if scales.any():
            self._add_sequences(rows.sequences, scales * rows.scales, total)
            total[-1] += scales.sum()

    def add_squares(self, rows: GappedRows, scales: Vector, total: Array) -> None:
        """Accumulate the three sums from which `finish_squares` estimates the diagonal."""
        total[0] += np.count_nonzero(scales)
        total[1] += scales @ count_lmers(rows.sequences, self.basis.index.span)
        total[-1] += scales.sum()

    def finish(self, total: Array) -> Vector:
        return total

    def finish_squares(self, total: Array) -> Vector:
        """Estimate the diagonal, since the true one would cost a transform for each row.

        Many rows get that of random sequences. Few rows are nearly orthogonal, which any scaling of
        the coordinates would spoil, so there every entry is the mean.
        """
        rows, lmers, summed = total[[0, 1, -1]].tolist()
        if rows * _FEW_ROWS < self.dimension:
            return self._even_squares(total)
        shares = self.basis.coordinates.factors**2
        shares /= shares.sum()
        total[:-1] = summed * shares
        total[0] = self.basis.index.strands * lmers * shares[0]  # It counts all L-mers.
        return total

    def _even_squares(self, total: Array) -> Vector:
        return np.full(self.dimension + 1, total[-1] / self.dimension)

    def add_gram(self, rows: GappedRows, scales: Vector, total: Array) -> None:
        add_expanded_gram(rows, scales, total)

    def _add_sequences(self, sequences: SparseRows, amounts: Vector, total: Array) -> None:
        try:
            counts = self._idle.pop()
            counts.fill(0)
        except IndexError:
            counts = self.basis.new_table()
        _count_in_table(sequences, self.basis.index.span, _flip(self.basis), amounts, counts)
        self.basis.add_counts(counts, total)
        self._idle.append(counts)


@dataclass(frozen=True)
class GappedOperator(WalshOperator):
    """This is the `Operator` of the features themselves. It converts before and after a pass."""

    @property
    def dimension(self) -> int:
        return self.basis.index.dimension

    def rows_of(self, sequences: SparseRows, scales: Vector) -> GappedRows:
        return GappedRows(sequences, scales, self.basis.index.features(), self.dimension)

    def prepare(self, w: Vector) -> Array:
        return self.basis.table_of(self.basis.from_features(w[:-1]), w[-1])

    def finish(self, total: Array) -> Vector:
        out = np.full(self.dimension + 1, total[-1])
        self.basis.to_features(total, out[:-1])
        return out

    def finish_squares(self, total: Array) -> Vector:
        return self._even_squares(total)


def _flip(basis: WalshBasis) -> Any:
    """Return the place of the bit which says that a code's reverse complement is looked up."""
    return np.uint64(2 * (basis.index.span // 2) + 1 if basis.index.strands == 2 else 63)


@inline
def _canonical(code: Any, other: Any, flip: Any) -> Any:
    """Choose without a branch, whose wrong guesses would keep cache misses from overlapping."""
    return code + (other - code) * (code >> flip & np.uint64(1))


@methods("visit_lmer")
class _Prefetch(NamedTuple):
    """A walk is too long a loop for its own cache misses to overlap, so this one goes ahead."""

    table: Vector
    flip: Any

    def visit_lmer(self, position: Any, code: Any, other: Any) -> float:
        prefetch(self.table, _canonical(code, other, self.flip))
        return 0.0


@methods("visit_lmer")
class _Read(NamedTuple):
    table: Vector
    flip: Any

    def visit_lmer(self, position: Any, code: Any, other: Any) -> Any:
        return self.table[_canonical(code, other, self.flip)]


@methods("visit_lmer")
class _Add(NamedTuple):
    table: Vector
    flip: Any
    amount: float

    def visit_lmer(self, position: Any, code: Any, other: Any) -> float:
        self.table[_canonical(code, other, self.flip)] += self.amount
        return 0.0


@jit
def _sum_table(rows: SparseRows, span: int, read: _Read, out: Vector) -> None:
    for i in range(len(out)):
        walk(rows, i, span, _Prefetch(read.table, read.flip))
        out[i] = walk(rows, i, span, read)


@jit
def _count_in_table(rows: SparseRows, span: int, flip: Any, amounts: Vector, table: Vector) -> None:
    for i in range(len(amounts)):
        if amounts[i]:
            walk(rows, i, span, _Prefetch(table, flip))
            walk(rows, i, span, _Add(table, flip, amounts[i]))
