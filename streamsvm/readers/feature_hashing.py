"""The hashing trick. `formats/model.md` specifies the keys and their columns."""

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
    """Those of column names, or with a column's key for the seed, those of its categories."""
    hashes = (xxhash.xxh3_64_intdigest(text.encode(errors="replace"), seed) for text in texts)
    return np.fromiter(hashes, np.uint64)


def keys_of_columns(columns: Columns, count: int) -> Array:
    if columns.names:
        return keys_of_texts(columns.names)
    return np.arange(columns.first_key, columns.first_key + count, dtype=np.uint64)


def columns_of(keys: Array, bits: int) -> Array:
    columns = np.empty(len(keys), np.int32)
    _spread(keys, 64 - bits, columns)
    return columns


def hashed(rows: SparseRows, labels: Array, bits: int, dtype: ValueType) -> Batch:
    """Rows whose indices are keys, in 2^bits columns. Values that meet in one are added."""
    from scipy import sparse  # This is slow, and plain text does not need it.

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
