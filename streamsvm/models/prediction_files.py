"""Predictions are written as lines of text, as JSON, as Parquet or as a numpy array.

Each writer takes them in chunks of rows, and holds a bounded number of those. With --keep, they
are the last columns of a table.
"""

import functools
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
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
TABLE_BYTES = 100 * MB  # for Arrow, while it writes a table
_SINGULAR = {"labels": "label", "scores": "score", "probabilities": "probability"}


class Chunk(NamedTuple):
    values: Array  # an entry for each row. Only a set of labels is a list.
    kept: Any = None  # the columns of --keep, as a pyarrow table

    def parts(self, name: str) -> dict[str, Array]:
        """Return the fields of the values by their names, or else all of them by this name."""
        return {it: self.values[it] for it in self.values.dtype.names or ()} or {name: self.values}


class Predictions(NamedTuple):
    chunks: Iterable[Chunk]
    name: str  # of an entry, such as "label" or "scores"
    classes: Array
    has_kept: bool = False


class Writer(NamedTuple):
    kind: Kind
    write: Callable[[Predictions, BinaryIO], int]  # It returns the number of rows.
    memory: int = 0
    takes_lists: bool = True


def writer_for(output: Path, has_kept: bool) -> Writer:
    """Return the writer of the format that a file's name promises."""
    if has_kept and output.suffix.lower() == ".npy":
        raise UsageError("An .npy file has no place for --keep. End the name in .csv or .parquet.")
    lines = functools.partial(write_lines, delimiter=cell_delimiter(output))
    text = Writer(PREDICTIONS, lines, compressor_bytes(output))
    return _BINARY.get(output.suffix.lower(), text)


def as_array(predictions: Predictions) -> Array:
    """Return all predictions, as records if there are kept columns."""

    def records(chunk: Chunk) -> Array:
        kept = (np.fromiter(it.to_pylist(), object, len(it)) for it in chunk.kept.columns)
        parts = chunk.parts(predictions.name)
        arrays = [*kept, *parts.values()]
        names = _titles(chunk.kept, parts)
        fields = [(name, it.dtype, it.shape[1:]) for name, it in zip(names, arrays, strict=True)]
        found = np.empty(len(chunk.values), fields)
        for name, array in zip(names, arrays, strict=True):
            found[name] = array
        return found

    chunks = predictions.chunks
    return np.concatenate([records(it) if predictions.has_kept else it.values for it in chunks])


def titles_by_class(noun: str, classes: Array, is_lone: bool) -> list[str]:
    return [noun] if is_lone else [f"{noun}_{label}" for label in classes.tolist()]


def _titles(kept: Any, own: Iterable[str]) -> list[str]:
    """Return the names of all columns. Ours give way, as `label` does to the true label."""
    titles = list(kept.column_names)
    if len(taken := set(titles)) < len(titles):
        raise UsageError("--keep names two columns of the same name. Rename one of them.")
    for title in own:
        while title in taken:
            title = f"predicted_{title}"
        titles.append(title)
    return titles


def _flat_table(predictions: Predictions, chunk: Chunk) -> Any:
    """Return the kept columns, and a column for each label and number that is predicted."""
    import pyarrow as pa

    name, values, parts = predictions.name, chunk.values, chunk.parts(predictions.name)
    own: dict[str, Any]
    if values.dtype == object:
        own = {name: [",".join(map(_in_list, labels)) for labels in values]}
    elif values.ndim == 1:
        own = {_SINGULAR.get(name, name): values}
    elif name == "labels":
        ranks = range(values.shape[1])
        own = {f"{_SINGULAR[it]}_{k + 1}": parts[it][:, k] for k in ranks for it in parts}
    else:
        titles = titles_by_class(_SINGULAR[name], predictions.classes, is_lone=False)
        own = dict(zip(titles, values.T, strict=True))
    columns = (pa.array(it if isinstance(it, list) else it.copy()) for it in own.values())
    return pa.table([*chunk.kept.columns, *columns], _titles(chunk.kept, own))


def write_lines(predictions: Predictions, file: BinaryIO, delimiter: str | None = None) -> int:
    """Write a line for each row. With a delimiter, labels are quoted as the cells of a table."""
    if predictions.has_kept:
        from streamsvm.models.table_files import write_text

        tables = (_flat_table(predictions, chunk) for chunk in predictions.chunks)
        return write_text(tables, file, delimiter)
    rows = 0
    for chunk, _ in predictions.chunks:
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
        entries = _objects(chunk, predictions.name) if chunk.kept else chunk.values.tolist()
        file.write(json.dumps(entries)[1:-1].encode())
        rows += len(entries)
    file.write(b'], "rows": %d}\n' % rows)
    return rows


def _objects(chunk: Chunk, name: str) -> list[dict[str, Any]]:
    """Return an object for each row. Kept cells are strings, so that no reader rounds an id."""
    from streamsvm.models.table_files import as_text

    parts = chunk.parts(name)
    columns = [as_text(it).to_pylist() for it in chunk.kept.columns]
    columns += [part.tolist() for part in parts.values()]
    titles = _titles(chunk.kept, parts)
    return [dict(zip(titles, row, strict=True)) for row in zip(*columns, strict=True)]


def _write_npy(predictions: Predictions, file: BinaryIO) -> int:
    """Write the header again once the rows are counted. numpy leaves room in it for that."""
    if not file.seekable():
        raise UsageError("An .npy file starts with its length, so it cannot go into a pipe.")
    rows = 0
    for chunk, _ in predictions.chunks:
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

    from streamsvm.models.table_files import write_parquet

    metadata = {_CLASSES_KEY: json.dumps(predictions.classes.tolist())}
    lists = pa.list_(pa.array(predictions.classes[:1]).type)

    def column(values: Array) -> Any:
        if values.ndim > 1:
            return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
        return pa.array(np.ascontiguousarray(values), lists if values.dtype == object else None)

    def table(chunk: Chunk) -> Any:
        parts, kept = chunk.parts(predictions.name), chunk.kept or pa.table({})
        return pa.table([*kept.columns, *map(column, parts.values())], _titles(kept, parts))

    return write_parquet(map(table, predictions.chunks), file, metadata)


def parquet_kind(noun: str, key: bytes) -> Kind:
    """Return the kind of output whose Parquet files have this key in their metadata."""

    def is_own(path: Path) -> bool:
        from pyarrow import ArrowException, parquet

        with suppress(ArrowException, OSError):
            return key in (parquet.read_metadata(path).metadata or {})
        return False

    return Kind(noun, (".parquet",), is_own)


_BINARY = {
    ".parquet": Writer(parquet_kind("predictions", _CLASSES_KEY), _write_parquet, TABLE_BYTES),
    # Like text, an array has no place to say who wrote it. So it is marked as text is.
    ".npy": Writer(Kind("predictions", (".npy",), is_npy, is_text=True), _write_npy, 0, False),
}
