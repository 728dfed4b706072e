"""Class labels: how they are spelled, and the codes that stand for them."""

import math
import threading
from collections.abc import Iterable

from streamsvm.errors import InputError
from streamsvm.settings import Label

MAX_CLASSES = 2**16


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


def plain_number(number: float) -> int | float:
    return int(number) if number == int(number) and abs(number) < 2**63 else number


def list_labels(labels: Iterable[Label], most: int = 10) -> str:
    shown = [repr(label) for label in labels]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def missing_labels(name: str, job: str) -> InputError:
    return InputError(f"The labels are missing from {name}. To {job}, start each row with one.")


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
