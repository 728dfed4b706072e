"""An open store loads its blocks on demand, and checks each array the first time it is used."""

import copy
import operator
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.layout import widened_arrays
from streamsvm.blocks.rows import Rows
from streamsvm.blocks.sequences import MIXED, NAMES, Names
from streamsvm.files.checksums import checksum
from streamsvm.options import InputOptions, Label
from streamsvm.options.objective import MAX_TARGET
from streamsvm.readers.matching import require_base
from streamsvm.reporting.events import Advanced, Listener, ignore
from streamsvm.store.extents import (
    HDF5_SIGNATURE,
    Stamp,
    StoreFiles,
    Unreadable,
    load,
    read_ahead,
    size_of,
)
from streamsvm.store.manifest import COLUMNS, LABEL_SETS, LISTS, Manifest, block_group, damaged
from streamsvm.store.zarr_files import ZarrFiles
from streamsvm.system.arrays import Array
from streamsvm.system.paths import HDF5_ENDINGS, STORE_ENDINGS, PathLike
from streamsvm.system.resources import HDF5_BYTES, Resources
from streamsvm.system.threads import ordered_map

# A pass holds about ten numbers for each row of a block. Counting them keeps a block of short
# rows from taking several times its size in memory.
WORKING_BYTES_PER_ROW = 80
WORKING_BYTES_PER_LABEL = 32  # for each label in a row's set, which numpy sorts as a 64-bit key

# As Python objects, a manifest takes this much memory for each block and each column name.
_BYTES_PER_BLOCK, _BYTES_PER_NAME = 8000, 300
_OF_STORE = "zarr.json", block_group(0)  # A folder that has either is a store.


def open_store(path: PathLike) -> "Store":
    """Open a store that `convert` wrote. Sizes are checked now, and contents on first use."""
    return Store(Path(path))


def is_store(data: Any, options: InputOptions) -> bool:
    """Tell whether `data` is a store or names one, rather than being something to convert."""
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        is_named = path.suffix in STORE_ENDINGS and not options.format
        if path.is_dir():  # Any other folder holds shards.
            return path.suffix in STORE_ENDINGS or any((path / name).exists() for name in _OF_STORE)
        return is_named and not _is_other_file(path)
    return isinstance(data, Store)


def _is_other_file(path: Path) -> bool:
    """Tell whether a file with a store's ending is something else, such as text or a model.

    A file with only one wrong byte in the HDF5 signature still counts as a store, a damaged one.
    """
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(len(HDF5_SIGNATURE))
    return sum(map(operator.ne, start, HDF5_SIGNATURE)) > 1


def as_store(data: Any) -> "Store":
    return data if isinstance(data, Store) else open_store(data)


def files_of(path: Path) -> StoreFiles:
    """Return the back end for a store's path."""
    if path.is_dir() or not (path.is_file() or path.suffix in HDF5_ENDINGS):
        return ZarrFiles(path)
    from streamsvm.store.hdf5_files import Hdf5Files  # A Zarr store need not wait for h5py.

    return Hdf5Files(path)


