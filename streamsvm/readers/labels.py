"""Class labels: how they are spelled, and the codes that stand for them."""

import math
import threading
from collections.abc import Iterable

from streamsvm.errors import InputError, quote
from streamsvm.plain_text import has_controls
from streamsvm.settings import Label

MAX_CLASSES = 2**16
LABEL_NAMES = "label", "target", "class", "y"  # of a column that needs no --label, in any case


def parse_label(token: str) -> Label:
    """The class that a token names. `1`, `+1` and `1.0` are one class; ValueError if it is none."""
    try:
        if "_" in token or not token.isascii():  # Python's float would take 1_0 for 10.
            return token
        number = float(token)
    except ValueError:
        return token
    if not math.isfinite(number):
        raise ValueError(f"the label {token!r} is not a finite number")
    if token.lstrip("+-").isdigit() and abs(number) < 2**63:
        return int(token)
    return plain_number(number)


def check_label(token: str) -> Label:
    """`parse_label` for a token in a file, where it may be something else."""
    if "," in token or ";" in token:
        raise ValueError(
            f"the label {quote(token)} has a separator in it, as in multi-label or CSV data. "
            "Give each row one label"
        )
    if not token.replace("\u200c", "").replace("\u200d", "").isprintable():  # Scripts need joiners.
        raise ValueError(f"{quote(token)} is not a label. Check the file's format")
    return cell_label(token)


def cell_label(token: str) -> Label:
    """The same for a cell of a table, which may hold separators."""
    if has_controls(token) or len(token) > 256:
        raise ValueError(f"{quote(token)} is not a label. Check the file's format")
    try:
        return parse_label(token)
    except ValueError as error:
        raise ValueError(f"{error}. Give the row a class") from None


def decoded(raw: bytes) -> str:
    """Text in UTF-8, or else in Windows-1252, as spreadsheets save it."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def spelled(item: object) -> str:
    """An item of an array as a file of text would have it."""
    if isinstance(item, bytes):
        return decoded(item)
    if isinstance(item, int | float) and math.isfinite(item):
        return str(int(item) if isinstance(item, int) else plain_number(item))
    return str(item)


def plain_number(number: float) -> int | float:
    return int(number) if number == int(number) and abs(number) < 2**63 else number


def list_labels(labels: Iterable[Label], most: int = 10) -> str:
    shown = [repr(label) for label in labels]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def missing_labels(name: str, job: str) -> InputError:
    return InputError(
        f"The labels are missing from {name}. To {job}, start each row with one, write it in a "
        "FASTA header as `>name label=1`, name its column with --label, or convert with "
        "--label-file."
    )


class LabelBook:
    """The distinct labels of an input. Codes follow first sight, which varies with the threads.

    None is the label of a row that has none.
    """

    def __init__(self) -> None:
        self.labels: list[Label | None] = []
        self._codes: dict[Label | None, int] = {}
        self._lock = threading.Lock()

    def code(self, label: Label | None, source: str) -> int:
        with self._lock:
            if label not in self._codes:
                if len(self.labels) == MAX_CLASSES:
                    raise InputError(
                        f"{source} has more than {MAX_CLASSES:,} distinct labels, so it looks like "
                        "regression data. streamsvm classifies: give each row a class."
                    )
                self._codes[label] = len(self.labels)
                self.labels.append(label)
            return self._codes[label]
