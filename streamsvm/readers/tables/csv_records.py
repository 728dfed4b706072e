"""Where the records of CSV text end. A quote counts only at the start of a cell, as in pyarrow."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from streamsvm.readers.streams import without_marks
from streamsvm.readers.tables.spelling import text_of

DELIMITERS = "\t;,|"


class Record(NamedTuple):
    line: int  # from 0
    text: bytes  # without its line end
    is_closed: bool = True  # False if it runs to the end of the text, inside a quote


def plain_lines(lines: bytes | memoryview) -> bytes:
    """With LF for each line end, and no byte-order marks."""
    text = bytes(without_marks(memoryview(lines)))
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


class Grammar:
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
        """Whether a quote runs over lines and ends inside a cell, as two stray ones would."""
        found = self._quoted.finditer(record)
        return any(b"\n" in it[0] and not self._cell_end.match(record, it.end()) for it in found)

    def masked_cells(self, record: bytes) -> list[bytes]:
        """With a lone quote for each that is quoted."""
        return self._quoted.sub(b'"', record).split(self.delimiter.encode())

    def padded_cells(self, record: bytes) -> list[str]:
        text = record.decode(errors="replace")  # Only a head, which is looked at, may need that.
        if '"' not in text:
            return text.split(self.delimiter)
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        return next(csv.reader([text], delimiter=self.delimiter))

    def cells(self, record: bytes) -> list[str]:
        """Without their quotes and padding."""
        return list(map(text_of if b'"' in record else str.strip, self.padded_cells(record)))
