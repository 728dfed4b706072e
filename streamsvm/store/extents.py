"""An array is loaded from its extent, a range of bytes in a file, in the same way in any format."""

import math
import mmap
import os
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np

from streamsvm.blocks.layout import ArraySpec
from streamsvm.store.compression import STEP_BYTES, Codec, decompress_into
from streamsvm.system.arrays import Array, bytes_of

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
SMALLEST_MAP = 2**16  # Smaller arrays are read, since a map holds a file descriptor.
HUGE_PAGE = 2**21

Arrays = Mapping[str, ArraySpec]  # by their paths in the store
Stamp = tuple[int, int]  # a file's inode and time, which change if it is replaced or written to


class Extent(NamedTuple):
    file: str
    offset: int
    size: int


class StoreFiles(Protocol):
    """A back end knows where the manifest and the arrays lie in one file format."""

    kind: str

    def read_manifest(self) -> dict[str, Any]: ...

    def read_origin(self) -> str | None:
        """Return the digest of the files and the settings that the store was converted from."""

    def looks_like_store(self) -> bool:
        """Tell whether this is a store, even a damaged one, rather than somebody's other data."""

    def locate(self, arrays: Arrays, codec: Codec | None) -> dict[str, Extent]:
        """Return the extent of each array, or raise DamagedError if one is not there."""

    def check_metadata(self, arrays: Arrays, codec: Codec | None) -> None:
        """Check that the format's own library would read the arrays as they are loaded here."""


class Unreadable(Exception):
    """An extent cannot be loaded. The message, such as "is missing", follows the array's path."""


def size_of(spec: ArraySpec) -> int:
    return math.prod(spec[0]) * np.dtype(spec[1]).itemsize


def load(extent: Extent, spec: ArraySpec, codec: Codec | None) -> tuple[Array, Stamp]:
    """Return an array, and the stamp of its file.

    A large uncompressed array is mapped into memory, and stays mapped until its last view is
    dropped.
    """
    shape, dtype = spec
    if size_of(spec) == 0:
        return np.zeros(shape, dtype), (0, 0)
    try:
        with open(extent.file, "rb", buffering=0) as file:  # noqa: PTH123
            status = os.fstat(file.fileno())
            # Touching a map beyond its file's end would kill the process.
            if status.st_size < extent.offset + extent.size:
                raise Unreadable("is cut short")
            return _load(file, extent, spec, codec), (status.st_ino, status.st_mtime_ns)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise Unreadable("is missing") from None


def _load(file: BinaryIO, extent: Extent, spec: ArraySpec, codec: Codec | None) -> Array:
    (shape, dtype), (_, offset, size) = spec, extent
    if codec is None and size >= SMALLEST_MAP and offset % np.dtype(dtype).itemsize == 0:
        skip = offset % mmap.ALLOCATIONGRANULARITY
        # A private map counts as writable, so numba does not compile its loops again for it.
        pages = mmap.mmap(file.fileno(), skip + size, access=mmap.ACCESS_COPY, offset=offset - skip)
        _advise(pages)
        return np.frombuffer(pages, dtype, offset=skip).reshape(shape)
    array = np.empty(shape, dtype)
    file.seek(offset)
    if codec is None:
        file.readinto(bytes_of(array))  # type: ignore[attr-defined]
    elif not decompress_into(bytes_of(array), _pieces(file, size), codec):
        raise Unreadable("cannot be decompressed")
    return array


def read_ahead(extent: Extent) -> None:
    """Bring an extent into the page cache, with no more than `HUGE_PAGE` bytes mapped at a time.

    Touching the start of a huge page reads all of it. This is faster than asking the kernel to
    read ahead, which fills the cache with small pages.
    """
    with open(extent.file, "rb", buffering=0) as file:  # noqa: PTH123
        end = min(extent.offset + extent.size, os.fstat(file.fileno()).st_size)
        for start in range(extent.offset - extent.offset % HUGE_PAGE, end, HUGE_PAGE):
            size = min(end - start, HUGE_PAGE)
            with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=start) as pages:
                _advise(pages)
                # numpy releases the interpreter's lock while it waits for the disk.
                np.frombuffer(pages, np.uint8, min(size, mmap.PAGESIZE)).max()


def _advise(pages: mmap.mmap) -> None:
    """Ask for huge pages, or else for the whole array to be read ahead.

    With huge pages Linux reads far ahead, and maps a cached array several times faster. The second
    request is only a fallback, because it fills the cache with small pages.
    """
    try:
        pages.madvise(mmap.MADV_HUGEPAGE)
    except (AttributeError, OSError):
        pages.madvise(mmap.MADV_WILLNEED)


def _pieces(file: BinaryIO, size: int) -> Iterator[bytes]:
    for start in range(0, size, STEP_BYTES):
        yield file.read(min(STEP_BYTES, size - start))
