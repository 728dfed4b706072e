"""In the HDF5 back end, each array is one contiguous dataset, or one chunk if it is compressed.

h5py is only asked where the arrays are, because its reads take a global lock. It gets the file as a
Python object, so that it takes no HDF5 file lock and never sees a failed write.
"""

import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from streamsvm.blocks.layout import ArraySpec
from streamsvm.reporting.errors import DamagedError, InputError, StreamSVMError
from streamsvm.store.compression import DEFLATE_LEVEL, Codec
from streamsvm.store.extents import HDF5_SIGNATURE, SMALLEST_MAP, Arrays, Extent, load, size_of
from streamsvm.store.manifest import FORMAT, MANIFEST, ORIGIN, damaged, not_a_store

# This is the oldest format in which all of a store's metadata has checksums.
_VERSIONS = "v110", "v110"
_PAGE_BYTES = 4096
_CACHE_BYTES = 2**18  # of stored metadata, which takes twenty times as much once decoded
_H5PY_ERRORS = KeyError, OSError, OverflowError, RuntimeError, TypeError, ValueError


class Hdf5Files:
    """This is the `StoreFiles` of a store in one HDF5 file."""

    kind = "hdf5"

    def __init__(self, path: Path) -> None:
        self.path = path

    def read_manifest(self) -> dict[str, Any]:
        text = self._text(MANIFEST)
        try:
            document = json.loads(text or "null")
        except (ValueError, RecursionError):
            raise damaged(self.path, "its manifest is not valid JSON") from None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise not_a_store(self.path)
        return document

    def read_origin(self) -> str | None:
        return self._text(ORIGIN)

    def looks_like_store(self) -> bool:
        try:
            self.read_manifest()
        except DamagedError:
            with self.path.open("rb") as file:
                start = file.read(1024)
            return MANIFEST.encode() in start and b"blocks" in start
        except StreamSVMError:
            return False
        return True

    def locate(self, arrays: Arrays, codec: Codec | None) -> dict[str, Extent]:
        extents, name, size = {}, str(self.path), self.path.stat().st_size
        with self._opened() as file:
            for path, spec in arrays.items():
                try:
                    place = _place(_dataset(file, path), spec, codec)
                except _H5PY_ERRORS:
                    raise damaged(self.path, f"{path} is missing or cannot be read") from None
                if place is None:
                    raise damaged(self.path, f"{path} is not stored as the manifest says")
                if sum(place) > size:
                    raise damaged(self.path, f"{path} is cut short")
                extents[path] = Extent(name, *place)
        return extents

    def check_metadata(self, arrays: Arrays, codec: Codec | None) -> None:
        """Do nothing, because `locate` has already read the metadata through the library."""

    def write(
        self,
        document: Mapping[str, Any],
        origin: str | None,
        arrays: Arrays,
        extents: Mapping[str, Extent],
        codec: Codec | None,
    ) -> Iterator[int]:
        """Copy the arrays from their extents into a new file, and yield the size of each.

        All metadata comes before the arrays, so that a truncated file can still name the lost
        block.
        """
        texts = {MANIFEST: json.dumps(document)} | ({ORIGIN: origin} if origin else {})
        aligned = {"alignment_threshold": SMALLEST_MAP, "alignment_interval": _PAGE_BYTES}
        with self.path.open("w+b", buffering=0) as raw:
            shielded = _ShieldedFile(raw.fileno(), 0)
            with _h5py_file(shielded, "w", libver=_VERSIONS, **aligned) as file:
                file.create_group("blocks")
                for name, text in texts.items():
                    file[name] = np.bytes_(text)
                for path, (shape, dtype) in arrays.items():
                    packing = {"chunks": shape, "compression": DEFLATE_LEVEL}
                    file.create_dataset(
                        path, shape, dtype, **packing if codec and all(shape) else {}
                    )
                    shielded.check()
                for path, extent in extents.items():
                    if extent.size:
                        _copy(extent, arrays[path], codec, h5py.h5d.open(file.id, path.encode()))
                    shielded.check()
                    yield extent.size
            shielded.check()
            os.fsync(raw.fileno())

    def _text(self, name: str) -> str | None:
        """Return a string at the root of the file, or None if there is no such string."""
        with self._opened() as file:
            try:
                dataset = _dataset(file, name) if file.id.links.exists(name.encode()) else None
                if dataset is None or dataset.dtype.kind != "S":
                    return None
                place = _place(dataset, ((), dataset.dtype), None)
            except _H5PY_ERRORS:
                place = None
        if place is None or sum(place) > self.path.stat().st_size:
            raise damaged(self.path, "its manifest cannot be read")
        with self.path.open("rb") as raw:
            return os.pread(raw.fileno(), place[1], place[0]).decode(errors="replace")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        if not self.path.exists():
            raise InputError(f"{self.path}: no such store. Check the path.")
        if not self.path.is_file():
            raise not_a_store(self.path)
        with self.path.open("rb", buffering=0) as raw:
            try:
                # Given its true size, h5py would refuse a truncated file and not say what is lost.
                file = _h5py_file(_ShieldedFile(raw.fileno(), 2**60), "r")
            except _H5PY_ERRORS:
                if os.pread(raw.fileno(), len(HDF5_SIGNATURE), 0) != HDF5_SIGNATURE:
                    raise not_a_store(self.path) from None
                raise damaged(self.path, "it does not open as HDF5") from None
            with file:
                yield file


