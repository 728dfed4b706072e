"""The engine keeps its long vectors in memory while they fit, and in mapped files otherwise."""

import mmap
import os
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

from streamsvm.system.arrays import Array, Vector

WINDOW = 2**19  # the most entries that are mapped or sent at once, other than for a block


class LongVector(ABC):
    """A long vector is accessed a part at a time. It may be in memory, on disk or on workers."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.changes = 0  # A checkpoint rewrites a vector only if this count has changed.

    @abstractmethod
    def read(self, start: int, stop: int) -> Vector: ...

    @abstractmethod
    def put(self, places: Array, values: Vector) -> None:
        """Write `values` at the indices in `places`."""

    @abstractmethod
    def blanks(self) -> Iterator[Vector]:
        """Yield the whole vector in parts. The caller must fill each before it takes the next."""

    def windows(self) -> Iterator[Vector]:
        """Yield the whole vector in parts, for reading."""
        for start in range(0, self.length, WINDOW):
            yield self.read(start, min(start + WINDOW, self.length))


class LongVectors(Protocol):
    """This holds named vectors of one length. Each is created as zeros when it is first used."""

    @property
    def vectors(self) -> Mapping[str, LongVector]:
        """The vectors that have been used so far, by name."""

    def __getitem__(self, name: str) -> LongVector: ...


class ScratchFile:
    """This temporary file holds any number of vectors behind one file descriptor."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._size = folder, 0
        self._file: BinaryIO | None = None

    def claim(self, size: int) -> int:
        """Extend the file by `size` zero bytes, and return their offset."""
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        # A write to a map cannot report a full disk, except by killing the process.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self._file.fileno(), self._size, size)
        self._file.truncate(self._size + size)
        self._size += size
        return self._size - size

    def map(self, offset: int, length: int) -> Vector:
        """Map `length` float64 values, starting at a byte offset."""
        assert self._file is not None
        skip = offset % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(self._file.fileno(), skip + 8 * length, offset=offset - skip)
        return np.frombuffer(pages, np.float64, offset=skip)

    def close(self) -> None:
        if self._file:
            self._file.close()


class PagedVector(LongVector):
    """This vector lives in a scratch file if it is given one, and in memory otherwise."""

    def __init__(self, length: int, file: ScratchFile | None) -> None:
        super().__init__(length)
        self._memory = np.zeros(length) if file is None else None
        if file is not None:
            self._file, self._offset = file, file.claim(8 * length)

    def view(self, start: int, stop: int) -> Vector:
        """Return a writable part. A part of a file takes memory only while it is referred to."""
        if self._memory is not None:
            return self._memory[start:stop]
        return self._file.map(self._offset + 8 * start, stop - start)

    read = view

    def blanks(self) -> Iterator[Vector]:
        return self.windows()

    def beside(self, other: Vector) -> Iterator[tuple[Vector, Vector]]:
        """Yield each window together with the same part of `other`."""
        for start, window in zip(range(0, self.length, WINDOW), self.windows(), strict=True):
            yield window, other[start : start + WINDOW]

    def assign(self, values: Vector) -> None:
        self.changes += 1
        for window, part in self.beside(values):
            window[:] = part

    def dot(self, other: Vector) -> float:
        return sum(float(window @ part) for window, part in self.beside(other))

    def add_to(self, total: Vector, scale: float) -> None:
        for window, part in self.beside(total):
            part += scale * window

    def put(self, places: Array, values: Vector) -> None:
        self.changes += 1
        if self._memory is not None:
            self._memory[places] = values
            return
        order = np.argsort(places, kind="stable")
        starts = np.arange(0, self.length, WINDOW)
        groups = np.split(order, np.searchsorted(places[order], starts[1:]))
        for start, window, group in zip(starts, self.windows(), groups, strict=True):
            window[places[group] - start] = values[group]


class PagedVectors:
    """The first `in_memory` of these named vectors stay in memory, and the rest go to disk."""

    def __init__(self, length: int, in_memory: int, scratch: Path) -> None:
        self._length, self._in_memory, self._file = length, in_memory, ScratchFile(scratch)
        self._lock = threading.Lock()
        self.vectors: dict[str, PagedVector] = {}

    def __getitem__(self, name: str) -> PagedVector:
        with self._lock:
            if name not in self.vectors:
                fits = len(self.vectors) < self._in_memory
                self.vectors[name] = PagedVector(self._length, None if fits else self._file)
            return self.vectors[name]

    def close(self) -> None:
        self._file.close()
