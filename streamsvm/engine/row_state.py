"""Vectors with a number for each row: in memory while they fit, in mapped files when not."""

import mmap
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamsvm.arrays import Array, Vector

_WINDOW_ROWS = 2**19  # the most that is mapped at once, other than for a block


class RowVector:
    def __init__(self, length: int, scratch: Path | None) -> None:
        self.length = length
        self.changes = 0  # A checkpoint does not write a vector again while this stands still.
        self._memory = np.zeros(length) if scratch is None else None
        if scratch is not None:
            self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
            # A write to a map cannot report a full disk, except by killing the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file.fileno(), 0, 8 * length)
            self._file.truncate(8 * length)

    def view(self, start: int, stop: int) -> Vector:
        """A writable part. From a file, it takes up memory only while it is referred to."""
        if self._memory is not None:
            return self._memory[start:stop]
        skip = 8 * start % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(self._file.fileno(), skip + 8 * (stop - start), offset=8 * start - skip)
        return np.frombuffer(pages, np.float64, offset=skip)

    def windows(self) -> Iterator[Vector]:
        for start in range(0, self.length, _WINDOW_ROWS):
            yield self.view(start, min(start + _WINDOW_ROWS, self.length))

    def put(self, rows: Array, values: Vector) -> None:
        self.changes += 1
        if self._memory is not None:
            self._memory[rows] = values
            return
        order = np.argsort(rows, kind="stable")
        starts = np.arange(0, self.length, _WINDOW_ROWS)
        groups = np.split(order, np.searchsorted(rows[order], starts[1:]))
        for start, window, group in zip(starts, self.windows(), groups, strict=True):
            window[rows[group] - start] = values[group]

    def close(self) -> None:
        if self._memory is None:
            self._file.close()


class RowState:
    """The named vectors of one problem. Each starts as zeros when it is first asked for."""

    def __init__(self, rows: int, scratch: Path | None) -> None:
        self._rows, self._scratch = rows, scratch
        self._lock = threading.Lock()
        self.vectors: dict[str, RowVector] = {}

    def __getitem__(self, name: str) -> RowVector:
        with self._lock:
            if name not in self.vectors:
                self.vectors[name] = RowVector(self._rows, self._scratch)
            return self.vectors[name]

    def close(self) -> None:
        for vector in self.vectors.values():
            vector.close()
