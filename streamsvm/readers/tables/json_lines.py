"""This reads JSON Lines: an object on each line, whose keys are the columns of a table.

The first lines tell the columns and their types, with which pyarrow parses each chunk. A chunk that
it refuses is parsed line by line, which finds the bad rows and allows a column to mix its types.
"""

import functools
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from streamsvm.blocks.sparse import SparseRows
from streamsvm.readers.batch import Batch
from streamsvm.readers.kept import Keeper
from streamsvm.readers.reader import FAULTS_SHOWN, Footprint, Reading
from streamsvm.readers.streams import TextSource
from streamsvm.readers.tables import frames
from streamsvm.readers.tables.arrow import ARROW_BYTES, cells_of
from streamsvm.readers.tables.cells import Cells, RowBuilder
from streamsvm.readers.tables.csv_records import plain_lines
from streamsvm.readers.tables.partitions import Partitions
from streamsvm.readers.tables.roles import assign
from streamsvm.readers.text import Chunk, Fault, ParseTask, TextReader
from streamsvm.reporting.errors import InputError, quote
from streamsvm.system.arrays import Array

Key = tuple[str, ...]  # with the keys of the objects around it
Record = dict[Key, Any]

CHUNK_BYTES = 2**19
_HEAD_BYTES, _LONGEST_HEAD = 2**20, 2**25
_MOST_CELLS = 2**22  # of the first rows. Objects with few keys in common make far more than bytes.


class JsonLinesReader(TextReader):
    bytes_per_line_byte = 48

    def __init__(self, sources: Sequence[TextSource], reading: Reading) -> None:
        super().__init__(sources, reading)
        self._partitions = Partitions([it.path for it in sources if it.size != 0], reading)

    @classmethod
    def footprint(cls, data: Sequence[TextSource]) -> Footprint:
        return Footprint(ARROW_BYTES, 16 * _HEAD_BYTES)

    def _is_missing(self, label: Any) -> bool:
        """A string is never missing, since JSON has null for that."""
        return False

    def _tasks(self, source: TextSource, offset: int) -> Iterator[ParseTask]:
        if (head := _first_rows(source)) is None:
            return  # Spark writes empty parts.
        heading = self._partitions.added_to(frames.heading_of(head, source.name), source.path)
        roles = assign(heading, self._reading, self.columns)
        self.columns = roles.columns
        builder = RowBuilder.of_typed(roles, self._reading, self.encoder, self.vocabulary)
        parser = _ChunkParser(head, builder, takes_other_keys=not self._reading.is_part)
        parser.keeper = Keeper(heading, self._reading.keep) if self._reading.keep else None
        for text in source.chunks(self._chunking(CHUNK_BYTES, CHUNK_BYTES), offset):
            yield ParseTask(functools.partial(parser.parse, text), len(text))


class _Records:
    """These are parsed lines, with as much of a data frame as `frames.py` needs."""

    def __init__(self, records: list[Record], keys: list[Key]) -> None:
        self._records, self.keys, self.shape = records, keys, (len(records), len(keys))
        self.columns = [".".join(key) for key in keys]
        self._by_name = dict(zip(self.columns, keys, strict=True))

    def __getitem__(self, which: slice | str) -> Any:
        if isinstance(which, slice):
            return _Records(self._records[which], self.keys)
        key = self._by_name[which]
        return np.fromiter((record.get(key) for record in self._records), object, self.shape[0])


