"""This decides which class a label names, which labels are missing, and what their codes are.

Labels may also be *measurements*, the numbers that a regression predicts. Those have no codes.
"""

import math
import re
import threading
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from streamsvm.options import InputOptions, Label
from streamsvm.options.inputs import LabelType
from streamsvm.options.objective import MAX_TARGET
from streamsvm.reporting.errors import InputError, quote
from streamsvm.reporting.plain_text import has_controls
from streamsvm.system.arrays import Array, Vector

MAX_CLASSES = 2**16
MANY_FRACTIONS = 50  # More distinct numbers than this, some not whole, are measurements.
LONGEST_LABEL = 256
# A column with one of these names, in upper or lower case, needs no --label.
LABEL_NAMES = "label", "target", "class", "y"
# This is how pandas, R, spreadsheets, databases and the UCI repository write a missing value.
EMPTY = "", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N", "?"
BOOLEANS = {"true": 1, "false": 0}
AS_TEXT = "pass --label-type text to take each label as it is written"
AS_NUMBERS = "pass --loss squared-epsilon-insensitive or epsilon-insensitive"

# This matches what printf's %f and %e write. Their zeros are padding, and no part of a code.
_PRINTED = re.compile(r"[+-]?((0|[1-9]\d*)\.\d{6,}|\d(\.\d*)?[eE]([+-]\d+|0))")


def label_names(options: InputOptions) -> tuple[str, ...]:
    """Return the names of the columns that need no --label."""
    return (*LABEL_NAMES, "labels", "tags") if options.multilabel else LABEL_NAMES


def parse_label(token: str) -> Label:
    """Return the class that a token names, or raise ValueError. `1`, `+1` and `1.0` are one."""
    try:
        if "_" in token or not token.isascii():  # Python's float would take 1_0 for 10.
            return token
        number = float(token)
    except ValueError:
        return token
    if token.strip().lstrip("+-").isdigit() and abs(int(token)) >= 2**63:  # A float would round it.
        return token
    if not math.isfinite(number):
        raise ValueError(f"the label {token!r} is not a finite number")
    return plain_number(Decimal(token) if abs(number) >= 2**53 else number)


def measurement(label: Any) -> float:
    """Return the number that a label is or spells, or raise ValueError."""
    if label is None:
        raise ValueError("the label is missing. Give the row a number")
    text, number = spelled(label), math.nan
    with suppress(ValueError):
        number = float(text if text.isascii() and "_" not in text else "")
    if abs(number) <= MAX_TARGET:
        return number
    if math.isfinite(number):
        raise ValueError(f"the label {number:g} is beyond ±{MAX_TARGET:g}. Scale the labels")
    fault = "stands for a missing value" if text in EMPTY else "is not a finite number"
    raise ValueError(f"the label {quote(text)} {fault}. Give the row a number")


def plain_measurements(cells: Sequence[Any] | Array) -> Vector | None:
    """Do as `measurement` for all cells at once, or return None if any needs a closer look."""
    with suppress(OverflowError, TypeError, ValueError):
        given = np.asarray(cells[:1]).dtype.kind
        if given in "biuf" or (given == "S" and b"_" not in b"".join(cells)):
            numbers = np.array(cells) if given != "S" else np.fromiter(map(float, cells), float)
            if numbers.ndim == 1 and numbers.dtype.kind in "biuf":
                numbers = numbers.astype(np.float64)
                return numbers if (np.abs(numbers) <= MAX_TARGET).all() else None
    return None


def as_measurements(classes: Sequence[Label | None], name: str) -> Vector:
    """Return the number of each class, or refuse classes that are not numbers."""
    try:
        return np.array(list(map(measurement, classes)), np.float64)
    except ValueError as error:
        fault = str(error).rsplit(". ", 1)[0]
        raise InputError(f"In {name}, {fault}. Regression needs a number for each row.") from None


def are_measurements(labels: Collection[Label]) -> bool:
    """Tell whether these distinct labels are plainly numbers to predict, and no classes."""
    kinds = set(map(type, labels))
    return str not in kinds and _are_too_many(len(labels), float in kinds)


def _are_too_many(numbers: int, has_fraction: bool) -> bool:
    """Tell whether so many distinct numbers are too many to be classes."""
    return numbers > (MANY_FRACTIONS if has_fraction else MAX_CLASSES)


