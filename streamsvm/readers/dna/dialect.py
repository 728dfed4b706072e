"""The first lines of a file tell whether it is DNA, and where its sequences and labels are."""

import csv
import logging
import re
from collections.abc import Iterable
from itertools import takewhile
from statistics import mode
from typing import NamedTuple

from streamsvm.blocks.sequences import AMBIGUOUS
from streamsvm.options import Column
from streamsvm.readers.columns import find_column
from streamsvm.readers.labels import LABEL_NAMES
from streamsvm.readers.streams import HEAD_BYTES, without_comment
from streamsvm.reporting.errors import InputError

logger = logging.getLogger(__name__)

LETTERS = f"Write only A, C, G, T, U and the ambiguity codes {AMBIGUOUS}"
SEPARATORS = "\t;,"  # A line is split at the first of these that it has, or else at spaces.
NONE = -1

_LINES = 200
_MOSTLY, _OVERWHELMINGLY = 0.8, 0.9
_LEAST_LONE_BASES = 4  # A shorter word, such as "cat", may be an empty row of LIBSVM text.
_LONG = 10  # No ordinary word of this many letters passes for DNA.
# LIBSVM text has a whole line of pairs, or three in a row. A single pair may be a locus, such as
# 1:500, in a line that was cut.
_LINE_START = rb"(^|[\r\n])[ \t]*([^\s:#][^\s:]*[ \t]+)?(qid:\d+[ \t]+)?"
_PAIR = rb"(\d+: ?[-+.\deE]++[ \t]*+)"
_LIBSVM_LINE = re.compile(rb"%b(%b++[\r\n#]|%b{3})" % (_LINE_START, _PAIR, _PAIR))
_ID_NAMES = ("", "id", "name")
_SEQUENCE_NAMES = ("sequence", "seq", "dna")


class Dialect(NamedTuple):
    """This is the layout of a file of sequences, which is either FASTA or a table."""

    is_fasta: bool
    header_lines: int = 0
    columns: int = 1
    sequence_column: int = 0
    label_column: int = NONE
    label_separator: int = NONE  # the byte between several labels in a FASTA header
    takes_empty: bool = False  # whether a record without bases is a row, and not a fault


def is_dna(texts: Iterable[str]) -> bool:
    """Tell whether these texts are overwhelmingly A, C, G, T, U and N.

    The other ambiguity codes do not count, since many words, such as `bad`, are made of them.
    """
    # A gap is left out here, since the scanner has a better message for it.
    letters = "".join(texts).upper().replace(" ", "").replace("-", "")
    return bool(letters) and sum(map(letters.count, "ACGTUN")) >= _OVERWHELMINGLY * len(letters)


def looks_like_dna(head: bytes, label: Column | None = None) -> bool:
    """Tell whether a file that starts with `head` is FASTA, FASTQ or a table of DNA."""
    lines = list(filter(None, map(without_comment, _lines(head).values())))
    if _is_fasta(lines):
        sequences = [line.strip() for line in lines if line[0] not in ">;"]
        # Every record may be empty, but a label such as >50K may also start every line.
        return is_dna(sequences) if sequences else not _has_libsvm_line(head)
    if not lines or _has_libsvm_line(head):
        return False
    rows = list(map(_fields, lines))
    return _is_fastq(lines) or _has_sequence_column(rows, label)


def is_other_fasta(head: bytes) -> bool:
    """Tell whether text that is not DNA is FASTA all the same, such as that of proteins."""
    lines = list(_lines(head).values())
    return _is_fasta(lines) and any(map(str.isalpha, lines)) and not _has_libsvm_line(head)


def _has_libsvm_line(head: bytes) -> bool:
    return _LIBSVM_LINE.search(head + b"\n" if len(head) < HEAD_BYTES else head) is not None


def _has_sequence_column(lines: list[list[str]], label: Column | None) -> bool:
    """Tell whether a table has a column of DNA, and not just labels such as `cat` or `T`."""
    above = list(takewhile(_could_be_header, lines))
    if not (rows := lines[len(above) :]):
        return False
    width, header = mode(map(len, reversed(rows))), above[-1] if above else rows[0]
    names, rows = _names(header, width), [row for row in rows if len(row) == width]
    for k, (name, cells) in enumerate(zip(names, zip(*rows, strict=True), strict=True)):
        found = [cell for cell in cells if _is_sequence(cell)]
        is_label = name in LABEL_NAMES or (
            label is not None and str(label).lower() in (name, str(k + 1), str(k - width))
        )
        # The first row may yet be a header, or damaged.
        if found and not is_label and (is_dna(cells) or (len(found) > 1 and is_dna(cells[1:]))):
            longest = max(map(len, found))
            is_long = longest >= _LONG or len(set(found)) > max(len(cells) / 2, _LONG)
            is_bare = max(width, len(header)) <= 2 and (width == 2 or longest >= _LEAST_LONE_BASES)
            if name in _SEQUENCE_NAMES or is_long or is_bare:
                return True
    return False


