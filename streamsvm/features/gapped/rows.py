"""This module treats sequences as rows in some basis, and a store's blocks as such rows.

A row operation computes every entry of its row from every L-mer. That serves small L and K. Larger
ones have a high `sweep_cost`, which keeps solvers to the products of whole passes.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.rows import ROW_METHODS
from streamsvm.blocks.sequences import BASES_PER_WORD, FRAME_WORDS
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import inline, methods
from streamsvm.engine.paged import PagedVector, ScratchFile
from streamsvm.engine.source import CutSource, Piece
from streamsvm.features.gapped.lmers import walk
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array, Vector

_PIECES = 8  # A store of fewer blocks is cut into about so many, for threads to share.


@methods(*ROW_METHODS)
class GappedRows(NamedTuple):
    """These are sequences with the operations of `Rows`."""

    sequences: SparseRows  # framed
    scales: Vector  # 1 over each row's length, or 0 if it has no L-mer
    basis: Any  # `Features` or `Coordinates`
    dimension: int

    def row_dot(self, i: Any, w: Vector) -> float:
        total = 0.0
        for j in range(self.dimension):
            total += _entry(self, i, j) * w[j]
        return total

    def row_dot_sequential(self, i: Any, w: Vector) -> float:
        return self.row_dot(i, w)

    def row_add(self, i: Any, scale: float, w: Vector) -> None:
        for j in range(self.dimension):
            w[j] += scale * _entry(self, i, j)

    def row_sqnorm(self, i: Any) -> float:
        return 1.0 if self.scales[i] else 0.0

    def row_add_squares(self, i: Any, scale: float, w: Vector) -> None:
        for j in range(self.dimension):
            w[j] += scale * _entry(self, i, j) ** 2

    def row_add_shares(self, i: Any, scale: float, shares: Array, w: Vector) -> None:
        for j in range(self.dimension):
            w[j] += scale * shares[j] * _entry(self, i, j)

    def row_sqnorm_shares(self, i: Any, shares: Array) -> float:
        total = 0.0
        for j in range(self.dimension):
            total += shares[j] * _entry(self, i, j) ** 2
        return total

    def row_locate(self, i: Any) -> None:
        pass  # A step takes far longer than its row takes to load.

    def row_prefetch(self, i: Any) -> None:
        pass

    def row_prefetch_weights(self, i: Any, w: Array) -> None:
        pass

    def row_copy(self, i: Any, target: "GappedRows", j: Any) -> None:
        self.sequences.row_copy(i, target.sequences, j)
        target.scales[j] = self.scales[i]

    def size(self) -> int:
        return self.sequences.size()

    def entries(self) -> int:
        return self.sequences.entries()

    def lengths(self) -> Array:
        return self.sequences.lengths()

    def slice(self, start: int, stop: int) -> "GappedRows":
        sequences = self.sequences.slice(start, stop)
        return self._replace(sequences=sequences, scales=self.scales[start:stop])

    def begin_at(self, row: int, entry: int) -> None:
        self.sequences.begin_at(row, entry)


@methods("visit_lmer")
class _Count(NamedTuple):
    basis: Any
    j: int

    def visit_lmer(self, position: Any, code: Any, other: Any) -> Any:
        return self.basis.count_in(self.j, code, other)


@inline
def _entry(rows: GappedRows, i: Any, j: int) -> Any:
    return rows.scales[i] * walk(rows.sequences, i, rows.basis.span, _Count(rows.basis, j))


@dataclass(frozen=True)
class _Layout:
    rows_of: Callable[[SparseRows, Vector], GappedRows]

    def bytes_for(self, rows: int, entries: int) -> int:
        return 16 * rows + 4 * entries

    def allocate(self, rows: int, entries: int) -> GappedRows:
        sequences = SparseRows(np.zeros(rows + 1, np.uint64), np.zeros(entries, np.uint32), None)
        return self.rows_of(sequences, np.zeros(rows))


class GappedSource:
    """This source loads a block's sequences together with their scales.

    The thread that first visits a block measures its rows, which takes as long as many passes. So a
    scratch file keeps the scales.
    """

    mean_sqnorm, largest_column_share = 1.0, 0.0

    def __init__(
        self,
        store: Store,
        rows_of: Callable[[SparseRows, Vector], GappedRows],
        measure: Callable[[SparseRows], Vector],
        least_bases: int,
        scratch: Path,
    ) -> None:
        """A piece of fewer than `least_bases` would not pay for its own transform."""
        self._store, self._measure, self._file = store, measure, ScratchFile(scratch)
        self.layout, self.weighted = _Layout(rows_of), store.weighted
        bases = BASES_PER_WORD * sum(block.entries for block in store.blocks)
        pieces = min(max(bases // least_bases, 1), _PIECES) if len(store.blocks) < _PIECES else 1
        self.cut = CutSource(store, -(-store.rows // pieces))
        self.block_labels, self.block_weights = self.cut.block_labels, self.cut.block_weights
        self.blocks = [piece._replace(entries=self._entries(piece)) for piece in self.cut.blocks]
        self._starts = np.cumsum([0, *(piece.rows for piece in self.blocks)]).tolist()
        self._scales: PagedVector | None = None
        self._measured: set[int] = set()
        self._lock = threading.Lock()

    def block_rows(self, index: int) -> GappedRows:
        sequences = self._store.layout.to_sparse(self._stored(self.blocks[index]))
        with self._lock:  # The vector is made only now, when the job has been granted its memory.
            self._scales = self._scales or PagedVector(self._starts[-1], self._file)
        scales = self._scales.view(*self._starts[index : index + 2])
        if index not in self._measured:
            scales[:] = self._measure(sequences)
            self._measured.add(index)
        return self.layout.rows_of(sequences, scales)

    def close(self) -> None:
        self._file.close()

    def _stored(self, piece: Piece) -> Any:
        return self._store.block_rows(piece.block).slice(piece.start, piece.start + piece.rows)

    def _entries(self, piece: Piece) -> int:
        """Return exactly how many words a piece has once it is framed."""
        is_whole = piece.rows == self._store.blocks[piece.block].rows
        stored = piece.entries if is_whole else self._stored(piece).entries()
        return int(stored + (FRAME_WORDS - self._store.layout.entries_for(1, 0)) * piece.rows)