class Store:
    """A store has its rows in blocks on disk. No file stays open, so there is nothing to close."""

    def __init__(self, path: Path, skipped: int = 0) -> None:
        self.path = path
        self.skipped = skipped  # bad rows, if this store comes straight from `convert`
        self._files = files_of(path)
        self.manifest = Manifest.from_document(self._files.read_manifest(), str(path))
        self.layout, self.blocks = self.manifest.layout, self.manifest.blocks
        self.weighted, self.multilabel = self.manifest.weighted, self.manifest.multilabel
        self.measurements = self.manifest.measurements
        self._extents = self._files.locate(self.manifest.arrays, self.manifest.compression)
        self._checked: dict[str, Stamp] = {}  # An array is checked again if its file changes.
        self.bytes = sum(extent.size for extent in self._extents.values())
        self.held_bytes = (  # the memory that the open store takes
            HDF5_BYTES * (self._files.kind == "hdf5")
            + _BYTES_PER_BLOCK * len(self.blocks)
            + _BYTES_PER_NAME * len(self.manifest.columns.names or ())
            + self.manifest.columns.nbytes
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

    @property
    def plain_bytes(self) -> int:
        """This is the size that the store's arrays have without compression."""
        return sum(map(size_of, self.manifest.arrays.values()))

    @property
    def largest_block_bytes(self) -> int:
        """Loading any block takes at most this memory, with labels, positions and row weights."""
        return max(
            self.layout.loading_bytes(block.rows, block.entries)
            + 2 * block.entries * self.manifest.is_half  # before they are widened
            + (20 + 8 * (self.multilabel or self.measurements)) * block.rows
            + 2 * (block.label_entries or 0)
            + (0 if block.name_bytes is None else block.name_bytes + 8 * block.rows)
            for block in self.blocks
        )

    @cached_property
    def longest_row(self) -> int:
        """This is the most entries that any row has. Only the rows' offsets are read for it."""
        if "indptr" not in self.layout.arrays_for(0, 0):
            return self.features
        offsets = (
            self._load(block_group(k), ["indptr"])["indptr"] for k in range(len(self.blocks))
        )
        return max(int(np.diff(indptr).max()) for indptr in offsets)

    @cached_property
    def heaviest_row(self) -> float:
        """This is the largest row weight."""
        weights = map(self.block_weights, range(len(self.blocks)))
        return max(1.0 if block is None else float(block.max()) for block in weights)

    @cached_property
    def mean_sqnorm(self) -> float:
        """This is the mean squared norm of a row."""
        return float(self.column("sum_squares").sum()) / self.rows

    @property
    def largest_column_share(self) -> float:
        """This is the largest share that one column has in the sum of all squared values."""
        largest = float(self.column("sum_squares").max(initial=0))
        return largest / (self.mean_sqnorm * self.rows or 1)

    def under(self, options: InputOptions, name: str) -> "Store":
        """Return the same store, with columns that are matched under these options."""
        columns, store = self.manifest.columns.under(options), copy.copy(self)
        require_base(columns, name)
        store.manifest = replace(self.manifest, columns=columns)
        return store

    def info(self) -> dict[str, Any]:
        """Return what `streamsvm info` prints."""
        manifest, dna = self.manifest, dict[str, Any]()
        if length := manifest.length:
            dna = {"length": length, "ambiguous": self.rows * length - manifest.nonzeros}
            dna = {"length": None} if length == MIXED else dna
            dna["names"] = manifest.has_names
        return {
            "kind": "store",
            "path": str(self.path),
            "format": self._files.kind,
            "format_version": manifest.version,
            "compression": manifest.compression,
            "rows": self.rows,
            "features": self.features,
            "nonzeros": manifest.nonzeros,
            **dna,
            "blocks": len(manifest.blocks),
            "bytes": self.bytes,
            "classes": manifest.classes,
            "class_counts": manifest.class_counts,
            "multilabel": manifest.multilabel,
            "measurements": manifest.measurements,
            "weighted": manifest.weighted,
            "layout": manifest.layout.name,
            "dtype": manifest.stored_layout.value_dtype,
            "index_base": manifest.index_base,
            **manifest.columns.summary(),
            "shuffled": manifest.shuffle_seed is not None,
            "fingerprint": manifest.fingerprint,
        }

    def verify(
        self,
        *,
        memory: int | str | None = None,
        threads: int | None = None,
        scratch: PathLike | None = None,
        listener: Listener = ignore,
    ) -> None:
        """Check every checksum, offset, index and label, or raise DamagedError."""
        self._checked.clear()
        resources = Resources.resolve(memory, threads, scratch).beside(self.held_bytes)
        self._files.check_metadata(self.manifest.arrays, self.manifest.compression)
        self.check(resources, listener)

    def check(self, resources: Resources, listener: Listener) -> None:
        """Load every array, which checks those that have not been checked yet."""

        def check(group: str) -> int:
            self.arrays(group)
            return self.group_bytes(group)

        for done in accumulate(self.map_groups(check, resources, "verify")):
            listener(Advanced("verifying", done, self.bytes))

    def map_groups(
        self, visit: Callable[[str], int], resources: Resources, job: str
    ) -> Iterator[int]:
        """Visit each group of arrays, on as many threads as have the memory for a block each."""
        count, _ = resources.share(
            24 * self.features, self.largest_block_bytes, f"{job} {self.path}"
        )
        with ThreadPoolExecutor(count) as pool:
            yield from ordered_map(visit, self.manifest.groups, pool, count)

    def group_bytes(self, group: str) -> int:
        return sum(self._extents[f"{group}/{name}"].size for name in self.manifest.groups[group][0])

    def arrays(self, group: str) -> Iterable[tuple[str, Array]]:
        return self._load(group, self.manifest.groups[group][0]).items()

    def block_rows(self, index: int) -> Rows:
        names = self.layout.arrays_for(0, 0)
        self._check_others(block_group(index), names)
        return self.layout.wrap(widened_arrays(self._load(block_group(index), names)))

    def read_ahead(self, index: int) -> None:
        """Bring a block into the page cache, so that loading it will not wait for the disk."""
        group = block_group(index)
        for name in self.manifest.groups[group][0]:
            read_ahead(self._extents[f"{group}/{name}"])

    def block_labels(self, index: int) -> Array:
        """Return each row's index into `classes` or its measurement, or zeros for label sets."""
        if self.multilabel:
            return np.zeros(self.blocks[index].rows, np.uint16)
        return self._load(block_group(index), ["labels"])["labels"]

    def block_label_sets(self, index: int) -> LabelSets:
        """Return each row's labels, as indices into `classes`. A lone label is a set of one."""
        if self.multilabel:
            return LabelSets(*self._load(block_group(index), LABEL_SETS).values())
        labels, has_label = self.block_labels(index), bool(self.classes)
        indptr = np.arange(len(labels) + 1, dtype=np.uint64) * np.uint64(has_label)
        return LabelSets(indptr, labels[: indptr[-1]])

    def block_weights(self, index: int) -> Array | None:
        """Return the row weights, or None if every row of the store has the weight 1."""
        return self._load(block_group(index), ["weights"])["weights"] if self.weighted else None

    def block_positions(self, index: int) -> Array:
        """Return each row's position in the input."""
        return self._load(block_group(index), ["positions"])["positions"]

    def block_names(self, index: int) -> Names | None:
        """Return each row's FASTA name, or None if the store has no names."""
        if not self.manifest.has_names:
            return None
        return Names(*self._load(block_group(index), NAMES).values())

    def column(self, name: str) -> Array:
        """Return one statistic of every column: `nonzeros`, `sum_squares` or `max_abs`."""
        self._check_others(COLUMNS, [name])
        return self._load(COLUMNS, [name])[name]

    def _check_others(self, group: str, names: Collection[str]) -> None:
        """Check a group's other arrays, so that damage shows even where this job does not read."""
        for name in self.manifest.groups[group][0]:
            if name not in names and f"{group}/{name}" not in self._checked:
                self._load(group, next((it for it in LISTS if name in it), [name]))

    def _load(self, group: str, names: Iterable[str]) -> dict[str, Array]:
        """Load arrays of a group, and check those that are new or whose file has changed."""
        (specs, checksums), arrays, fresh = self.manifest.groups[group], {}, {}
        for name in names:
            path = f"{group}/{name}"
            try:
                arrays[name], stamp = load(
                    self._extents[path], specs[name], self.manifest.compression
                )
            except Unreadable as fault:
                raise damaged(self.path, f"{path} {fault}") from None
            if self._checked.get(path) != stamp:
                if checksum(arrays[name]) != checksums.get(name):
                    raise damaged(self.path, f"{path} does not match its checksum")
                fresh[path] = stamp
        if fresh and not self._is_in_range(arrays):
            raise damaged(self.path, f"{group} has an offset, index, label or weight out of range")
        self._checked |= fresh
        return arrays

    def _is_in_range(self, arrays: dict[str, Array]) -> bool:
        limits = {"labels": max(len(self.classes), 1), "positions": self.rows, "weights": np.inf}
        if self.measurements and "labels" in arrays:
            return bool(np.abs(arrays["labels"]).max() <= MAX_TARGET) and self._is_in_range(
                {name: array for name, array in arrays.items() if name != "labels"}
            )
        has_rows = arrays.keys() >= self.layout.arrays_for(0, 0).keys()
        sets = [arrays[name] for name in LABEL_SETS if name in arrays]
        if sets and not LabelSets(*sets).is_sound(len(self.classes)):
            return False
        if NAMES[0] in arrays and not Names(*(arrays[name] for name in NAMES)).is_sound():
            return False
        return (not has_rows or self.layout.is_sound(arrays)) and all(
            0 <= arrays[name].min() <= arrays[name].max() < limit
            for name, limit in limits.items()
            if name in arrays
        )
