"""This takes the cells out of pyarrow's record batches.

Arrays reach numpy as tensors or through DLPack, since `to_numpy` would import pandas.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streamsvm.readers.tables.cells import Cells, DictionaryColumn
from streamsvm.readers.tables.memo import PackedCells
from streamsvm.readers.tables.vectors import NULL, Vectors
from streamsvm.system.arrays import Array
from streamsvm.system.resources import MB

ARROW_BYTES = 70 * MB  # the memory that pyarrow's libraries take


def is_text(kind: Any) -> bool:
    cells = kind.value_type if pa.types.is_dictionary(kind) else kind
    return str(cells).removeprefix("large_").startswith(("string", "binary"))


def _is_number(kind: Any) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    )


def _item_type(kind: Any) -> Any:
    """Return the type of a list's items, or None for any other type."""
    kind = getattr(kind, "storage_type", kind)  # A tensor is an extension of a list.
    return kind.value_type if "list" in str(kind).partition("<")[0] else None


def is_vector(kind: Any) -> bool:
    return (items := _item_type(kind)) is not None and _is_number(items)


def lengths(column: Any) -> Array:
    """Return the length of each list of a column, or NULL."""
    found = getattr(column, "storage", column).value_lengths()
    return np.nan_to_num(_matrix_of([found.cast(pa.float64())])[:, 0], nan=NULL).astype(np.int64)


def cells_of(
    batch: Any,
    places: Sequence[int],
    encoded: Collection[int],
    vectors: Mapping[int, range] | None = None,
) -> Cells:
    """Return the cells of a record batch, whose columns have these `places` in the table.

    The columns in `encoded` are dictionary-encoded even if they hold numbers. `vectors` is as in
    `Roles`.
    """
    numbers, dictionaries, of_vectors, halves = {}, {}, {}, set()
    for place, column in zip(places, batch.columns, strict=True):
        items = _item_type(column.type)
        if pa.types.is_float16(column.type if items is None else items):
            halves.add(place)
        if vectors and place in vectors:
            of_vectors[place] = _as_vectors(column, len(vectors[place]))
        elif items is not None and place in encoded:
            dictionaries[place] = _as_lists(column)
        elif place not in encoded and (found := _as_numbers(column)) is not None:
            numbers[place] = found
        else:
            dictionaries[place] = dictionary_encoded(column)
    matrix = _matrix_of(list(numbers.values())) if numbers else np.zeros((batch.num_rows, 0))
    return Cells(matrix, list(numbers), dictionaries, of_vectors, halves)


def _matrix_of(columns: list[Any]) -> Array:
    joined = pa.RecordBatch.from_arrays(columns, [""] * len(columns))
    matrix: Array = joined.to_tensor(null_to_nan=True).to_numpy()
    return matrix


def _as_vectors(column: Any, length: int) -> Vectors:
    values = getattr(column, "storage", column).flatten()
    if pa.types.is_floating(values.type) and not values.null_count:
        return Vectors.of(np.from_dlpack(values), lengths(column), length)
    return Vectors.of(_matrix_of([_as_numbers(values)])[:, 0], lengths(column), length)


def _as_lists(column: Any) -> DictionaryColumn:
    """Return a column of lists as tuples, converting each distinct item only once."""
    codes, distinct = dictionary_encoded(getattr(column, "storage", column).flatten())
    items = [distinct[code] for code in codes.tolist()]
    edges = np.cumsum([0, *lengths(column).clip(0).tolist()]).tolist()
    cells = [tuple(items[start:stop]) for start, stop in pairwise(edges)]
    return DictionaryColumn(np.arange(len(cells)), cells)


def dictionary_encoded(column: Any) -> DictionaryColumn:
    if not pa.types.is_dictionary(column.type):
        try:
            column = column.dictionary_encode(null_encoding="encode")
        except pa.ArrowNotImplementedError:  # Lists and records can be neither features nor labels.
            return DictionaryColumn(np.zeros(len(column), np.intp), [column.type])
    codes, distinct = column.indices, column.dictionary
    if codes.null_count or len(distinct) > len(codes):  # Decoding would copy each long cell.
        used = codes.dictionary_encode(null_encoding="encode")
        codes, distinct = used.indices, distinct.take(used.dictionary)
    if pa.types.is_temporal(distinct.type):
        distinct = distinct.cast(pa.string())
    is_packed = (
        len(distinct) and distinct.type in (pa.string(), pa.binary()) and not distinct.null_count
    )
    cells = PackedCells(distinct) if is_packed else distinct.to_pylist()
    return DictionaryColumn(np.from_dlpack(codes).astype(np.intp), cells)


def _as_numbers(column: Any) -> Any:
    """Return the column as floats, or None if Python has to look at its cells."""
    kind = column.type
    if kind in (pa.float64(), pa.float32()):
        return column
    if _is_number(kind):
        return column.cast(pa.float32() if kind.bit_width <= 16 else pa.float64(), safe=False)
    if pa.types.is_decimal(kind) or kind == pa.string():
        with suppress(pa.ArrowInvalid):  # The direct cast of a decimal does not round correctly.
            return column.cast(pa.string()).cast(pa.float64())
    return None
