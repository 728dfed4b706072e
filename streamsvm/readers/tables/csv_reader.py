"""CSV and TSV. pyarrow parses each chunk, after any rows that it would stumble on are taken out."""

import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from streamsvm.blocks.sparse import SparseRows
from streamsvm.options import Label
from streamsvm.readers.batch import Batch
from streamsvm.readers.labels import EMPTY, TRUTHS, are_codes
from streamsvm.readers.reader import FAULTS_SHOWN, Reading
from streamsvm.readers.streams import HEAD_BYTES, LineError, TextSource
from streamsvm.readers.tables.cells import Tabulator
from streamsvm.readers.tables.csv_cells import ByColumns, ByRows
from streamsvm.readers.tables.csv_dialect import Dialect, dialect_of
from streamsvm.readers.tables.csv_header import is_number
from streamsvm.readers.tables.csv_records import plain_lines
from streamsvm.readers.tables.partitions import Partitions
from streamsvm.readers.tables.roles import Roles, assign
from streamsvm.readers.tables.spelling import Spelling
from streamsvm.readers.text import Chunk, Fault, Parsing, TextReader
from streamsvm.reporting.errors import quote
from streamsvm.system.arrays import Array

CHUNK_BYTES = 2**19  # A cell of two bytes takes some forty on its way to a row.
# pyarrow's cost for each column of a chunk is spread over some rows, in a wide table too.
CHUNK_BYTES_PER_COLUMN = 128
_LEAST_NUMBERED_HEADER = 10  # cells. A shorter one, such as 0,1,2, may recur as a row.
_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


class CsvReader(TextReader):
    bytes_per_line_byte = 32

    def __init__(
        self, sources: Sequence[TextSource], reading: Reading, chunk_bytes: int = CHUNK_BYTES
    ) -> None:
        super().__init__(sources, reading)
        self._chunk_bytes, self._has_quoted_labels = chunk_bytes, False
        self._partitions = Partitions([it.path for it in sources if it.size != 0], reading)

    def _is_missing(self, label: Label | None) -> bool:
        """Among quoted labels, pyarrow has already told a bare NA from a quoted one."""
        return not self._has_quoted_labels and super()._is_missing(label)

    def _parsings(self, source: TextSource, offset: int) -> Iterator[Parsing]:
        if len(head := source.head()) < HEAD_BYTES and not head.strip():
            return  # Spark writes empty parts.
        reading, known = self._reading, self.columns
        dialect = dialect_of(source, reading.options, known)
        roles = assign(self._partitions.added_to(dialect.heading, source.path), reading, known)
        self.columns = roles.columns
        spelling = self._spelling(dialect, roles)
        tabulator = Tabulator(roles, spelling, reading, self.book)
        cells: ByRows | ByColumns = (
            ByRows(dialect, tabulator, spelling)
            if dialect.is_wide
            else ByColumns(dialect, tabulator, self._has_quoted_labels)
        )
        parser = _Parser(dialect, tabulator, cells, skips=reading.options.on_error == "skip")

        longest = max(self._chunk_bytes, CHUNK_BYTES_PER_COLUMN * len(dialect.sample))
        size = self._chunk_bytes if dialect.is_wide else longest
        cutting = self._cutting(size, size)._replace(whole_records=dialect.grammar.whole_length)
        cutting = cutting._replace(longest_line=max(cutting.longest_line, longest))
        above = max(dialect.lines_above + 1 - self._place["line"], 0)
        for text in source.chunks(cutting, offset):
            parse = functools.partial(parser.parse, text, above, source.is_at_end)
            yield Parsing(parse, len(text))
            if above:
                above = max(above - plain_lines(text).count(b"\n"), 0)

    def _spelling(self, dialect: Dialect, roles: Roles) -> Spelling:
        """It also settles how the file's labels are read."""
        heading, label = roles.heading, roles.label if self._reading.labels else None
        self._has_quoted_labels = label is not None and heading.is_typed(label)
        if label is None:
            return Spelling(dialect.decimal, dialect.is_decimal_named)
        is_open = self._has_quoted_labels and not (self.book.labels or self.book.label_type)
        if is_open and are_codes(it for it in heading.sample([label])[0] if "," not in it):
            self.book.label_type = "text"
        cells = [heading.constants[label]] if label in heading.constants else dialect.sample[label]
        are_truths = all(cell.lower() in TRUTHS or cell in ("0", "1", *EMPTY) for cell in cells)
        return Spelling(dialect.decimal, dialect.is_decimal_named, False, are_truths)


class _Parser:
    def __init__(
        self, dialect: Dialect, tabulator: Tabulator, cells: ByColumns | ByRows, skips: bool
    ) -> None:
        self._grammar, self._tabulator, self._cells = dialect.grammar, tabulator, cells
        self._width, self._skips = len(dialect.sample), skips
        self._header = list(filter(None, self._grammar.cells(dialect.header)))
        self._sample = dialect.sample
        self._sign_of_header = _sign_of(self._header, dialect)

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
        batch, is_bad, found = self._tabulator.tabulate(cells)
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
        if not text or self._grammar.has_blank_line(text) or self._may_have_header(text):
            return False
        # pyarrow lets the end of the text close a quote. One on an earlier line loses rows.
        last = memoryview(text)[text.rfind(b"\n", 0, -1) + 1 :]
        return self._grammar.whole_length(last) == len(last)

    def _regular_rows(self, text: bytes, first_line: int) -> tuple[list[bytes], Array, list[Fault]]:
        """The rows that have a cell for each column, their lines, and the faults of the others."""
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
        return bool(self._sign_of_header) and self._sign_of_header in text

    def _is_header(self, record: bytes, line: int) -> bool:
        """Joined files repeat it."""
        cells = list(filter(None, self._grammar.cells(record)))
        if cells != self._header and sorted(cells) == sorted(self._header):
            raise LineError(
                f"{_shown(record)} is the header in another order. "
                "Name the files one by one, so that their columns are matched by name",
                line,
            )
        return cells == self._header

    def _is_of_totals(self, last: bytes) -> bool:
        """Whether the last row starts with a word such as Total, which is no label or category."""
        place, cell = next((it for it in enumerate(self._grammar.cells(last)) if it[1]), (0, ""))
        is_word = _TOTAL.fullmatch(cell) is not None and place != self._tabulator.label
        return is_word and self._sample[place].count(cell) <= 1

    def _has_swallowed_rows(self, record: bytes) -> bool:
        """Whether a label or a number runs over lines."""
        cells, tabulator = self._grammar.cells(record), self._tabulator
        places = set(tabulator.used) - tabulator.roles.categories
        return any("\n" in cells[place] for place in places)


def _sign_of(header: list[str], dialect: Dialect) -> bytes:
    """Some text that a copy of the header must have, and that rows seldom do."""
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
