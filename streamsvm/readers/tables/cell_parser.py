"""This parses a cell of a table, which may hold a number, a label, nothing, or other text."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

from streamsvm.options import DecimalMark, Label
from streamsvm.readers.labels import (
    BOOLEANS,
    EMPTY,
    LONGEST_LABEL,
    LabelEncoder,
    describe_missing,
    plain_number,
    spelled,
)
from streamsvm.reporting.errors import quote

DELIMITERS = "\t;,|"

_PLAIN_NUMBERS = re.compile(r"(?:[-+]?+[0-9]++(?:[.,][0-9]++)?+(?:[eE][-+]?+[0-9]++)?+\0)++")
_GROUPS = r"[+-]?[1-9]\d{{0,2}}([{} '’\u00a0\u202f]\d{{3}})+({}\d*)?"
_GROUPED = {
    "point": re.compile(_GROUPS.format(",", r"\.")),
    "comma": re.compile(_GROUPS.format(".", ",")),
}
_WHOLE = {"point": re.compile(r"(-?[0-9]+)\.0*"), "comma": re.compile(r"(-?[0-9]+),0*")}
_COMMA_FRACTION = re.compile(r"-?[0-9]+,[0-9]+")
_MONTH = (
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
)
_DAY, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"[12]\d{3}"
_ZONE = r"(z|utc|gmt|[a-z]{1,2}[sd]?t)? ?([-+]\d\d:?(\d\d)?)?"
_TIME = rf"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)? ?{_ZONE}"
_DATES = (
    rf"{_YEAR}[-/.] ?{_DAY}[-/.] ?{_DAY}\.?",
    rf"{_YEAR}-\d\d-\d\d[t_ ]\d.*",
    rf"{_YEAR}[-/](0[1-9]|1[0-2])|(0?[1-9]|1[0-2])[-/]{_YEAR}",
    rf"{_YEAR}[-/ ]?(q[1-4]|w\d\d)|q[1-4][-/ ]?{_YEAR}",
    rf"{_YEAR}[年년] ?{_DAY}[月월]( ?{_DAY}[日일])?",
    rf"{_DAY}[-/.] ?{_DAY}[-/.] ?{_YEAR}",
    rf"{_DAY}[-/]{_DAY}[-/]\d\d|\d\d[-.]\d\d[-.]\d\d",
    rf"({_DAY}(st|nd|rd|th|\.)?[-/ ]?)?{_MONTH}[-/, ]*(\d\d|{_YEAR})",
    rf"{_MONTH} +{_DAY}(st|nd|rd|th)?,?( {_TIME})? ?{_YEAR}",
    rf"{_YEAR}[-/ ]{_MONTH}([-/ ]{_DAY})?",
    rf"{_DAY}[-/ ]{_MONTH}|{_MONTH}[-/ ]{_DAY}",
    rf"{_DAY}\.?[-/ ](de )?[^\W\d]{{3,12}}\.?[-/ ](de )?{_YEAR}",  # a month in any language
    r"\d{8}t\d{4,6}z?",
)
_DATE = (
    rf"(?i)((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({'|'.join(_DATES)})([t,: ]+{_TIME})?|{_TIME}"
)
# An amount is a number with a currency, a unit or a bound, such as $1,200, 5%, 1.5kg, 3 m or <0.1.
_CURRENCY, _DIGITS = r"[A-Z]{0,2}[$¢-¥₠-⃀]", r"[-+−]?\d[\d.,'’\s]*"
_AMOUNT = (
    rf"[-(]?([<>≤≥~]=?|{_CURRENCY}|USD|EUR|GBP|CHF|JPY|INR)\s?{_DIGITS}[kKMB)]?|\({_DIGITS}\)"
    rf"|{_DIGITS}(%|‰|°[CF]?|{_CURRENCY}|(\s|[.,]\d+)[^\W\d_][^\s\d]{{0,7}})"
)


def text_of(cell: Any) -> Any:
    """Strip a text cell of its padding, and of the quotes that pyarrow leaves on a padded cell."""
    text = spelled(cell) if isinstance(cell, bytes) else cell
    if not isinstance(text, str):
        return cell
    bare = text.strip()
    is_quoted = bare != text and len(bare) > 1 and bare[0] == bare[-1] == '"'
    return bare[1:-1].replace('""', '"').strip() if is_quoted else bare


@dataclass(frozen=True)
class CellParser:
    """This parses cells by the conventions of one table."""

    decimal: DecimalMark = "point"
    has_groups: bool = False  # 1,234.5 is read only if the user has named the decimal mark.
    is_typed: bool = True  # If cells have types, a label that is text stays text.
    # If so, true and false are 1 and 0. Otherwise `true` is a class of its own, as beside `half-
    # true`.
    has_boolean_labels: bool = False

    def number(self, cell: Any) -> float | None:
        """Return a cell's number, NaN if it is empty, or None if it holds something else."""
        text = text_of(cell)
        if not isinstance(text, str):
            is_number = isinstance(text, Real | Decimal)
            return math.nan if text is None else float(text) if is_number else None
        if text in EMPTY:
            return math.nan
        if text.lower() in BOOLEANS:
            return BOOLEANS[text.lower()]
        with suppress(ValueError):
            return float(self._plain(text))
        return None

    def category(self, cell: Any) -> str:
        """Return the value that a cell names, which is the same in every format that can hold it.

        So 101 and `101.0` are one value, and so are True and `TRUE`. An empty cell is the value "".
        """
        text = cell.decode() if type(cell) is bytes and cell.isalnum() else text_of(cell)
        if not isinstance(text, str):
            if text is None or text != text:
                return ""
            is_whole = isinstance(text, float) and text.is_integer()
            return CellParser().category(str(int(text) if is_whole else text))
        if text.isalnum():
            return text.lower() if text.lower() in BOOLEANS else text
        if whole := _WHOLE[self.decimal].fullmatch(text):
            return whole[1]
        if self.decimal == "comma" and _COMMA_FRACTION.fullmatch(text):
            return text.replace(",", ".")
        return unicodedata.normalize("NFC", text)

    def label_code(self, cell: Any, encoder: LabelEncoder, source: str) -> Any:
        """Return the code of a cell's label, or raise ValueError to say why it is not one."""
        try:
            text = text_of(cell.decode() if isinstance(cell, bytes) else cell)
        except UnicodeError:
            raise ValueError(f"{cell[:40]!r} is not UTF-8. Save the labels as text") from None
        if text is None or text == "" or text != text:
            raise ValueError(describe_missing(""))
        if self.is_typed:
            return encoder.code(_typed_label(text), source)
        return encoder.read(
            text if encoder.label_type == "text" else self._label_token(text), source
        )

    def _label_token(self, text: str) -> str:
        """Respell a numeric or Boolean label as the other text formats would have it."""
        if self.has_boolean_labels and text.lower() in BOOLEANS:
            return str(BOOLEANS[text.lower()])
        with suppress(ValueError):
            float(plain := self._plain(text))
            return plain
        return text

    def _plain(self, text: str) -> str:
        """Respell a number for `float` to read. Raise ValueError for text that it would misread."""
        text = text.replace("−", "-")
        if self.has_groups and _GROUPED[self.decimal].fullmatch(text):
            text = re.sub(r"[^-+\d.]" if self.decimal == "point" else r"[^-+\d,]", "", text)
        if "_" in text or not text.isascii() or (self.decimal == "comma" and "." in text):
            raise ValueError(text)
        return text.replace(",", ".") if self.decimal == "comma" else text


