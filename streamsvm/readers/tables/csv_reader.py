"""This reads CSV and TSV. pyarrow parses each chunk, once any rows that it fails on are removed."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streamsvm.blocks.sparse import SparseRows
from streamsvm.options import Label
from streamsvm.readers.batch import Batch
from streamsvm.readers.kept import Keeper
from streamsvm.readers.label_lists import split_labels
from streamsvm.readers.labels import BOOLEANS, EMPTY, are_codes
from streamsvm.readers.reader import FAULTS_SHOWN, Footprint, Reading
from streamsvm.readers.streams import HEAD_BYTES, LineError, TextSource, first_nonempty
from streamsvm.readers.tables import frames
from streamsvm.readers.tables.arrow import ARROW_BYTES, cells_of, dictionary_encoded
from streamsvm.readers.tables.cell_parser import CellParser, is_number, text_of
from streamsvm.readers.tables.cells import Cells, RowBuilder
from streamsvm.readers.tables.csv_dialect import Dialect, dialect_of
from streamsvm.readers.tables.csv_records import outline, plain_lines
from streamsvm.readers.tables.partitions import Partitions
from streamsvm.readers.tables.roles import Roles, assign
from streamsvm.readers.text import Chunk, Fault, ParseTask, TextReader
from streamsvm.reporting.errors import quote
from streamsvm.system.arrays import Array, Vector

CHUNK_BYTES = 2**19  # A cell of two bytes takes about forty bytes on its way to a row.
# A chunk grows with the table's width, to spread pyarrow's cost for each column over several rows.
CHUNK_BYTES_PER_COLUMN = 128
# A header of fewer numbers than this, such as 0,1,2, may recur as a real row.
_LEAST_NUMBERED_HEADER = 10
_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)

_DECIMAL_POINTS = {"point": ".", "comma": ","}


class CsvReader(TextReader):
    bytes_per_line_byte = 32

    def __init__(
        self, sources: Sequence[TextSource], reading: Reading, chunk_bytes: int = CHUNK_BYTES
    ) -> None:
        super().__init__(sources, reading)
        self._chunk_bytes, self._has_quoted_labels = chunk_bytes, False
        self._partitions = Partitions(
            [source.path for source in sources if source.size != 0], reading
        )

    @classmethod
    def footprint(cls, data: Sequence[TextSource]) -> Footprint:
        return Footprint(ARROW_BYTES, *outline(first_nonempty(data)).bytes_held)

    def _is_missing(self, label: Label | None) -> bool:
        """Leave quoted labels alone, since pyarrow has already told a bare NA from "NA"."""
        return not self._has_quoted_labels and super()._is_missing(label)

    def _tasks(self, source: TextSource, offset: int) -> Iterator[ParseTask]:
        if len(head := source.head()) < HEAD_BYTES and not head.strip():
            return  # Spark writes empty parts.
        reading, known = self._reading, self.columns
        dialect = dialect_of(source, reading.options, known)
        roles = assign(self._partitions.added_to(dialect.heading, source.path), reading, known)
        self.columns = roles.columns
        cell_parser = self._cell_parser(dialect, roles)
        builder = RowBuilder(roles, cell_parser, reading, self.encoder, self.vocabulary)
        cells: _ByRows | _ByColumns = (
            _ByRows(dialect, builder, cell_parser)
            if dialect.is_wide
            else _ByColumns(dialect, builder, self._has_quoted_labels)
        )
        parser = _ChunkParser(dialect, builder, cells, skips=reading.options.on_error == "skip")
        parser.keeper = Keeper(roles.heading, reading.keep) if reading.keep else None

        longest = max(self._chunk_bytes, CHUNK_BYTES_PER_COLUMN * len(dialect.sample))
        size = self._chunk_bytes if dialect.is_wide else longest
        chunking = self._chunking(size, size)._replace(whole_records=dialect.grammar.whole_length)
        chunking = chunking._replace(longest_line=max(chunking.longest_line, longest))
        above = max(dialect.lines_above + 1 - self._place["line"], 0)
        for text in source.chunks(chunking, offset):
            parse = functools.partial(parser.parse, text, above, source.is_at_end)
            yield ParseTask(parse, len(text))
            if above:
                above = max(above - plain_lines(text).count(b"\n"), 0)

    def _cell_parser(self, dialect: Dialect, roles: Roles) -> CellParser:
        """Return the parser of a file's cells, and settle how its labels are read."""
        heading, label = roles.heading, roles.label if self._reading.labels else None
        self._has_quoted_labels = label is not None and heading.is_typed(label)
        if label is None:
            return CellParser(dialect.decimal, dialect.is_decimal_named)
        is_open = self._has_quoted_labels and not (self.encoder.labels or self.encoder.label_type)
        written = list(heading.sample([label])[0]) if is_open else []
        if self._reading.has_label_sets:
            written = _listed(written, self._reading.label_separator)
        if are_codes(cell for cell in written if "," not in cell):
            self.encoder.label_type = "text"
        cells = [heading.constants[label]] if label in heading.constants else dialect.sample[label]
        are_booleans = all(cell.lower() in BOOLEANS or cell in ("0", "1", *EMPTY) for cell in cells)
        return CellParser(dialect.decimal, dialect.is_decimal_named, False, are_booleans)


