"""The first lines of a CSV file tell where its header is, and what its decimal mark is."""

import functools
import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, compress, count, islice
from typing import Any

from streamsvm.options import DecimalMark, InputOptions
from streamsvm.readers.batch import no_rows
from streamsvm.readers.columns import LABEL, Columns
from streamsvm.readers.labels import EMPTY, label_names
from streamsvm.readers.streams import TextSource
from streamsvm.readers.tables.cell_parser import (
    are_plain_numbers,
    is_number,
    is_text,
    number_in_any_spelling,
    text_of,
)
from streamsvm.readers.tables.csv_records import Grammar, Outline, Record, outline, plain_lines
from streamsvm.readers.tables.diagnostics import SAMPLE_BYTES, sample_height
from streamsvm.readers.tables.heading import Heading
from streamsvm.reporting.errors import InputError, UsageError, quote

logger = logging.getLogger(__name__)

_FRACTION = re.compile(r"[-+−]?\d*([.,])\d+([eE][-+]?\d+)?")
# This matches a number that may have either thousands or three decimals.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_ENOUGH_VOTES = 10_000  # This many numbers are enough to settle the decimal mark.

_LEAST_ROWS = 8  # It takes this many rows to show which cells keep recurring.


@dataclass(frozen=True)
class Dialect:
    """This is the way in which one CSV file is written."""

    grammar: Grammar
    heading: Heading
    lines_above: int  # the number of lines above the first row
    decimal: DecimalMark
    is_decimal_named: bool  # whether the user named the decimal mark, now or for the known table
    sample: list[Sequence[str]]  # the cells of each column in the first rows
    header: bytes  # the header as it is written, or empty if there is none
    is_wide: bool


def dialect_of(source: TextSource, options: InputOptions, known: Columns) -> Dialect:
    """Find a file's dialect. What neither it nor the flags settle is as in the `known` table."""
    found, name, doubts = outline(source), source.name, list[str]()
    try:
        source.require_decodable_head()
    except InputError as error:
        doubts.append(str(error))
    grammar, width, records = found.grammar, found.width, _first_records(found)
    rows = [grammar.cells(record.text) for record in records]
    if not rows:
        raise no_rows(name)

    header = _header(found, rows, name, options, known, doubts)
    if header is None:
        is_row = (len(row) == width or not row[0].startswith("#") for row in rows)
        first, names, written = next(compress(count(), is_row), 0), [""] * width, b""
        lines_above = records[first].line
    else:
        first, names, written = header + 1, rows[header], records[header].text
        lines_above = records[header].line + written.count(b"\n") + 1
        if header:
            logger.info("Took line %d of %s for its header.", records[header].line + 1, name)

    body = [k for k in range(first, len(rows)) if len(rows[k]) == width and rows[k] != names]
    sample: list[Sequence[str]] = list(zip(*(rows[k] for k in body), strict=True)) or [()] * width
    if header is not None:
        names = _aligned(names, sample, f"{name}, line {records[header].line + 1}")

    texts = [] if found.is_wide else [records[k].text for k in body]
    # Testing rows is quicker than testing columns.
    is_plain = all(are_plain_numbers(rows[k]) for k in body)
    heading = Heading(
        name,
        names,
        lambda place: not (is_plain or are_plain_numbers(sample[place])) and is_text(sample[place]),
        blank={k for k in _margins(sample) if not names[k]},
        sample=functools.partial(_counts, source, found, lines_above, written),
        is_blank=lambda place: not is_plain and all(cell in EMPTY for cell in sample[place]),
        is_typed=functools.partial(_is_quoted, grammar, texts),
    )

    named = options.decimal or (known.table.decimal if known.table else None)
    marks = b".,".replace(grammar.delimiter.encode(), b"") + b'"'
    fractional = sample if any(mark in records[k].text for k in body for mark in marks) else []
    if options.multilabel:  # The comma in the labels 3,17 is no decimal mark.
        lists = _label_places(heading, options, known)
        fractional = [() if k in lists else cells for k, cells in enumerate(fractional)]
    decimal = options.decimal or _decimal_mark(
        fractional, grammar.delimiter, heading, named, doubts
    )
    heading = replace(heading, doubts=doubts)
    return Dialect(
        grammar, heading, lines_above, decimal, decimal == named, sample, written, found.is_wide
    )


