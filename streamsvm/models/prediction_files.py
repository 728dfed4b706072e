"""Predictions are written as lines of text, as JSON, as Parquet or as a numpy array.

Each writer takes them in chunks of rows, and holds a bounded number of those.
"""

import functools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from streamsvm.files.outputs import PREDICTIONS, Kind, cell_delimiter, compressor_bytes
from streamsvm.readers.npy import is_npy
from streamsvm.reporting.errors import UsageError
from streamsvm.reporting.plain_text import as_cell, printable
from streamsvm.system.arrays import Array
from streamsvm.system.resources import MB

_CLASSES_KEY = b"streamsvm.classes"  # in the metadata of a Parquet file
_GROUP_BYTES, _PARQUET_BYTES = 4 * MB, 100 * MB  # a group of rows, and Arrow while it writes one


class Predictions(NamedTuple):
    """A chunk is an array with an entry for each row. Only a set of labels is a list."""

    chunks: Iterable[Array]
    name: str  # of an entry, such as "label" or "scores"
    classes: Array


class Writer(NamedTuple):
    kind: Kind
    write: Callable[[Predictions, BinaryIO], int]  # It returns the number of rows.
    memory: int = 0
    takes_lists: bool = True


def writer_for(output: Path) -> Writer:
    """Return the writer of the format that a file's name promises."""
    lines = functools.partial(write_lines, delimiter=cell_delimiter(output))
    text = Writer(PREDICTIONS, lines, compressor_bytes(output))
    return _BINARY.get(output.suffix.lower(), text)


def write_lines(predictions: Predictions, file: BinaryIO, delimiter: str | None = None) -> int:
    """Write a line for each row. With a delimiter, labels are quoted as the cells of a table."""
    rows = 0
    for chunk in predictions.chunks:
        is_ranking = predictions.name == "labels" and chunk.ndim > 1
        lines = _ranked_lines(chunk, delimiter) if is_ranking else _lines(chunk, delimiter)
        file.write(lines.encode())
        rows += len(chunk)
    return rows


def _lines(chunk: Array, delimiter: str | None) -> str:
    values, kind, mark = chunk.tolist(), chunk.dtype.kind, delimiter or " "
    if chunk.ndim > 1:
        values = [mark.join(map(str, row)) for row in values]
    elif kind == "O":
        values = [",".join(map(_in_list, labels)) for labels in values]
        # A set is one cell. Readers of tables would skip the line of an empty one.
        values = [as_cell(line) or '""' for line in values] if delimiter else values
    elif kind == "U":
        values = map(functools.cache(as_cell if delimiter else printable), values)
    text = "\n".join(map(str, values)) + "\n"
    return text.replace(".0\n", "\n").replace(f".0{mark}", mark) if kind == "f" else text


def _ranked_lines(chunk: Array, delimiter: str | None) -> str:
    """Join each row's best labels, each of which may come with a number."""

    def spell(entry: Any) -> str:
        if isinstance(entry, tuple):
            return (delimiter or ":").join(map(spell, entry))
        return as_cell(entry) if delimiter and isinstance(entry, str) else _in_list(entry)

    return "".join((delimiter or ",").join(map(spell, row)) + "\n" for row in chunk.tolist())


@functools.lru_cache(2**12, typed=True)
def _in_list(label: Any) -> str:
    """Spell a label that stands between commas. If it has one itself, it is quoted as in CSV."""
    if not isinstance(label, str):
        return str(label).removesuffix(".0")
    text = printable(label)
    return '"{}"'.format(text.replace('"', '""')) if "," in text or '"' in text else text


def write_json(predictions: Predictions, file: BinaryIO) -> int:
    rows = 0
    for chunk in predictions.chunks:
        file.write(b", " if rows else b'{"predictions": [')
        file.write(json.dumps(chunk.tolist())[1:-1].encode())
        rows += len(chunk)
    file.write(b'], "rows": %d}\n' % rows)
    return rows


def _write_npy(predictions: Predictions, file: BinaryIO) -> int:
    """Write the header again once the rows are counted. numpy leaves room in it for that."""
    if not file.seekable():
        raise UsageError("An .npy file starts with its length, so it cannot go into a pipe.")
    rows = 0
    for chunk in predictions.chunks:
        header = {"descr": npy.dtype_to_descr(chunk.dtype), "fortran_order": False}
        if not rows:
            npy.write_array_header_1_0(file, header | {"shape": chunk.shape})
        file.write(chunk.tobytes())
        rows += len(chunk)
    file.seek(0)
    npy.write_array_header_1_0(file, header | {"shape": (rows, *chunk.shape[1:])})
    return rows


def _write_parquet(predictions: Predictions, file: BinaryIO) -> int:
    """Several values of a row are one list, since a column for each would bloat the footer."""
    import pyarrow as pa
    from pyarrow import parquet

    metadata = {_CLASSES_KEY: json.dumps(predictions.classes.tolist())}
    lists = pa.list_(pa.array(predictions.classes[:1]).type)

    def column(values: Array) -> Any:
        if values.ndim > 1:
            return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
        return pa.array(np.ascontiguousarray(values), lists if values.dtype == object else None)

    def table(chunk: Array) -> Any:
        parts = {it: chunk[it] for it in chunk.dtype.names or ()} or {predictions.name: chunk}
        return pa.table({name: column(part) for name, part in parts.items()}, metadata=metadata)

    rows = 0
    with ExitStack() as stack:
        for group in map(pa.concat_tables, _groups(map(table, predictions.chunks))):
            if not rows:
                writer = stack.enter_context(parquet.ParquetWriter(file, group.schema))
            writer.write_table(group)
            rows += len(group)
    return rows


def _groups(tables: Iterable[Any]) -> Iterator[list[Any]]:
    group, size = [], 0
    for table in tables:
        group.append(table)
        if (size := size + max(table.nbytes, 2**11)) >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _is_own_parquet(path: Path) -> bool:
    from pyarrow import ArrowException, parquet

    with suppress(ArrowException, OSError):
        return _CLASSES_KEY in (parquet.read_metadata(path).metadata or {})
    return False


_BINARY = {
    ".parquet": Writer(
        Kind("predictions", (".parquet",), _is_own_parquet), _write_parquet, _PARQUET_BYTES
    ),
    # Like text, an array has no place to say who wrote it. So it is marked as text is.
    ".npy": Writer(Kind("predictions", (".npy",), is_npy, is_text=True), _write_npy, 0, False),
}