class _ChunkParser:
    """This parses the chunks of one file, record by record if a chunk is at all irregular."""

    keeper: Keeper | None = None

    def __init__(
        self, dialect: Dialect, builder: RowBuilder, cells: "_ByColumns | _ByRows", skips: bool
    ) -> None:
        self._grammar, self._builder, self._cells = dialect.grammar, builder, cells
        self._width, self._skips = len(dialect.sample), skips
        self._header = list(filter(None, self._grammar.cells(dialect.header)))
        self._sample = dialect.sample
        self._header_marker = _marker_of(self._header, dialect)

    def parse(self, chunk: memoryview, lines_above: int, is_last: bool) -> Chunk:
        text = plain_lines(chunk)
        lines, records, faults = text.count(b"\n"), list[bytes](), list[Fault]()
        *above, text = text.split(b"\n", lines_above)
        row_lines = np.arange(len(above), lines)
        cells = self._cells.of_text(text) if self._seems_regular(text) else None
        if cells is None or len(cells.numbers) != len(row_lines):
            records, row_lines, faults = self._regular_rows(text, len(above))
            cells = self._cells.of_records(records) if records else None
        if cells is None:
            nothing = SparseRows(np.zeros(1, np.uint64), np.zeros(0, np.uint32), None)
            batch = Batch(nothing, np.zeros(0, np.uint16))
            return Chunk(batch, row_lines, lines, faults[:FAULTS_SHOWN], len(faults))
        batch, is_bad, found = self._builder.build(cells)
        if self.keeper:
            batch = replace(batch, kept=self.keeper.of_csv(text, records, self._grammar))
        for row in np.flatnonzero(is_bad) if records and self._skips else ():
            if b"\n" in records[row] and self._has_swallowed_rows(records[row]):
                raise _stray_quote(records[row], int(row_lines[row]))
        count = len(faults) + int(is_bad.sum())
        faults += [Fault(int(row_lines[row]), description) for row, description in found]
        parsed = Chunk(batch, row_lines[~is_bad], lines, sorted(faults)[:FAULTS_SHOWN], count)
        last = records[-1] if records else text[text.rfind(b"\n", 0, -1) + 1 : -1]
        if is_last and not is_bad[-1] and self._is_of_totals(last):
            fault = (
                f"{_shown(last)} looks like a spreadsheet's totals. "
                "Remove it, or convert with --on-error skip to leave it out"
            )
            return parsed.without(parsed.row_lines == row_lines[-1], lambda _: fault)
        return parsed

    def _seems_regular(self, text: bytes) -> bool:
        """Tell whether pyarrow can be given the text without a check of each record."""
        if not text or self._grammar.has_blank_line(text) or self._may_have_header(text):
            return False
        # pyarrow lets the end of the text close a quote, so the last line is checked here. An open
        # quote on an earlier line shows in the number of rows.
        last = memoryview(text)[text.rfind(b"\n", 0, -1) + 1 :]
        return self._grammar.whole_length(last) == len(last)

    def _regular_rows(self, text: bytes, first_line: int) -> tuple[list[bytes], Array, list[Fault]]:
        """Return the records that have the table's width, their lines, and the others' faults."""
        kept, lines, faults = [], [], []
        for line, record, is_closed in self._grammar.records(text):
            line += first_line
            if is_closed and self._may_have_header(record) and self._is_header(record, line):
                continue
            width, is_long = self._grammar.width(record), b"\n" in record.rstrip()
            if not is_closed:
                fault = f"{_shown(record)} has a quote that is never closed. Close it"
                if is_long:  # Skipping it would lose the rows below.
                    raise LineError(fault, line)
                faults.append(Fault(line, fault))
            elif is_long and (width != self._width or self._grammar.has_stray_quote(record)):
                raise _stray_quote(record, line)
            elif width != self._width:
                fault = (
                    f"{_shown(record)} has {width:,} cell{'s' * (width > 1)}, but others have "
                    f"{self._width:,}. Mend it, or convert with --on-error skip to leave it out"
                )
                faults.append(Fault(line, fault))
            else:
                kept.append(record)
                lines.append(line)
        return kept, np.array(lines, np.intp), faults

    def _may_have_header(self, text: bytes) -> bool:
        return bool(self._header_marker) and self._header_marker in text

    def _is_header(self, record: bytes, line: int) -> bool:
        """Tell whether a record is a copy of the header, as joined files have."""
        cells = list(filter(None, self._grammar.cells(record)))
        if cells != self._header and sorted(cells) == sorted(self._header):
            raise LineError(
                f"{_shown(record)} is the header in another order. "
                "Name the files one by one, so that their columns are matched by name",
                line,
            )
        return cells == self._header

    def _is_of_totals(self, last: bytes) -> bool:
        """Tell whether the last row starts with a word like Total that is no label or category."""
        place, cell = next(
            (pair for pair in enumerate(self._grammar.cells(last)) if pair[1]), (0, "")
        )
        is_word = _TOTAL.fullmatch(cell) is not None and place != self._builder.label
        return is_word and self._sample[place].count(cell) <= 1

    def _has_swallowed_rows(self, record: bytes) -> bool:
        """Tell whether a label or a number runs over several lines, which means a stray quote."""
        cells, builder = self._grammar.cells(record), self._builder
        places = set(builder.used) - builder.roles.words
        return any("\n" in cells[place] for place in places)