def _label_places(heading: Heading, options: InputOptions, known: Columns) -> list[int]:
    """Return the columns that may turn out to hold the labels, before any has its role."""
    if options.label is not None:
        with suppress(UsageError):
            return [heading.find(options.label, "--label")]
    if known.table and not any(heading.names):
        return [known.table.roles.find(LABEL)]
    names = *label_names(options), ((known.table and known.table.label) or "").lower()
    return [place for place, name in enumerate(heading.names) if name and name.lower() in names]


def _first_records(found: Outline) -> list[Record]:
    """Return as many of the first records as may be split into cells at once."""
    most = sample_height(found.width) * found.width
    cells = accumulate((found.grammar.width(record.text) for record in found.records), initial=0)
    return [record for record, before in zip(found.records, cells, strict=False) if before < most]


def _header(
    found: Outline,
    rows: list[list[str]],
    name: str,
    options: InputOptions,
    known: Columns,
    doubts: list[str],
) -> int | None:
    """Return the place of the header among `rows`, if any. A guess adds a message to `doubts`."""
    if options.header is False:
        return None
    given = options.label, options.weight, known.table.label if known.table else None
    names = {
        *label_names(options),
        *(column.lower() for column in given if isinstance(column, str)),
    }
    top = _HeaderDetector(rows, found.width, names, set(known.names or ()))

    def where(k: int) -> str:
        line, text, _ = found.records[k]
        return f"{name}, line {line + 1}: {quote(text[:200].decode(errors='replace'))}"

    if top.has_title_as_wide():
        doubts.append(
            f"{where(top.first)} stands above the header, but it has the table's width, so it is "
            "not taken for a title. Remove it, or start it with #."
        )
        return top.first + 1
    if (header := top.sure_header()) is not None:
        return header
    if options.header:
        return top.likeliest_header()
    if (known.table and not known.names) or (header := top.possible_header()) is None:
        return None
    doubts.append(f"{where(header)} could be a header or a row. Pass --header or --no-header.")
    return header


def _counts(
    source: TextSource, found: Outline, lines_above: int, header: bytes, places: Sequence[int]
) -> list[Counter[Any]]:
    """Count the distinct cells of some columns, in more rows than the outline has."""
    grammar, head = found.grammar, source.head(SAMPLE_BYTES)
    records = grammar.records(plain_lines(head + b"\n" * (len(head) < SAMPLE_BYTES)))
    texts = (record.text for record in records if record.is_closed and record.line >= lines_above)
    rows = (grammar.padded_cells(text) for text in texts if text != header)
    chosen = ([row[place] for place in places] for row in rows if len(row) == found.width)
    columns = zip(*islice(chosen, sample_height(len(places))), strict=True)
    counts = [Counter[Any]() for _ in places]
    for found_in_column, cells in zip(counts, columns, strict=False):
        for cell, times in Counter(cells).items():
            found_in_column[text_of(cell)] += times
    return counts


def _is_quoted(grammar: Grammar, records: list[bytes], place: int) -> bool:
    """Tell whether the file's writer quotes only text, as R does, and has quoted this column."""
    rows = [grammar.masked_cells(record) for record in records]
    written = {row[place].decode(errors="replace") for row in rows}.difference(EMPTY)
    return written == {'"'} and any(cell not in (b"", b'"') for row in rows for cell in row)


