"""The Zarr back end: each array is one uncompressed chunk, which maps into memory as it is.

The few lines of Zarr v3 metadata are written here, because the zarr library takes milliseconds
for each array, under the GIL, and never syncs. `check_metadata` has the library read them back.
"""

import json
import math
import mmap
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.arrays import Array
from streamsvm.atomic import durable_file, sync
from streamsvm.blocks.layout import ArraySpec
from streamsvm.errors import InputError, StreamSVMError
from streamsvm.hashing import checksum
from streamsvm.store.manifest import FORMAT, damaged

_METADATA = "zarr.json"
_ATTRIBUTE = "streamsvm"
_SMALLEST_MAP = 2**16  # Smaller arrays are read, since a map holds a file descriptor.


class ZarrFiles:
    def __init__(self, root: Path) -> None:
        self.root = root

    def write_group(self, group: str, arrays: Iterable[tuple[str, Array]]) -> dict[str, str]:
        """Write a group and return its checksums. Threads may write groups at once."""
        folder, checksums = self.root / group, {}
        folder.mkdir(parents=True)
        self._write_metadata(folder, _group_metadata({}))
        for name, array in arrays:
            checksums[name] = checksum(array)
            chunk = self._chunk(group, name, array.ndim)
            chunk.parent.mkdir(parents=True)
            if array.size:
                chunk.write_bytes(np.ascontiguousarray(array).data)
            self._write_metadata(folder / name, _array_metadata(array))
        return checksums

    def sync_group(self, group: str) -> None:
        """Wait until a group is on disk. The manifest may be written only after that."""
        for folder, _, names in os.walk(self.root / group, topdown=False):
            for name in (*names, "."):
                sync(Path(folder, name))

    def write_manifest(self, document: dict[str, Any]) -> None:
        sync(self._write_metadata(self.root / "blocks", _group_metadata({})))
        sync(self.root / "blocks")
        with durable_file(self.root / _METADATA) as file:
            file.write(json.dumps(_group_metadata({_ATTRIBUTE: document}), indent=1).encode())
        sync(self.root)

    def read_manifest(self) -> dict[str, Any]:
        if not self.root.exists():
            raise InputError(f"{self.root}: no such store. Check the path.")
        not_ours = InputError(
            f"{self.root} is not a streamsvm store: it has no manifest. "
            "Make one with `streamsvm convert`."
        )
        try:
            document = json.loads((self.root / _METADATA).read_bytes())["attributes"][_ATTRIBUTE]
        except (FileNotFoundError, NotADirectoryError, KeyError, TypeError):
            raise not_ours from None
        except ValueError:
            raise damaged(self.root, f"{_METADATA} is not valid JSON") from None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise not_ours
        return document

    def looks_like_store(self) -> bool:
        """Whether this is a store, even a damaged one, rather than somebody's other folder."""
        try:
            self.read_manifest()
        except StreamSVMError:
            parts = "blocks/000000/positions", "columns/max_abs", "blocks/000000/ambiguous"
            positions, *others = ((self.root / part).is_dir() for part in parts)
            return positions and any(others)
        return True

    def check_size(self, group: str, name: str, spec: ArraySpec) -> int:
        """The array's bytes. Touching a map beyond its file's end would kill the process."""
        shape, dtype = spec
        expected = math.prod(shape) * np.dtype(dtype).itemsize
        chunk = self._chunk(group, name, len(shape))
        try:
            found = chunk.stat().st_size if expected else 0
        except (FileNotFoundError, NotADirectoryError):
            raise damaged(self.root, f"{chunk.relative_to(self.root)} is missing") from None
        if found != expected:
            fault = f"{chunk.relative_to(self.root)} has {found:,} bytes instead of {expected:,}"
            raise damaged(self.root, fault)
        return expected

    def map(self, group: str, name: str, spec: ArraySpec) -> Array:
        """The array, mapped until its last view is dropped."""
        shape, dtype = spec
        size = self.check_size(group, name, spec)
        if size == 0:
            return np.zeros(shape, dtype)
        with self._chunk(group, name, len(shape)).open("rb") as file:
            if size < _SMALLEST_MAP:
                return np.fromfile(file, dtype).reshape(shape)
            # A private map counts as writable, so kernels are not compiled again for it.
            pages = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY)
        pages.madvise(mmap.MADV_WILLNEED)
        return np.frombuffer(pages, dtype).reshape(shape)

    def check_metadata(self, group: str, name: str, spec: ArraySpec) -> None:
        """Check that the zarr library would read the array as this back end does."""
        import zarr

        try:
            array = zarr.open_array(str(self.root), path=f"{group}/{name}", mode="r")
            found = array.shape, str(array.dtype), array.chunks, array.compressors
        except Exception:  # What zarr raises depends on the damage and on its version.
            found = None
        if found != (*spec, _chunk_shape(spec[0]), ()):
            raise damaged(self.root, f"{group}/{name}/{_METADATA} does not describe its array")

    def _chunk(self, group: str, name: str, dimensions: int) -> Path:
        return self.root / f"{group}/{name}/c{'/0' * dimensions}"

    @staticmethod
    def _write_metadata(folder: Path, metadata: dict[str, Any]) -> Path:
        (folder / _METADATA).write_text(json.dumps(metadata))
        return folder / _METADATA


def _chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(max(length, 1) for length in shape)


def _group_metadata(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def _array_metadata(array: Array) -> dict[str, Any]:
    grid = {"chunk_shape": _chunk_shape(array.shape)}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": str(array.dtype),
        "chunk_grid": {"name": "regular", "configuration": grid},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": 0,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    }
