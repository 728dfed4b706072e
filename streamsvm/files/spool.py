"""These arrays are kept in scratch files, so that together they may be larger than memory."""

import mmap
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from streamsvm.system.arrays import Array, bytes_of

SAVING_BYTES = 2**25  # `save_arrays` reads and copies 16 MiB at a time.


class Spool:
    """A spool is a file without a name, which arrays are added to. It lasts as long as they do."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._size, self._lock = 0, threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, array: Array) -> "Spooled":
        with self._lock:
            offset = self._file.seek(self._size)
            self._size += self._file.write(bytes_of(np.ascontiguousarray(array)))
        return Spooled(self, offset, array.dtype, array.shape, array.nbytes)

    def read_into(self, array: Array, offset: int) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(bytes_of(array))

    def mapped(self, dtype: Any) -> Array:
        """Return all arrays as one vector, which takes memory only for the parts that are used."""
        if not self._size:
            return np.zeros(0, dtype)
        self._file.flush()
        pages = _Pages(self._file.fileno(), self._size)
        return np.ndarray(self._size // np.dtype(dtype).itemsize, dtype, pages)


@dataclass(frozen=True, eq=False)
class Spooled:
    """This is an array in a spool. `np.asarray` reads it."""

    spool: Spool
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    nbytes: int

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = np.empty(self.shape, self.dtype)
        self.spool.read_into(array, self.offset)
        return array


class _Pages(mmap.mmap):
    """This maps a spool, whose pages can be dropped without losing anything."""


def release(array: Any) -> None:
    """Give back the memory of an array from `Spool.mapped`. Leave any other as it is."""
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, _Pages):
        array.madvise(mmap.MADV_DONTNEED)


def save_arrays(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """Do as `np.savez` does, but release a mapped array as it is written."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(_Releasing(member, array), array)


class _Releasing(NamedTuple):
    file: IO[bytes]
    array: Array

    def write(self, data: bytes) -> None:
        self.file.write(data)
        release(self.array)
