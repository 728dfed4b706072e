"""Row weights: their range, and a file of them beside any other input."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from streamsvm.errors import InputError
from streamsvm.readers.batch import Batch, Reader
from streamsvm.readers.streams import Cutting, LineTooLongError, TextSource
from streamsvm.settings import MAX_WEIGHT

WEIGHT_RANGE = f"a number from 0 to {MAX_WEIGHT:g}"
_CHUNK_BYTES = 2**16


def weighted_batches(reader: Reader, path: Path, pool: Executor) -> Iterator[Batch]:
    """The reader's batches, with one weight a line from a text file."""
    weights, rows = _numbers(TextSource(path)), 0
    for batch in reader.batches(pool):
        some = np.fromiter(islice(weights, len(batch.labels)), np.float64)
        rows += len(some)
        if len(some) < len(batch.labels):
            raise InputError(
                f"{path} ends after {rows:,} weights, but {reader.name} has more rows."
            )
        yield replace(batch, weights=some)
    if next(weights, None) is not None:
        raise InputError(f"{path} has more weights than the {rows:,} rows of {reader.name}.")


def _numbers(source: TextSource) -> Iterator[float]:
    chunks = source.chunks(Cutting(_CHUNK_BYTES, _CHUNK_BYTES, _CHUNK_BYTES))
    lines = (line for chunk in chunks for line in str(chunk, "utf-8", "replace").splitlines())
    number = 0
    try:
        for number, line in enumerate(lines, 1):
            if token := line.partition("#")[0].strip(" \t\x1a\ufeff"):
                yield _weight(token, f"{source.name}, line {number}")
    except LineTooLongError:
        raise InputError(f"{source.name}, line {number + 1}: write one weight a line.") from None


def _weight(token: str, place: str) -> float:
    try:
        if 0 <= (weight := float(token)) <= MAX_WEIGHT and "_" not in token:
            return weight
    except ValueError:
        pass
    raise InputError(f"{place}: {token[:40]!r} is not a weight. Write {WEIGHT_RANGE} on each line.")
