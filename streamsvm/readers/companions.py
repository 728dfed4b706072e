"""Files that go with any input, a line for each of its rows: weights, and labels."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.errors import InputError, quote
from streamsvm.readers.batch import Batch
from streamsvm.readers.labels import MAX_CLASSES, LabelBook, check_label, spelled
from streamsvm.readers.npy import NpyArray, is_npy
from streamsvm.readers.streams import Cutting, LineTooLongError, TextSource
from streamsvm.resources import ARCHIVE_ENDINGS, without_archive_ending
from streamsvm.settings import MAX_WEIGHT

WEIGHT_RANGE = f"a number from 0 to {MAX_WEIGHT:g}"
_CHUNK_BYTES = 2**16
_LABEL_ENDINGS = ".labels", ".label", ".lab"


def are_bad_weights(weights: Array) -> Array:
    return ~((weights >= 0) & (weights <= np.float64(MAX_WEIGHT)))


def labels_beside(path: Path) -> Path | None:
    """For sites.fa.gz, a file such as sites.labels, sites.fa.labels or sites.lab.gz."""
    if not path.is_file():
        return None
    plain = without_archive_ending(path)
    candidates = (
        path.parent / f"{stem}{ending}{archive}"
        for stem in (plain.name, plain.stem)
        for ending in _LABEL_ENDINGS
        for archive in ("", *ARCHIVE_ENDINGS)
    )
    return next((found for found in candidates if found != path and found.is_file()), None)


def weighted_batches(batches: Iterable[Batch], path: Path, name: str, done: int) -> Iterator[Batch]:
    """The batches of the input `name` after `done` rows, with the weights in a file."""
    for batch, weights in _beside(
        batches, _values(path, _weight, "weight"), path, name, "weight", done
    ):
        yield replace(batch, weights=weights)


def labelled_batches(
    batches: Iterable[Batch], book: LabelBook, path: Path, name: str, done: int
) -> Iterator[Batch]:
    """The same, with the labels in a file."""

    @functools.lru_cache(MAX_CLASSES)
    def code(token: str) -> int:
        label = check_label(token.strip('"'))
        first = next((other for other in book.labels if other is not None), label)
        if isinstance(label, str) != isinstance(first, str):
            raise ValueError(
                f"the label is {label!r}, but an earlier one is {first!r}. "
                "Write only numbers or only text, with no header"
            )
        return book.code(label, str(path))

    for batch, codes in _beside(batches, _values(path, code, "label"), path, name, "label", done):
        yield replace(batch, labels=codes.astype(np.uint16))


def _beside(
    batches: Iterable[Batch], values: Iterator[float], path: Path, name: str, noun: str, rows: int
) -> Iterator[tuple[Batch, Vector]]:
    values = islice(values, rows, None)
    for batch in batches:
        some = np.fromiter(islice(values, len(batch.labels)), np.float64)
        rows += len(some)
        if len(some) < len(batch.labels):
            raise InputError(f"{path} ends after {rows:,} {noun}s, but {name} has more rows.")
        yield batch, some
    if next(values, None) is not None:
        raise InputError(f"{path} has more {noun}s than the {rows:,} rows of {name}.")


def _values(path: Path, read: Callable[[str], float], noun: str) -> Iterator[float]:
    if is_npy(path):
        yield from _array_values(path, read, noun)
        return
    source = TextSource(path)
    chunks = source.chunks(Cutting(_CHUNK_BYTES, _CHUNK_BYTES, _CHUNK_BYTES))
    lines = (line for chunk in chunks for line in str(chunk, "utf-8", "replace").splitlines())
    number = 0
    try:
        for line in lines:
            number += 1
            if token := line.partition("#")[0].strip(" \t\x1a\ufeff"):
                yield read(token)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{source.name}, line {number}: {error}.") from None
    except LineTooLongError:
        raise InputError(f"{source.name}, line {number + 1}: write one {noun} a line.") from None


def _array_values(path: Path, read: Callable[[str], float], noun: str) -> Iterator[float]:
    with path.open("rb") as file:
        array = NpyArray(file, str(path))
        if not array.is_column:
            raise InputError(f"{path} has the shape {array.saved_shape}. Save one {noun} a row.")
        for start in range(0, len(array), _CHUNK_BYTES):
            for row, item in enumerate(array[start : start + _CHUNK_BYTES].ravel().tolist(), start):
                try:
                    yield read(spelled(item))
                except InputError:
                    raise
                except ValueError as error:
                    raise InputError(f"{path}, row {row + 1}: {error}.") from None


def _weight(token: str) -> float:
    try:
        if 0 <= (weight := float(token)) <= MAX_WEIGHT and "_" not in token:
            return weight
    except ValueError:
        pass
    raise ValueError(f"{quote(token)} is not a weight. Write {WEIGHT_RANGE} on each line")
