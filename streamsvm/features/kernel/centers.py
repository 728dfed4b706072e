"""This module computes a kernel's values between any rows and the *centres*, which stay in memory.

The values are computed a tile at a time, from products of matrices. For dense centres the products
come from BLAS. Sparse centres are kept by column, so that a row meets only the centres that share a
feature with it.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy  # It imports scipy.sparse only at the first use, which a linear model never pays for.

from streamsvm.compiled import jit
from streamsvm.options import Kernel
from streamsvm.system.arrays import Array, Vector

Matrix = Any  # a 2-D array, or a scipy CSR array

_TILE_CELLS, _TILE_WIDTH = 2**16, 128  # A tile stays in the cache while it is worked on.
_DENSE_SHARE = 0.25  # From this share of non-zeros on, BLAS is quicker than the sparse product.
_LEAST_EXPONENT = -300.0  # Smaller kernel values add nothing, and slow every later product down.


def is_dense(rows: int, features: int, nonzeros: float) -> bool:
    return nonzeros >= _DENSE_SHARE * rows * features


def bytes_for(rows: int, features: int, nonzeros: float) -> int:
    """Return the memory that centres of this shape and sparsity will take."""
    cells = 8 * rows * features if is_dense(rows, features, nonzeros) else 24 * nonzeros
    return int(cells) + 16 * rows + 32 * features


def count_nonzeros(matrix: Matrix) -> int:
    return int(
        matrix.count_nonzero() if scipy.sparse.issparse(matrix) else np.count_nonzero(matrix)
    )


def in_best_form(matrix: Matrix) -> Matrix:
    """Return the matrix in float64, as dense or as CSR, whichever multiplies faster."""
    is_sparse = scipy.sparse.issparse(matrix)
    if is_dense(matrix.shape[0], matrix.shape[1], count_nonzeros(matrix)):
        return np.ascontiguousarray(matrix.toarray() if is_sparse else matrix, np.float64)
    return scipy.sparse.csr_array(matrix, dtype=np.float64)


def renumbered(matrix: Matrix, columns: Array, width: int) -> Matrix:
    """Return the matrix with its column j moved to `columns[j]`, or left out if that is −1."""
    matrix = scipy.sparse.csr_array(matrix)
    places = columns[matrix.indices]
    parts = np.where(places < 0, 0.0, matrix.data), places.clip(0), matrix.indptr.copy()
    moved = scipy.sparse.csr_array(parts, (matrix.shape[0], width))
    moved.sum_duplicates()
    return moved


class Centers:
    """These are the centres of an RBF or a polynomial kernel. An RBF kernel has no `degree`.

    The kernel sees each column less its mean, if there are any, and divided by its divisor. That
    happens here, so the centres and all other rows are passed in as they are stored.
    """

    def __init__(
        self,
        function: Kernel,
        rows: Matrix,
        divisors: Vector | None = None,
        means: Vector | None = None,
    ) -> None:
        self.function, self.divisors, self.features = function, divisors, int(rows.shape[1])
        self._metric = np.ones(self.features) if divisors is None else divisors**-2.0
        self._origin = np.zeros(self.features)
        self.means = self._taken = means
        self._left: Vector | None = None  # of the means, for the dot products to account for
        if means is not None and scipy.sparse.issparse(rows):
            # Only a column that is mostly filled can have a mean beyond its deviation.
            self._taken = means * (np.abs(means) > divisors)
            self._left = means - self._taken if function.degree else None  # Distances ignore it.
        self._set_rows(rows)
        rows = self._moved
        if self._by_column is not None:
            self._sqnorms = rows.power(2) @ self._metric + 2 * self._left_terms(rows)
            return
        if function.degree is None:  # Far from the origin, distances would lose digits.
            self._origin = rows.mean(axis=0)
        self._sqnorms = np.empty(self.count)
        for span in _spans(self.count, self._tile[0]):
            self._sqnorms[span] = np.einsum("ij,j", (rows[span] - self._origin) ** 2, self._metric)

    def _set_rows(self, rows: Matrix) -> None:
        self.rows, self.count = rows, int(rows.shape[0])
        self._moved = rows = self._less_means(rows)
        self._by_column = rows.tocsc() if scipy.sparse.issparse(rows) else None
        self._center_terms = self._left_terms(rows)
        if self._by_column is None:
            height = min(_TILE_CELLS // _TILE_WIDTH, max(4 * _TILE_CELLS // self.features, 16))
            self._tile, self.tile_step = (height, _TILE_WIDTH), _TILE_WIDTH
        else:
            self._tile, self.tile_step = (max(_TILE_CELLS // self.count, 1), self.count), 1

    def _less_means(self, X: Matrix) -> Matrix:
        """Return the rows less the means that are taken off them. Sparse rows stay sparse."""
        if self._taken is None:
            return X
        if not scipy.sparse.issparse(X):
            return X - self._taken
        ones = scipy.sparse.csr_array(np.ones((X.shape[0], 1)))
        return X - ones @ scipy.sparse.csr_array(self._taken[None])

    def _left_terms(self, X: Matrix) -> Any:
        """Return m·m/2 − x·m for the means m that are left. Two of these turn x·z into the rest."""
        if self._left is None:
            return 0.0
        scaled = self._left * self._metric
        return self._left @ scaled / 2 - X @ scaled

    @property
    def nbytes(self) -> int:
        cells = self.rows.nbytes if self._by_column is None else 24 * self._moved.nnz
        return (int(cells) + 16 * self.count + 32 * self.features) * (1 + (self.means is not None))

    @property
    def working_bytes(self) -> int:
        """The memory that a thread needs to compute a tile."""
        height, width = self._tile
        return 24 * height * (width + self.features * (self._by_column is None))

    @property
    def diagonal(self) -> Vector:
        """The kernel's value for each centre with itself."""
        gamma, degree, coef0 = self.function
        return np.ones(self.count) if degree is None else (gamma * self._sqnorms + coef0) ** degree

    @property
    def reach(self) -> float:
        """γ times the largest term of a dot product or squared distance. Rounding grows with it."""
        largest, offset = self._sqnorms.max(), self._origin**2 @ self._metric
        return float(self.function.gamma * (largest + np.sqrt(largest * offset)))

    def take(self, places: Array) -> "Centers":
        """Return the centres at these places."""
        if np.array_equal(places, np.arange(self.count)):
            return self
        subset = copy.copy(self)
        subset._set_rows(self.rows[places])
        subset._sqnorms = self._sqnorms[places]
        return subset

    def values(self, X: Matrix, out: Array | None = None) -> Array:
        """Return the kernel's value for each row of X and each centre.

        If `out` has fewer columns than there are centres, only the first centres are used.
        """
        out = np.empty((X.shape[0], self.count)) if out is None else out
        for rows, columns, tile in self.tiles(X, out.shape[1]):
            out[rows, columns] = tile
        return out

    def products(self, X: Matrix, coef: Array) -> Array:
        """Return `values(X) @ coef.T`, without holding all the values at once."""
        out = np.zeros((X.shape[0], len(coef)))
        for rows, columns, tile in self.tiles(X, self.count):
            out[rows] += tile @ coef[:, columns].T
        return out

    def tiles(self, X: Matrix, count: int) -> Iterator[tuple[slice, slice, Array]]:
        """Yield a range of X's rows, a range of the first `count` centres, and their kernel values.

        Each tile overwrites the one before it.
        """
        (gamma, degree, coef0), (height, width) = self.function, self._tile
        buffer = np.empty(min(height, X.shape[0]) * min(width, self.count))
        for rows in _spans(X.shape[0], height):
            scaled, row_terms = self._prepared(X[rows])
            for columns in _spans(count, width):
                tile = self._dots(scaled, columns, buffer)
                if degree is None:
                    _exponents(
                        tile, row_terms, self._sqnorms[columns.start :][: tile.shape[1]], gamma
                    )
                    np.exp(tile, out=tile)
                else:
                    if self._left is not None:
                        tile += row_terms[:, None] + self._center_terms
                    _powers(tile, gamma, float(coef0 or 0), degree, np.empty(tile.shape[1]))
                yield rows, columns, tile[:, : columns.stop - columns.start]

    def _prepared(self, X: Matrix) -> tuple[Matrix, Vector]:
        """Return the matrix to multiply the centres by, and each row's own term in the result."""
        if self._by_column is not None:
            X = self._less_means(scipy.sparse.csr_array(X, dtype=np.float64))
            if not X.has_canonical_format:  # `power` would sort indices that others share.
                (X := X.copy()).sum_duplicates()
            scaled = scipy.sparse.csr_array(
                (X.data * self._metric[X.indices], X.indices, X.indptr), X.shape
            )
            return scaled, X.power(2) @ self._metric if self._left is None else self._left_terms(X)
        X = self._less_means(X.toarray() if scipy.sparse.issparse(X) else X) - self._origin
        scaled = X * self._metric
        return scaled, np.einsum("ij,ij->i", scaled, X + 2 * self._origin)

    def _dots(self, scaled: Matrix, columns: slice, buffer: Vector) -> Array:
        height = scaled.shape[0]
        if (other := self._by_column) is None:
            centers = self._moved[columns.start : columns.start + _TILE_WIDTH]
            tile = buffer[: height * len(centers)].reshape(height, -1)
            np.matmul(scaled, centers.T, out=tile)
        else:
            tile = buffer[: height * self.count].reshape(height, -1)
            _sparse_dots(_compressed_arrays(scaled), _compressed_arrays(other), tile)
        return tile


