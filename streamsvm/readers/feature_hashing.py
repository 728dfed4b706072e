"""The hashing trick maps features to columns. `formats/model.md` specifies keys and columns."""

from collections.abc import Iterable

import numpy as np
import xxhash

from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit, mix
from streamsvm.options import ValueType
from streamsvm.readers.batch import FLOAT32_MAX, Batch, beyond, largest_value
from streamsvm.readers.columns import Columns
from streamsvm.reporting.errors import InputError
from streamsvm.system.arrays import Array


def keys_of_texts(texts: Iterable[str], seed: int = 0) -> Array:
    """Return the keys of column names, or of a column's categories if `seed` is its key."""
    hashes = (xxhash.xxh3_64_intdigest(text.encode(errors="replace"), seed) for text in texts)
    return np.fromiter(hashes, np.uint64)


def keys_of_columns(columns: Columns, count: int) -> Array:
    if columns.names:
        return keys_of_texts(columns.names)
    return np.arange(columns.first_key, columns.first_key + count, dtype=np.uint64)


def columns_of(keys: Array, bits: int) -> Array:
    """Return the column, out of 2^bits, that each key is hashed to."""
    columns = np.empty(len(keys), np.int32)
    _spread(keys, 64 - bits, columns)
    return columns


def hashed(rows: SparseRows, labels: Array, bits: int, dtype: ValueType) -> Batch:
    """Hash rows whose indices are keys into 2^bits columns, adding the values that collide."""
    from scipy import sparse  # This import is slow, and unhashed text does not need it.

    parts = rows.values.astype(np.float64), columns_of(rows.indices, bits), rows.indptr.astype(int)
    matrix = sparse.csr_array(tuple(parts), (rows.size(), 2**bits))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if np.abs(matrix.data).max(initial=0) > largest_value(dtype):
        raise InputError(f"A sum of hashed values {beyond(largest_value(dtype))}.")
    indptr, indices = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32)
    sums = matrix.data
    if rows.values.dtype == np.float32 and np.abs(sums).max(initial=0) <= FLOAT32_MAX:
        sums = singles if ((singles := sums.astype(np.float32)) == sums).all() else sums
    return Batch(SparseRows(indptr, indices, sums), labels, 0, 2**bits - 1).narrowed(dtype)


def unnamed_for_hashing(source: str) -> InputError:
    return InputError(
        f"The model hashes columns by their names, but {source} has none. "
        "Give the data as a table with the training data's header."
    )


@jit
def _spread(keys: Array, shift: int, columns: Array) -> None:
    for k in range(np.uint64(len(keys))):
        columns[k] = mix(0, keys[k]) >> np.uint64(shift)
