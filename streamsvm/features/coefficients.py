"""A model's coefficients are a matrix with a row for each output: an array, or a scipy CSR array.

The functions here take both. None but `dense` needs more memory for a sparse matrix than its
non-zeros and one row.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy

from streamsvm.system.arrays import Array, Vector

Coefficients = Any  # scipy has no types.

ARRAYS = "coef", "coef_indices", "coef_indptr", "coef_shape"  # their names in a model's file
_FULL = 2  # Rows count as dense if one cell in so many is not 0.


def is_sparse(coef: Coefficients) -> bool:
    return not isinstance(coef, np.ndarray)  # scipy.sparse is slow to import, and seldom needed.


def values_of(coef: Coefficients) -> Array:
    """Return the numbers that are stored, which include all that are not 0."""
    values: Array = coef.data if is_sparse(coef) else coef
    return values


def bytes_of(coef: Coefficients) -> int:
    return sum(array.nbytes for array in to_arrays(coef).values())


def dense(coef: Coefficients) -> Array:
    array: Array = coef.toarray() if is_sparse(coef) else coef
    return array


def rows_of(coef: Coefficients) -> Iterator[Vector]:
    """Yield the coefficients of one output after another, each as a dense vector."""
    return (dense(coef[k : k + 1])[0] for k in range(coef.shape[0]))


def by_feature(
    coef: Coefficients, features: int, places: slice | Array, columns: slice | Array = slice(None)
) -> Coefficients:
    """Return the matrix that rows of so many features are multiplied by, as sparse as `coef`.

    Its rows at `places` are these `columns` of `coef`, and the others are 0.
    """
    if not is_sparse(coef):
        matrix = np.zeros((features, len(coef)))
        for own, row in zip(matrix.T, coef, strict=True):
            own[places] = row[columns]
        return matrix
    picked = coef.T.tocsr()
    picked = picked if _is_everything(columns) else picked[columns]
    if not isinstance(places, slice):
        order = np.argsort(places)
        picked, places = picked[order], places[order]
    indptr = np.zeros(features + 1, picked.indptr.dtype)
    indptr[1:][places] = np.diff(picked.indptr)
    parts = picked.data, picked.indices, np.cumsum(indptr, out=indptr)
    return scipy.sparse.csr_array(parts, (features, coef.shape[0]))


def by_feature_bytes(coef: Coefficients, features: int) -> int:
    """Return the most memory that `by_feature` takes."""
    if not is_sparse(coef):
        return 8 * features * (len(coef) + 1)
    return int(3 * bytes_of(coef) + 4 * coef.indptr.itemsize * max(features, coef.shape[1]))


def product(rows: Any, matrix: Coefficients) -> Array:
    """Multiply dense or sparse rows by a matrix from `by_feature`.

    Rows that are sparse only in form are made dense, since BLAS is many times quicker.
    """
    is_full = is_sparse(rows) and _FULL * rows.nnz >= rows.shape[0] * rows.shape[1]
    return dense((rows.toarray() if is_full and not is_sparse(matrix) else rows) @ matrix)


def _is_everything(columns: slice | Array) -> bool:
    return isinstance(columns, slice) and columns == slice(None)


def to_arrays(coef: Coefficients) -> dict[str, Array]:
    if not is_sparse(coef):
        return {"coef": coef}
    parts = coef.data, coef.indices, coef.indptr, np.array(coef.shape)
    return dict(zip(ARRAYS, parts, strict=True))


def from_arrays(arrays: Mapping[str, Array]) -> Coefficients:
    """Undo `to_arrays`. Raise ValueError or LookupError if the arrays make no matrix."""
    if "coef_shape" not in arrays:
        return arrays["coef"]
    values, indices, indptr, shape = (arrays[name] for name in ARRAYS)
    if not all(it.dtype.kind == "i" for it in (indices, indptr, shape)):
        raise ValueError("the indices are no integers")
    coef = scipy.sparse.csr_array((values, indices, indptr), tuple(shape.tolist()))
    if len(values) != coef.nnz or (np.diff(indptr) < 0).any():
        raise ValueError("the offsets do not suit the values")
    coef.check_format()  # Products check no bounds.
    coef.sum_duplicates()
    return coef
