"""An open store."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.arrays import Array
from streamsvm.blocks.rows import Rows
from streamsvm.events import Advanced, Listener, ignore
from streamsvm.hashing import checksum
from streamsvm.resources import PathLike, Resources
from streamsvm.settings import Label
from streamsvm.store.manifest import COLUMNS, Manifest, block_group, damaged
from streamsvm.store.zarr_files import ZarrFiles
from streamsvm.threads import ordered_map


def open_store(path: PathLike) -> "Store":
    """Open a store that `convert` wrote. Sizes are checked now, and contents on first use."""
    return Store(Path(path))


def is_store(data: Any) -> bool:
    """Whether `data` is, or names, a store rather than something to convert."""
    if isinstance(data, str | os.PathLike):
        return Path(data).is_dir() or Path(data).suffix == ".zarr"
    return isinstance(data, Store)


def as_store(data: Any) -> "Store":
    return data if isinstance(data, Store) else open_store(data)


class Store:
    """Rows in blocks on disk. Nothing stays open, so there is nothing to close."""

    def __init__(self, path: Path, skipped: int = 0) -> None:
        self.path = path
        self.skipped = skipped  # bad rows, if this store comes straight from `convert`
        self._files = ZarrFiles(path)
        self.manifest = Manifest.from_document(self._files.read_manifest(), str(path))
        self.layout, self.blocks = self.manifest.layout, self.manifest.blocks
        self.weighted = self.manifest.weighted
        self._checked: set[tuple[str, str]] = set()
        self.bytes = sum(
            self._files.check_size(group, name, spec)
            for group, (specs, _) in self.manifest.groups.items()
            for name, spec in specs.items()
        )

    def __repr__(self) -> str:
        return f"<Store {self.path}: {self.rows:,} rows, {self.features:,} features>"

    @property
    def rows(self) -> int:
        return self.manifest.rows

    @property
    def features(self) -> int:
        return self.layout.features

    @property
    def classes(self) -> list[Label]:
        return self.manifest.classes

    @cached_property
    def mean_sqnorm(self) -> float:
        return float(self.column("sum_squares").sum()) / self.rows

    @property
    def largest_column_share(self) -> float:
        return float(self.column("sum_squares").max()) / (self.mean_sqnorm * self.rows)

    def info(self) -> dict[str, Any]:
        """What `streamsvm info` prints."""
        manifest, dna = self.manifest, {}
        if length := manifest.length:
            dna = {"length": length, "ambiguous": self.rows * length - manifest.nonzeros}
        return {
            "kind": "store",
            "path": str(self.path),
            "format_version": manifest.version,
            "rows": self.rows,
            "features": self.features,
            "nonzeros": manifest.nonzeros,
            **dna,
            "blocks": len(manifest.blocks),
            "bytes": self.bytes,
            "classes": manifest.classes,
            "class_counts": manifest.class_counts,
            "weighted": manifest.weighted,
            "layout": manifest.layout.name,
            "dtype": manifest.layout.value_dtype,
            "index_base": manifest.index_base,
            "shuffled": manifest.shuffle_seed is not None,
            "fingerprint": manifest.fingerprint,
        }

    def verify(
        self,
        *,
        memory: int | str | None = None,
        threads: int | None = None,
        listener: Listener = ignore,
    ) -> None:
        """Check every checksum, offset, index and label, or raise DamagedError."""
        self._checked.clear()
        largest = max(
            self.layout.loading_bytes(b.rows, b.entries) + 20 * b.rows for b in self.blocks
        )
        resources = Resources.resolve(memory, threads, None)
        count, _ = resources.share(24 * self.features, largest, f"verify {self.path}")

        def check(group: str) -> int:
            specs, _ = self.manifest.groups[group]
            for name, spec in specs.items():
                self._files.check_metadata(group, name, spec)
            return sum(array.nbytes for array in self._load(group, specs).values())

        with ThreadPoolExecutor(count) as pool:
            for done in accumulate(ordered_map(check, self.manifest.groups, pool, count)):
                listener(Advanced("verifying", done, self.bytes))

    def block_rows(self, index: int) -> Rows:
        names = self.layout.arrays_for(0, 0)
        return self.layout.wrap(self._load(block_group(index), names))

    def block_labels(self, index: int) -> Array:
        """Each row's class, as its place in `classes`."""
        return self._load(block_group(index), ["labels"])["labels"]

    def block_weights(self, index: int) -> Array | None:
        """None if every row weighs 1."""
        return self._load(block_group(index), ["weights"])["weights"] if self.weighted else None

    def block_positions(self, index: int) -> Array:
        """Each row's place in the input."""
        return self._load(block_group(index), ["positions"])["positions"]

    def column(self, name: str) -> Array:
        return self._load(COLUMNS, [name])[name]

    def _load(self, group: str, names: Iterable[str]) -> dict[str, Array]:
        specs, checksums = self.manifest.groups[group]
        arrays = {name: self._files.map(group, name, specs[name]) for name in names}
        if not self._checked.issuperset((group, name) for name in arrays):
            for name, array in arrays.items():
                if checksum(array) != checksums.get(name):
                    raise damaged(self.path, f"{group}/{name} does not match its checksum")
            if not self._is_in_range(arrays):
                raise damaged(
                    self.path, f"{group} has an offset, index, label or weight out of range"
                )
            self._checked.update((group, name) for name in arrays)
        return arrays

    def _is_in_range(self, arrays: dict[str, Array]) -> bool:
        limits = {"labels": max(len(self.classes), 1), "positions": self.rows, "weights": np.inf}
        has_rows = arrays.keys() >= self.layout.arrays_for(0, 0).keys()
        return (not has_rows or self.layout.is_sound(arrays)) and all(
            0 <= arrays[name].min() <= arrays[name].max() < limit
            for name, limit in limits.items()
            if name in arrays
        )
