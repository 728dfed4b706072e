"""This takes the cells out of pyarrow's record batches.

Arrays reach numpy as tensors or through DLPack, since `to_numpy` would import pandas.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from streamsvm.readers.tables.cells import Cells, DictionaryColumn
from streamsvm.system.resources import MB

ARROW_BYTES = 70 * MB  # the memory that pyarrow's libraries take


def is_text(kind: Any) -> bool:
    cells = kind.value_type if pa.types.is_dictionary(kind) else kind
    return str(cells).removeprefix("large_").startswith(("string", "binary"))


def _is_number(kind: Any) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    )


def cells_of(batch: Any, places: Sequence[int], encoded: Collection[int]) -> Cells:
    """Return the cells of a record batch, whose columns have these `places` in the table.

    The columns in `encoded` are dictionary-encoded even if they hold numbers.
    """
    numbers, dictionaries = {}, {}
    for place, column in zip(places, batch.columns, strict=True):
        if place not in encoded and (found := _as_numbers(column)) is not None:
            numbers[place] = found
        else:
            dictionaries[place] = dictionary_encoded(column)
    if not numbers:
        return Cells(np.zeros((batch.num_rows, 0)), [], dictionaries)
    joined = pa.RecordBatch.from_arrays(list(numbers.values()), [""] * len(numbers))
    return Cells(joined.to_tensor(null_to_nan=True).to_numpy(), list(numbers), dictionaries)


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
    return DictionaryColumn(np.from_dlpack(codes).astype(np.intp), distinct.to_pylist())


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
