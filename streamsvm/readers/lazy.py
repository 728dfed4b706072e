"""dask's arrays and data frames, and arrays on disk, as batches that fit in memory.

They are known by their attributes, so that nothing here imports their libraries.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.readers.tables.frames import is_frame
from streamsvm.reporting.errors import InputError

_LEAST_BYTES = 2**23


def loaded(item: Sequence[Any], spare_bytes: int) -> Iterator[Sequence[Any]]:
    """The parts of (X, y) or (X, y, weights). One that is in memory is its own only part."""
    X, *columns = item
    if is_frame(X) and _is_dask(X):
        yield from _partitions(item)
    elif _is_lazy_array(X) and X.ndim == 2:
        X, *columns = (_sliceable(array) for array in item)
        for array in columns:
            if array is not None and array.shape != X.shape[:1]:
                raise InputError(
                    f"X has {X.shape[0]} rows, but y or the weights have {array.shape}."
                )
        for span in _spans(X, max(spare_bytes // 4, _LEAST_BYTES)):
            yield [None if array is None else _computed(array[span]) for array in (X, *columns)]
    else:
        yield item


def _is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def _is_lazy_array(data: Any) -> bool:
    return not is_frame(data) and all(hasattr(data, name) for name in ("chunks", "ndim", "dtype"))


def _computed(data: Any) -> Any:
    return data.compute() if _is_dask(data) else data


def _partitions(item: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """y and the weights are loaded whole, since their partitions need not be those of X."""
    X, start = item[0], 0
    columns = [None if part is None else np.asanyarray(_computed(part)) for part in item[1:]]
    for k in range(X.npartitions):
        frame = X.partitions[k].compute()
        stop = start + len(frame) if k + 1 < X.npartitions else None  # Any surplus then shows.
        yield [frame, *(None if column is None else column[start:stop] for column in columns)]
        start += len(frame)


def _sliceable(array: Any) -> Any:
    if array is None or not _is_lazy_array(array):
        return None if array is None else np.asanyarray(array)
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def _spans(X: Any, most_bytes: int) -> Iterator[slice]:
    """dask computes a whole chunk for any slice of it, so a span is one chunk if that fits."""
    is_sparse = sparse.issparse(getattr(X, "_meta", None))
    height = X.shape[0] if is_sparse else most_bytes // max(X.shape[1] * X.dtype.itemsize, 1)
    heights = X.chunks[0] if _is_dask(X) and X.chunks else X.shape[:1]
    for start, stop in pairwise(accumulate(heights, initial=0)):
        for first in range(start, stop, max(height, 1)):
            yield slice(first, min(first + max(height, 1), stop))