def require_lone_label(token: str) -> str:
    """Return a line's label token, or raise ValueError if it is not a single label."""
    if "," in token or ";" in token:
        raise ValueError(
            f"the label {quote(token)} has a separator in it, as in multi-label or CSV data. "
            "Give each row one label, or pass --multilabel if rows may have several"
        )
    return require_printable(token)


def require_printable(token: str) -> str:
    # Some writing systems need the zero-width joiners.
    if not token.replace("\u200c", "").replace("\u200d", "").isprintable():
        raise ValueError(f"{quote(token)} is not a label. Check the file's format")
    return token


def cell_label(token: str, is_text: bool = False) -> Label:
    """Check a token from a file, and parse it as `parse_label` does unless labels are text."""
    if has_controls(token) or len(token) > LONGEST_LABEL:
        raise ValueError(f"{quote(token)} is not a label. Check the file's format")
    try:
        return token if is_text else parse_label(token)
    except ValueError as error:
        raise ValueError(f"{error}. Give the row a class") from None


def describe_missing(token: str) -> str:
    if not token:
        return "the label is empty. Give the row one, or pass --on-error skip"
    return (
        f"the label is {token!r}, which stands for a missing value. Give the row a class, leave "
        f"it out with --on-error skip, or {AS_TEXT}"
    )


def are_codes(tokens: Iterable[str]) -> bool:
    """Tell whether these labels must be read as text: numbers among words, or 007 beside 7."""
    encoder = LabelEncoder()
    try:
        for token in set(tokens).difference(EMPTY):
            encoder.read(token, "")
    except ValueError as error:
        return isinstance(error, InputError)
    return len({isinstance(label, str) for label in encoder.labels}) > 1


def for_classes(options: InputOptions, classes: Iterable[Label]) -> InputOptions:
    """Return the options with which other data's labels are read as these classes were."""

    def needs_flag(label: str) -> bool:
        with suppress(ValueError):
            return label in EMPTY or label.lower() in BOOLEANS or parse_label(label) != label
        return True

    is_text = any(isinstance(label, str) and needs_flag(label) for label in classes)
    return replace(options, label_type=options.label_type or ("text" if is_text else None))


def spelled(item: object) -> str:
    """Return an item of an array as a text file would spell it."""
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if isinstance(item, int | float) and math.isfinite(item):
        return str(int(item) if isinstance(item, int) else plain_number(item))
    return str(item)


