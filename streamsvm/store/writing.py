"""A store's groups of arrays are written to a Zarr folder. An HDF5 store is packed from that.

In a folder, several threads can write blocks at once, and finished blocks survive a kill. HDF5
allows neither.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

from streamsvm.blocks.layout import ArraySpec
from streamsvm.reporting.events import Advanced, Listener
from streamsvm.store.compression import Codec
from streamsvm.store.extents import Extent
from streamsvm.store.manifest import Manifest
from streamsvm.store.reading import Store
from streamsvm.store.zarr_files import ZarrFiles
from streamsvm.system.arrays import Array
from streamsvm.system.resources import Resources

_SYNC_THREADS = 8  # These threads only wait for the disk, while the others keep working.


@dataclass(frozen=True)
class StoreWriter:
    """A writer builds a store in a working folder, from which the caller publishes it."""

    folder: Path  # the working folder
    is_hdf5: bool
    compress: bool
    origin: str | None
    listener: Listener
    is_temporary: bool = False  # Such a store stays a folder in any format, and is not synced.
    _kept: dict[str, Extent] = field(default_factory=dict)  # to be packed from another store

    @property
    def codec(self) -> Codec | None:
        return ("deflate" if self.is_hdf5 else "zstd") if self.compress else None

    @property
    def files(self) -> ZarrFiles:
        return ZarrFiles(self.folder / "store")

    def start_afresh(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def write(self, group: str, arrays: Iterable[tuple[str, Array]]) -> dict[str, str]:
        """Write a group of arrays, and return their checksums."""
        return self.files.write_group(group, arrays, self.codec)

    def keep(self, path: str, extent: Extent, spec: ArraySpec) -> None:
        """Add an array to a written group, as it lies in a store of this format and codec."""
        if self.is_hdf5:
            self._kept[path] = extent
        else:
            self.files.link_array(path, extent, spec, self.codec)

    @contextmanager
    def syncing(self) -> Iterator[Callable[[str], None]]:
        """Provide a function to call with each written group. On exit, they are all on disk."""
        syncs: list[Future[None]] = []
        with ThreadPoolExecutor(_SYNC_THREADS) as waiters:

            def sync(group: str) -> None:
                if not (self.is_hdf5 or self.is_temporary):  # Only the final store has to last.
                    syncs.append(waiters.submit(self.files.sync_group, group))

            yield sync
            for pending in syncs:
                pending.result()

    def finish(self, manifest: Manifest) -> Path:
        """Add the manifest, pack any HDF5 file, and return the path of the whole store on disk."""
        manifest = replace(manifest, compression=self.codec)
        if self.is_temporary or not self.is_hdf5:
            self.files.write_manifest(manifest.to_document(), self.origin)
            return self.files.root
        from streamsvm.store.hdf5_files import Hdf5Files

        path, arrays = self.folder / "store.h5", manifest.arrays
        written = {name: spec for name, spec in arrays.items() if name not in self._kept}
        found = self.files.locate(written, self.codec) | self._kept
        extents = {name: found[name] for name in arrays}
        done, total = 0, sum(extent.size for extent in extents.values())
        for size in Hdf5Files(path).write(
            manifest.to_document(), self.origin, arrays, extents, self.codec
        ):
            done += size
            self.listener(Advanced("packing", done, total))
        return path

    def copy(self, source: Store, resources: Resources) -> Path:
        """Write the blocks of another store unchanged, and return what `finish` does."""

        def write(group: str) -> int:
            self.write(group, source.arrays(group))
            sync(group)
            return source.group_bytes(group)

        with self.syncing() as sync:
            for done in accumulate(source.map_groups(write, resources, "convert")):
                self.listener(Advanced("writing", done, source.bytes))
        return self.finish(source.manifest)