class _ChunkParser:
    keeper: Keeper | None = None

    def __init__(self, head: _Records, builder: RowBuilder, takes_other_keys: bool) -> None:
        self._keys, self._builder, self._takes_other_keys = head.keys, builder, takes_other_keys
        self._names = [head.columns[place] for place in builder.used]
        types = {
            key: _type_of(head[name], place in builder.encoded)
            for place, (key, name) in enumerate(zip(head.keys, head.columns, strict=True))
        }
        self._parsing = arrow_json.ParseOptions(
            explicit_schema=pa.schema(_nested(types)),
            unexpected_field_behavior="ignore" if takes_other_keys else "error",
        )

    def parse(self, chunk: memoryview) -> Chunk:
        text = plain_lines(chunk)
        lines, faults = text.count(b"\n"), list[Fault]()
        row_lines = np.arange(lines - text.endswith(b"\n\n"))
        if (cells := self._all_at_once(text, len(row_lines))) is None:
            records, row_lines, faults = self._line_by_line(text)
            if not records:
                nothing = SparseRows(np.zeros(1, np.uint64), np.zeros(0, np.uint32), None)
                batch = Batch(nothing, np.zeros(0, np.uint16))
                return Chunk(batch, row_lines, lines, faults[:FAULTS_SHOWN], len(faults))
            cells = frames.cells_of(_Records(records, self._keys), self._builder)
        batch, is_bad, found = self._builder.build(cells)
        if self.keeper:
            batch = replace(batch, kept=self.keeper.of_json(text, row_lines.tolist(), self._keys))
        count = len(faults) + int(is_bad.sum())
        faults += [Fault(int(row_lines[row]), description) for row, description in found]
        return Chunk(batch, row_lines[~is_bad], lines, sorted(faults)[:FAULTS_SHOWN], count)

    def _all_at_once(self, text: bytes, rows: int) -> Cells | None:
        """Return None unless pyarrow finds an object of the usual types on each line."""
        builder, reading = self._builder, arrow_json.ReadOptions(False, len(text) + 1)
        if not rows or text.count(b"\n{") + text.startswith(b"{") != rows:
            return None
        with suppress(pa.ArrowException, UnicodeError):
            table = arrow_json.read_json(pa.BufferReader(text), reading, self._parsing)
            while any(map(pa.types.is_struct, table.schema.types)):
                table = table.flatten()
            if len(table) == rows and self._names:
                (batch,) = table.select(self._names).combine_chunks().to_batches()
                return cells_of(batch, builder.used, builder.encoded, builder.roles.vectors)
        return None

    def _line_by_line(self, text: bytes) -> tuple[list[Record], Array, list[Fault]]:
        records, lines, faults, known = [], [], [], set(self._keys)
        for number, line in enumerate(text.split(b"\n")):
            if not line.strip():
                continue
            try:
                record = _parsed(line)
            except ValueError as error:
                faults.append(Fault(number, str(error)))
                continue
            others = [key for key in record if key not in known and record[key] is not None]
            if others and not self._takes_other_keys:
                fault = (
                    f"the key {quote('.'.join(others[0]))} is in none of the first rows, which "
                    "tell the columns. Give it to the first row too, if only as null"
                )
                faults.append(Fault(number, fault))
            else:
                records.append(record)
                lines.append(number)
        return records, np.array(lines, np.intp), faults


def _first_rows(source: TextSource) -> _Records | None:
    """Return the good rows at the start of a file, or None if it is blank."""
    size = _HEAD_BYTES
    while len(head := source.head(size)) == size < _LONGEST_HEAD and b"\n" not in head.lstrip():
        size *= 2
    source.require_decodable_head()
    lines = plain_lines(head + b"\n" * (len(head) < size)).split(b"\n")[:-1]
    records, faults = [], []
    for number, line in enumerate(lines, 1):
        try:
            records += [_parsed(line)] if line.strip() else []
        except ValueError as error:
            faults.append(f"line {number}: {error}")
    if not head.strip():
        return None
    if not any(records):
        fault = faults[0] if faults else "line 1: there is no object with a key, or it has no end"
        raise InputError(f"{source.name}, {fault}.")
    keys = dict.fromkeys(key for record in records for key in record)
    objects = {key[:depth] for key in keys for depth in range(1, len(key))}  # They may be null.
    rows = _Records(records, [key for key in keys if key not in objects])
    if len(set(rows.columns)) < len(rows.columns):
        raise InputError(f"{source.name} has a key like a.b beside the key b in a. Rename one.")
    if len(records) * len(keys) > _MOST_CELLS:
        raise InputError(
            f"The first {len(records):,} rows of {source.name} have {len(keys):,} different keys, "
            "so they make no table. Give all rows the same keys, or save them as LIBSVM text."
        )
    return rows


def _parsed(line: bytes) -> Record:
    """Return a line's values by their keys, or raise ValueError to say what is wrong with it."""
    text = line.decode(errors="replace")
    try:
        if isinstance(found := _DECODER.decode(text), dict):
            return dict(_flattened(found, ()))
        reason = "it is another kind of value"
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", str(error))
    raise ValueError(
        f"{quote(text[:200])} is no JSON object ({reason}). Write one whole object on each line, "
        "as `jq -c` does"
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return found


def _whole_number(digits: str) -> int | float:
    return int(digits) if len(digits) < 300 else float(digits)  # No float could hold it.


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_int=_whole_number)


def _flattened(found: dict[str, Any], outer: Key) -> Iterator[tuple[Key, Any]]:
    for key, value in found.items():
        if isinstance(value, dict):
            yield from _flattened(value, (*outer, key))
        else:
            yield (*outer, key), value


def _type_of(cells: Array, is_encoded: bool) -> Any:
    """Return the type to parse a column as. A wrong guess only costs time."""
    kind = pa.string()
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        kind = pa.array(cells.tolist()).type
    if is_encoded:
        return pa.string() if kind == pa.null() else kind
    wider = {pa.null(): pa.float64(), pa.int64(): pa.float64()}
    return (wider | {pa.list_(pa.int64()): pa.list_(pa.float64())}).get(kind, kind)


def _nested(types: dict[Key, Any]) -> list[tuple[str, Any]]:
    """Return the fields of objects within objects, given the type of each innermost key."""
    inner: dict[str, dict[Key, Any]] = {}
    for key, kind in types.items():
        inner.setdefault(key[0], {})[key[1:]] = kind
    return [
        (name, own[()] if () in own else pa.struct(_nested(own))) for name, own in inner.items()
    ]