def dialect_of(head: bytes, name: str, needs_labels: bool, label: Column | None) -> Dialect:
    """Find the layout of the file `name` from its `head`. `label` is the value of --label."""
    texts = list(_lines(head).values())
    if _is_fasta(texts):
        return Dialect(is_fasta=True)
    if _is_fastq(texts):
        raise InputError(f"{name} is FASTQ. Make FASTA of it first, as with `seqtk seq -a`.")
    rows = list(map(_fields, texts))
    above = list(takewhile(_could_be_header, rows))
    rows = [row for row in rows[len(above) :] if any(map(_is_sequence, row))]
    if not rows:
        # The scanner will report what is wrong with the rows.
        return Dialect(False, columns=2, sequence_column=1, label_column=0)
    columns = mode(map(len, rows))
    rows = [row for row in rows if len(row) == columns]

    header, header_lines = _header(head, above, rows, name, label)
    if needs_labels and columns == 1 and _has_both_names(header):
        raise InputError(f"{name} has a column of labels, but it is empty. Give each row a class.")
    names = _names(header, columns)
    sequence = _sequence_column(rows, names)
    others = [k for k in range(columns) if k != sequence and names[k] not in _ID_NAMES]
    labels = [k for k in others if names[k] in LABEL_NAMES] or others
    if label is not None:
        labels = [find_column(label, [it or "" for it in names], "--label", name)]
    if len(labels) > 1 and needs_labels:
        raise InputError(
            f"{name} has {columns} columns, and any of {len(labels)} could be the label. "
            "Name it with --label, or keep only the label and the sequence."
        )
    return Dialect(False, header_lines, columns, sequence, labels[0] if labels else NONE)


def _header(
    head: bytes, above: list[list[str]], rows: list[list[str]], name: str, label: Column | None
) -> tuple[list[str], int]:
    """Return a table's header, which may be empty, and the number of lines to skip for it."""
    # A damaged row must not pass for a header, so a header needs a known name, or numbers below it.
    header, header_lines, columns = _commented_header(head), 0, len(rows[0])
    known = *_SEQUENCE_NAMES, *LABEL_NAMES, str(label).lower()
    named = [k for k, row in enumerate(above) if _has_name(row, known) and len(row) >= columns - 1]
    if named or (above and _has_number(rows[0])):
        place = named[-1] if named else len(above) - 1
        header, header_lines = above[place], list(_lines(head))[place]
        logger.info("Took line %d of %s for a header.", header_lines, name)
    if len(header) == columns - 1 and len({row[0] for row in rows}) < len(rows):
        header = []  # It is a title, since R's row names never recur.
    return header, header_lines


def _lines(head: bytes) -> dict[int, str]:
    """Return the first lines that have content, by their line numbers from 1."""
    texts = (line.decode(errors="replace").lstrip("\ufeff") for line in head.splitlines()[:_LINES])
    stripped = (text.rstrip(f' "\x1a{SEPARATORS}') for text in texts)
    return {
        number: text
        for number, text in enumerate(stripped, 1)
        if text and not text.lstrip().startswith("#")
    }


def _is_fasta(lines: list[str]) -> bool:
    return next((line.startswith(">") for line in lines if not line.startswith(";")), False)


def _is_fastq(lines: list[str]) -> bool:
    return [line[0] for line in lines[:3:2]] == ["@", "+"]


def _fields(line: str) -> list[str]:
    separator = next((separator for separator in SEPARATORS if separator in line), " ")
    text = line.strip() if separator == " " else line
    (cells,) = csv.reader([text.replace("\0", "?")], delimiter=separator, skipinitialspace=True)
    return [cell.strip(' "') for cell in cells]


def _is_sequence(field: str) -> bool:
    letters = field.upper().replace(" ", "")
    plain = sum(map(letters.count, "ACGTUN"))
    return plain > 0 and (plain >= _MOSTLY * len(letters) or set(letters) <= {*"ACGTU", *AMBIGUOUS})


def _could_be_header(row: list[str]) -> bool:
    # ["0", "1"] are the default column names of pandas.
    is_labelled = _has_number(row) and row != ["0", "1"]
    if is_labelled or any(re.search("[ACGTUN]{10}", cell.upper()) for cell in row):
        return False
    unknown = (cell for cell in row if cell.lower() not in _SEQUENCE_NAMES)
    return _has_both_names(row) or not any(map(_is_sequence, unknown))


def _commented_header(head: bytes) -> list[str]:
    """Return the column names in the last comment at the top, as BED and VCF files have them."""
    comments = list(takewhile(lambda line: line.startswith(b"#"), head.splitlines()))
    row = _fields(comments[-1].lstrip(b"#").decode(errors="replace")) if comments else []
    return row if _has_both_names(row) else []


def _names(header: list[str], columns: int) -> list[str | None]:
    if header and len(header) == columns - 1:  # R gives its column of row names no name.
        header = ["", *header]
    return [cell.lower() for cell in header] if len(header) == columns else [None] * columns


def _sequence_column(rows: list[list[str]], names: list[str | None]) -> int:
    """Choose the column of sequences by its name, or else as the one with the most bases.

    Holding bases is not enough, since a label such as `T` looks like DNA too.
    """

    def claim(k: int) -> tuple[bool, bool, int, int]:
        bases = sum(len(row[k]) for row in rows if _is_sequence(row[k]))
        return bases > 0 and names[k] in _SEQUENCE_NAMES, names[k] not in LABEL_NAMES, bases, k

    return max(range(len(names)), key=claim)


def _has_name(row: list[str], names: tuple[str, ...]) -> bool:
    return any(cell.lower() in names for cell in row)


def _has_both_names(row: list[str]) -> bool:
    return _has_name(row, _SEQUENCE_NAMES) and _has_name(row, LABEL_NAMES)


def _has_number(row: list[str]) -> bool:
    return any(re.fullmatch(r"[+-]?\d+(\.\d*)?", cell) for cell in row)
