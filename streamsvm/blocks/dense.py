"""Dense rows are a matrix. This module also copies rows of any layout into dense tiles."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.rows import STORED_ROW_METHODS, Rows
from streamsvm.compiled import jit, methods, move, prefetch
from streamsvm.compiled.lanes import add_scaled, load_lanes, store_lanes
from streamsvm.system.arrays import Array, Vector

_READ_AHEAD = 4096  # how many cells ahead a sequential pass prefetches
_GRAM_TILE_CELLS = 2**15  # A tile of this size stays in the CPU's cache.
_STACK_TILE_CELLS, _LEAST_STACK_TILE = 2**17, 32  # cells, and rows


@methods(*STORED_ROW_METHODS)
class DenseRows(NamedTuple):
    """These rows are a matrix. `StoredRows` describes their methods."""

    values: Array  # (rows, features), in C order

    def row_dot(self, i: Any, w: Vector) -> float:
        total = 0.0
        for j in range(self.values.shape[1]):
            total += self.values[i, j] * w[j]
        return total

    def row_dot_sequential(self, i: Any, w: Vector) -> float:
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

    def row_dot_lanes(self, i: Any, weights: Array, total: Any) -> Any:
        for j in range(self.values.shape[1]):
            total = add_scaled(total, self.values[i, j], load_lanes(weights, j))
        return total

    def row_add_lanes(self, i: Any, scales: Any, weights: Array) -> None:
        for j in range(self.values.shape[1]):
            store_lanes(weights, j, add_scaled(load_lanes(weights, j), self.values[i, j], scales))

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
        return self._replace(values=self.values[start:stop])

    def begin_at(self, row: int, entry: int) -> None:
        """Do nothing, because a dense row's number already fixes where it starts."""

    def select(self, places: Array, numbers: Array) -> "DenseRows":
        return DenseRows(self.values.take(places, axis=1))

    def matrix(self, features: int) -> Any:
        return self.values

    def add_gram(self, scales: Vector, out: Array) -> None:
        add_expanded_gram(self, scales, out)

    def dot_stack(self, weights: Array) -> Array:
        scores = np.empty((self.size(), weights.shape[1]), weights.dtype)
        for span, tile in _tiles(self.values, weights.dtype):
            np.matmul(tile, weights[:-1], out=scores[span])
        scores += weights[-1]
        return scores

    def add_stack(self, scales: Array, is_squared: bool, out: Array) -> None:
        for span, tile in _tiles(self.values, scales.dtype):
            out[:-1] += (np.square(tile) if is_squared else tile).T @ scales[span]
        out[-1] += np.ones(len(scales), scales.dtype) @ scales


def _tiles(values: Array, dtype: Any) -> Iterator[tuple[slice, Array]]:
    """Yield spans of the rows with their values in this type, which is what BLAS needs."""
    height = max(_STACK_TILE_CELLS // max(values.shape[1], 1), _LEAST_STACK_TILE)
    for start in range(0, len(values), height):
        span = slice(start, start + height)
        yield span, values[span].astype(dtype, copy=False)


@jit
def densify(rows: Rows, picks: Array, cells: Array) -> None:
    """Add the picked rows to the rows of the matrix `cells`, in order."""
    for k in range(len(picks)):
        rows.row_add(np.uint64(picks[k]), 1.0, cells[k])


def add_expanded_gram(rows: Rows, scales: Vector, out: Array) -> None:
    """Add Σ scaleᵢ·xᵢxᵢᵀ to `out`, for rows of any layout that are each extended by a 1.

    The rows are expanded into dense tiles. BLAS halves the work if a matrix is multiplied by its
    own transpose, so each row is scaled by √|scaleᵢ|, and the two signs are summed separately.
    """
    width = len(out)
    height = max(_GRAM_TILE_CELLS // width, width // 2)
    for sign, accumulate in ((1, np.add), (-1, np.subtract)):
        picks = np.flatnonzero(sign * scales > 0)
        for start in range(0, len(picks), height):
            tile_picks = picks[start : start + height]
            tile = np.zeros((len(tile_picks), width))
            _fill_gram_tile(rows, tile_picks, scales, tile)
            accumulate(out, tile.T @ tile, out=out)


@jit
def _fill_gram_tile(rows: Rows, picks: Array, scales: Vector, tile: Array) -> None:
    """Write each picked row, extended by a 1 and multiplied by √|scale|, into a tile of zeros."""
    for k in range(len(picks)):
        root = math.sqrt(abs(scales[picks[k]]))
        rows.row_add(np.uint64(picks[k]), root, tile[k])
        tile[k, -1] = root
