"""A companion file gives a label or a row weight for each row of an input of any format."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from zipfile import is_zipfile

import numpy as np

from streamsvm.options import MAX_WEIGHT
from streamsvm.readers.batch import Batch
from streamsvm.readers.label_lists import ListCoder, sets_of
from streamsvm.readers.labels import (
    AS_TEXT,
    MAX_CLASSES,
    LabelEncoder,
    measurement,
    require_lone_label,
    spelled,
)
from streamsvm.readers.npy import NpyArray, is_npy
from streamsvm.readers.reader import Reading
from streamsvm.readers.streams import TextSource, without_comment
from streamsvm.reporting.errors import InputError, quote
from streamsvm.system.arrays import Array, Vector
from streamsvm.system.paths import ARCHIVE_ENDINGS, without_archive_ending

Value = TypeVar("Value")
Packed = TypeVar("Packed")

WEIGHT_RANGE = f"a number from 0 to {MAX_WEIGHT:g}"
_CHUNK_BYTES = 2**16
LABEL_ENDINGS = ".labels", ".label", ".lab"
# This finds a comment after a value. A label may have a # of its own, as C# and `room #2` do.
_TRAILING_COMMENT = re.compile(r'^("[^"]*"|[-+]?[\d.][-+.\deE]*)\s+#.*|\s#(?:\s[^"]*)?$')


def are_bad_weights(weights: Array) -> Array:
    return ~((weights >= 0) & (weights <= np.float64(MAX_WEIGHT)))


def labels_beside(path: Path) -> Path | None:
    """Return the file of labels that lies beside an input, if there is one.

    For sites.fa.gz, that may be sites.labels, sites.fa.labels or sites.lab.gz, for example.
    """
    if not path.is_file():
        return None
    plain = without_archive_ending(path)
    candidates = (
        path.parent / f"{stem}{ending}{archive}"
        for stem in (plain.name, plain.stem)
        for ending in LABEL_ENDINGS
        for archive in ("", *ARCHIVE_ENDINGS)
    )
    return next((found for found in candidates if found != path and found.is_file()), None)


def weighted_batches(
    batches: Iterable[Batch], path: Path, encoding: str | None, name: str, done: int
) -> Iterator[Batch]:
    """Attach the row weights in the file `path` to the batches of the input `name`.

    The batches start after the input's first `done` rows.
    """
    values = _values(path, encoding, _weight, "weight")
    for batch, weights in _paired(batches, values, _as_vector, path, name, "weight", done):
        yield replace(batch, weights=weights)


def labelled_batches(
    batches: Iterable[Batch],
    encoder: LabelEncoder,
    path: Path,
    reading: Reading,
    name: str,
    done: int,
) -> Iterator[Batch]:
    """Attach the labels in the file `path`, as `weighted_batches` attaches row weights."""

    @functools.lru_cache(MAX_CLASSES)
    def code(written: str) -> Any:
        if encoder.has_measurements:
            return measurement(written.strip('"'))
        if not (token := written.strip('"')):
            raise ValueError("the label is empty. Give the row a class")
        if encoder.is_missing(written):
            raise ValueError(
                f"the label is {token!r}, which stands for a missing value. "
                f"Give the row a class, or {AS_TEXT}"
            )
        found = encoder.read(require_lone_label(token), str(path))
        if encoder.has_measurements:
            return found
        label, first = (
            encoder.labels[found],
            next(seen for seen in encoder.labels if seen is not None),
        )
        if isinstance(label, str) != isinstance(first, str):
            raise ValueError(
                f"the label is {label!r}, but an earlier one is {first!r}. "
                f"Write only numbers or only text, with no header, or {AS_TEXT}"
            )
        return found

    encoding = reading.options.encoding
    if not reading.options.multilabel:
        if _is_archive(path):
            raise InputError(
                f"{path} is a zip archive, such as a .npz. Save one label a row as text or .npy, "
                "or pass --multilabel if it is a matrix with a column for each label."
            )
        values = _values(path, encoding, code, "label")
        for batch, codes in _paired(batches, values, list, path, name, "label", done):
            yield batch.labelled(encoder.packed(codes, str(path)))
        return
    coder = ListCoder(code, reading.options.label_separator or ",")
    lists = _indicated(path, reading, encoder) or _values(
        path, encoding, lambda token: coder.codes(_unquoted(token)), "label", keeps_blanks=True
    )
    for batch, sets in _paired(batches, lists, sets_of, path, name, "label set", done):
        yield batch.labelled(sets)


def _as_vector(values: Iterator[float]) -> Vector:
    return np.fromiter(values, np.float64)


def _unquoted(token: str) -> str:
    return token[1:-1] if re.fullmatch('"[^"]*"', token) else token


def _is_archive(path: Path) -> bool:
    return path.is_file() and is_zipfile(path)


def _is_matrix(path: Path) -> bool:
    with path.open("rb") as file:
        return NpyArray(file, str(path)).is_matrix


def _indicated(path: Path, reading: Reading, encoder: LabelEncoder) -> Iterator[list[int]] | None:
    """Return the codes of each row's labels, if the file is a saved indicator matrix."""
    if not (_is_archive(path) or (is_npy(path) and _is_matrix(path))):
        return None
    from streamsvm.readers.saved import npz  # It imports scipy, which is slow.

    return npz.indicated_rows(path, reading, encoder)


