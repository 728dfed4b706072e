"""Conversion: read once into scratch files, then write the rows back shuffled, as blocks."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.arrays import Array
from streamsvm.atomic import publish_folder, require_writable, workspace
from streamsvm.blocks.layout import Layout, index_dtype_for
from streamsvm.errors import UsageError
from streamsvm.events import Advanced, Listener, ignore
from streamsvm.readers import open_reader
from streamsvm.readers.batch import BYTES_PER_THREAD, MAX_INDEX, Batch, Reader, Reading, no_rows
from streamsvm.readers.labels import MAX_CLASSES
from streamsvm.readers.weights import weighted_batches
from streamsvm.resources import PathLike, Resources, as_paths, parse_size, release_freed_memory
from streamsvm.settings import Conversion, InputFormat, Label, OnError, ValueType
from streamsvm.store.cutting import ColumnTotals, cut_blocks, join
from streamsvm.store.manifest import COLUMNS, BlockInfo, Manifest, block_group
from streamsvm.store.reading import Store
from streamsvm.store.records import VALUE_DTYPES, Piece, Unpacking, value_width
from streamsvm.store.reordering import BYTES_PER_LOAD, Reordering, shuffled
from streamsvm.store.zarr_files import ZarrFiles
from streamsvm.threads import ordered_map

_SYNC_THREADS = 8  # They only wait for the disk, while the others go on.


def convert(
    data: Any,
    store: PathLike,
    *,
    format: InputFormat | None = None,
    seed: int = Conversion.seed,
    shuffle: bool = Conversion.shuffle,
    dtype: ValueType = Conversion.dtype,
    on_error: OnError = Conversion.on_error,
    block_size: int | str = Conversion.block_size,
    weight_file: PathLike | None = None,
    overwrite: bool = False,
    memory: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    listener: Listener = ignore,
) -> Store:
    """Convert data into a store, which appears whole or not at all.

    `data` is a path or a list of paths (`-` is standard input), (X, y) or (X, y, weights) with a
    numpy or scipy X, or an iterator of those. The other arguments are the flags of
    `streamsvm convert`.
    """
    target = Path(store)
    weights = None if weight_file is None else Path(weight_file)
    settings = Conversion(
        format or Conversion.format, seed, shuffle, dtype, on_error, parse_size(block_size), weights
    )
    resources = Resources.resolve(memory, threads, scratch, target)
    _require_free(target, overwrite, [*(as_paths(data) or []), *filter(None, [weights])])
    target = target.resolve() if target.is_symlink() else target
    with workspace(target) as folder:
        skipped = _Conversion(settings, resources, listener).run(data, folder / "store")
        _require_free(target, overwrite, [])
        publish_folder(folder / "store", target)
    return Store(Path(store), skipped)


@contextmanager
def temporary_store(data: Any, resources: Resources, listener: Listener) -> Iterator[Store]:
    """A store in the scratch folder. Equal data gives an equal one, so checkpoints carry over."""
    with workspace(resources.scratch / "streamsvm") as folder:
        _Conversion(Conversion(), resources, listener).run(data, folder / "store")
        yield Store(folder / "store")


def _require_free(target: Path, overwrite: bool, inputs: list[Path]) -> None:
    if target.suffix != ".zarr":
        raise UsageError(f"The last argument names the store and must end in .zarr, not {target}.")
    require_writable(target)
    if not target.exists():
        return
    if not ZarrFiles(target).looks_like_store():
        raise UsageError(f"{target} exists and is not a store, so it is kept. Name another.")
    if not overwrite:
        raise UsageError(f"{target} exists. Pass --overwrite to replace it.")
    if any(path.resolve().is_relative_to(target.resolve()) for path in inputs):
        raise UsageError(f"Replacing {target} would delete an input. Name another store.")


@dataclass
class _Survey:
    """What reading has found, from which the layout follows."""

    rows: int = 0
    nonzeros: int = 0
    lowest_index: int = MAX_INDEX
    highest_index: int = -1
    value_width: int = 0
    weighted: bool = False
    label_counts: Array = field(default_factory=lambda: np.zeros(MAX_CLASSES, np.int64))

    def admit(self, batch: Batch) -> Piece:
        positions = np.arange(self.rows, self.rows + batch.rows.size(), dtype=np.uint64)
        self.rows += batch.rows.size()
        self.nonzeros += batch.rows.entries()
        self.lowest_index = min(self.lowest_index, batch.lowest_index)
        self.highest_index = max(self.highest_index, batch.highest_index)
        self.value_width = max(self.value_width, value_width(batch.rows.values))
        counts = np.bincount(batch.labels)
        self.label_counts[: len(counts)] += counts
        weights = np.ones(len(positions)) if batch.weights is None else batch.weights
        self.weighted |= bool((weights != 1).any())
        return Piece(batch.rows, batch.labels, positions, weights)

    @property
    def base(self) -> int:
        return min(self.lowest_index, 1)

    @property
    def features(self) -> int:
        return max(self.highest_index + 1 - self.base, 0)

    def classes(self, labels: list[Label | None]) -> tuple[list[Label], list[int], Array]:
        """The sorted classes, their counts, and the place among them of each label code."""
        found = sorted(
            (label, code)
            for code, label in enumerate(labels)
            if label is not None and self.label_counts[code]
        )
        codes = [code for _, code in found]
        places = np.zeros(len(labels), np.uint16)
        places[codes] = np.arange(len(codes))
        return [label for label, _ in found], self.label_counts[codes].tolist(), places


@dataclass(frozen=True)
class _Conversion:
    settings: Conversion
    resources: Resources
    listener: Listener

    def run(self, data: Any, root: Path) -> int:
        """Write the store at `root`, and return the number of rows skipped."""
        self._share_for_writing(0)
        threads, spare = self.resources.share(BYTES_PER_THREAD, BYTES_PER_THREAD, "convert")
        reading = Reading(threads, spare, self.settings.dtype, self.settings.on_error)
        reader = open_reader(data, reading)
        keys = shuffled(self.settings.seed) if self.settings.shuffle else None
        with Reordering(keys, self.resources.scratch) as rows:
            with ThreadPoolExecutor(threads) as pool:
                survey = self._read(reader, rows, pool, threads if keys else 1)
            release_freed_memory()
            self._write(reader, survey, rows, ZarrFiles(root))
        release_freed_memory()
        return reader.skipped

    def _read(self, reader: Reader, rows: Reordering, pool: Executor, ahead: int) -> _Survey:
        survey, weights = _Survey(), self.settings.weight_file
        batches = weighted_batches(reader, weights, pool) if weights else reader.batches(pool)
        for _ in ordered_map(rows.add, map(survey.admit, batches), pool, ahead):
            self._share_for_writing(survey.features)  # A refusal should not wait for the end.
            self.listener(Advanced("reading", *reader.position()))
        if survey.rows == 0:
            raise no_rows(reader.name)
        return survey

    def _share_for_writing(self, features: int) -> tuple[int, int]:
        # A thread sorts one load, and holds a block in parts, then joined, then perhaps dense.
        per_thread = BYTES_PER_LOAD + 2 * self.settings.block_size
        fixed = per_thread + ColumnTotals.BYTES_PER_COLUMN * features
        job = f"convert data of {features:,} features" if features else "convert"
        return self.resources.share(fixed, per_thread, job)

    def _write(self, reader: Reader, survey: _Survey, rows: Reordering, files: ZarrFiles) -> None:
        value_dtype = VALUE_DTYPES[survey.value_width]
        layout = Layout.narrowest(survey.rows, survey.features, survey.nonzeros, value_dtype)
        form = Unpacking(index_dtype_for(layout.features), survey.base, value_dtype)
        classes, class_counts, places = survey.classes(reader.book.labels)
        total = layout.bytes_for(survey.rows, layout.entries_for(survey.rows, survey.nonzeros))
        threads, spare = self._share_for_writing(survey.features)
        columns = ColumnTotals(survey.features)

        def counted(pieces: Iterable[Piece]) -> Iterator[Piece]:
            for piece in pieces:
                columns.add(piece.rows)
                yield piece

        def write_block(numbered: tuple[int, list[Piece]]) -> BlockInfo:
            index, parts = numbered
            block = join(parts)
            parts.clear()
            arrays = layout.from_sparse(block.rows)
            arrays |= {"labels": places[block.labels], "positions": block.positions}
            if survey.weighted:
                arrays["weights"] = block.weights
            count = block.rows.size()
            entries = layout.entries_for(count, block.rows.entries())
            return BlockInfo(count, entries, files.write_group(block_group(index), arrays.items()))

        with ThreadPoolExecutor(threads) as pool, ThreadPoolExecutor(_SYNC_THREADS) as waiters:
            pieces = counted(rows.pieces(form, pool, threads, spare))
            cuts = enumerate(cut_blocks(pieces, layout, self.settings.block_size))
            blocks, syncs, done = list[BlockInfo](), [], 0
            for block in ordered_map(write_block, cuts, pool, threads + 1):
                syncs.append(waiters.submit(files.sync_group, block_group(len(blocks))))
                blocks.append(block)
                done += layout.bytes_for(block.rows, block.entries)
                self.listener(Advanced("writing", done, total))
            column_checksums = files.write_group(COLUMNS, columns.arrays())
            files.sync_group(COLUMNS)
            for pending in syncs:
                pending.result()
        manifest = Manifest(
            layout,
            survey.nonzeros,
            survey.base if reader.indexed else None,
            classes,
            class_counts,
            survey.weighted,
            int(self.settings.seed) if self.settings.shuffle else None,
            column_checksums,
            blocks,
        )
        files.write_manifest(manifest.to_document())
