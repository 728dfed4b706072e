"""`predict --keep` has a reader copy some of its input's columns into each batch.

The copies are a pyarrow table. Cells of text formats stay text as they were written, and those of
typed formats keep their types. They are taken from the very rows that make the batch, so they
cannot fall out of step with it, and an input is still read only once.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import csv

from streamsvm.options import Column
from streamsvm.readers.columns import find_column, split_lists
from streamsvm.readers.tables import frames
from streamsvm.readers.tables.cells import DictionaryColumn
from streamsvm.readers.tables.csv_records import Grammar
from streamsvm.readers.tables.heading import Heading
from streamsvm.reporting.errors import UsageError, quote

Table = Any  # pyarrow has no types.
ObsColumn = Callable[[slice], DictionaryColumn]

_FLAG = "--keep"
_SEQUENCE_NAMES = "name", "id"
_OBS_NAMES = "obs_names", "name", "index"
_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


class Keeper:
    """This copies the kept columns from the parts of one table."""

    def __init__(self, heading: Heading, keep: Sequence[Column]) -> None:
        places = [heading.find(column, _FLAG) for column in split_lists(keep, heading.names)]
        self._names = {place: heading.names[place] or f"column {place + 1}" for place in places}
        self._constants, self._width = heading.constants, len(heading.names)
        self.places = [place for place in self._names if place not in heading.constants]

    def of_arrays(self, arrays: Mapping[int, Any], rows: int) -> Table:
        """Make the table, given at least the columns at `places`. The others are in folders."""
        columns = [
            pa.repeat(self._constants[k], rows) if k in self._constants else _plain(arrays[k])
            for k in self._names
        ]
        return pa.table(columns, list(self._names.values()))

    def of_csv(self, text: bytes, records: list[bytes], grammar: Grammar) -> Table:
        """Copy from `records` if there are any, or else from text that has a row on each line."""
        if records or not self.places:
            rows = [[row[k] for k in self.places] for row in map(grammar.padded_cells, records)]
            columns = list(map(texts, zip(*rows, strict=True)))
        else:
            names = list(map(str, range(self._width - len(self._constants))))
            types = {names[place]: pa.string() for place in self.places}
            columns = csv.read_csv(
                pa.BufferReader(text),
                csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
                csv.ParseOptions(delimiter=grammar.delimiter),
                csv.ConvertOptions(column_types=types, include_columns=list(types)),
            ).columns
        count = len(records) or text.count(b"\n")
        return self.of_arrays(dict(zip(self.places, columns, strict=True)), count)

    def of_json(self, text: bytes, numbers: Iterable[int], keys: Sequence[Sequence[str]]) -> Table:
        """Copy from the lines with these numbers. `keys` has the path to each column's value."""
        lines = text.decode(errors="replace").split("\n")
        cells = [_json_cells(lines[k], [keys[place] for place in self.places]) for k in numbers]
        columns = map(texts, zip(*cells, strict=True))
        return self.of_arrays(dict(zip(self.places, columns, strict=True)), len(cells))


def of_frame(frame: Any, span: slice, keep: Sequence[Column]) -> Table:
    """Copy a range of rows from a data frame."""
    if not frames.is_frame(frame):
        raise UsageError(f"{_FLAG} copies the columns of a data frame, but X is none.")
    names, part = frames.names_of(frame), frames.rows_of(frame, span)
    heading = Heading("the data frame", [str(name).strip() for name in names], lambda _: False)
    keeper, is_pandas = Keeper(heading, keep), hasattr(type(part), "iloc")
    arrays = {k: _array(part.iloc[:, k] if is_pandas else part[names[k]]) for k in keeper.places}
    return keeper.of_arrays(arrays, part.shape[0])


def of_obs(
    keep: Sequence[Column],
    names: list[str],
    column: Callable[[str], ObsColumn],
    index: tuple[str, ObsColumn],
    source: str,
) -> Callable[[slice], Table]:
    """Return a function that copies a range of rows from an AnnData's `obs` and its index."""
    readers = {}
    for given in split_lists(keep, names):
        if given in (index[0], *_OBS_NAMES) and given not in names:
            readers[str(given)] = index[1]
            continue
        try:
            name = names[find_column(given, names, _FLAG, source)]
        except UsageError as error:
            raise UsageError(f"{error} The names of the rows are {_OBS_NAMES[0]}.") from None
        readers[name] = column(name)

    def copy(span: slice) -> Table:
        found = {name: read(span) for name, read in readers.items()}
        return pa.table({name: texts(it.distinct).take(it.codes) for name, it in found.items()})

    return copy


def of_names(names: list[str], keep: Sequence[Column]) -> Table:
    """Copy the names of some FASTA records."""
    wanted = [str(column).strip() for column in split_lists(keep)]
    if others := [name for name in wanted if name.lower() not in _SEQUENCE_NAMES]:
        raise UsageError(
            f"{_FLAG} names {quote(others[0])}, but of DNA only the FASTA names can be kept. "
            f"Pass {_FLAG} name."
        )
    return pa.table(dict.fromkeys(wanted, texts(names)))


def texts(cells: Iterable[Any]) -> Any:
    """Return cells of any types as an array of strings, with a null for an empty one."""
    cells = list(cells)
    with suppress(pa.ArrowException, UnicodeError):
        return pa.array(cells, pa.string(), from_pandas=True)
    return pa.array(map(_text, cells), pa.string())


def _text(cell: Any) -> str | None:
    cell = frames.plain_cell(cell)
    if cell is None or cell != cell:
        return None
    raw = cell if isinstance(cell, bytes) else str(cell).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")


def _json_cells(line: str, paths: Sequence[Sequence[str]]) -> list[str | None]:
    """Return a line's values at some paths as text. A number is spelled as the line has it."""

    def at(value: Any, path: Sequence[str]) -> Any:
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    record = _AS_WRITTEN.decode(line)
    return [
        cell
        if isinstance(cell := at(record, path), str | None)
        else json.dumps(at(json.loads(line), path), ensure_ascii=False)
        for path in paths
    ]


def _array(column: Any) -> Any:
    """Return a column of pandas, polars or pyarrow as pyarrow's, or as text if it has no type."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(type(column), "iloc") and column.dtype == object:  # Its parts may differ in type.
        return texts(column)
    with suppress(pa.ArrowException):
        return column.to_arrow() if hasattr(type(column), "to_arrow") else pa.array(column)
    return texts(column.to_list())


def _plain(column: Any) -> Any:
    """Decode a dictionary, which differs from part to part, and give strings a single type."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_text = str(column.type) in ("null", "large_string", "string_view")
    return column.cast(pa.string()) if is_text else column