def _aligned(names: list[str], sample: list[Sequence[str]], where: str) -> list[str]:
    """Return exactly one name for each column, from a header that may be shorter or longer."""
    width, names = len(sample), [names[0].removeprefix("# "), *names[1:]]
    if len(names) == width - 1:  # R gives its column of row names no name.
        return ["", *names] if any(sample[-1]) else [*names, ""]
    if any(names[width:]):
        raise InputError(
            f"{where}: the header has {len(names):,} names, but most rows have {width:,} cells. "
            "Give each row a cell for each name."
        )
    return names[:width]


def _margins(sample: list[Sequence[str]]) -> list[int]:
    """Return the empty columns at either side, which spreadsheets and trailing delimiters leave."""
    filled = [k for k, cells in enumerate(sample) if any(cells)] or [0, len(sample)]
    return [*range(filled[0]), *range(filled[-1] + 1, len(sample))]


def _decimal_mark(
    sample: list[Sequence[str]],
    delimiter: str,
    heading: Heading,
    earlier: DecimalMark | None,
    doubts: list[str],
) -> DecimalMark:
    """Return the decimal mark of most numbers, not counting any where it may group thousands."""
    votes, either = Counter[str](), dict[str, tuple[int, str]]()
    for place, cells in enumerate(sample):
        for cell in dict.fromkeys(cells):
            if not cell.isdigit() and (match := _FRACTION.fullmatch(cell)):
                if _GROUPED.fullmatch(cell):
                    either.setdefault(match[1], (place, cell))
                else:
                    votes[match[1]] += 1
        if votes and votes.total() > _ENOUGH_VOTES:
            break
    if votes:
        return "comma" if votes[","] > votes["."] else "point"
    if earlier:
        return earlier
    if found := either.get(",") or (either.get(".") if delimiter == ";" else None):
        doubts.append(
            f"{heading.source}: {quote(found[1])} in {heading.title(found[0])} may have decimals "
            "or thousands. Pass --decimal point or --decimal comma, to name the decimal mark."
        )
    return "point"


