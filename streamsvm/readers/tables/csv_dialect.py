"""What the first lines of a CSV file say: its delimiter, its header and its decimal mark."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress, count, islice

from streamsvm.columns import Columns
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
    is_decimal_named: bool  # by the user, now or for the known table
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


def dialect_of(found: Outline, name: str, options: InputOptions, known: Columns) -> Dialect:
    """Where the file leaves a doubt that the flags do not settle, it is like the `known` table."""
    grammar, records, width = found.grammar, found.records, found.width
    rows = [grammar.cells(record.text) for record in records]
    if not rows:
        raise no_rows(name)
    header = None if options.header is False else _header(found, rows, name, options, known)
    if header is None:
        is_row = (len(row) == width or not row[0].startswith("#") for row in rows)
        first, names = next(compress(count(), is_row), 0), [""] * width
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
    named = options.decimal or (known.table.decimal if known.table else None)
    decimal = options.decimal or _decimal_mark(sample, grammar.delimiter, heading, named)
    return Dialect(grammar, heading, lines_above, decimal, decimal == named, sample)


def _header(
    found: Outline, rows: list[list[str]], name: str, options: InputOptions, known: Columns
) -> int | None:
    given = options.label, options.weight, known.table.label if known.table else None
    names = {*LABEL_NAMES, *(it.lower() for it in given if isinstance(it, str))}
    header, is_sure = _find_header(rows, found.width, names, set(known.names or ()))
    if options.header:
        return (
            next(k for k, row in enumerate(rows) if len(row) >= found.width - 1)
            if header is None
            else header
        )
    if is_sure or header is None:
        return header
    if known.table and not known.names:
        return None
    line, text, _ = found.records[header]
    raise InputError(
        f"{name}, line {line + 1}: {quote(decoded(text))} could be a header or a row. "
        "Pass --header or --no-header."
    )


def _find_header(
    rows: list[list[str]], width: int, names: Collection[str], known: Collection[str]
) -> tuple[int | None, bool]:
    """Its place among the rows, and whether that is sure. `names` are those of a label or a weight.

    A damaged row must not pass for a header, nor a header of years or wavelengths for a row.
    """
    full = [row for row in rows if len(row) == width]
    later = list(zip(*full[len(full) // 2 :], strict=True))
    numeric = [
        k for k, cells in enumerate(later) if any(map(_is_number, cells)) and not is_text(cells)
    ]

    def is_data(row: list[str]) -> bool:
        return len(row) == width and bool(numeric) and not any(_is_word(row[k]) for k in numeric)

    def is_named(k: int) -> bool:
        row = rows[k]
        if _is_numbering(row) or 2 * sum(cell in known for cell in row) > sum(map(bool, row)):
            return True
        return any(
            it.lower() in names and _is_word(it) and not _recurs(it, rows[k + 1 :]) for it in row
        )

    first = next((k for k, row in enumerate(rows) if is_data(row)), len(rows))
    wide = [
        k
        for k, row in enumerate(rows[: first + 1])
        if len(row) >= width - 1 and sum(map(bool, row)) >= min(width, 2)
    ]
    above = [k for k in wide if k < first]
    wordy = [k for k in reversed(above) if numeric and not any(map(_is_number, rows[k]))]
    if candidates := list(filter(is_named, wide)) or wordy:
        return max(candidates, key=lambda k: sum(map(bool, rows[k]))), True  # A title is shorter.
    if above or (first < len(rows) and _has_lone_word(full)):
        return (above or [first])[0], False
    return None, True


def _has_lone_word(rows: list[list[str]]) -> bool:
    """Whether the first row has a word of its own, in a column whose others keep recurring."""
    return len(rows) > _LEAST_RECORDS and any(
        _is_word(first) and first not in rest and 4 * len(set(rest)) <= len(rest)
        for first, *rest in zip(*rows, strict=True)
    )


def _is_word(cell: str) -> bool:
    return number_in_any_spelling(cell) is None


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


def _decimal_mark(
    sample: list[list[str]], delimiter: str, heading: Heading, earlier: DecimalMark | None
) -> DecimalMark:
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
    if earlier:
        return earlier
    if doubt := doubts.get(",") or (doubts.get(".") if delimiter == ";" else None):
        raise InputError(
            f"{heading.source}: {quote(doubt[1])} in {heading.title(doubt[0])} may have decimals "
            "or thousands. Pass --decimal point or --decimal comma, to name the decimal mark."
        )
    return "point"