def _spans(count: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _compressed_arrays(matrix: Matrix) -> tuple[Array, Array, Vector]:
    """Return the offsets, indices and values of a CSR or CSC matrix, the first two as unsigned."""
    unsigned = (array.view(f"u{array.itemsize}") for array in (matrix.indptr, matrix.indices))
    return next(unsigned), next(unsigned), matrix.data


@jit
def _sparse_dots(rows: Any, columns: Any, tile: Array) -> None:
    """Fill the tile with the dot products of rows in CSR form and centres in CSC form."""
    (row_starts, features, values), (column_starts, centers, others) = rows, columns
    tile[:] = 0
    for i in range(len(tile)):
        line = tile[i]
        for k in range(row_starts[i], row_starts[i + 1]):
            feature, value = np.int64(features[k]), values[k]
            for entry in range(column_starts[feature], column_starts[feature + 1]):
                line[centers[entry]] += value * others[entry]


@jit
def _exponents(dots: Array, row_terms: Vector, sqnorms: Vector, gamma: float) -> None:
    """Turn dot products into the RBF kernel's exponents, −γ·‖x − c‖², in place."""
    for i in range(len(dots)):
        line = dots[i]
        for j in range(len(sqnorms)):
            exponent = gamma * (2 * line[j] - row_terms[i] - sqnorms[j])
            line[j] = max(min(exponent, 0.0), _LEAST_EXPONENT)


@jit
def _powers(dots: Array, gamma: float, coef0: float, degree: int, bases: Vector) -> None:
    """Turn dot products into (γ·x·c + coef0)^degree, in place. `bases` is scratch space."""
    for i in range(len(dots)):
        line = dots[i]
        for j in range(len(line)):
            line[j] = bases[j] = gamma * line[j] + coef0
        for _ in range(degree - 1):
            for j in range(len(line)):
                line[j] *= bases[j]