def _listed(cells: list[str], separator: str) -> list[str]:
    """Return the labels in those cells that are proper lists."""
    labels = []
    for cell in cells:
        with suppress(ValueError):
            labels += split_labels(cell, separator)
    return labels


def _marker_of(header: list[str], dialect: Dialect) -> bytes:
    """Return some text that a copy of the header must contain, and that rows seldom do."""
    words = [name for name in header[:100] if not is_number(name) and '"' not in name]
    if not words:
        return dialect.header if len(header) >= _LEAST_NUMBERED_HEADER else b""
    cells = "\n".join(map("\n".join, dialect.sample[:1000]))
    return max(words, key=lambda word: (word not in cells, len(word))).encode()


def _stray_quote(record: bytes, line: int) -> LineError:
    lines = record.count(b"\n") + 1
    return LineError(
        f"{_shown(record)} has a quote that seems to be a stray one, as it makes one row of "
        f"{lines:,} lines. Close it or remove it",
        line,
    )


def _shown(record: bytes) -> str:
    return f"the row {quote(record[:200].decode(errors='replace'))}"


class _ByColumns:
    """This has pyarrow parse a chunk as a table, with an array for each column."""

    def __init__(self, dialect: Dialect, builder: RowBuilder, has_quoted_labels: bool) -> None:
        self._builder = builder
        self._names = [str(place) for place in range(len(dialect.sample))]
        delimiter = dialect.grammar.delimiter
        self._parsing = csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
        dictionary = pa.dictionary(pa.int32(), pa.binary())
        is_plain = functools.partial(_look_like_plain_numbers, decimal=dialect.decimal)
        numeric = {
            k for k in builder.used if k not in builder.encoded and is_plain(dialect.sample[k])
        }
        # Strings can still be cast a column at a time, unless their decimal mark is a comma.
        strings = pa.string() if dialect.decimal == "point" else dictionary
        self._attempts = [
            csv.ConvertOptions(
                column_types={str(k): kind if k in numeric else dictionary for k in builder.used},
                include_columns=[str(place) for place in builder.used],
                null_values=EMPTY,
                decimal_point=_DECIMAL_POINTS[dialect.decimal],
            )
            for kind in (pa.float64(), strings, dictionary)
        ]
        # Among quoted labels NA is missing, and "NA" a class. Features never depend on quotes.
        self._of_quoted_labels = has_quoted_labels and csv.ConvertOptions(
            column_types={str(builder.label): dictionary},
            include_columns=[str(builder.label)],
            null_values=EMPTY,
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )

    def of_text(self, text: bytes) -> Cells | None:
        """Parse lines that have not been checked, which is quick. Return None if pyarrow fails."""
        with suppress(pa.ArrowInvalid):
            return self._read(text, self._attempts[0])
        return None

    def of_records(self, records: list[bytes]) -> Cells:
        """Parse records of the table's width, with the first column types that fit every cell."""
        text = b"\n".join([*records, b""])
        for attempt in self._attempts[:-1]:
            with suppress(pa.ArrowInvalid):
                return self._read(text, attempt)
        return self._read(text, self._attempts[-1])

    def _read(self, text: bytes, attempt: Any) -> Cells:
        batch = _parsed(text, self._names, self._parsing, attempt)
        cells, label = (
            cells_of(batch, self._builder.used, self._builder.encoded),
            self._builder.label,
        )
        if label is None or not self._of_quoted_labels:
            return cells
        if any(text_of(cell) in EMPTY for cell in cells.dictionaries[label].distinct):
            labels = _parsed(text, self._names, self._parsing, self._of_quoted_labels)
            cells.dictionaries[label] = dictionary_encoded(labels.column(0))
        return cells


