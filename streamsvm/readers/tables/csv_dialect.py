"""What the first lines of a CSV file say: its delimiter, its header and its decimal mark."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from streamsvm.errors import InputError, quote
from streamsvm.readers.batch import no_rows
from streamsvm.readers.labels import LABEL_NAMES, decoded
from streamsvm.readers.streams import HEAD_BYTES, TextSource
from streamsvm.readers.tables.csv_records import DELIMITERS, Grammar, Record, with_plain_line_ends
from streamsvm.readers.tables.roles import Heading, require_width
from streamsvm.readers.tables.spelling import is_text, number_in_any_spelling
from streamsvm.resources import format_size
from streamsvm.settings import DecimalMark, InputOptions

logger = logging.getLogger(__name__)

_LEAST_RECORDS, _MOST_RECORDS = 8, 200
_LONGEST_HEAD = 2**25
_GROUPED = r"[+-]?[1-9]\d{0,2}%s\d{3}"  # a number with thousands, or with three decimals


@dataclass(frozen=True)
class Outline:
    """What can be told without cutting records into cells, which takes memory."""

    grammar: Grammar
    records: list[Record]  # the first ones
    width: int


@dataclass(frozen=True)
class Dialect:
    grammar: Grammar
    heading: Heading
    lines_above: int  # the rows
    decimal: DecimalMark
    sample: list[list[str]]  # the cells of each column in the first rows


def outline(source: TextSource) -> Outline:
    size = HEAD_BYTES
    while len(head := source.head(size)) == size < _LONGEST_HEAD:
        if with_plain_line_ends(head).count(b"\n") > _LEAST_RECORDS:
            break
        size *= 2
    text = with_plain_line_ends(head + b"\n" * (len(head) < size))
    found = max((_outline(text, delimiter) for delimiter in DELIMITERS), key=_plausibility)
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
    records = [it for it in islice(grammar.records(text), _MOST_RECORDS) if it.is_closed]
    # Titles are at the top, so in a tie the later width wins.
    widths = Counter(grammar.width(record.text) for record in reversed(records))
    return Outline(grammar, records, widths.most_common(1)[0][0] if widths else 0)


def _plausibility(found: Outline) -> tuple[bool, float, float]:
    """Most records should have one width, and then most cells be numbers.

    In a tie the earlier delimiter wins, since cells hold commas more often than tabs.
    """
    grammar, records = found.grammar, found.records
    regular = [record.text for record in records if grammar.width(record.text) == found.width]
    cells = [cell for text in regular[-_LEAST_RECORDS:] for cell in grammar.cells(text[:1000])]
    share = min(2 * len(regular) / (len(records) + 1), 1.0)
    return found.width > 1, share, sum(map(_is_number, cells)) / max(len(cells), 1)


def dialect_of(found: Outline, name: str, options: InputOptions, known: Collection[str]) -> Dialect:
    """`known` has names that are sure to be a header's."""
    grammar, records, width = found.grammar, found.records, found.width
    rows = [grammar.cells(record.text) for record in records]
    if not rows:
        raise no_rows(name)
    marks = {*map(str.lower, known), *LABEL_NAMES}
    marks |= {it.lower() for it in (options.label, options.weight) if isinstance(it, str)}
    header = _find_header(rows, records, width, name, options.header, marks)
    if header is None:
        comments = (k for k, record in enumerate(records) if not record.text.startswith(b"#"))
        first, names = next(comments, 0), [""] * width
        lines_above = records[first].line
    else:
        first, names = header + 1, rows[header]
        lines_above = records[header].line + records[header].text.count(b"\n") + 1
        if header:
            logger.info("Took line %d of %s for its header.", records[header].line + 1, name)
    body = [row for row in rows[first:] if len(row) == width]
    sample = [list(cells) for cells in zip(*body, strict=True)] or [[] for _ in range(width)]
    if header is not None:
        names = _aligned(names, sample, f"{name}, line {records[header].line + 1}")
    blank = {k for k in _margins(sample) if not names[k]}
    heading = Heading(name, names, lambda place: is_text(sample[place]), blank=blank)
    decimal = options.decimal or _decimal_mark(sample, grammar.delimiter, heading)
    return Dialect(grammar, heading, lines_above, decimal, sample)


