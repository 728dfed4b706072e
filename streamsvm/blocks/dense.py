"""Dense rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.rows import STORED_ROW_METHODS, Rows
from streamsvm.compiled import jit, methods, move, prefetch
from streamsvm.system.arrays import Array, Vector

_READ_AHEAD = 4096  # cells
_GRAM_TILE_CELLS = 2**15  # A tile stays in the cache.


@methods(*STORED_ROW_METHODS)
class DenseRows(NamedTuple):
    values: Array  # (rows, features), in C order

    def row_dot(self, i: Any, w: Vector) -> float:
        total = 0.0
        for j in range(self.values.shape[1]):
            total += self.values[i, j] * w[j]
        return total

    def row_dot_onward(self, i: Any, w: Vector) -> float:
        prefetch(self.values[i], _READ_AHEAD)
        return self.row_dot(i, w)

    def row_add(self, i: Any, scale: float, w: Vector) -> None:
        for j in range(self.values.shape[1]):
            w[j] += scale * self.values[i, j]

    def row_entry(self, i: Any, j: Any) -> float:
        return float(np.float64(self.values[i, j]))

    def row_dot_magnitudes(self, i: Any, w: Vector) -> float:
        total = 0.0
        for j in range(self.values.shape[1]):
            total += abs(self.values[i, j] * w[j])
        return total

    def row_add_squares(self, i: Any, scale: float, w: Vector) -> None:
        for j in range(self.values.shape[1]):
            w[j] += scale * np.float64(self.values[i, j]) ** 2

    def row_sqnorm(self, i: Any) -> float:
        total = 0.0
        for j in range(self.values.shape[1]):
            total += np.float64(self.values[i, j]) ** 2
        return total

    def row_add_shares(self, i: Any, scale: float, shares: Array, w: Vector) -> None:
        for j in range(self.values.shape[1]):
            w[j] += scale * shares[j] * self.values[i, j]

    def row_sqnorm_shares(self, i: Any, shares: Array) -> float:
        total = 0.0
        for j in range(self.values.shape[1]):
            total += shares[j] * np.float64(self.values[i, j]) ** 2
        return total

    def row_locate(self, i: Any) -> None:
        pass

    def row_prefetch(self, i: Any) -> None:
        row = self.values[i]
        per_line = 64 // row.itemsize
        for j in range(0, min(len(row) + per_line - 1, 16 * per_line), per_line):
            prefetch(row, j)

    def row_prefetch_weights(self, i: Any, w: Array) -> None:
        pass

    def row_copy(self, i: Any, target: "DenseRows", j: Any) -> None:
        width = np.uint64(self.values.shape[1])
        move(self.values, i * width, target.values, j * width, width)

    def size(self) -> int:
        return len(self.values)

    def entries(self) -> int:
        return self.values.size

    def lengths(self) -> Array:
        return np.full(self.size(), self.values.shape[1])

    def slice(self, start: int, stop: int) -> "DenseRows":
        return DenseRows(self.values[start:stop])

    def begin_at(self, row: int, entry: int) -> None:
        """A dense row has only one place."""

    def matrix(self, features: int) -> Any:
        return self.values

    def add_gram(self, scales: Vector, out: Array) -> None:
        add_expanded_gram(self, scales, out)


@jit
def spread(rows: Rows, picks: Array, cells: Array) -> None:
    """Add the picked rows to those of a matrix."""
    for k in range(len(picks)):
        rows.row_add(np.uint64(picks[k]), 1.0, cells[k])


def add_expanded_gram(rows: Rows, scales: Vector, out: Array) -> None:
    """Add Σ scaleᵢ·xᵢxᵢᵀ for rows of any layout, each extended by a 1, through dense tiles.

    BLAS halves the work for a matrix times itself, so the two signs go apart.
    """
    width = len(out)
    height = max(_GRAM_TILE_CELLS // width, width // 2)
    for sign, accumulate in ((1, np.add), (-1, np.subtract)):
        picks = np.flatnonzero(sign * scales > 0)
        for start in range(0, len(picks), height):
            some = picks[start : start + height]
            tile = np.zeros((len(some), width))
            _spread_roots(rows, some, scales, tile)
            accumulate(out, tile.T @ tile, out=out)


@jit
def _spread_roots(rows: Rows, picks: Array, scales: Vector, tile: Array) -> None:
    for k in range(len(picks)):
        root = math.sqrt(abs(scales[picks[k]]))
        rows.row_add(np.uint64(picks[k]), root, tile[k])
        tile[k, -1] = root