class _HeaderDetector:
    """This decides which of the first rows of a CSV file is its header.

    Only titles may stand above the header: comments, lines that are too short for the table, and
    lines that a spreadsheet has padded with empty cells. So the header is the `first` other line,
    or one of those. A damaged row must not pass for a header, nor a header of years or wavelengths
    for a row.

    `names` are those that a column of labels or row weights may have, in lower case. `known` are
    those of the known features.
    """

    def __init__(
        self, rows: list[list[str]], width: int, names: Collection[str], known: Collection[str]
    ) -> None:
        self._rows, self._width, self._names, self._known = rows, width, names, known
        self._rows_below: dict[int, list[list[str]]] = {}
        full = [row for row in rows if len(row) == width]
        later_rows = full[len(full) // 2 :]
        later = list(zip(*later_rows, strict=True))
        is_plain = all(map(are_plain_numbers, later_rows))
        self._numeric = [k for k, cells in enumerate(later) if is_plain or _are_numbers(cells)]
        self._filled = [k for k, cells in enumerate(later) if any(cells)] or [0]
        self.first = next((k for k, row in enumerate(rows) if not self._is_title(row)), 0)
        # A title may yet be the header: R leaves a name out, and numpy writes it as a comment.
        self._above = [
            k
            for k, row in enumerate(rows[: self.first])
            if len(row) >= width - 1 and sum(map(bool, row)) >= min(width, 2)
        ]

    def sure_header(self) -> int | None:
        """Return the line that is clearly the header, if there is one."""

        def claim(k: int) -> tuple[int, bool, bool, int]:
            row = self._rows[k]
            return sum(map(bool, row)), self._is_named(k), not _is_numbering(row), k

        found = [
            k
            for k in (*self._above, self.first)
            if _is_numbering(self._rows[k]) or self._is_named(k) or self._is_all_words(k)
        ]
        # A title has fewer filled cells than the header.
        return max(found, key=claim, default=None)

    def possible_header(self) -> int | None:
        """Return a line that could be either a header or a row, when there is no sure header."""
        if not self._is_like_rows(self.first):
            return self.first
        return next((k for k in self._above if not self._is_like_rows(k)), None)

    def likeliest_header(self) -> int:
        """Return the best guess, when there is no sure header but the user says there is one."""
        found = self.possible_header()
        return [*self._above, self.first][0] if found is None else found

    def has_title_as_wide(self) -> bool:
        """Tell whether the header seems to stand below a line that cannot be told from a row."""
        second = self.first + 1
        if second >= len(self._rows) or self._is_named(self.first):
            return False
        return self._is_named(second) and not self._has_numbers(second) and not self._recurs(second)

    def _is_title(self, row: list[str]) -> bool:
        if len(row) != self._width:
            return len(row) < self._width or row[0].startswith("#") or self._is_padded(row)
        return self._is_padded(row) or (row[0].startswith("#") and not self._is_data(row))

    def _is_padded(self, row: list[str]) -> bool:
        return not any(row[self._filled[-1] :]) and 2 * sum(map(bool, row)) <= len(self._filled)

    def _is_data(self, row: list[str]) -> bool:
        if len(row) != self._width or not self._numeric:
            return False
        cells = [row[k] for k in self._numeric]
        return are_plain_numbers(cells) or not any(map(_is_word, cells))

    def _has_numbers(self, k: int) -> bool:
        return any(map(is_number, self._rows[k]))

    def _is_named(self, k: int) -> bool:
        """Tell whether line k has mostly known names, or a label's or a row weight's name."""
        row = self._rows[k]
        if self._known and 2 * sum(cell in self._known for cell in row) > sum(map(bool, row)):
            return True
        for place in compress(count(), map(self._names.__contains__, map(str.lower, row))):
            name, below = row[place].lower(), set(map(str.lower, self._below(k, place)))
            if _is_word(name) and name not in below and not (name == "y" and "n" in below):
                return True
        return False

    def _is_all_words(self, k: int) -> bool:
        """Tell whether line k has only words, above numbers or other words that keep recurring."""
        if self._is_data(self._rows[k]) or self._has_numbers(k):
            return False
        if self._numeric:
            return True
        return k == self.first and self._lone_words(k) > 1 and not self._recurs(k)

    def _is_like_rows(self, k: int) -> bool:
        row = self._rows[k]
        is_alike = (
            self._is_data(row) if self._numeric else len(row) == self._width and self._recurs(k)
        )
        return is_alike and not self._lone_words(k)

    def _recurs(self, k: int) -> bool:
        """Tell whether any cell of line k appears again further down its column."""
        return any(cell and cell in self._below(k, j) for j, cell in enumerate(self._rows[k]))

    def _lone_words(self, k: int) -> int:
        """Count the words that only line k has, in columns whose other cells keep recurring."""
        if len(self._others(k)) < _LEAST_ROWS:
            return 0
        columns = (
            (cell, self._below(k, j)) for j, cell in enumerate(self._rows[k]) if _is_word(cell)
        )
        return sum(
            cell not in below and 4 * len(set(below)) <= len(below) for cell, below in columns
        )

    def _below(self, k: int, place: int) -> list[str]:
        place += len(self._rows[k]) < self._width
        return [row[place] for row in self._others(k)] if place < self._width else []

    def _others(self, k: int) -> list[list[str]]:
        """Return the rows below line k, except its copies, since joined files repeat a header."""
        if k not in self._rows_below:
            rows = (row for row in self._rows[k + 1 :] if len(row) == self._width)
            self._rows_below[k] = [row for row in rows if row != self._rows[k]]
        return self._rows_below[k]


def _is_word(cell: str) -> bool:
    return number_in_any_spelling(cell) is None


def _are_numbers(cells: Sequence[str]) -> bool:
    return are_plain_numbers(cells) or (any(map(is_number, cells)) and not is_text(cells))


def _is_numbering(row: list[str]) -> bool:
    """Tell whether these are the names that pandas gives to the columns of an array."""
    names = row[not row[0] :]
    return len(names) >= (3 if row[0] else 2) and all(
        name == str(k) for k, name in enumerate(names)
    )
