"""Results with named columns are written as text under a header, or as Parquet.

They come as pyarrow's tables, a bounded number of rows at a time. pyarrow also spells and joins the
cells, so Python sees only those that have to be escaped.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from streamsvm.readers.kept import Table, texts
from streamsvm.reporting.errors import InputError
from streamsvm.reporting.plain_text import printable
from streamsvm.system.resources import MB

_GROUP_BYTES = 4 * MB
_MAY_NEED_ESCAPES = r'^\s*[=+\-@]|[^ -~]|[,;"]'
_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"\s*[-+][\d.,]+([eE][-+]?\d+)?\s*")


def write_text(tables: Iterable[Table], file: BinaryIO, delimiter: str | None) -> int:
    """Write a header and the rows, and return their number.

    With a delimiter, the file is one that spreadsheets open. Without, it is plain text with tabs.
    """
    rows, is_first = 0, True
    for table in tables:
        if is_first:
            file.write(_lines([texts([name]) for name in table.column_names], delimiter))
        if len(table):
            file.write(_lines([it.combine_chunks() for it in table.columns], delimiter))
        rows, is_first = rows + len(table), False
    return rows


def as_text(column: Any) -> Any:
    """Return a column as strings."""
    with suppress(pa.ArrowException):  # Lists, records and bytes that are no UTF-8 have no cast.
        return column.cast(pa.string())
    return texts(str(it) if isinstance(it, list) else it for it in column.to_pylist())


def _lines(columns: list[Any], delimiter: str | None) -> Any:
    cells = [_cells(column, bool(delimiter)).fill_null("") for column in columns]
    cells[-1] = compute.binary_join_element_wise(cells[-1], "", "\n")
    lines = compute.binary_join_element_wise(*cells, delimiter or "\t")
    _, offsets, text = lines.buffers()
    return text[: int(np.frombuffer(offsets, np.int32)[len(lines)])]


def _cells(column: Any, is_spreadsheet: bool) -> Any:
    if pa.types.is_dictionary(column.type):
        return _cells(column.dictionary, is_spreadsheet).take(column.indices)
    cells = as_text(column)
    if pa.types.is_primitive(column.type):
        return cells
    is_odd = compute.match_substring_regex(cells, _MAY_NEED_ESCAPES).fill_null(False)
    escaped = map(_for_spreadsheet if is_spreadsheet else printable, cells.filter(is_odd).tolist())
    return compute.replace_with_mask(cells, is_odd, texts(escaped))


def _for_spreadsheet(text: str) -> str:
    """Change a cell only where a program would run it. Quotes keep its line breaks and tabs."""
    text = re.sub("[^\n\t]+", lambda run: printable(run[0]), text)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if re.search('[,;"\n\t]', text) else text


def write_parquet(tables: Iterable[Table], file: BinaryIO, metadata: Mapping[bytes, str]) -> int:
    """Write the rows in groups of a bounded size, and return their number."""
    rows, writer = 0, None
    with ExitStack() as stack:
        for group in map(pa.concat_tables, _groups(_alike(tables))):
            if writer is None:
                schema = group.schema.with_metadata(metadata)
                writer = stack.enter_context(parquet.ParquetWriter(file, schema))
            writer.write_table(group)
            rows += len(group)
    return rows


def _alike(tables: Iterable[Table]) -> Iterator[Table]:
    """Give all tables the columns of the first, since the files of an input may differ in type."""
    schema = None
    for table in tables:
        schema = schema or table.schema
        if table.schema.equals(schema):
            yield table
            continue
        for field, column in zip(schema, table.columns, strict=True):
            if not _fits(column, field.type):
                raise InputError(
                    f"The column {field.name!r} is {field.type} at first and {column.type} later, "
                    "but Parquet has one type for a column. Write the predictions as .csv instead."
                )
        yield table.rename_columns(schema.names).cast(schema)


def _fits(column: Any, kind: Any) -> bool:
    """Tell whether a column survives a cast, as the text 007 would not survive one to numbers."""
    with suppress(pa.ArrowException):
        return bool(column.type == kind or column.cast(kind).cast(column.type).equals(column))
    return False


def _groups(tables: Iterable[Table]) -> Iterator[list[Table]]:
    group, size = [], 0
    for table in tables:
        group.append(table)
        if (size := size + max(table.nbytes, 2**11)) >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