def _h5py_file(raw: "_ShieldedFile", mode: str, **options: Any) -> Any:
    """Open a file in h5py, with a metadata cache of a fixed size."""
    file = h5py.File(raw, mode, **options)
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = _CACHE_BYTES
    file.id.set_mdc_config(cache)
    return file


def _dataset(file: Any, path: str) -> Any:
    """Return the dataset at a path, or None if it is none or a link could lead out of the file."""
    parts = path.encode().split(b"/")
    for depth in range(len(parts)):
        if file.id.links.get_info(b"/".join(parts[: depth + 1])).type != h5py.h5l.TYPE_HARD:
            return None
    found = h5py.h5o.open(file.id, path.encode())
    return found if isinstance(found, h5py.h5d.DatasetID) else None


def _place(dataset: Any, spec: ArraySpec, codec: Codec | None) -> tuple[int, int] | None:
    """Return the offset and size of a dataset's bytes, if it is stored here as `spec` says."""
    if dataset is None or (dataset.shape, dataset.dtype) != (spec[0], np.dtype(spec[1])):
        return None
    if size_of(spec) == 0:
        return 0, 0
    if codec is None:
        offset, size = dataset.get_offset(), dataset.get_storage_size()  # None unless contiguous
        is_inside = offset is not None and not dataset.get_create_plist().get_external_count()
        return (offset, size) if is_inside and size == size_of(spec) else None
    options = dataset.get_create_plist()
    filters = [options.get_filter(k)[0] for k in range(options.get_nfilters())]
    if filters != [h5py.h5z.FILTER_DEFLATE] or options.get_chunk() != spec[0]:
        return None
    chunk = dataset.get_chunk_info(0)
    return None if chunk.filter_mask else (chunk.byte_offset, chunk.size)


def _copy(extent: Extent, spec: ArraySpec, codec: Codec | None, dataset: Any) -> None:
    content, _ = load(extent, ((extent.size,), "uint8") if codec else spec, None)
    if codec:
        dataset.write_direct_chunk((0,) * len(spec[0]), content)
    else:
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, content)


class _ShieldedFile(io.RawIOBase):
    """This file claims to have any given size, and holds back write errors until `check`.

    After a failed write the HDF5 library cannot close its file, and may crash when Python exits.
    """

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self._size, self._position = descriptor, size, 0
        self._failure: OSError | None = None

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = os.pread(self._descriptor, len(view), self._position)
        view[:] = content.ljust(len(view), b"\0")
        self._position += len(view)
        return len(view)

    def write(self, buffer: Any) -> int:
        rest = view = memoryview(buffer).cast("B")
        self._position += len(view)
        self._size = max(self._size, self._position)
        with self._deferring():
            while rest:
                rest = rest[os.pwrite(self._descriptor, rest, self._position - len(rest)) :]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        with self._deferring():
            os.ftruncate(self._descriptor, self._size)
        return self._size

    @contextmanager
    def _deferring(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = self._failure or error
