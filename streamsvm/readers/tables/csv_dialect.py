"""What the first lines of a CSV file say: its delimiter, its header and its decimal mark."""

import functools
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress, count, islice
from typing import Any

from streamsvm.options import DecimalMark, InputOptions
from streamsvm.readers.batch import BYTES_PER_THREAD, no_rows
from streamsvm.readers.columns import Columns
from streamsvm.readers.labels import EMPTY, LABEL_NAMES
from streamsvm.readers.streams import HEAD_BYTES, TextSource
from streamsvm.readers.tables.csv_header import FirstRows, is_number
from streamsvm.readers.tables.csv_records import DELIMITERS, Grammar, Record, plain_lines
from streamsvm.readers.tables.needs import SAMPLE_BYTES, sample_height
from streamsvm.readers.tables.roles import Heading, require_width
from streamsvm.readers.tables.spelling import are_plain_numbers, is_text, text_of
from streamsvm.reporting.errors import InputError, quote
from streamsvm.system.resources import format_size

logger = logging.getLogger(__name__)

_LEAST_RECORDS, _MOST_RECORDS = 8, 200
_LONGEST_HEAD = 2**25
_FRACTION = re.compile(r"[-+−]?\d*([.,])\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
)  # a number with thousands, or with three decimals
_ENOUGH_VOTES = 10_000  # for a decimal mark
_WIDE = 2048  # columns
_BYTES_PER_COLUMN = 600  # for its name, its role and its first cells
# For each thread, as a row's cells in Python or as a column of pyarrow's.
_BYTES_PER_WIDE_COLUMN, _BYTES_PER_ARROW_COLUMN = 250, 8000


@dataclass(frozen=True)
class Outline:
    """What can be told without cutting records into cells, which takes memory."""

    grammar: Grammar
    records: list[Record]  # the first ones
    width: int

    @functools.cached_property
    def share_of_numbers(self) -> float:
        """Among the first cells of the last rows."""
        grammar = self.grammar
        texts = [it.text for it in self.records if grammar.width(it.text) == self.width]
        cells = [cell for text in texts[-_LEAST_RECORDS:] for cell in grammar.cells(text[:1000])]
        return sum(map(is_number, cells)) / max(len(cells), 1)

    @property
    def is_wide(self) -> bool:
        """Whether it has so many columns of numbers that it is best read a row at a time."""
        return self.width > _WIDE and self.share_of_numbers > 0.25

    @property
    def bytes_held(self) -> tuple[int, int]:
        """By the reader, and by each of its threads."""
        if self.is_wide:  # A chunk then has few rows, or only one.
            of_thread = max(BYTES_PER_THREAD, _BYTES_PER_WIDE_COLUMN * self.width)
            return _BYTES_PER_COLUMN * self.width, of_thread
        columns = _BYTES_PER_ARROW_COLUMN * self.width
        return columns, BYTES_PER_THREAD + columns


@dataclass(frozen=True)
class Dialect:
    grammar: Grammar
    heading: Heading
    lines_above: int  # the rows
    decimal: DecimalMark
    is_decimal_named: bool  # by the user, now or for the known table
    sample: list[Sequence[str]]  # the cells of each column in the first rows
    header: bytes  # as it is written, or empty
    is_wide: bool


def outline(source: TextSource) -> Outline:
    size = HEAD_BYTES
    while len(head := source.head(size)) == size < _LONGEST_HEAD:
        if plain_lines(head).count(b"\n") > _LEAST_RECORDS:
            break
        size *= 2
    text = plain_lines(head + b"\n" * (len(head) < size))
    present = [it for it in DELIMITERS if it.encode() in text]
    found = max((_outline(text, delimiter) for delimiter in present or "\t"), key=_plausibility)
    if found.width == 1:  # A mark in a title or in a few cells then parts nothing.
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
    records = [it for it in islice(grammar.records(text), _MOST_RECORDS) if it.is_closed]
    # Titles are at the top, so in a tie the later width wins.
    widths = Counter(grammar.width(record.text) for record in reversed(records))
    return Outline(grammar, records, widths.most_common(1)[0][0] if widths else 0)


