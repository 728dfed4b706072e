"""This module reads and writes LIBLINEAR's model files.

A file has a header of keys, and then a line of weights for each feature. The labels stand in the
order in which training met them. With two classes, a score above 0 means the first label, and only
the first column counts, though Crammer-Singer writes two. With a `bias` of 0 or more, one more line
holds the weights of a constant feature of that value. A regression has one column and no labels,
though its header counts two classes.
"""

import math
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from streamsvm.files.outputs import LIBLINEAR_MODEL
from streamsvm.options import LossName
from streamsvm.options.objective import REGRESSION_LOSSES
from streamsvm.reporting.errors import DamagedError, InputError, quote
from streamsvm.system.arrays import Array

JOINT = "MCSVM_CS"  # the solver type of Crammer-Singer
# This has the loss of each of LIBLINEAR's solvers. `export` writes the first type of a loss.
LOSSES: dict[str, LossName] = {
    "L2R_L1LOSS_SVC_DUAL": "hinge",
    "L2R_L2LOSS_SVC": "squared-hinge",
    "L2R_LR": "logistic",
    JOINT: "hinge",
    "L2R_L2LOSS_SVC_DUAL": "squared-hinge",
    "L1R_L2LOSS_SVC": "squared-hinge",
    "L2R_LR_DUAL": "logistic",
    "L1R_LR": "logistic",
    "L2R_L2LOSS_SVR": "squared-epsilon-insensitive",
    "L2R_L2LOSS_SVR_DUAL": "squared-epsilon-insensitive",
    "L2R_L1LOSS_SVR_DUAL": "epsilon-insensitive",
}
L1_TYPES: dict[LossName, str] = {"squared-hinge": "L1R_L2LOSS_SVC", "logistic": "L1R_LR"}

_KEYS = "solver_type", "nr_class", "label", "nr_feature", "bias"
_CHUNK_BYTES = 2**18
_LINES_AT_ONCE = 2**12


class Contents(NamedTuple):
    """This is what a file holds, with the labels in the file's order."""

    solver_type: str
    labels: list[int]  # none for a regression
    coef: Array  # a row for each of the file's columns
    intercept: Array | None


def is_model(path: Path) -> bool:
    return path.is_file() and LIBLINEAR_MODEL.resembles(path)


def write(contents: Contents, file: BinaryIO) -> None:
    solver_type, labels, coef, intercept = contents
    values = solver_type, len(labels) or 2, " ".join(map(str, labels)), coef.shape[1]
    header = zip(_KEYS, (*values, -1 if intercept is None else 1), strict=True)
    file.write("".join(f"{key} {it}\n" for key, it in header if it != "").encode() + b"w\n")
    step, form = max(_LINES_AT_ONCE // len(coef), 1), b"%r " * len(coef) + b"\n"
    for lines in (coef.T,) if intercept is None else (coef.T, intercept[None]):
        for start in range(0, len(lines), step):
            file.writelines(form % tuple(line) for line in lines[start : start + step].tolist())


def read(path: Path) -> Contents:
    with path.open("rb") as file:
        try:
            header = _read_header(file, path)
            labels, features, bias = _parse_header(header)
            solver_type = header["solver_type"][0]
            columns = 1 if len(labels) <= 2 and solver_type != JOINT else len(labels)
            count = (features + (bias >= 0)) * columns
            lines = _read_weights(file, count, path).reshape(-1, columns)
        except _FormatError as fault:
            raise DamagedError(
                f"The LIBLINEAR model {path} is damaged: {fault}. Copy or train it again."
            ) from None
    intercept = bias * lines[-1] if bias >= 0 else None
    return Contents(solver_type, labels, lines[:features].T, intercept)


class _FormatError(Exception):
    """The file breaks the format. `read` puts the message into a sentence that names the file."""


def _read_header(file: BinaryIO, path: Path) -> dict[str, list[str]]:
    header: dict[str, list[str]] = {}
    for line in iter(lambda: file.readline(4 * _CHUNK_BYTES), b""):
        key, *values = line.removeprefix(BOM_UTF8).decode(errors="replace").split() or [""]
        if key == "w" and not values:
            keys = (key for key in _KEYS if key != "label" or not _is_regression(header))
            if missing := [key for key in keys if key not in header]:
                raise _FormatError(f"its header has no {missing[0]}")
            return header
        if not key:
            continue
        if key not in _KEYS or key in header or not (len(values) == 1 or key == "label"):
            raise _FormatError(f"its header has the line {quote(' '.join([key, *values]))}")
        if key == "solver_type" and values[0] not in LOSSES:
            raise InputError(
                f"{path} is a LIBLINEAR model of the type {quote(values[0])}, which streamsvm "
                "does not know. Train it with -s 0 to -s 7, or -s 11 to -s 13."
            )
        header[key] = values
    raise _FormatError("it ends before its weights")


def _is_regression(header: dict[str, list[str]]) -> bool:
    return any(LOSSES[name] in REGRESSION_LOSSES for name in header.get("solver_type", ()))


def _parse_header(header: dict[str, list[str]]) -> tuple[list[int], int, float]:
    """Return the labels, the number of features and the bias, after checking them."""

    def numbers(key: str, kind: Any, least: float = -math.inf) -> Any:
        try:
            found = [kind(value) for value in header[key]]
            if all(least <= value and abs(value) <= 2**31 for value in found):
                return found
        except ValueError:
            pass
        raise _FormatError(f"its {key} is {quote(' '.join(header[key]))}")

    (classes,), labels = numbers("nr_class", int, 2), list[int]()
    if _is_regression(header):
        if classes != 2 or "label" in header:
            raise _FormatError("it has classes, though it is a regression")
    elif not len(set(labels := numbers("label", int))) == len(labels) == classes:
        raise _FormatError(f"it does not have {classes} different labels")
    return labels, numbers("nr_feature", int, 0)[0], numbers("bias", float)[0]


def _read_weights(file: BinaryIO, count: int, path: Path) -> Array:
    """Read `count` weights. The file's size caps the memory, in case the header is false."""
    weights, found = np.empty(min(count, path.stat().st_size)), 0
    for words in _words(file):
        try:
            values = np.array(words, np.float64)
        except ValueError:
            values = np.array([np.nan])
        if not np.isfinite(values).all():
            raise _FormatError("a weight is not a finite number")
        if found + len(values) <= len(weights):
            weights[found : found + len(values)] = values
        found += len(values)
    if found != count:
        raise _FormatError(f"it has {found:,} weights, where its header promises {count:,}")
    return weights


def _words(file: BinaryIO) -> Iterator[list[bytes]]:
    """Yield the words of the rest of the file, a chunk of lines at a time."""
    text = b"\n"
    while lines := file.readlines(_CHUNK_BYTES):
        yield (text := b"".join(lines)).split()
    if not text[-1:].isspace():
        raise _FormatError("it has no line end after its last weight, which may be cut short")
