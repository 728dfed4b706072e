"""This reads pandas and polars data frames and Arrow tables, through what they have in common."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from streamsvm.readers.tables.cells import LEAST_ROWS, Cells, DictionaryColumn, RowBuilder
from streamsvm.readers.tables.diagnostics import sample_height
from streamsvm.readers.tables.roles import Heading
from streamsvm.system.arrays import Array


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "shape")


def names_of(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def rows_of(data: Any, span: slice) -> Any:
    """Return a range of rows by position, whatever the frame's index."""
    return getattr(data, "iloc", data)[span]


def is_numeric(frame: Any) -> bool:
    if any(map(_is_too_wide, getattr(frame, "dtypes", ()))):
        return False
    return bool(np.asarray(rows_of(frame, slice(2))).dtype.kind in "biuf")


def heading_of(frame: Any, source: str) -> Heading:
    names, top = names_of(frame), rows_of(frame, slice(LEAST_ROWS))

    def is_text(place: int) -> bool:
        cells = _column(top, place, names[place])
        return cells.dtype.kind in "OSU" and any(isinstance(cell, str | bytes) for cell in cells)

    def sample(places: Sequence[int]) -> list[Counter[Any]]:
        rows = rows_of(frame, slice(sample_height(len(places))))
        return [
            dictionary_encoded(_column(rows, place, names[place], True)).counts()
            for place in places
        ]

    return Heading(source, [str(name).strip() for name in names], is_text, sample=sample)


def parts_of(frame: Any, builder: RowBuilder) -> Iterator[Cells]:
    height = builder.part_height
    for start in range(0, frame.shape[0], height):
        part = rows_of(frame, slice(start, start + height))
        yield _cells(part, builder.used, builder.encoded)


def dictionary_encoded(column: Array) -> DictionaryColumn:
    if column.dtype.kind != "O":
        distinct, codes = np.unique(column, return_inverse=True)
        is_time = column.dtype.kind in "mM"
        return DictionaryColumn(codes, (distinct.astype(str) if is_time else distinct).tolist())
    codes_by_cell: dict[Any, int] = {}
    places = (
        codes_by_cell.setdefault(_plain(cell), len(codes_by_cell)) for cell in column.tolist()
    )
    return DictionaryColumn(np.fromiter(places, np.intp), list(codes_by_cell))


def _plain(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if cell is None or isinstance(cell, str | bytes | int | float):
        return cell
    return None if str(cell) in ("<NA>", "NaT") else str(cell)


def _is_too_wide(dtype: Any) -> bool:
    """Tell whether a type is one of the 128-bit integers of polars, which numpy lacks."""
    return not isinstance(dtype, np.dtype) and str(dtype).endswith("Int128")


def _column(frame: Any, place: int, name: Any, is_exact: bool = False) -> Array:
    """Return a column as a numpy array.

    Unless `is_exact` is set, integers beside an empty cell become floats, which may round them.
    """
    is_pandas = hasattr(type(frame), "iloc")
    column = frame.iloc[:, place] if is_pandas else frame[name]
    # Arrow's `to_numpy` would fill in the empty cells of a dictionary column.
    if is_arrow := hasattr(column, "to_pylist"):
        column = column.cast(column.type.value_type) if hasattr(column.type, "ordered") else column
    elif not is_pandas and _is_too_wide(column.dtype):
        return np.fromiter(column.to_list(), object, len(column))
    cells = np.asarray(column.to_numpy(zero_copy_only=False) if is_arrow else column)
    if is_exact and cells.ndim == 1 and cells.dtype.kind == "f" and (abs(cells) >= 2**53).any():
        return np.fromiter(column.to_pylist() if is_arrow else column.to_list(), object, len(cells))
    return cells if cells.ndim == 1 else np.fromiter(cells, object, len(cells))


def _cells(frame: Any, places: list[int], encoded: Collection[int]) -> Cells:
    numbers, dictionaries, names = {}, {}, names_of(frame)
    for place in places:
        column = _column(frame, place, names[place], is_exact=place in encoded)
        if column.dtype.kind in "biuf" and place not in encoded:
            numbers[place] = column
        else:
            dictionaries[place] = dictionary_encoded(column)
    dtype = np.result_type(np.float32, *{column.dtype for column in numbers.values()})
    matrix = np.empty((frame.shape[0], len(numbers)), min(dtype, np.dtype(np.float64)))
    for k, column in enumerate(numbers.values()):
        matrix[:, k] = column
    return Cells(matrix, list(numbers), dictionaries)
