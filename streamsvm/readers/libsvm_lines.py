"""The plain half of the LIBSVM reader: the grammar of a line, and what is wrong with a bad one.

It is slow, and sees only the lines that the scanner passes up. ValueError describes a fault.
"""

import math
import re
from typing import NamedTuple

from streamsvm.readers.batch import MAX_INDEX, MOST_HASHED_DIGITS, beyond
from streamsvm.readers.labels import require_lone_label
from streamsvm.readers.streams import without_comment
from streamsvm.reporting.errors import quote


class Line(NamedTuple):
    label: str | None  # as it is written
    pairs: dict[int, float]


def parse_line(
    raw: bytes, largest_value: float, read_label: bool = True, is_hashed: bool = False
) -> Line | None:
    """The row on a line, or None if it has none."""
    # A byte order mark and an end-of-file character remain where files were joined.
    text = without_comment(raw.decode().replace("\ufeff", "").replace("\x1a", ""))
    if (pair := text.find(":")) >= 0:  # After the label, a comment needs no blank before it.
        text = text[:pair] + text[pair:].partition("#")[0]
    tokens = (match[0] for match in re.finditer(r"[^\s:]*:[^\S\r\n]*\S*|\S+", text))
    label, pairs, count = None, dict[int, float](), 0
    for count, token in enumerate(tokens, 1):
        if count == 1 and ":" not in token:
            label = require_lone_label(token) if read_label else None
        elif pairs or not re.fullmatch(r"qid:\s*\d+", token):
            index, value = _parse_pair(token, largest_value, is_hashed, text)
            if index in pairs:
                raise ValueError(f"index {index} is repeated in {quote(token)}. Write it once")
            pairs[index] = value
    return Line(label, pairs) if count else None


def _parse_pair(token: str, largest_value: float, is_hashed: bool, line: str) -> tuple[int, float]:
    index, colon, number = token.partition(":")
    shown = quote(token)
    if not colon:
        if re.fullmatch(r"\s*\d+\s+\d+(\s+\d+)?\s*", line):
            raise ValueError(
                f"{quote(line.strip())} looks like a header of counts, not a row. Remove it"
            )
        others = ", part the cells of a table with commas or tabs, or pass --format dna for DNA"
        raise ValueError(
            f"{shown} is not an index:value pair. Write it like 3:0.5{others * (':' not in line)}"
        )
    if not (index.isascii() and index.isdigit()):
        raise ValueError(
            f"the index in {shown} is not a whole number from 0 up. Write it like 3:0.5"
        )
    digits = index.lstrip("0") or "0"
    if len(digits) > MOST_HASHED_DIGITS:
        raise ValueError(f"the index in {shown} has over {MOST_HASHED_DIGITS} digits. Renumber it")
    if int(digits) > MAX_INDEX and not is_hashed:
        raise ValueError(
            f"the index in {shown} is above the limit of {MAX_INDEX:,}. "
            "Renumber the features, or convert and train with --hash-bits 24 to hash them"
        )
    try:
        value = float(number if number.strip().isascii() and "_" not in number else "")
    except ValueError:
        fault = "is not a number" if number.strip() else "is missing"
        raise ValueError(f"the value in {shown} {fault}. Write it like 3:0.5") from None
    if not math.isfinite(value):
        raise ValueError(f"the value in {shown} is not finite. Replace it or leave the pair out")
    if abs(value) > largest_value:
        raise ValueError(f"the value in {shown} {beyond(largest_value)}")
    return int(digits), value