def _find_header(
    rows: list[list[str]],
    records: list[Record],
    width: int,
    name: str,
    given: bool | None,
    marks: Collection[str],
) -> int | None:
    """Its place among the rows. A damaged row must not pass for one, nor one for a row."""
    if given is False:
        return None
    full = [row for row in rows if len(row) == width]
    later = full[len(full) // 2 :]
    numeric = [k for k in range(width) if any(_is_number(row[k]) for row in later)]
    numeric = [k for k in numeric if not is_text([row[k] for row in later])]
    header = None
    for k, row in enumerate(rows):
        if width > 1 and (sum(map(bool, row)) < 2 or len(row) < width - 1):
            if header is not None:
                break
            continue
        words = [cell for cell in row if number_in_any_spelling(cell) is None]
        is_named = any(cell.lower() in marks and not _recurs(cell, rows[k + 1 :]) for cell in words)
        if is_named or _is_numbering(row):
            return k
        if not numeric or any(map(_is_number, row)):
            if header is not None:
                break
            if given:
                return k
            if numeric and all(row[j] not in words for j in numeric if j < len(row)):
                return None
            raise InputError(
                f"{name}, line {records[k].line + 1}: {quote(decoded(records[k].text))} "
                "could be a header or a row. Pass --header or --no-header."
            )
        if words:
            header = k
    return header


def _is_number(cell: str) -> bool:
    number = number_in_any_spelling(cell)
    return number is not None and not math.isnan(number)


def _recurs(cell: str, rows: list[list[str]]) -> bool:
    """`y` is a label too, beside `n`."""
    return len(rows) > 1 and sum(cell in row for row in rows) >= min(2, len(rows) // 2)


def _is_numbering(row: list[str]) -> bool:
    """Whether these are the names that pandas gives to the columns of an array."""
    names = row[not row[0] :]
    return len(names) >= (3 if row[0] else 2) and all(it == str(k) for k, it in enumerate(names))


def _aligned(names: list[str], sample: list[list[str]], where: str) -> list[str]:
    """A name for each column."""
    width, names = len(sample), [names[0].removeprefix("# "), *names[1:]]
    if len(names) == width - 1:  # R gives its column of row names no name.
        return ["", *names] if any(sample[-1]) else [*names, ""]
    if any(names[width:]):
        raise InputError(
            f"{where}: the header has {len(names):,} names, but most rows have {width:,} cells. "
            "Give each row a cell for each name."
        )
    return names[:width]


def _margins(sample: list[list[str]]) -> list[int]:
    """The empty columns at either side, as a spreadsheet or a last delimiter leaves them."""
    filled = [k for k, cells in enumerate(sample) if any(cells)] or [0, len(sample)]
    return [*range(filled[0]), *range(filled[-1] + 1, len(sample))]


def _decimal_mark(sample: list[list[str]], delimiter: str, heading: Heading) -> DecimalMark:
    """The mark of most numbers. One that may just as well group thousands proves nothing."""
    votes, doubts = Counter[str](), dict[str, tuple[int, str]]()
    for place, cells in enumerate(sample):
        for cell in set(cells):
            if match := re.fullmatch(r"[-+−]?\d*([.,])\d+([eE][-+]?\d+)?", cell):
                if re.fullmatch(_GROUPED % re.escape(match[1]), cell):
                    doubts.setdefault(match[1], (place, cell))
                else:
                    votes[match[1]] += 1
    if votes:
        return "comma" if votes[","] > votes["."] else "point"
    if doubt := doubts.get(",") or (doubts.get(".") if delimiter == ";" else None):
        raise InputError(
            f"{heading.source}: {quote(doubt[1])} in {heading.title(doubt[0])} may have decimals "
            "or thousands. Pass --decimal point or --decimal comma, to name the decimal mark."
        )
    return "point"