def _typed_label(cell: Any) -> Label:
    if isinstance(cell, str):
        if len(cell) > LONGEST_LABEL:
            raise ValueError(
                f"{quote(cell)} has over {LONGEST_LABEL} characters. Give the class a shorter name"
            )
        return cell
    if isinstance(cell, tuple):
        raise ValueError("the label is a list. Pass --multilabel if a row may have several labels")
    if not (isinstance(cell, Real | Decimal) and math.isfinite(cell)):
        raise ValueError(f"{cell} is no label. Give the row a finite number or a string")
    if isinstance(cell, int | Decimal) and cell == int(cell):
        return int(cell)
    return plain_number(float(cell))


def is_empty(cell: Any) -> bool:
    return cell is None or cell != cell or cell in EMPTY


def is_date(cell: Any) -> bool:
    """Tell whether a cell is a date or a time of day, in one of the usual spellings."""
    return isinstance(cell, str) and len(cell) < 50 and re.fullmatch(_DATE, cell) is not None


def is_amount(cell: Any) -> bool:
    """Tell whether a cell is a number, perhaps with a currency, a unit or a bound."""
    if isinstance(cell, str) and len(cell) < 50 and re.fullmatch(_AMOUNT, cell):
        return True
    return number_in_any_spelling(cell) is not None


def are_plain_numbers(cells: Collection[str]) -> bool:
    """Apply a quick test that most columns of numbers pass, and that no other column does."""
    return _PLAIN_NUMBERS.fullmatch("\0".join(cells) + "\0") is not None


def number_in_any_spelling(cell: Any) -> float | None:
    found = (spelling.number(cell) for spelling in _ANY)
    return next((number for number in found if number is not None), None)


def is_number(cell: str) -> bool:
    number = number_in_any_spelling(cell)
    return number is not None and not math.isnan(number)


def is_text(cells: Iterable[Any]) -> bool:
    """Tell whether most of the non-empty cells are not numbers."""
    numbers = [number_in_any_spelling(cell) for cell in cells]
    return 2 * numbers.count(None) > sum(number == number for number in numbers)


_ANY = CellParser("point", has_groups=True), CellParser("comma", has_groups=True)