def _paired(
    batches: Iterable[Batch],
    values: Iterator[Value],
    pack: Callable[[Iterator[Value]], Packed],
    path: Path,
    name: str,
    noun: str,
    rows: int,
) -> Iterator[tuple[Batch, Packed]]:
    """Yield each batch with its values. The first `rows` values belong to earlier batches."""
    values = islice(values, rows, None)

    def take(count: int) -> Iterator[Value]:
        nonlocal rows
        wanted = rows + count
        for value in islice(values, count):
            rows += 1
            yield value
        if rows < wanted:
            raise InputError(f"{path} ends after {rows:,} {noun}s, but {name} has more rows.")

    for batch in batches:
        yield batch, pack(take(len(batch.labels)))
    if any(value != [] for value in values):  # Blank lines at the end are no rows.
        raise InputError(f"{path} has more {noun}s than the {rows:,} rows of {name}.")


def _values(
    path: Path,
    encoding: str | None,
    read: Callable[[str], Value],
    noun: str,
    keeps_blanks: bool = False,
) -> Iterator[Value]:
    unit, tokens = "line", _line_tokens(path, encoding, keeps_blanks)
    if is_npy(path):
        unit, tokens = "row", _array_tokens(path, encoding, noun)
    for number, token in tokens:
        try:
            yield read(token)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{path}, {unit} {number}: {error}.") from None


def _line_tokens(path: Path, encoding: str | None, keeps_blanks: bool) -> Iterator[tuple[int, str]]:
    for number, line in TextSource(path, encoding).lines(_CHUNK_BYTES):
        token = line.strip(" \t\x1a")
        is_kept = keeps_blanks and not token
        if "#" in token:
            token = without_comment(token) and _TRAILING_COMMENT.sub(r"\1", token).rstrip()
        if token or is_kept:
            yield number, token


def _array_tokens(path: Path, encoding: str | None, noun: str) -> Iterator[tuple[int, str]]:
    with path.open("rb") as file:
        array, encoding = NpyArray(file, str(path)), encoding or "UTF-8"
        if not array.is_column:
            advice = ", or pass --multilabel for a column to each label" * (noun == "label")
            raise InputError(
                f"{path} has the shape {array.saved_shape}. Save one {noun} a row{advice}."
            )
        for start in range(0, len(array), _CHUNK_BYTES):
            items = array[start : start + _CHUNK_BYTES].ravel().tolist()
            for row, item in enumerate(items, start + 1):
                try:
                    yield row, item.decode(encoding) if isinstance(item, bytes) else spelled(item)
                except UnicodeError:
                    raise InputError(
                        f"{path}, row {row}: {item[:40]!r} is not {encoding} text. "
                        "Name its encoding with --encoding."
                    ) from None


def _weight(token: str) -> float:
    try:
        number = token.partition("#")[0]
        if 0 <= (weight := float(number)) <= MAX_WEIGHT and "_" not in number:
            return weight
    except ValueError:
        pass
    raise ValueError(f"{quote(token)} is not a weight. Write {WEIGHT_RANGE} on each line")
