"""What the first lines of a file say: whether it is DNA, and where its sequences and labels are."""

import csv
import logging
import re
from collections import Counter
from typing import NamedTuple

from streamsvm.blocks.sequences import AMBIGUOUS
from streamsvm.errors import InputError

logger = logging.getLogger(__name__)

LETTERS = f"Write only A, C, G, T, U and the ambiguity codes {AMBIGUOUS}"
SEPARATORS = "\t;,"  # A line's fields are parted by the first of these in it, or else by spaces.
NONE = -1

_LINES = 200
_MOSTLY = 0.8
_LEAST_LONE_BASES = 4  # In LIBSVM text, "cat" is an empty row.
_LABEL_NAMES = ("label", "target", "class", "y")
_ID_NAMES = ("", "id", "name")
_SEQUENCE_NAMES = ("sequence", "seq", "dna", "x")


class Dialect(NamedTuple):
    is_fasta: bool
    header_lines: int = 0
    columns: int = 1
    sequence_column: int = 0
    label_column: int = NONE


def looks_like_dna(head: bytes) -> bool:
    lines = list(_lines(head).values())
    with_pairs = [bool(re.search(r"(^|\s)\d+:", line)) for line in lines]
    if _is_fasta(lines):
        return not all(with_pairs)
    votes = 0
    for line, has_pairs in zip(lines, with_pairs, strict=True):
        fields = [] if has_pairs else _fields(line)
        least = _LEAST_LONE_BASES if len(fields) == 1 else 1
        votes += any(len(field) >= least and _is_sequence(field) for field in fields) - has_pairs
    return votes > 0


def dialect_of(head: bytes, name: str, needs_labels: bool) -> Dialect:
    lines = _lines(head)
    if _is_fasta(list(lines.values())):
        return Dialect(is_fasta=True)
    rows = {number: _fields(line) for number, line in lines.items()}
    shapes = Counter((len(row), _sequence_column(row)) for row in rows.values())
    shape = next((shape for shape, _ in shapes.most_common() if shape[1] != NONE), None)
    if shape is None:
        return Dialect(False, columns=2, sequence_column=1, label_column=0)  # The scan will tell.
    columns, sequence = shape
    header, header_lines = _header(rows, sequence)
    if header:
        logger.info("Took line %d of %s for a header.", header_lines, name)
    names = [cell.lower() for cell in header] if len(header) == columns else [None] * columns
    others = [k for k in range(columns) if k != sequence and names[k] not in _ID_NAMES]
    labels = [k for k in others if names[k] in _LABEL_NAMES] or others
    if len(labels) > 1 and needs_labels:
        raise InputError(
            f"{name} has {columns} columns, and any of {len(labels)} could be the label. "
            "Name it `label` in a header line, or keep only the label and the sequence."
        )
    return Dialect(False, header_lines, columns, sequence, labels[0] if labels else NONE)


def _lines(head: bytes) -> dict[int, str]:
    """The first lines that have content, by their numbers from 1."""
    texts = (line.decode(errors="replace") for line in head.splitlines()[:_LINES])
    stripped = (text.rstrip(f' "\x1a{SEPARATORS}') for text in texts)
    return {
        number: text
        for number, text in enumerate(stripped, 1)
        if text and not text.lstrip().startswith("#")
    }


def _is_fasta(lines: list[str]) -> bool:
    return next((line.startswith(">") for line in lines if not line.startswith(";")), False)


def _fields(line: str) -> list[str]:
    separator = next((separator for separator in SEPARATORS if separator in line), " ")
    text = line.strip() if separator == " " else line
    (cells,) = csv.reader([text.replace("\0", "?")], delimiter=separator, skipinitialspace=True)
    return [cell.strip(' "') for cell in cells]


def _is_sequence(field: str) -> bool:
    letters = field.upper().replace(" ", "")
    plain = sum(map(letters.count, "ACGTUN"))
    return plain > 0 and (plain >= _MOSTLY * len(letters) or set(letters) <= {*"ACGTU", *AMBIGUOUS})


def _sequence_column(row: list[str]) -> int:
    """The longest field that looks like DNA. A label such as `T` does too."""
    lengths = [len(field) * _is_sequence(field) for field in row]
    return max(reversed(range(len(row))), key=lengths.__getitem__) if any(lengths) else NONE


def _header(rows: dict[int, list[str]], sequence: int) -> tuple[list[str], int]:
    """The line of names above the first sequence, and its number. Any lines above it are titles.

    A line that could be a damaged row is no header, so that the scan reports it.
    """
    header, number = list[str](), 0
    for line, row in rows.items():
        cell = row[sequence] if sequence < len(row) else ""
        if not _is_sequence(cell) or cell.lower() in _SEQUENCE_NAMES:
            if _has_data(row):
                return header, number
            header, number = row, line
        elif header and len(cell) in map(len, header) and not _has_known_name(header):
            break
        else:
            return header, number
    return [], 0


def _has_known_name(row: list[str]) -> bool:
    return any(cell.lower() in _SEQUENCE_NAMES + _LABEL_NAMES for cell in row)


def _has_data(row: list[str]) -> bool:
    has_number = any(re.fullmatch(r"[+-]?\d+(\.\d*)?", cell) for cell in row)
    is_labelled = has_number and len(row) > 1 and row != ["0", "1"]  # pandas's names
    return is_labelled or any(re.search("[ACGTUN]{10}", cell.upper()) for cell in row)
