"""This reads an array in numpy's format in slices. Objects are refused, and never unpickled."""

import io
import lzma
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO
from zipfile import BadZipFile

import numpy as np
from numpy.lib import format as npy

from streamsvm.reporting.errors import InputError
from streamsvm.system.arrays import Array

# zipfile, its decompressors and numpy's parser of headers raise these for a damaged file.
_DAMAGE = BadZipFile, EOFError, OSError, RuntimeError, SyntaxError, TypeError, ValueError
_MORE_DAMAGE = TokenError, lzma.LZMAError, zlib.error
_MOST_HEADER_BYTES = 2**14
# Strings are read in pieces of this size, since their type may be far wider than they are.
_BYTES_AT_ONCE = 2**22
_MOST_ITEM_BYTES = 2**16
_LONGEST_STRING = 256  # the same limit as for a label


def is_npy(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


@contextmanager
def reading_numpy(name: str) -> Iterator[None]:
    """Turn the errors that a damaged .npy or .npz file causes into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGE, *_MORE_DAMAGE) as error:
        raise InputError(f"{name} is truncated or damaged ({error}). Save it again.") from error


class NpyArray:
    """This array stays in its file. Slices are along the first axis, and are cheapest in order.

    A matrix in Fortran order is presented as a flat array.
    """

    def __init__(self, file: IO[bytes], name: str, file_bytes: int | None = None) -> None:
        """Read the header. A member of an archive needs its size, as `file_bytes`."""
        self._file, self._name = file, name
        with reading_numpy(name):
            head = io.BytesIO(file.read(_MOST_HEADER_BYTES))
            is_first = npy.read_magic(head) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, is_fortran, self.dtype = read_header(head)
        if self.dtype.kind not in "biufSU" or min(shape, default=0) < 0:
            kind = "pickled Python objects" if self.dtype.hasobject else self.dtype
            raise InputError(f"{name} holds {kind}. Save it as numbers, or with dtype=str.")
        self.size, self._start = math.prod(shape), head.tell()
        self.nbytes: int = self.size * self.dtype.itemsize
        size = os.fstat(file.fileno()).st_size if file_bytes is None else file_bytes
        if self.nbytes > size - self._start:
            raise InputError(
                f"{name} is truncated or damaged (it declares {self.nbytes:,} bytes, in a file of "
                f"{size:,}). Save it again."
            )
        self.is_by_columns = is_fortran and len(shape) == 2 and min(shape) > 1
        self.saved_shape, self.shape = shape, (self.size,) if self.is_by_columns else shape
        self.is_column = len(shape) > 0 and self.size == shape[0]
        self.is_matrix = len(shape) == 2 and self.dtype.kind in "biuf"

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 1

    def __getitem__(self, span: slice) -> Array:
        start, stop, _ = span.indices(len(self))
        if self.dtype.kind not in "SU":
            return self._read(start, stop)
        if self.dtype.itemsize > _MOST_ITEM_BYTES:
            raise self._too_wide()
        step = _BYTES_AT_ONCE // max(self.dtype.itemsize, 1)
        pieces = (self._read(first, min(first + step, stop)) for first in range(start, stop, step))
        return np.concatenate([np.zeros(0, self.dtype.kind), *map(self._narrowed, pieces)])

    def _narrowed(self, strings: Array) -> Array:
        if (longest := np.strings.str_len(strings).max(initial=1)) > _LONGEST_STRING:
            raise self._too_wide()
        return strings.astype(f"{self.dtype.kind}{longest}").ravel()

    def _read(self, start: int, stop: int) -> Array:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with reading_numpy(self._name):
            if self._file.tell() != (offset := self._start + start * row_bytes):
                self._file.seek(offset)
            items = np.frombuffer(self._file.read((stop - start) * row_bytes), self.dtype)
            native = items.astype(self.dtype.newbyteorder("="))
            return native.reshape(stop - start, *self.shape[1:])

    def _too_wide(self) -> InputError:
        return InputError(
            f"{self._name} holds strings of the type {self.dtype.str}, too long for labels. "
            f"Save ones of at most {_LONGEST_STRING} characters."
        )
