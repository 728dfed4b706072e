"""Two stores are joined into one, which has the blocks of the first and then those of the second.

An array is written again only if its bytes must change. New classes may renumber the labels, or
turn them into measurements. The first row weights add an array of ones, the first names add empty
ones, and the second store's positions move up. The rows' own arrays change only with the layout:
for wider indices or values, another base of the indices, more dense columns, another length of
sequences, or between dense and sparse.
"""

import logging
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.blocks.halves import to_halves
from streamsvm.blocks.layout import Layout, index_dtype_for
from streamsvm.blocks.sequences import NAMES, RaggedLayout
from streamsvm.blocks.sparse import SparseRows
from streamsvm.readers.columns import Columns
from streamsvm.readers.decimals import all_survive_float32, widened
from streamsvm.readers.labels import are_measurements, as_measurements
from streamsvm.reporting.events import Advanced
from streamsvm.store.disk_space import DiskNeeds, require_room
from streamsvm.store.extents import Extent
from streamsvm.store.manifest import (
    COLUMN_DTYPES,
    COLUMNS,
    LABEL_SETS,
    LISTS,
    BlockInfo,
    Manifest,
    StoreLayout,
    block_group,
)
from streamsvm.store.reading import WORKING_BYTES_PER_ROW, Store, files_of
from streamsvm.store.writing import StoreWriter
from streamsvm.system.arrays import Array
from streamsvm.system.resources import Resources
from streamsvm.system.threads import ordered_map

logger = logging.getLogger(__name__)

_MOST_WASTE = 1.5  # A store stays dense or sparse until that takes this many times the least room.
_COPIES = 5  # of a block, while it gets another layout
_BYTES_PER_COLUMN = 64  # for both stores' totals, and one of the sums


def joined_manifest(old: Store, new: Store, columns: Columns) -> Manifest:
    """Describe the joined store, apart from its blocks and checksums. The stores must be alike."""
    first, second = old.manifest, new.manifest
    counts = dict(zip(first.classes, first.class_counts, strict=True))
    for label, count in zip(second.classes, second.class_counts, strict=True):
        counts[label] = counts.get(label, 0) + count
    is_measured = old.measurements or new.measurements
    is_measured |= not old.multilabel and are_measurements(counts)
    classes = [] if is_measured else sorted(counts)
    bases = [it.index_base for it in (first, second) if it.index_base is not None]
    valued = [it for it in (first, second) if it.layout.value_dtype]
    return replace(
        first,
        layout=_joined_layout(old, new, min(bases, default=0)),
        nonzeros=first.nonzeros + second.nonzeros,
        index_base=min(bases, default=None),
        classes=classes,
        class_counts=[counts[label] for label in classes],
        measurements=is_measured,
        weighted=first.weighted or second.weighted,
        columns=columns,
        exact_values=not any(it.is_rounded for it in valued),
        is_half=bool(valued) and all(it.is_half for it in valued),
    )


def _joined_layout(old: Store, new: Store, base: int) -> StoreLayout:
    if not isinstance(old.layout, Layout):
        longest = max(old.features, new.features)
        return old.layout if old.layout == new.layout else RaggedLayout(longest)
    features = max(it.features + (it.manifest.index_base or 0) - base for it in (old, new))
    rows, nonzeros = old.rows + new.rows, old.manifest.nonzeros + new.manifest.nonzeros
    dtype = _joined_dtype([it for it in (old, new) if it.layout.value_dtype])
    layouts = [
        Layout(features, old.layout.index_dtype and index_dtype_for(features), dtype),
        Layout.narrowest(rows, features, nonzeros, dtype),
    ]
    kept, least = (it.bytes_for(rows, it.entries_for(rows, nonzeros)) for it in layouts)
    return layouts[kept > _MOST_WASTE * least]


def _joined_dtype(stores: list[Store]) -> str | None:
    """In one store, either all float32 values are exact, or all stand for their decimals."""
    if not stores:
        return None
    exact = [it for it in stores if not it.manifest.is_rounded]
    are_singles = all(it.layout.value_dtype == "float32" for it in stores)
    if are_singles and (len(exact) == len(stores) or all(map(_has_short_decimals, exact))):
        return "float32"
    return "float64"


def _has_short_decimals(store: Store) -> bool:
    blocks: Any = map(store.block_rows, range(len(store.blocks)))
    return all(all_survive_float32(it.values[it.values != 0].astype(float)) for it in blocks)


