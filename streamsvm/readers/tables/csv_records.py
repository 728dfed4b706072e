"""This finds the delimiter of CSV text, and where its records and cells end.

A quote counts only at the start of a cell, as in pyarrow.
"""

import csv
import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from streamsvm.readers.batch import BYTES_PER_THREAD
from streamsvm.readers.streams import HEAD_BYTES, TextSource, without_boms
from streamsvm.readers.tables.cell_parser import DELIMITERS, is_number, text_of
from streamsvm.readers.tables.roles import require_width
from streamsvm.reporting.errors import InputError
from streamsvm.system.resources import format_size

_LEAST_RECORDS, _MOST_RECORDS = 8, 200
_LONGEST_HEAD = 2**25
_WIDE = 2048  # A table of more columns than this may be read a row at a time.
_BYTES_PER_COLUMN = 600  # The reader holds this for a column's name, role and first cells.
# Each thread holds this for a column, as a cell of a row in Python or as a column of pyarrow's.
_BYTES_PER_WIDE_COLUMN, _BYTES_PER_ARROW_COLUMN = 250, 8000


class Record(NamedTuple):
    line: int  # the number of its first line, from 0
    text: bytes  # without its line end
    is_closed: bool = True  # False if it runs to the end of the text, inside a quote


def plain_lines(lines: bytes | memoryview) -> bytes:
    """Return the text with LF for each line end, and without byte-order marks."""
    text = bytes(without_boms(memoryview(lines)))
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


class Grammar:
    """This splits CSV text that has a given delimiter into records and cells."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        mark = re.escape(delimiter.encode())
        quoted = rb'(?<![^%b\r\n])"[^"]*+(?:""[^"]*+)*+"' % mark
        record = rb'(?:[^"\r\n]++|%b|(?<=[^%b\r\n])")*+' % (quoted, mark)
        blank = rb'[%b \t\x1a]*+(?:""[%b \t]*+)*+' % (mark, mark)
        self._quoted = re.compile(quoted)
        self._cell_end = re.compile(rb"[ \t]*(%b|\Z)" % mark)
        self._record = re.compile(rb"%b\n" % record)
        self._records = re.compile(rb"(?:%b[\r\n])*+" % record)
        self._blank, self._blank_line = re.compile(blank), re.compile(rb"\n%b\n" % blank)

    def whole_length(self, lines: memoryview) -> int:
        """Return the length of the whole records at the start of some whole lines."""
        if b'"' not in bytes(lines):
            return len(lines)
        match = self._records.match(lines)
        assert match is not None
        return match.end()

    def has_blank_line(self, text: bytes) -> bool:
        return self._blank_line.search(b"\n" + text) is not None

    def records(self, text: bytes) -> Iterator[Record]:
        """Yield the records that are not blank, from text whose lines end in LF."""
        line = start = 0
        while (stop := text.find(b"\n", start)) >= 0:
            if text.find(b'"', start, stop) >= 0:  # Only a quote needs the slower pattern.
                if not (match := self._record.match(text, start)):
                    break
                stop = match.end() - 1
            if not self._blank.fullmatch(record := text[start:stop]):
                yield Record(line, record)
            line, start = line + 1 + record.count(b"\n"), stop + 1
        if start < len(text):
            yield Record(line, text[start:], is_closed=False)

    def width(self, record: bytes) -> int:
        bare = self._quoted.sub(b"", record) if b'"' in record else record
        return bare.count(self.delimiter.encode()) + 1

    def has_stray_quote(self, record: bytes) -> bool:
        """Tell whether a quote runs over lines and ends inside a cell, as two stray ones would."""
        found = self._quoted.finditer(record)
        return any(
            b"\n" in quoted[0] and not self._cell_end.match(record, quoted.end())
            for quoted in found
        )

    def masked_cells(self, record: bytes) -> list[bytes]:
        """Return a record's cells, with a single quote mark in place of each quoted one."""
        return self._quoted.sub(b'"', record).split(self.delimiter.encode())

    def padded_cells(self, record: bytes) -> list[str]:
        # Only a file's head, which has not been checked yet, may be invalid UTF-8.
        text = record.decode(errors="replace")
        if '"' not in text:
            return text.split(self.delimiter)
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        return next(csv.reader([text], delimiter=self.delimiter))

    def cells(self, record: bytes) -> list[str]:
        """Return a record's cells without their quotes and padding."""
        return list(map(text_of if b'"' in record else str.strip, self.padded_cells(record)))


@dataclass(frozen=True)
class Outline:
    """This is what can be told of a file without the memory to split its records into cells."""

    grammar: Grammar
    records: list[Record]  # the first records of the file
    width: int

    @functools.cached_property
    def share_of_numbers(self) -> float:
        """The share of numbers among the first cells of the last few `records`."""
        grammar = self.grammar
        texts = [record.text for record in self.records if grammar.width(record.text) == self.width]
        cells = [cell for text in texts[-_LEAST_RECORDS:] for cell in grammar.cells(text[:1000])]
        return sum(map(is_number, cells)) / max(len(cells), 1)

    @property
    def is_wide(self) -> bool:
        """Whether the table has so many columns of numbers that it is best read a row at a time."""
        return self.width > _WIDE and self.share_of_numbers > 0.25

    @property
    def bytes_held(self) -> tuple[int, int]:
        """The memory that the reader holds, and that each of its threads holds."""
        if self.is_wide:  # A chunk then has few rows, or only one.
            of_thread = max(BYTES_PER_THREAD, _BYTES_PER_WIDE_COLUMN * self.width)
            return _BYTES_PER_COLUMN * self.width, of_thread
        columns = _BYTES_PER_ARROW_COLUMN * self.width
        return columns, BYTES_PER_THREAD + columns


def outline(source: TextSource) -> Outline:
    """Try each delimiter on the head of a file, and return the most plausible outline."""
    size = HEAD_BYTES
    while len(head := source.head(size)) == size < _LONGEST_HEAD:
        if plain_lines(head).count(b"\n") > _LEAST_RECORDS:
            break
        size *= 2
    text = plain_lines(head + b"\n" * (len(head) < size))
    present = [mark for mark in DELIMITERS if mark.encode() in text]
    found = max((_outline(text, delimiter) for delimiter in present or "\t"), key=_plausibility)
    if found.width == 1:  # A delimiter in a title, or in a few cells, then separates nothing.
        found = _outline(text, "\t")
    if not found.records and len(head) == size:
        require_width(max(map(head.count, DELIMITERS.encode())) + 1, source.name)
        raise InputError(
            f"{source.name}, line 1: the record has no end within {format_size(size)}. "
            "Check the file's format, and that each quote is closed."
        )
    require_width(found.width, source.name)
    return found


def _outline(text: bytes, delimiter: str) -> Outline:
    grammar = Grammar(delimiter)
    records = [
        record for record in islice(grammar.records(text), _MOST_RECORDS) if record.is_closed
    ]
    # Titles are at the top, so in a tie the later width wins.
    widths = Counter(grammar.width(record.text) for record in reversed(records))
    return Outline(grammar, records, widths.most_common(1)[0][0] if widths else 0)


def _plausibility(found: Outline) -> tuple[bool, float, float]:
    """Rank an outline by whether most records have one width, and then by its share of numbers.

    In a tie the earlier delimiter wins, since cells hold commas more often than tabs.
    """
    regular = sum(found.grammar.width(record.text) == found.width for record in found.records)
    return found.width > 1, min(2 * regular / (len(found.records) + 1), 1.0), found.share_of_numbers
