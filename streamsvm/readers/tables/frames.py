"""This reads pandas and polars data frames and Arrow tables, through what they have in common."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from streamsvm.blocks.halves import is_half
from streamsvm.readers.label_lists import LISTS
from streamsvm.readers.tables.cell_parser import is_empty
from streamsvm.readers.tables.cells import LEAST_ROWS, Cells, DictionaryColumn, RowBuilder
from streamsvm.readers.tables.diagnostics import sample_height
from streamsvm.readers.tables.heading import Heading
from streamsvm.readers.tables.vectors import NULL, UNREADABLE, Vectors, commonest_length
from streamsvm.system.arrays import Array


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "shape")


def names_of(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def rows_of(data: Any, span: slice) -> Any:
    """Return a range of rows by position, whatever the frame's index."""
    return getattr(data, "iloc", data)[span]


def is_numeric(frame: Any) -> bool:
    frame = frame._meta if hasattr(type(frame), "__dask_graph__") else frame  # It has the types.
    if any(map(_is_too_wide, getattr(frame, "dtypes", ()))) or _categories(frame):
        return False
    top, names = rows_of(frame, slice(2)), names_of(frame)
    if not hasattr(type(frame), "iloc") and _column(top, 0, names[0]).dtype.hasobject:
        return False  # numpy would take a lone column of vectors for a matrix.
    return bool(np.asarray(top).dtype.kind in "biuf")


def heading_of(frame: Any, source: str) -> Heading:
    names, top = names_of(frame), rows_of(frame, slice(LEAST_ROWS))

    def is_text(place: int) -> bool:
        cells = _column(top, place, names[place])
        return cells.dtype.kind in "OSU" and any(isinstance(cell, str | bytes) for cell in cells)

    def is_blank(place: int) -> bool:
        cells = _column(top, place, names[place])
        return cells.dtype.kind == "O" and all(is_empty(plain_cell(cell)) for cell in cells)

    def sample(places: Sequence[int]) -> list[Counter[Any]]:
        rows = rows_of(frame, slice(sample_height(len(places))))
        return [
            dictionary_encoded(_column(rows, place, names[place], True)).counts()
            for place in places
        ]

    def vector_length(place: int) -> int | None:
        for start in range(0, frame.shape[0], LEAST_ROWS):
            part = rows_of(frame, slice(start, start + LEAST_ROWS)) if start else top
            if not (cells := _column(part, place, names[place])).dtype.hasobject:
                break
            if ((lengths := _lists(cells)[0]) != NULL).any():
                return commonest_length([lengths]) or None
        return None

    titles = [str(name).strip() for name in names]
    return Heading(
        source,
        titles,
        is_text,
        sample=sample,
        vector_length=vector_length,
        categories=_categories(frame),
        is_blank=is_blank,
    )


def parts_of(frame: Any, builder: RowBuilder) -> Iterator[Cells]:
    height = builder.part_height
    for start in range(0, frame.shape[0], height):
        part = rows_of(frame, slice(start, start + height))
        yield cells_of(part, builder)


def dictionary_encoded(column: Array) -> DictionaryColumn:
    if column.dtype.kind != "O":
        distinct, codes = np.unique(column, return_inverse=True)
        is_time = column.dtype.kind in "mM"
        return DictionaryColumn(codes, (distinct.astype(str) if is_time else distinct).tolist())
    codes_by_cell: dict[Any, int] = {}
    places = (
        codes_by_cell.setdefault(plain_cell(cell), len(codes_by_cell)) for cell in column.tolist()
    )
    return DictionaryColumn(np.fromiter(places, np.intp), list(codes_by_cell))


def plain_cell(cell: Any) -> Any:
    """Return a cell as None, a number, text, or a tuple of those."""
    cell = cell.tolist() if isinstance(cell, np.generic | np.ndarray) else cell
    if isinstance(cell, LISTS):
        return tuple(map(plain_cell, cell))
    if cell is None or isinstance(cell, str | bytes | int | float):
        return cell
    return None if str(cell) in ("<NA>", "NaT") else str(cell)


def _categories(frame: Any) -> set[int]:
    """Return the columns that are typed as categories, other than those of dates."""
    kinds = (
        frame.schema.types if hasattr(type(frame), "column_names") else getattr(frame, "dtypes", ())
    )
    return {
        place
        for place, kind in enumerate(kinds)
        if not isinstance(kind, np.dtype)
        and re.match(r"(?i)categor|enum|dictionary<values=(?!time|date)", str(kind))
        and getattr(getattr(kind, "categories", None), "inferred_type", "") != "datetime64"
    }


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


def _lists(cells: Array) -> tuple[Array, list[Array]]:
    """Return the length of each cell, as `Vectors` has them, and the cells that are vectors."""
    lengths, vectors = np.full(len(cells), UNREADABLE), []
    for row, cell in enumerate(cells.tolist()):
        if isinstance(cell, list | tuple):
            with suppress(ValueError):  # Lists within it may differ in length.
                cell = np.array(
                    [np.nan if x is None else x for x in cell] if None in cell else cell
                )
        if isinstance(cell, np.ndarray):
            if cell.ndim == 1 and cell.dtype.kind in "biuf":
                lengths[row] = len(cell)
                vectors.append(cell)
        elif (plain := plain_cell(cell)) is None or plain != plain:
            lengths[row] = NULL
    return lengths, vectors


def cells_of(frame: Any, builder: RowBuilder) -> Cells:
    numbers, dictionaries, names = {}, {}, names_of(frame)
    vectors, halves, encoded = {}, set(), builder.encoded
    for place in builder.used:
        column = _column(frame, place, names[place], is_exact=place in encoded)
        if span := builder.roles.vectors.get(place):
            lengths, found = _lists(column)
            column = np.concatenate(found or [np.zeros(0, np.float16)])
            vectors[place] = Vectors.of(column, lengths, len(span))
        elif column.dtype.kind in "biuf" and place not in encoded:
            numbers[place] = column
        else:
            dictionaries[place] = dictionary_encoded(column)
        if is_half(column.dtype):
            halves.add(place)
    dtype = np.result_type(np.float32, *{column.dtype for column in numbers.values()})
    matrix = np.empty((frame.shape[0], len(numbers)), min(dtype, np.dtype(np.float64)))
    for k, column in enumerate(numbers.values()):
        matrix[:, k] = column
    return Cells(matrix, list(numbers), dictionaries, vectors, halves)