def join(
    stores: tuple[Store, Store],
    joined: Manifest,
    writer: StoreWriter,
    resources: Resources,
    block_size: int,
    checked_name: Path | None,
) -> Path:
    """Write the store that `joined` describes, and return what `StoreWriter.finish` does."""
    old, new = stores
    shared = joined, block_size, old.manifest.has_names or new.manifest.has_names
    sides = _Side(old, 0, *shared), _Side(new, old.rows, *shared)
    if not sides[0].keeps_rows:
        logger.info("The new rows need another layout, so those of %s are rewritten.", old.path)
    if joined.measurements and not old.measurements:
        logger.warning("With the new rows, the labels of %s are measurements.", old.path)
    if checked_name:
        size = sum(side.new_bytes(writer.is_hdf5) for side in sides)
        require_room(
            DiskNeeds(0, size, False, False), writer.folder, writer.folder, 0, checked_name
        )
    fixed = _BYTES_PER_COLUMN * joined.layout.features + new.held_bytes
    per_thread = max(side.thread_bytes for side in sides)
    threads, _ = resources.share(fixed, per_thread, f"append to {old.path}")

    tasks = [(side, index) for side in sides for index in range(len(side.store.blocks))]
    firsts = list(accumulate((side.pieces(index) for side, index in tasks), initial=0))

    def write(task: int) -> list[BlockInfo]:
        side, index = tasks[task]
        return list(side.write(index, firsts[task], writer))

    blocks, checksums = list[BlockInfo](), dict[str, str]()
    with writer.syncing() as sync, ThreadPoolExecutor(threads) as pool:
        for written in ordered_map(write, range(len(tasks)), pool, threads):
            for block in written:
                sync(block_group(len(blocks)))
                blocks.append(block)
            total = old.bytes + new.bytes
            writer.listener(Advanced("writing", total * len(blocks) // firsts[-1], total))
        if isinstance(joined.layout, Layout):
            checksums = writer.write(COLUMNS, _column_totals(sides, joined.layout.features))
            sync(COLUMNS)
    return writer.finish(replace(joined, blocks=blocks, column_checksums=checksums))


@dataclass(frozen=True)
class _Side:
    """This is one of the two stores, as it becomes a part of the joined one."""

    store: Store
    first_row: int
    joined: Manifest
    block_size: int
    has_names: bool  # whether the joined store has any

    @property
    def shift(self) -> int:
        """This is added to the number of each column."""
        return (self.store.manifest.index_base or 0) - (self.joined.index_base or 0)

    @property
    def widens_decimals(self) -> bool:
        return self.store.manifest.is_rounded and self.joined.layout.value_dtype == "float64"

    @cached_property
    def keeps_rows(self) -> bool:
        """Whether the arrays of the rows' features suit the joined store as they are."""
        own, joined = (it.stored_layout for it in (self.store.manifest, self.joined))
        return own.arrays_for(1, 1) == joined.arrays_for(1, 1) and not self.shift

    @property
    def thread_bytes(self) -> int:
        if self.keeps_rows:
            return self.store.largest_block_bytes
        return self.store.largest_block_bytes + _COPIES * self.block_size

    def new_bytes(self, is_packed: bool) -> float:
        """Estimate the room on disk that these rows still need, unless they are compressed."""
        if self.keeps_rows:
            return self.store.bytes * is_packed
        size = sum(map(self._bytes_of, self.store.blocks))
        return 0 if self.joined.compression else size * (1 + is_packed)

    def pieces(self, index: int) -> int:
        """Return how many blocks a block becomes, since another layout may take far more room."""
        block = self.store.blocks[index]
        size = self._bytes_of(block) + WORKING_BYTES_PER_ROW * block.rows
        return 1 if self.keeps_rows else min(math.ceil(size / self.block_size), block.rows)

    def write(self, index: int, first: int, writer: StoreWriter) -> Iterator[BlockInfo]:
        """Write what a block becomes, numbered from `first`."""
        block, group, changed = self.store.blocks[index], block_group(index), self._changed(index)
        if self.keeps_rows:
            specs, _ = self.store.manifest.groups[group]
            checksums = writer.write(block_group(first), changed.items())
            for name in specs.keys() - changed.keys():
                extent = self._extents[f"{group}/{name}"]
                writer.keep(f"{block_group(first)}/{name}", extent, specs[name])
            name_bytes = (block.name_bytes or 0) if self.has_names else None
            yield replace(block, checksums=block.checksums | checksums, name_bytes=name_bytes)
            return
        rows, of_rows = self.store.block_rows(index), self.store.layout.arrays_for(0, 0)
        others = {
            name: it for name, it in self.store.arrays(group) if name not in of_rows
        } | changed
        count = self.pieces(index)
        edges = pairwise(block.rows * k // count for k in range(count + 1))
        for number, (start, stop) in enumerate(edges, first):
            some = self._recast(self.store.layout.to_sparse(rows.slice(start, stop)))
            arrays = self.joined.layout.from_sparse(some) | _sliced(others, start, stop)
            if self.joined.is_half:
                arrays["values"] = to_halves(arrays["values"])
            entries = int(self.joined.layout.entry_offsets(some)[-1])
            sizes = (len(arrays[items]) if items in arrays else None for _, items in LISTS)
            checksums = writer.write(block_group(number), arrays.items())
            yield BlockInfo(stop - start, entries, checksums, *sizes)

    @cached_property
    def _extents(self) -> dict[str, Extent]:
        manifest = self.store.manifest
        return files_of(self.store.path).locate(manifest.arrays, manifest.compression)

    @cached_property
    def _codes(self) -> Array:
        """Each class's number, or else its new place. Places ascend, so a set stays sorted."""
        if self.joined.measurements:
            return as_measurements(self.store.classes, str(self.store.path))
        places = {label: place for place, label in enumerate(self.joined.classes)}
        return np.array([places[label] for label in self.store.classes], np.uint16)

    def _bytes_of(self, block: BlockInfo) -> int:
        layout, store, nonzeros = self.joined.layout, self.store, block.entries
        if store.layout.name == "dense":
            nonzeros = store.manifest.nonzeros * block.rows // store.rows
        return layout.bytes_for(block.rows, layout.entries_for(block.rows, nonzeros))

    def _changed(self, index: int) -> dict[str, Array]:
        """Return those arrays of a block, other than its features, that must change or be added."""
        store, arrays = self.store, dict[str, Array]()
        if self.first_row:
            arrays["positions"] = store.block_positions(index) + np.uint64(self.first_row)
        if self.joined.weighted and not store.weighted:
            arrays["weights"] = np.ones(store.blocks[index].rows)
        if self.has_names and not store.manifest.has_names:
            indptr = np.zeros(store.blocks[index].rows + 1, np.uint64)
            arrays |= zip(NAMES, (indptr, np.zeros(0, np.uint8)), strict=True)
        is_renumbered = (self._codes != np.arange(len(self._codes))).any()
        if is_renumbered or store.measurements != self.joined.measurements:
            if store.multilabel:
                arrays[LABEL_SETS[1]] = self._codes[store.block_label_sets(index).codes]
            else:
                arrays["labels"] = self._codes[store.block_labels(index)]
        return arrays

    def _recast(self, rows: SparseRows) -> SparseRows:
        """Return a slice's rows from entry 0 on, in the joined store's columns and data types."""
        layout, span = self.joined.layout, slice(rows.indptr[0], rows.indptr[-1])
        indices, values = rows.indices[span], None
        if isinstance(layout, Layout):
            indices = indices.astype(index_dtype_for(layout.features))
            indices += self.shift
        if layout.value_dtype:
            values = np.ones(len(indices), np.float32) if rows.values is None else rows.values[span]
            values = widened(values) if self.widens_decimals else values
            values = values.astype(layout.value_dtype, copy=False)
        return SparseRows(rows.indptr - rows.indptr[0], indices, values)


def _sliced(arrays: dict[str, Array], start: int, stop: int) -> dict[str, Array]:
    """Return a range of rows of a block's lists, and of its arrays with an item for each row."""
    sliced = {name: array[start:stop] for name, array in arrays.items()}
    for offsets, items in LISTS:
        if offsets in arrays:
            edges = arrays[offsets][start : stop + 1]
            sliced |= {offsets: edges - edges[0], items: arrays[items][edges[0] : edges[-1]]}
    return sliced


def _column_totals(sides: tuple[_Side, _Side], features: int) -> Iterator[tuple[str, Array]]:
    for name, dtype in COLUMN_DTYPES.items():
        totals, is_largest = np.zeros(features, dtype), name == "max_abs"
        for side in sides:
            own = side.store.column(name)
            if is_largest and side.widens_decimals:
                own = own.copy()
                own[own != 0] = widened(own[own != 0].astype(np.float32))
            span = totals[side.shift : side.shift + len(own)]
            (np.maximum if is_largest else np.add)(span, own, out=span)
        yield name, totals
