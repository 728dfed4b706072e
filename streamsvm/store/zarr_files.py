"""In the Zarr back end, each array is one chunk, which maps into memory unless it is compressed.

The few lines of Zarr v3 metadata are written here, because the zarr library takes milliseconds for
each array, under the GIL, and never syncs. `check_metadata` has the library read them back.
"""

import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.blocks.layout import ArraySpec
from streamsvm.files.atomic import durable_file, sync
from streamsvm.files.checksums import checksum
from streamsvm.reporting.errors import InputError, StreamSVMError
from streamsvm.store.compression import DEFLATE_LEVEL, ZSTD_LEVEL, Codec, compressed
from streamsvm.store.extents import Arrays, Extent, size_of
from streamsvm.store.manifest import COLUMNS, FORMAT, MANIFEST, ORIGIN, damaged, not_a_store
from streamsvm.system.arrays import Array, bytes_of

_METADATA = "zarr.json"
ENTRIES = _METADATA, "blocks", COLUMNS  # the names in a store's top folder
_CODECS = {
    "zstd": {"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": False}},
    "deflate": {"name": "numcodecs.zlib", "configuration": {"level": DEFLATE_LEVEL}},
}


class ZarrFiles:
    """This is the `StoreFiles` of a store in a Zarr folder, which it can also write."""

    kind = "zarr"

    def __init__(self, root: Path) -> None:
        self.root = root

    def write_group(
        self, group: str, arrays: Iterable[tuple[str, Array]], codec: Codec | None
    ) -> dict[str, str]:
        """Write a group and return its checksums. Threads may write groups at once."""
        folder, checksums = self.root / group, {}
        shutil.rmtree(folder, ignore_errors=True)  # An interrupted conversion may have begun it.
        folder.mkdir(parents=True)
        self._write_metadata(folder, _group_metadata({}))
        for name, array in arrays:
            checksums[name] = checksum(array)
            chunk = self.root / _chunk(f"{group}/{name}", array.ndim)
            chunk.parent.mkdir(parents=True)
            if array.size:
                content = bytes_of(np.ascontiguousarray(array))
                with chunk.open("wb") as file:
                    file.writelines(compressed(content, codec) if codec else [content])
            spec = array.shape, str(array.dtype)
            self._write_metadata(folder / name, _array_metadata(spec, codec))
        return checksums

    def link_array(self, path: str, extent: Extent, spec: ArraySpec, codec: Codec | None) -> None:
        """Give a written group an array of another Zarr store, if possible without copying it."""
        chunk = self.root / _chunk(path, len(spec[0]))
        chunk.parent.mkdir(parents=True)
        if extent.size:
            try:
                chunk.hardlink_to(extent.file)
            except OSError:  # Some file systems have no links, or none to another user's file.
                shutil.copyfile(extent.file, chunk)
        self._write_metadata(self.root / path, _array_metadata(spec, codec))

    def sync_group(self, group: str) -> None:
        """Wait until a group is on disk. The manifest may be written only after that."""
        for folder, _, names in os.walk(self.root / group, topdown=False):
            for name in (*names, "."):
                sync(Path(folder, name))

    def write_manifest(self, document: dict[str, Any], origin: str | None) -> None:
        sync(self._write_metadata(self.root / "blocks", _group_metadata({})))
        sync(self.root / "blocks")
        attributes = {MANIFEST: document} | ({ORIGIN: origin} if origin else {})
        with durable_file(self.root / _METADATA) as file:
            file.write(json.dumps(_group_metadata(attributes)).encode())
        sync(self.root)

    def read_manifest(self) -> dict[str, Any]:
        document = self._attributes().get(MANIFEST)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise not_a_store(self.root)
        return document

    def read_origin(self) -> str | None:
        return self._attributes().get(ORIGIN)

    def looks_like_store(self) -> bool:
        try:
            self.read_manifest()
        except StreamSVMError:
            parts = "blocks/000000/positions", "columns/max_abs", "blocks/000000/ambiguous"
            positions, *others = (
                (self.root / it).is_dir() for it in (*parts, "blocks/000000/words")
            )
            return positions and any(others)
        return True

    def locate(self, arrays: Arrays, codec: Codec | None) -> dict[str, Extent]:
        extents = {}
        for path, spec in arrays.items():
            chunk, expected = _chunk(path, len(spec[0])), size_of(spec)
            file = f"{self.root}/{chunk}"
            try:
                found = os.stat(file).st_size if expected else 0  # noqa: PTH116
            except (FileNotFoundError, NotADirectoryError):
                raise damaged(self.root, f"{chunk} is missing") from None
            if found != expected and not codec:
                raise damaged(self.root, f"{chunk} has {found:,} bytes instead of {expected:,}")
            extents[path] = Extent(file, 0, found)
        return extents

    def check_metadata(self, arrays: Arrays, codec: Codec | None) -> None:
        import zarr

        for path, spec in arrays.items():
            found = None
            with suppress(Exception):  # What zarr raises depends on the damage and on its version.
                array = zarr.open_array(str(self.root), path=path, mode="r")
                names = [compressor.to_dict()["name"] for compressor in array.compressors]  # type: ignore[union-attr]
                found = array.shape, str(array.dtype), array.chunks, names
            if found != (*spec, _chunk_shape(spec[0]), [codec] if codec else []):
                raise damaged(self.root, f"{path}/{_METADATA} does not describe its array")

    def _attributes(self) -> dict[str, Any]:
        if not self.root.exists():
            raise InputError(f"{self.root}: no such store. Check the path.")
        try:
            return dict(json.loads((self.root / _METADATA).read_bytes())["attributes"].items())
        except (FileNotFoundError, NotADirectoryError, AttributeError, KeyError, TypeError):
            raise not_a_store(self.root) from None
        except (ValueError, RecursionError):
            raise damaged(self.root, f"{_METADATA} is not valid JSON") from None

    @staticmethod
    def _write_metadata(folder: Path, metadata: dict[str, Any]) -> Path:
        (folder / _METADATA).write_text(json.dumps(metadata))
        return folder / _METADATA


def _chunk(path: str, dimensions: int) -> str:
    return f"{path}/c{'/0' * dimensions}"


def _chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(max(length, 1) for length in shape)


def _group_metadata(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def _array_metadata(spec: ArraySpec, codec: Codec | None) -> dict[str, Any]:
    shape, dtype = spec
    plain = {"name": "bytes", "configuration": {"endian": "little"}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": _chunk_shape(shape)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": 0,
        "codecs": [plain, _CODECS[codec]] if codec else [plain],
    }