def _plausibility(found: Outline) -> tuple[bool, float, float]:
    """Most records should have one width, and then most cells be numbers.

    In a tie the earlier delimiter wins, since cells hold commas more often than tabs.
    """
    regular = sum(found.grammar.width(record.text) == found.width for record in found.records)
    return found.width > 1, min(2 * regular / (len(found.records) + 1), 1.0), found.share_of_numbers


def dialect_of(source: TextSource, options: InputOptions, known: Columns) -> Dialect:
    """Where the file leaves a doubt that the flags do not settle, it is like the `known` table."""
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
    is_plain = all(are_plain_numbers(rows[k]) for k in body)  # A row at a time is quicker.
    heading = Heading(
        name,
        names,
        lambda place: not (is_plain or are_plain_numbers(sample[place])) and is_text(sample[place]),
        blank={k for k in _margins(sample) if not names[k]},
        sample=functools.partial(_counts, source, found, lines_above, written),
        is_typed=functools.partial(_is_quoted, grammar, texts),
    )
    named = options.decimal or (known.table.decimal if known.table else None)
    marks = b".,".replace(grammar.delimiter.encode(), b"") + b'"'
    fractional = sample if any(mark in records[k].text for k in body for mark in marks) else []
    decimal = options.decimal or _decimal_mark(
        fractional, grammar.delimiter, heading, named, doubts
    )
    heading = replace(heading, doubts=doubts)
    return Dialect(
        grammar, heading, lines_above, decimal, decimal == named, sample, written, found.is_wide
    )


def _first_records(found: Outline) -> list[Record]:
    """As many as may be cut into cells at once."""
    most = sample_height(found.width) * found.width
    cells = accumulate((found.grammar.width(it.text) for it in found.records), initial=0)
    return [record for record, before in zip(found.records, cells, strict=False) if before < most]


def _header(
    found: Outline,
    rows: list[list[str]],
    name: str,
    options: InputOptions,
    known: Columns,
    doubts: list[str],
) -> int | None:
    if options.header is False:
        return None
    given = options.label, options.weight, known.table.label if known.table else None
    names = {*LABEL_NAMES, *(it.lower() for it in given if isinstance(it, str))}
    top = FirstRows(rows, found.width, names, set(known.names or ()))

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
    """Of the cells of some columns, in more rows than the outline has."""
    grammar, head = found.grammar, source.head(SAMPLE_BYTES)
    records = grammar.records(plain_lines(head + b"\n" * (len(head) < SAMPLE_BYTES)))
    texts = (it.text for it in records if it.is_closed and it.line >= lines_above)
    rows = (grammar.padded_cells(text) for text in texts if text != header)
    chosen = ([row[place] for place in places] for row in rows if len(row) == found.width)
    columns = zip(*islice(chosen, sample_height(len(places))), strict=True)
    return [Counter(map(text_of, cells)) for cells in columns] or [Counter() for _ in places]


def _is_quoted(grammar: Grammar, records: list[bytes], place: int) -> bool:
    """Whether the writer quotes only text, as R does, and has quoted this column."""
    rows = [grammar.masked_cells(record) for record in records]
    written = {row[place].decode(errors="replace") for row in rows}.difference(EMPTY)
    return written == {'"'} and any(cell not in (b"", b'"') for row in rows for cell in row)


def _aligned(names: list[str], sample: list[Sequence[str]], where: str) -> list[str]:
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


def _margins(sample: list[Sequence[str]]) -> list[int]:
    """The empty columns at either side, as a spreadsheet or a last delimiter leaves them."""
    filled = [k for k, cells in enumerate(sample) if any(cells)] or [0, len(sample)]
    return [*range(filled[0]), *range(filled[-1] + 1, len(sample))]


def _decimal_mark(
    sample: list[Sequence[str]],
    delimiter: str,
    heading: Heading,
    earlier: DecimalMark | None,
    doubts: list[str],
) -> DecimalMark:
    """The mark of most numbers. One that may just as well group thousands proves nothing."""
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