class _ByRows:
    """This has pyarrow parse each row of a wide table as one column of numbers.

    Parsing by columns would cost pyarrow kilobytes for each of them.
    """

    def __init__(self, dialect: Dialect, builder: RowBuilder, cell_parser: CellParser) -> None:
        self._split, self._cell_parser = dialect.grammar.padded_cells, cell_parser
        self._numeric = [place for place in builder.used if place not in builder.encoded]
        self._encoded = builder.encoded.intersection(builder.used)
        self._is_numeric = np.isin(np.arange(len(dialect.sample)), self._numeric).tolist()
        self._parsing = csv.ParseOptions(delimiter="\t", quote_char=False, ignore_empty_lines=False)
        self._conversion = csv.ConvertOptions(
            column_types={"0": pa.float64()},
            null_values=EMPTY,
            decimal_point=_DECIMAL_POINTS[dialect.decimal],
        )

    def of_text(self, text: bytes) -> None:
        """Return None, since a wide table is always parsed record by record."""

    def of_records(self, records: list[bytes]) -> Cells:
        numbers = np.empty((len(records), len(self._numeric)))
        for row, record in enumerate(records):
            numbers[row] = self._numbers(list(compress(self._split(record), self._is_numeric)))
        # A message shows the bad cell, so the first one in each row is also kept as text.
        faulty = {self._numeric[row.argmax()] for row in np.isinf(numbers) if row.any()}
        places = sorted(self._encoded | faulty)
        texts = np.array([[row[k] for k in places] for row in map(self._split, records)], object)
        dictionaries = dict(zip(places, map(frames.dictionary_encoded, texts.T), strict=True))
        return Cells(numbers, self._numeric, dictionaries)

    def _numbers(self, cells: list[str]) -> Vector:
        with suppress(pa.ArrowInvalid):
            text = "\n".join([*cells, ""]).encode()
            column = _parsed(text, ["0"], self._parsing, self._conversion)
            if len(column) == len(cells):
                return cells_of(column, [0], ()).numbers[:, 0]
        found = {cell: self._cell_parser.number(cell) for cell in set(cells)}
        return np.array([math.inf if (x := found[cell]) is None else x for cell in cells], float)


def _parsed(text: bytes, names: list[str], parsing: Any, conversion: Any) -> Any:
    reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
    table = csv.read_csv(pa.BufferReader(text), reading, parsing, conversion)
    (batch,) = table.combine_chunks().to_batches()
    return batch


def _look_like_plain_numbers(cells: Sequence[str], decimal: str) -> bool:
    """Guess whether pyarrow can read these cells as numbers. A wrong guess only costs time."""
    alphabet = set("0123456789+-eE" + _DECIMAL_POINTS[decimal])
    return all(cell in EMPTY or alphabet.issuperset(cell) for cell in cells)
