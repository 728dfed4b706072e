"""CSV and TSV. pyarrow parses each chunk, after any rows that it would stumble on are taken out."""

import functools
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

import numpy as np

from streamsvm.arrays import Array
from streamsvm.blocks.sparse import SparseRows
from streamsvm.errors import quote
from streamsvm.readers.batch import Batch
from streamsvm.readers.labels import decoded, list_labels
from streamsvm.readers.reader import FAULTS_SHOWN, Reading
from streamsvm.readers.streams import TextSource
from streamsvm.readers.tables.arrow import cells_of, pa
from streamsvm.readers.tables.cells import Cells, Tabulator
from streamsvm.readers.tables.csv_dialect import Dialect, dialect_of, outline
from streamsvm.readers.tables.csv_records import with_plain_line_ends
from streamsvm.readers.tables.roles import assign
from streamsvm.readers.tables.spelling import EMPTY, TRUTHS, Spelling
from streamsvm.readers.text import Chunk, Fault, Parsing, TextReader

logger = logging.getLogger(__name__)

CHUNK_BYTES = 2**19  # A cell of two bytes takes some forty on its way to a row.
# pyarrow's cost for each column of a chunk is spread over some rows, in a wide table too.
CHUNK_BYTES_PER_COLUMN = 128


class CsvReader(TextReader):
    bytes_per_line_byte = 32

    def __init__(
        self, sources: Sequence[TextSource], reading: Reading, chunk_bytes: int = CHUNK_BYTES
    ) -> None:
        super().__init__(sources, reading)
        self._chunk_bytes = chunk_bytes

    def _batches(self, pool: Executor) -> Iterator[Batch]:
        yield from super()._batches(pool)
        doubtful = [label for label in self.book.labels if label in EMPTY]
        if doubtful and self.has_text_labels:
            logger.warning(
                "Took %s for a class. Empty the cells that mean no label.", list_labels(doubtful)
            )

    def _parsings(self, source: TextSource, offset: int) -> Iterator[Parsing]:
        reading, known = self._reading, self.columns
        dialect = dialect_of(outline(source), source.name, reading.options, known)
        roles = assign(dialect.heading, reading, known)
        self.columns = roles.columns
        labels = [] if roles.label is None else dialect.sample[roles.label]
        is_truth = [cell.lower() in TRUTHS or cell in ("0", "1", *EMPTY) for cell in labels]
        spelling = Spelling(dialect.decimal, dialect.is_decimal_named, False, all(is_truth))
        parser = _Parser(dialect, Tabulator(roles, spelling, reading, self.book))

        size = max(self._chunk_bytes, CHUNK_BYTES_PER_COLUMN * len(dialect.sample))
        cutting = self._cutting(size, size)._replace(whole_records=dialect.grammar.whole_length)
        cutting = cutting._replace(longest_line=max(cutting.longest_line, size))
        above = max(dialect.lines_above + 1 - self._place["line"], 0)
        for text in source.chunks(cutting, offset):
            yield Parsing(functools.partial(parser.parse, text, above), len(text))
            if above:
                above = max(above - with_plain_line_ends(bytes(text)).count(b"\n"), 0)


class _Parser:
    def __init__(self, dialect: Dialect, tabulator: Tabulator) -> None:
        from pyarrow import csv

        self._grammar, self._tabulator = dialect.grammar, tabulator
        self._names = [str(place) for place in range(len(dialect.sample))]
        self._csv = csv
        self._parsing = csv.ParseOptions(delimiter=self._grammar.delimiter, newlines_in_values=True)
        words = pa.dictionary(pa.int32(), pa.binary())
        is_plain = functools.partial(_are_plain_numbers, decimal=dialect.decimal)
        numeric = {
            k for k in tabulator.used if k not in tabulator.worded and is_plain(dialect.sample[k])
        }
        # Strings can still be cast a column at a time, unless their decimal mark is a comma.
        strings = pa.string() if dialect.decimal == "point" else words
        self._attempts = [
            csv.ConvertOptions(
                column_types={str(k): kind if k in numeric else words for k in tabulator.used},
                include_columns=[str(place) for place in tabulator.used],
                null_values=EMPTY,
                decimal_point="." if dialect.decimal == "point" else ",",
            )
            for kind in (pa.float64(), strings, words)
        ]

    def parse(self, chunk: memoryview, lines_above: int) -> Chunk:
        text = with_plain_line_ends(bytes(chunk))
        lines, faults = text.count(b"\n"), list[Fault]()
        *above, text = text.split(b"\n", lines_above)
        row_lines, cells = np.arange(len(above), lines), None
        if text and not self._grammar.has_blank_line(text) and self._is_closed(text):
            with suppress(pa.ArrowInvalid):
                cells = self._read(text, self._attempts[:1])
        if cells is None or len(cells.numbers) != len(row_lines):
            text, row_lines, faults = self._regular_rows(text, len(above))
            cells = self._read(text, self._attempts) if text else None
        if cells is None:
            nothing = SparseRows(np.zeros(1, np.uint64), np.zeros(0, np.uint32), None)
            batch = Batch(nothing, np.zeros(0, np.uint16))
            return Chunk(batch, row_lines, lines, faults[:FAULTS_SHOWN], len(faults))
        batch, is_bad, found = self._tabulator.tabulate(cells)
        count = len(faults) + int(is_bad.sum())
        faults += [Fault(int(row_lines[row]), description) for row, description in found]
        return Chunk(batch, row_lines[~is_bad], lines, sorted(faults)[:FAULTS_SHOWN], count)

    def _is_closed(self, text: bytes) -> bool:
        """pyarrow lets the end of the text close a quote. One on an earlier line loses rows."""
        last = memoryview(text)[text.rfind(b"\n", 0, -1) + 1 :]
        return self._grammar.whole_length(last) == len(last)

    def _regular_rows(self, text: bytes, first_line: int) -> tuple[bytes, Array, list[Fault]]:
        """The text of the rows that have a cell for each column, their lines, and the others."""
        kept, lines, faults = [], [], []
        for line, record, is_closed in self._grammar.records(text):
            if is_closed and (width := self._grammar.width(record)) == len(self._names):
                kept.append(record)
                lines.append(first_line + line)
                continue
            fault = "has a quote that is never closed. Close it"
            if is_closed:
                fault = (
                    f"has {width:,} cell{'s' * (width > 1)}, but others have {len(self._names):,}. "
                    "Mend it, or convert with --on-error skip to leave it out"
                )
            faults.append(
                Fault(first_line + line, f"the row {quote(decoded(record[:200]))} {fault}")
            )
        return b"\n".join([*kept, b""]), np.array(lines, np.intp), faults

    def _read(self, text: bytes, attempts: list[Any]) -> Cells:
        """With the first of the column types that holds every cell."""
        reading = self._csv.ReadOptions(
            use_threads=False, block_size=len(text) + 1, column_names=self._names
        )
        try:
            table = self._csv.read_csv(pa.BufferReader(text), reading, self._parsing, attempts[0])
        except pa.ArrowInvalid:
            if not attempts[1:]:
                raise
            return self._read(text, attempts[1:])
        (batch,) = table.combine_chunks().to_batches()
        return cells_of(batch, self._tabulator.used, self._tabulator.worded)


def _are_plain_numbers(cells: list[str], decimal: str) -> bool:
    """Whether pyarrow can be expected to read the column. A wrong guess only costs time."""
    alphabet = set("0123456789+-eE" + ("." if decimal == "point" else ","))
    return all(cell in EMPTY or alphabet.issuperset(cell) for cell in cells)
