"""This is an external merge sort of pairs of numbers: sorted runs on disk, and then one merge."""

import os
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from streamsvm.system.arrays import Array, Vector

LEAST_SORTING_BYTES = 16 * 2**20
_BYTES_PER_PAIR = 80  # for the pair, its copies while it is sorted, and its rank
_PAIRS_PER_CHUNK = 2**15


class PairSorter:
    """This sorts pairs of a key and a value within `memory` bytes, and spills to `scratch`.

    A number of sorters, `sharers`, may share that memory while they are filled. They must then be
    read one at a time.
    """

    def __init__(self, memory: int, scratch: Path, sharers: int = 1) -> None:
        self._sharers = sharers
        self._capacity, self._scratch = max(memory // _BYTES_PER_PAIR, 1), scratch
        self._buffer: list[Array] = []
        self._buffered = 0
        self._file: BinaryIO | None = None
        self._run_edges = [0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def add(self, keys: Array, values: Array) -> None:
        if self._buffer and self._sharers * (self._buffered + len(keys)) > self._capacity:
            self._write_run()
        self._buffer.append(np.stack([keys, values], axis=1, dtype=np.float64, casting="unsafe"))
        self._buffered += len(keys)

    def chunks(self, is_descending: bool = False) -> Iterator[tuple[Vector, Vector]]:
        """Yield keys and values in the order of the keys. Equal keys may straddle chunks."""
        step = -1 if is_descending else 1
        if self._file is not None:
            self._write_run()
        for pairs in self._merged(step) if self._file else [_sorted(self._buffer)[::step]]:
            for start in range(0, len(pairs), _PAIRS_PER_CHUNK):
                chunk = pairs[start : start + _PAIRS_PER_CHUNK]
                yield chunk[:, 0], chunk[:, 1]

    def _write_run(self) -> None:
        self._file = self._file or tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
        self._file.write(_sorted(self._buffer).data)
        self._file.flush()
        self._run_edges.append(self._run_edges[-1] + self._buffered)
        self._buffered = 0

    def _merged(self, step: int) -> Iterator[Array]:
        """Merge the runs on disk. With a `step` of −1, each run is read from its end."""
        assert self._file is not None
        unread = [range(*edges)[::step] for edges in pairwise(self._run_edges)]
        window = max(self._capacity // (2 * len(unread)), 1)
        while unread := [run for run in unread if run]:
            heads = []
            for span in (run[:window][::step] for run in unread):
                data = os.pread(self._file.fileno(), 16 * len(span), 16 * span[0])
                heads.append(np.frombuffer(data).reshape(-1, 2)[::step])
            # No unread key comes before the earliest of the heads' last keys.
            safe = min(step * head[-1, 0] for head in heads)
            heads = [head[: np.searchsorted(step * head[:, 0], safe, "right")] for head in heads]
            unread = [run[len(head) :] for run, head in zip(unread, heads, strict=True)]
            yield _sorted(heads)[::step]


def _sorted(parts: list[Array]) -> Array:
    """Return the pairs of all parts in order. This empties the list, to free their memory."""
    pairs = np.concatenate([np.zeros((0, 2)), *parts])
    parts.clear()
    return np.take(pairs, np.argsort(pairs[:, 0]), axis=0)
