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
# A larger model is sparse in memory, if it has an L1 penalty or is pruned. A smaller one is an
# array, which is easier to use and no slower to score, however its file keeps it.
MOST_DENSE_WEIGHTS = 2**22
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


def count_nonzero(coef: Coefficients) -> int:
    """Count the non-zero weights.

    A CSR array stores no zeros. Its values are not read, since they may be mapped from disk.
    """
    return int(coef.nnz if is_sparse(coef) else np.count_nonzero(coef))


def in_memory_form(coef: Coefficients) -> Coefficients:
    """Return coefficients that are mostly 0 as an array if they are few, or else as a CSR array."""
    if coef.shape[0] * coef.shape[1] <= MOST_DENSE_WEIGHTS:
        return dense(coef)
    return coef if is_sparse(coef) else scipy.sparse.csr_array(coef)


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
    if not (isinstance(places, slice) and isinstance(columns, slice)):
        order = np.argsort(places := np.arange(features)[places])
        places, picked = places[order], picked[np.arange(coef.shape[1])[columns][order]]
        columns = slice(None)
    first, last, _ = columns.indices(picked.shape[0])  # A range of rows needs no copy.
    edges = picked.indptr[first : last + 1]
    indptr, kept = np.zeros(features + 1, edges.dtype), slice(edges[0], edges[-1])
    indptr[1:][places] = np.diff(edges)
    parts = picked.data[kept], picked.indices[kept], np.cumsum(indptr, out=indptr)
    return scipy.sparse.csr_array(parts, (features, coef.shape[0]))


def by_feature_bytes(coef: Coefficients, features: int, is_in_order: bool = False) -> int:
    """Return the most memory that `by_feature` takes, which is less if it is given two slices."""
    outputs, width = coef.shape
    if not is_sparse(coef):
        return int(8 * features * (outputs + (not is_in_order)))
    # Several features may hash to one column, and each then has a copy of its coefficients.
    copies, numbers = (1, 3) if is_in_order else (1 + max(features / max(width, 1), 1), 12)
    return int(copies * bytes_of(coef) + numbers * coef.indptr.itemsize * max(features, width))


def product(rows: Any, matrix: Coefficients) -> Array:
    """Multiply dense or sparse rows by a matrix from `by_feature`.

    Rows that are sparse only in form are made dense, since BLAS is many times quicker.
    """
    is_full = is_sparse(rows) and _FULL * rows.nnz >= rows.shape[0] * rows.shape[1]
    return dense((rows.toarray() if is_full and not is_sparse(matrix) else rows) @ matrix)


def to_arrays(coef: Coefficients, omits_zeros: bool = False) -> dict[str, Array]:
    """Return the arrays of a model's file, which with `omits_zeros` are always those of CSR."""
    if is_sparse(coef):
        parts = coef.data, coef.indices, coef.indptr
    elif omits_zeros:
        rows, columns = np.nonzero(coef)
        offsets = np.searchsorted(rows, np.arange(len(coef) + 1))
        index_type = np.int32 if coef.size < 2**31 else np.int64
        parts = coef[rows, columns], columns.astype(index_type), offsets.astype(index_type)
    else:
        return {"coef": coef}
    return dict(zip(ARRAYS, (*parts, np.array(coef.shape)), strict=True))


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
