"""Writing a store's groups. They go to a Zarr folder, which an HDF5 store is then packed from.

Blocks in a folder can be written by several threads and kept after a kill. HDF5 allows neither.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

from streamsvm.reporting.events import Advanced, Listener
from streamsvm.store.compression import Codec
from streamsvm.store.manifest import Manifest
from streamsvm.store.reading import Store
from streamsvm.store.zarr_files import ZarrFiles
from streamsvm.system.arrays import Array
from streamsvm.system.resources import Resources

_SYNC_THREADS = 8  # They only wait for the disk, while the others go on.


@dataclass(frozen=True)
class StoreWriter:
    folder: Path  # to work in
    is_hdf5: bool
    compress: bool
    origin: str | None
    listener: Listener

    @property
    def codec(self) -> Codec | None:
        return ("deflate" if self.is_hdf5 else "zstd") if self.compress else None

    @property
    def files(self) -> ZarrFiles:
        return ZarrFiles(self.folder / "store")

    def write(self, group: str, arrays: Iterable[tuple[str, Array]]) -> dict[str, str]:
        return self.files.write_group(group, arrays, self.codec)

    @contextmanager
    def syncing(self) -> Iterator[Callable[[str], None]]:
        """Gives a function to call with each written group. On exit they are on disk."""
        syncs: list[Future[None]] = []
        with ThreadPoolExecutor(_SYNC_THREADS) as waiters:

            def sync(group: str) -> None:
                if not self.is_hdf5:  # Only the packed file has to last.
                    syncs.append(waiters.submit(self.files.sync_group, group))

            yield sync
            for pending in syncs:
                pending.result()

    def finish(self, manifest: Manifest) -> Path:
        """The store, whole and on disk, in the folder."""
        manifest = replace(manifest, compression=self.codec)
        if not self.is_hdf5:
            self.files.write_manifest(manifest.to_document(), self.origin)
            return self.files.root
        from streamsvm.store.hdf5_files import Hdf5Files

        path, arrays = self.folder / "store.h5", manifest.arrays
        extents = self.files.locate(arrays, self.codec)
        done, total = 0, sum(extent.size for extent in extents.values())
        for size in Hdf5Files(path).write(
            manifest.to_document(), self.origin, arrays, extents, self.codec
        ):
            done += size
            self.listener(Advanced("packing", done, total))
        return path

    def copy(self, source: Store, resources: Resources) -> Path:
        """Write the very blocks of another store."""

        def write(group: str) -> int:
            self.write(group, source.arrays(group))
            sync(group)
            return source.group_bytes(group)

        with self.syncing() as sync:
            for done in accumulate(source.map_groups(write, resources, "convert")):
                self.listener(Advanced("writing", done, source.bytes))
        return self.finish(source.manifest)