def plain_spelling(text: str) -> str:
    """Return what two names share if they differ only in case, spacing or a last period."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def plain_number(number: float | Decimal) -> int | float:
    """Return an int if the number is whole and below 2⁶³ in magnitude, or else a float."""
    return int(number) if number == int(number) and abs(int(number)) < 2**63 else float(number)


def list_labels(labels: Iterable[Label], most: int = 10) -> str:
    shown = [repr(label) for label in labels]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def missing_labels(name: str, job: str) -> InputError:
    return InputError(
        f"The labels are missing from {name}. To {job}, start each row with one, write it in a "
        "FASTA header as `>name label=1`, name its column with --label, or convert with "
        "--label-file."
    )


class LabelEncoder:
    """This gives a code to each distinct label of an input.

    Codes follow the order in which labels are first seen, which varies with the timing of the
    threads. A row without a label has the label None.

    While `has_measurements` is true, a label's code is its number, as a float. If the encoder
    `finds_measurements`, that begins once the labels are plainly no classes. A reader must then
    give each batch only codes or only numbers.
    """

    def __init__(self, label_type: LabelType | None = None) -> None:
        self.label_type = label_type
        self.labels: list[Label | None] = []
        self.declared = set[int]()  # the codes of labels that count even if no row has them
        self._codes: dict[Label | None, int] = {}
        self._spellings: dict[Label, str] = {}  # the first spelling seen of each number
        self._lock = threading.Lock()
        self.has_measurements, self.finds_measurements = label_type == "measurement", False
        self._clash: str | None = None  # a refusal that holds only if the labels are classes
        self._numbers, self._has_fraction = 0, False  # of the labels

    def read(self, token: str, source: str) -> Any:
        """Return the code of a label that is written in text, or raise ValueError if it is bad."""
        if self.has_measurements:
            return measurement(token)
        label = cell_label(token, is_text=self.label_type == "text")
        if isinstance(label, str):
            if self.label_type == "number":
                raise ValueError(f"the label {quote(token)} is not a number. Give the row a class")
        elif self.label_type is None:
            first = self._spellings.setdefault(label, token)
            if _digits(first, label) != _digits(token, label):
                self._clash = self._clash or (
                    f"{source} has the labels {' and '.join(map(quote, sorted([first, token])))}, "
                    f"which are one number. Pass --label-type number if they are one class, or "
                    f"{AS_TEXT}."
                )
                if not self.finds_measurements:
                    self.require_one_spelling()
        return self.code(label, source)

    def require_one_spelling(self) -> None:
        """Refuse a class that was written in two ways. A measurement may be, as 1.5 and 1.50."""
        if self._clash and not self.has_measurements:
            raise InputError(self._clash)

    def is_missing(self, label: Label | None) -> bool:
        """Tell whether a label that is written in text stands for a missing value."""
        return label in EMPTY and self.label_type != "text"

    def code(self, label: Label | None, source: str) -> Any:
        """Return the code of a label, giving it the next one if it is new."""
        if self.has_measurements and label is not None:
            return measurement(label)
        if self.label_type == "text" and label is not None:
            label = spelled(label)
        elif self.label_type == "number" and isinstance(label, str):
            with suppress(ValueError):
                label = parse_label(label)
        with self._lock:
            if label not in self._codes:
                if self._turns_to_measurements(label):
                    return measurement(label)
                if len(self.labels) == MAX_CLASSES:
                    raise InputError(
                        f"{source} has more than {MAX_CLASSES:,} distinct labels, so it looks like "
                        f"regression data. If they are numbers to predict, {AS_NUMBERS}."
                    )
                self._codes[label] = len(self.labels)
                self.labels.append(label)
            return self._codes[label]

    def packed(self, codes: Sequence[Any], source: str) -> Array:
        """Return codes as an array, of numbers if any of them is a number."""
        if not any(isinstance(code, float) for code in codes):
            return np.array(codes, np.uint16)
        labels = [code if isinstance(code, float) else self.labels[code] for code in codes]
        numbers = plain_measurements(labels)
        return as_measurements(labels, source) if numbers is None else numbers

    def _turns_to_measurements(self, label: Label | None) -> bool:
        """Count a new label, and tell whether the labels are no longer taken for classes."""
        if not isinstance(label, int | float):
            return False
        self._numbers += 1
        self._has_fraction |= isinstance(label, float)
        is_full = len(self.labels) == MAX_CLASSES  # A word such as NA takes up a code too.
        if self.finds_measurements and (
            is_full or _are_too_many(self._numbers, self._has_fraction)
        ):
            self.has_measurements = True
        return self.has_measurements

    def declare(self, labels: Sequence[Label], source: str) -> list[int]:
        """Return the codes of labels that an input lists itself, as an indicator matrix does."""
        if len(labels) > MAX_CLASSES:
            raise InputError(
                f"{source} has columns for {len(labels):,} labels, above the limit of "
                f"{MAX_CLASSES:,}. Leave out the rarest."
            )
        self.declared.update(codes := [self.code(label, source) for label in labels])
        return codes

    def to_document(self) -> dict[str, Any]:
        return {
            "type": self.label_type,
            "labels": list(self.labels),
            "declared": list(self.declared),
            "spellings": list(self._spellings.copy().items()),
            "measurements": self.has_measurements,
            "clash": self._clash,
        }

    def restore(self, document: dict[str, Any]) -> None:
        self.label_type, self._spellings = document["type"], dict(document["spellings"])
        self.labels[:], self.declared = document["labels"], set(document["declared"])
        self._codes = {label: code for code, label in enumerate(self.labels)}
        self.has_measurements, self._clash = (
            bool(document.get("measurements")),
            document.get("clash"),
        )
        self._numbers = sum(isinstance(label, int | float) for label in self.labels)
        self._has_fraction = any(isinstance(label, float) for label in self.labels)


def _digits(token: str, number: Label) -> str:
    """Normalise a number's spelling, keeping what may tell two codes apart, as 007 from 7."""
    text = str(number) if _PRINTED.fullmatch(token) else token.lstrip("+-")
    return re.sub(r"^-|\.0?$", "", re.sub(r"^\.", "0.", text))
