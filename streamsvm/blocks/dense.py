"""Dense rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.rows import ROW_METHODS, Rows
from streamsvm.compiled import kernel, methods, prefetch

_GRAM_TILE_CELLS = 2**17


@methods(*ROW_METHODS, "row_add_squares")
class DenseRows(NamedTuple):
    values: Array  # (rows, features), in C order

    def row_dot(self, i: Any, w: Vector) -> float:
        total = 0.0
        for j in range(self.values.shape[1]):
            total += self.values[i, j] * w[j]
        return total

    def row_add(self, i: Any, scale: float, w: Vector) -> None:
        for j in range(self.values.shape[1]):
            w[j] += scale * self.values[i, j]

    def row_add_squares(self, i: Any, scale: float, w: Vector) -> None:
        for j in range(self.values.shape[1]):
            w[j] += scale * np.float64(self.values[i, j]) ** 2

    def row_sqnorm(self, i: Any) -> float:
        total = 0.0
        for j in range(self.values.shape[1]):
            total += np.float64(self.values[i, j]) ** 2
        return total

    def row_locate(self, i: Any) -> None:
        pass

    def row_prefetch(self, i: Any) -> None:
        row = self.values[i]
        per_line = 64 // row.itemsize
        for j in range(0, min(len(row) + per_line - 1, 16 * per_line), per_line):
            prefetch(row, j)

    def row_copy(self, i: Any, target: "DenseRows", j: Any) -> None:
        for k in range(self.values.shape[1]):
            target.values[j, k] = self.values[i, k]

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
        width = self.values.shape[1]
        for some in _tiles(scales, width):
            tile = self.values[some] * np.sqrt(scales[some])[:, None]
            out[:width, :width] += tile.T @ tile


def add_expanded_gram(rows: Rows, scales: Vector, out: Array) -> None:
    """Add Σ scaleᵢ·xᵢxᵢᵀ for rows of any layout, each extended by a 1, through dense tiles."""
    for some in _tiles(scales, len(out)):
        tile = np.zeros((len(some), len(out)))
        spread(rows, some, tile)
        tile[:, -1] = 1
        tile *= np.sqrt(scales[some])[:, None]
        out += tile.T @ tile


@kernel
def spread(rows: Rows, picks: Array, cells: Array) -> None:
    """Add the picked rows to those of a matrix."""
    for k in range(len(picks)):
        rows.row_add(np.uint64(picks[k]), 1.0, cells[k])


def _tiles(scales: Vector, width: int) -> Iterator[Array]:
    picks, height = np.flatnonzero(scales), max(_GRAM_TILE_CELLS // max(width, 1), width // 2)
    return (picks[start : start + height] for start in range(0, len(picks), height))
