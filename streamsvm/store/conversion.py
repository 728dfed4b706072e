"""Conversion: read once into scratch files, then write the rows back shuffled, as blocks."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamsvm.atomic import publish_folder, require_writable, workspace
from streamsvm.errors import UsageError
from streamsvm.events import Advanced, Listener, ignore
from streamsvm.readers import open_reader
from streamsvm.readers.batch import (
    BYTES_PER_THREAD,
    Reader,
    Reading,
    no_rows,
    note_ambiguous,
)
from streamsvm.readers.companions import labelled_batches, weighted_batches
from streamsvm.resources import PathLike, Resources, as_paths, parse_size, release_freed_memory
from streamsvm.settings import Conversion, InputFormat, OnError, ValueType
from streamsvm.store.cutting import ColumnTotals, cut_blocks, join
from streamsvm.store.manifest import COLUMNS, BlockInfo, Manifest, block_group
from streamsvm.store.reading import Store
from streamsvm.store.records import Piece, Unpacking
from streamsvm.store.reordering import BYTES_PER_LOAD, Reordering, shuffled
from streamsvm.store.survey import Survey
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
    label_file: PathLike | None = None,
    overwrite: bool = False,
    memory: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    listener: Listener = ignore,
) -> Store:
    """Convert data into a store, which appears whole or not at all.

    `data` is a path or a list of paths (`-` is standard input), (X, y) or (X, y, weights) with a
    numpy or scipy X or a list of DNA strings, or an iterator of those. The other arguments are the
    flags of `streamsvm convert`.
    """
    target = Path(store)
    companions = [None if path is None else Path(path) for path in (weight_file, label_file)]
    settings = Conversion(
        format, seed, shuffle, dtype, on_error, parse_size(block_size), *companions
    )
    resources = Resources.resolve(memory, threads, scratch, target)
    _require_free(target, overwrite, [*(as_paths(data) or []), *filter(None, companions)])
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


@dataclass(frozen=True)
class _Conversion:
    settings: Conversion
    resources: Resources
    listener: Listener

    def run(self, data: Any, root: Path) -> int:
        """Write the store at `root`, and return the number of rows skipped."""
        self._share_for_writing(0)
        threads, spare = self.resources.share(BYTES_PER_THREAD, BYTES_PER_THREAD, "convert")
        settings, has_labels = self.settings, self.settings.label_file is None
        reading = Reading(
            threads, spare, settings.dtype, settings.on_error, has_labels, settings.format
        )
        reader = open_reader(data, reading)
        keys = shuffled(settings.seed) if settings.shuffle else None
        with Reordering(keys, self.resources.scratch) as rows:
            with ThreadPoolExecutor(threads) as pool:
                survey = self._read(reader, rows, pool, threads if keys else 1)
            release_freed_memory()
            self._write(reader, survey, rows, ZarrFiles(root))
        release_freed_memory()
        return reader.skipped

    def _read(self, reader: Reader, rows: Reordering, pool: Executor, ahead: int) -> Survey:
        survey, batches = Survey(), reader.batches(pool)
        if path := self.settings.label_file:
            batches = labelled_batches(batches, reader.book, path, reader.name)
        if path := self.settings.weight_file:
            batches = weighted_batches(batches, path, reader.name)
        for _ in ordered_map(rows.add, map(survey.admit, batches), pool, ahead):
            self._share_for_writing(survey.columns)  # A refusal should not wait for the end.
            self.listener(Advanced("reading", *reader.position()))
        if survey.rows == 0:
            raise no_rows(reader.name)
        note_ambiguous(survey.ambiguous_bases)
        return survey

    def _share_for_writing(self, features: int) -> tuple[int, int]:
        # A thread sorts one load, and holds a block in parts, then joined, then perhaps dense.
        per_thread = BYTES_PER_LOAD + 2 * self.settings.block_size
        fixed = per_thread + ColumnTotals.BYTES_PER_COLUMN * features
        job = f"convert data of {features:,} features" if features else "convert"
        return self.resources.share(fixed, per_thread, job)

    def _write(self, reader: Reader, survey: Survey, rows: Reordering, files: ZarrFiles) -> None:
        layout = survey.layout()
        form = Unpacking.for_layout(layout, survey.base)
        classes, class_counts, places = survey.classes(reader.book.labels)
        total = layout.bytes_for(survey.rows, layout.entries_for(survey.rows, survey.entries))
        threads, spare = self._share_for_writing(survey.columns)
        columns = ColumnTotals(survey.columns)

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
            pieces = rows.pieces(form, pool, threads, spare)
            pieces = pieces if survey.length else counted(pieces)
            cuts = enumerate(cut_blocks(pieces, layout, self.settings.block_size))
            blocks, syncs, done = list[BlockInfo](), [], 0
            for block in ordered_map(write_block, cuts, pool, threads + 1):
                syncs.append(waiters.submit(files.sync_group, block_group(len(blocks))))
                blocks.append(block)
                done += layout.bytes_for(block.rows, block.entries)
                self.listener(Advanced("writing", done, total))
            column_checksums = {}
            if not survey.length:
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
