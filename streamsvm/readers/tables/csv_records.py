"""Where the records of CSV text end. A quote counts only at the start of a cell, as in pyarrow."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from streamsvm.readers.labels import decoded
from streamsvm.readers.tables.spelling import text_of

DELIMITERS = "\t;,|"


class Record(NamedTuple):
    line: int  # from 0
    text: bytes  # without its line end
    is_closed: bool = True  # False if it runs to the end of the text, inside a quote


def with_plain_line_ends(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


class Grammar:
    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        mark = re.escape(delimiter.encode())
        quoted = rb'(?<![^%b\r\n])"[^"]*+(?:""[^"]*+)*+"' % mark
        record = rb'(?:[^"\r\n]++|%b|(?<=[^%b\r\n])")*+' % (quoted, mark)
        blank = rb'[%b \t\x1a]*+(?:""[%b \t]*+)*+' % (mark, mark)
        self._quoted = re.compile(quoted)
        self._record = re.compile(rb"(%b)\n" % record)
        self._records = re.compile(rb"(?:%b[\r\n])*+" % record)
        self._blank, self._blank_line = re.compile(blank), re.compile(rb"\n%b\n" % blank)

    def whole_length(self, lines: memoryview) -> int:
        """That of the whole records at the start of some whole lines."""
        if b'"' not in bytes(lines):
            return len(lines)
        match = self._records.match(lines)
        assert match is not None
        return match.end()

    def has_blank_line(self, text: bytes) -> bool:
        return self._blank_line.search(b"\n" + text) is not None

    def records(self, text: bytes) -> Iterator[Record]:
        """Those that are not blank, in text with plain line ends."""
        line = start = 0
        while match := self._record.match(text, start):
            if not self._blank.fullmatch(match[1]):
                yield Record(line, match[1])
            line, start = line + match[0].count(b"\n"), match.end()
        if start < len(text):
            yield Record(line, text[start:], is_closed=False)

    def width(self, record: bytes) -> int:
        bare = self._quoted.sub(b"", record) if b'"' in record else record
        return bare.count(self.delimiter.encode()) + 1

    def cells(self, record: bytes) -> list[str]:
        """Without their quotes and padding."""
        cells = record.split(self.delimiter.encode())
        if b'"' in record and len(record) < 2**31:
            csv.field_size_limit(max(csv.field_size_limit(), len(record)))
            (found,) = csv.reader([record.decode("latin-1")], delimiter=self.delimiter)
            cells = [cell.encode("latin-1") for cell in found]
        return [text_of(decoded(cell)) for cell in cells]
