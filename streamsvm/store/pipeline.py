"""The pipeline converts an input's rows into a store's blocks, in two stages.

`ReadStage` reads the input into the files of an external sort, which shuffles the rows, and gathers
the statistics that decide the store's layout. `WriteStage` takes the rows back in shuffled order,
cuts them into blocks and writes those. Both stages advance one `Progress`, which they save in the
journal so that `--resume` can continue from it.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.blocks.halves import to_halves
from streamsvm.blocks.sequences import NAMES, Names
from streamsvm.files.checksums import checksum
from streamsvm.options import Conversion, InputOptions
from streamsvm.readers import Input, identify
from streamsvm.readers.batch import Batch, no_rows
from streamsvm.readers.columns import Columns
from streamsvm.readers.companions import labelled_batches, weighted_batches
from streamsvm.readers.reader import LateWords, Reader, Reading
from streamsvm.reporting.errors import DamagedError, InputError, quote
from streamsvm.reporting.events import Advanced
from streamsvm.store.disk_space import DiskNeeds, require_room
from streamsvm.store.extents import Unreadable, load
from streamsvm.store.external_sort import BYTES_PER_LOAD, ExternalSort, shuffled
from streamsvm.store.journal import CannotResume, Journal
from streamsvm.store.manifest import (
    COLUMNS,
    LABEL_SETS,
    BlockInfo,
    Manifest,
    StoreLayout,
    block_arrays,
    block_group,
    stored_layout,
)
from streamsvm.store.reading import WORKING_BYTES_PER_LABEL, WORKING_BYTES_PER_ROW
from streamsvm.store.records import Piece, Unpacking, join
from streamsvm.store.statistics import ColumnTotals, InputStatistics
from streamsvm.store.writing import StoreWriter
from streamsvm.system.allocator import keep_freed_arrays, release_freed_memory
from streamsvm.system.arrays import Array
from streamsvm.system.paths import ARCHIVE_ENDINGS
from streamsvm.system.resources import Resources
from streamsvm.system.threads import ordered_map

logger = logging.getLogger(__name__)

# Reading saves at most this often, since the threads must finish their batches before each save.
SAVE_SECONDS = 0.5

_SAMPLE_BYTES = 2**18  # So much input is always enough to estimate the rest from.
_USUAL_DESIGN_BYTES = 2**24  # A refusal allows for names to come, so that its advice is enough.
_AMPLE_BYTES = 2**30  # With this much of a default budget to spare, freed arrays are kept.


@dataclass(frozen=True)
class Pipeline:
    """A pipeline runs both stages, from the start or from the state in its journal."""

    source: Input
    settings: Conversion
    resources: Resources
    writer: StoreWriter
    journal: Journal
    checked_name: Path | None  # the store's name for the check of disk space; None skips the check
    known: Columns = field(default_factory=Columns)  # the columns to match, such as a model's
    finds_measurements: bool = True  # False if the labels are known to be classes
    late_words: Mapping[str, str] = field(default_factory=dict)  # as in `Reading`

    def run(self) -> tuple[Path, int]:
        """Return the path of the finished store, and the number of bad rows that were skipped."""
        try:
            manifest, skipped = self._run_stages(self.journal.state)
        except CannotResume:
            logger.warning("The unfinished conversion is damaged, so it starts afresh.")
            self.journal.start_afresh()
            manifest, skipped = self._run_stages(None)
        except LateWords as late:
            # The traceback would keep the first reading in memory.
            return self._with_category(late.with_traceback(None)).run()
        release_freed_memory()
        return self.writer.finish(manifest), skipped

    def _with_category(self, late: LateWords) -> "Pipeline":
        """Start again with one more column of categories, if the input can be read twice."""
        source = self.source
        if self.known:
            raise InputError(
                f"{late.found}, where the store has numbers. Mend those cells, or convert all the "
                "data together, with --categorical for that column."
            ) from None
        if not (source.files or isinstance(source.data, tuple) or hasattr(source.data, "shape")):
            raise late
        logger.warning("%s, so it is read again with that column as categories.", late.found)
        if self.journal.origin:
            self.journal.start_afresh()
        if source.files:
            options = InputOptions(format=source.kind, encoding=self.settings.input.encoding)  # type: ignore[arg-type]
            source = replace(source, data=identify(source.files, options).data)
        return replace(self, source=source, late_words={**self.late_words, late.column: late.word})

    def _run_stages(self, state: dict[str, Any] | None) -> tuple[Manifest, int]:
        source, settings, resources = self.source, self.settings, self.resources
        _share_for_writing(resources, settings.block_size, 0)  # This refuses a small budget early.
        threads, spare = resources.share(source.least_bytes, source.thread_bytes, "convert")
        has_labels, scratch = settings.label_file is None, resources.scratch
        reading = Reading(threads, spare, settings.dtype, settings.input, has_labels, scratch)
        reading = replace(reading, known=self.known, late_words=self.late_words)
        keys = shuffled(settings.seed) if settings.shuffle else None
        folder = self.journal.shuffle if self.journal.origin else None
        with ExternalSort(keys, scratch, folder, state and state["rows"]) as rows:
            progress = Progress(self.journal, source.reader(reading), rows)
            is_open = self.finds_measurements and not settings.input.multilabel
            progress.reader.encoder.finds_measurements = is_open
            if state:
                progress.restore(state)
            if not progress.is_read:
                ReadStage(self, progress, reading).run()
            release_freed_memory()
            manifest = WriteStage(self, progress).run()
            return manifest, progress.reader.skipped


@dataclass
class Progress:
    """This is the state of a conversion, which its stages share and its journal saves."""

    journal: Journal
    reader: Reader
    rows: ExternalSort  # the rows that have been read, and are not yet in a block
    statistics: InputStatistics = field(default_factory=InputStatistics)
    is_read: bool = False  # whether the whole input has been read
    blocks: list[BlockInfo] = field(default_factory=list)  # the blocks written so far

    def save(self) -> None:
        """Save the state. Every batch that the reader has given must be in `rows` by now."""
        self.journal.save(self._to_document)

    def restore(self, state: dict[str, Any]) -> None:
        """Restore all but `rows`, which must have been opened from the same state."""
        self.reader.restore(state["reader"])
        self.statistics = InputStatistics.from_document(state["survey"])
        self.is_read = state["is_read"]
        self.blocks = [BlockInfo(**block) for block in state["blocks"]]
        done = f"{len(self.blocks):,} blocks written" if self.is_read else "more to read"
        logger.info(
            "Resuming the conversion after %s rows, with %s.", f"{self.statistics.rows:,}", done
        )

    def _to_document(self) -> dict[str, Any]:
        return {
            "reader": self.reader.bookmark(),
            "rows": self.rows.to_document(),
            "survey": self.statistics.to_document(),
            "is_read": self.is_read,
            "blocks": [block.to_document() for block in self.blocks],
        }


class ReadStage:
    """The first stage reads the input's rows into the files of the external sort."""

    def __init__(self, pipeline: Pipeline, progress: Progress, reading: Reading) -> None:
        self._pipeline, self._progress, self._reading = pipeline, progress, reading
        self._settings, self._statistics = pipeline.settings, progress.statistics

    def run(self) -> None:
        progress, statistics, threads = self._progress, self._statistics, self._reading.threads
        ahead = threads if self._settings.shuffle else 1  # Unshuffled rows must be added in order.
        if self._pipeline.resources.is_default_memory and self._reading.spare_bytes > _AMPLE_BYTES:
            keep_freed_arrays()
        with ThreadPoolExecutor(threads) as pool:
            batches = self._batches(pool)
            while not progress.is_read:
                pieces = map(statistics.add, self._until_next_save(batches))
                for _ in ordered_map(progress.rows.add, pieces, pool, ahead):
                    self._require_memory()
                    self._pipeline.writer.listener(Advanced("reading", *progress.reader.position()))
                if statistics.rows == 0:
                    raise no_rows(progress.reader.name)
                if progress.is_read:
                    progress.reader.encoder.require_one_spelling()
                progress.save()
                self._require_disk_space()
        if statistics.dna:
            statistics.dna.note()
        if statistics.multilabel:
            self._check_label_sets()

    def _check_label_sets(self) -> None:
        found, reader = self._statistics, self._progress.reader
        labels = reader.encoder.labels
        is_full = found.rows > 1 and found.label_counts.sum() == 2 * found.rows
        if is_full and set(map(str, labels)) == {"0", "1"} and not reader.encoder.declared:
            raise InputError(
                f"Every row of {reader.name} has the labels 0 and 1, which looks like a 0 or a 1 "
                "for each of two labels. List only the labels that a row has."
            )
        if count := found.rows_without_labels:
            logger.info("%s of the %s rows have no label.", f"{count:,}", f"{found.rows:,}")
        if found.label_counts.sum() > found.rows - count:
            return
        if joined := [it for it in labels if isinstance(it, str) and re.search(r"[\s,;|]", it)]:
            logger.warning(
                "No row has more than one label. If %s is several, pass --label-separator.",
                quote(joined[0]),
            )

    def _batches(self, pool: Executor) -> Iterator[Batch]:
        """Return the reader's batches, with any labels and row weights from separate files."""
        reader, encoding = self._progress.reader, self._settings.input.encoding
        batches, rows_read = reader.batches(pool), self._statistics.rows
        if path := self._settings.label_file:
            batches = labelled_batches(
                batches, reader.encoder, path, self._reading, reader.name, rows_read
            )
        if path := self._settings.weight_file:
            batches = weighted_batches(batches, path, encoding, reader.name, rows_read)
        return batches

    def _until_next_save(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Yield batches until a save is due, or until the input ends.

        The first save follows the first batch, so that too small a disk is refused at once.
        """
        is_first = self._statistics.rows == 0
        for batch in batches:
            yield batch
            if is_first or self._progress.journal.is_due(SAVE_SECONDS):
                return
        self._progress.is_read = True

    def _require_memory(self) -> None:
        """Refuse as soon as there are too many columns for the second stage's memory."""
        names = _USUAL_DESIGN_BYTES * bool(self._progress.reader.columns.design)
        resources, block_size = self._pipeline.resources.beside(names), self._settings.block_size
        _share_for_writing(
            resources, _with_names(block_size, self._statistics), self._statistics.columns
        )

    def _require_disk_space(self) -> None:
        """Refuse if the disks cannot hold the whole input, judging by what has been read."""
        pipeline, settings = self._pipeline, self._settings
        if (name := pipeline.checked_name) is None:
            return
        growth, written = self._expected_growth(), self._progress.rows.size
        store = 0 if settings.compress else self._statistics.store_bytes(growth)
        needs = DiskNeeds(growth * written, store, settings.shuffle, pipeline.writer.is_hdf5)
        require_room(needs, pipeline.resources.scratch, pipeline.writer.folder, written, name)

    def _expected_growth(self) -> float:
        """Return the ratio of the whole input to the part read, or 1 if it cannot be estimated."""
        done, total = self._progress.reader.position()
        if not total or self._progress.is_read:
            return 1.0
        # A few bytes say little about the rest, and a compressed file little about a plain one.
        is_alike = (
            len({path.suffix in ARCHIVE_ENDINGS for path in self._pipeline.source.files}) == 1
        )
        return total / done if is_alike and done >= min(_SAMPLE_BYTES, total / 256) else 1.0


class WriteStage:
    """The second stage cuts the sorted rows into blocks, and writes them."""

    def __init__(self, pipeline: Pipeline, progress: Progress) -> None:
        self._progress, self._settings, self._writer = progress, pipeline.settings, pipeline.writer
        self._resources = pipeline.resources.beside(progress.reader.columns.nbytes)
        self._statistics = found = progress.statistics
        self._layout, self._columns = found.layout(), ColumnTotals(found.columns)
        self._has_columns = not found.dna  # A store of DNA has no statistics of columns.
        is_as_read = self._settings.dtype == "auto" and not progress.reader.columns.hash_bits
        self._is_half = found.is_half and is_as_read and self._layout.value_dtype == "float32"
        encoder = progress.reader.encoder
        self._measurements = found.measurements(encoder, progress.reader.name)
        self._is_measured = self._measurements is not None
        self._class_of_code: Array
        self._classes, self._counts, self._class_of_code = (
            ([], [], np.zeros(0, np.uint16)) if self._is_measured else found.classes(encoder)
        )

    def run(self) -> Manifest:
        found, layout = self._statistics, self._layout
        threads, spare = _share_for_writing(
            self._resources, _with_names(self._settings.block_size, found), found.columns
        )
        total = layout.bytes_for(found.rows, layout.entries_for(found.rows, found.entries))
        done, column_checksums = 0, {}
        with self._writer.syncing() as sync, ThreadPoolExecutor(threads) as pool:
            blocks = chain(self._earlier_blocks(), self._new_blocks(pool, threads, spare))
            for index, block in enumerate(blocks):
                sync(block_group(index))
                done += layout.bytes_for(block.rows, block.entries)
                self._writer.listener(Advanced("writing", done, total))
            if self._has_columns:
                column_checksums = self._writer.write(COLUMNS, self._columns.arrays())
                sync(COLUMNS)
        return self._manifest(column_checksums)

    def _earlier_blocks(self) -> Iterator[BlockInfo]:
        """Check and yield the blocks from before an interruption, and add up their columns."""
        for index, block in enumerate(self._progress.blocks):
            arrays = self._read_back(block_group(index), block)
            if self._has_columns:
                self._columns.add_stored(self._layout, arrays)
            del arrays
            yield block

    def _new_blocks(self, pool: Executor, threads: int, spare: int) -> Iterator[BlockInfo]:
        """Write the remaining rows, and yield each block once it is written."""
        progress, found = self._progress, self._statistics
        unpacking = Unpacking.for_layout(self._layout, found.base, found.singles == "decimal")
        unpacking = unpacking._replace(measurements=self._measurements)
        pieces = progress.rows.pieces(unpacking, pool, threads, spare)
        if self._has_columns:
            pieces = self._adding_to_columns(pieces)
        cuts = _cut_blocks(pieces, self._layout, self._settings.block_size)
        numbered = enumerate(cuts, len(progress.blocks))
        for block, last_position in ordered_map(self._write, numbered, pool, threads + 1):
            progress.blocks.append(block)
            progress.rows.finish_through(last_position)
            if progress.journal.is_due():
                progress.save()
                progress.rows.remove_finished(pool)
            yield block
        progress.rows.finish_all()
        progress.save()
        progress.rows.remove_finished(pool)

    def _adding_to_columns(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            self._columns.add(piece.rows)
            yield piece

    def _write(self, numbered: tuple[int, list[Piece]]) -> tuple[BlockInfo, int]:
        """Write one block. Return its entry in the manifest, and the position of its last row."""
        index, parts = numbered
        block = join(parts)
        parts.clear()  # The caller still holds the list, which would keep the parts in memory.
        arrays = self._layout.from_sparse(block.rows)
        if self._is_half:
            arrays["values"] = to_halves(arrays["values"])
        sets = block.label_sets and block.label_sets.recoded(self._class_of_code)
        if sets:
            arrays |= zip(LABEL_SETS, sets, strict=True)
        elif self._is_measured:
            arrays["labels"] = block.labels + 0.0  # This turns −0 into 0, as a class would have it.
        else:
            arrays["labels"] = self._class_of_code[block.labels]
        arrays["positions"] = block.positions
        if self._statistics.weighted:
            arrays["weights"] = block.weights
        if names := Names.of(block.rows) if self._statistics.name_bytes else None:
            arrays |= zip(NAMES, names, strict=True)
        count, entries = block.rows.size(), int(self._layout.entry_offsets(block.rows)[-1])
        checksums = self._writer.write(block_group(index), arrays.items())
        label_entries = len(sets.codes) if sets else None
        info = BlockInfo(
            count, entries, checksums, label_entries, len(names.text) if names else None
        )
        return info, int(block.positions[-1])

    def _read_back(self, group: str, block: BlockInfo) -> dict[str, Array]:
        """Load a block that an earlier process wrote, or raise CannotResume if it is damaged."""
        specs = block_arrays(
            stored_layout(self._layout, self._is_half),
            block,
            self._statistics.weighted,
            self._is_measured,
        )
        by_path = {f"{group}/{name}": spec for name, spec in specs.items()}
        codec = self._writer.codec
        try:
            extents = self._writer.files.locate(by_path, codec)
            arrays = {
                name: load(extents[f"{group}/{name}"], spec, codec)[0]
                for name, spec in specs.items()
            }
        except (DamagedError, Unreadable):
            raise CannotResume from None
        if {name: checksum(array) for name, array in arrays.items()} != block.checksums:
            raise CannotResume
        return arrays

    def _manifest(self, column_checksums: dict[str, str]) -> Manifest:
        found, reader = self._statistics, self._progress.reader
        return Manifest(
            layout=self._layout,
            nonzeros=found.nonzeros,
            index_base=found.base if reader.indexed else None,
            classes=self._classes,
            class_counts=self._counts,
            weighted=found.weighted,
            shuffle_seed=int(self._settings.seed) if self._settings.shuffle else None,
            column_checksums=column_checksums,
            blocks=self._progress.blocks,
            columns=reader.columns,
            exact_values=found.singles != "decimal",
            multilabel=found.multilabel,
            is_half=self._is_half,
            measurements=self._is_measured,
        )


def _cut_blocks(
    pieces: Iterable[Piece], layout: StoreLayout, block_size: int
) -> Iterator[list[Piece]]:
    """Yield the parts of each block.

    The cuts depend only on the rows, and not on how they were divided into pieces.
    """
    parts: list[Piece] = []
    room = block_size
    for piece in pieces:
        counts = np.arange(piece.rows.size() + 1)
        entries = layout.entry_offsets(piece.rows)
        sizes: Array = layout.bytes_for(counts, entries) + WORKING_BYTES_PER_ROW * counts
        if piece.label_sets:
            sizes += WORKING_BYTES_PER_LABEL * piece.label_sets.indptr.view(np.int64)
        start = 0
        while start < piece.rows.size():
            stop = int(np.searchsorted(sizes, sizes[start] + room, "right")) - 1
            stop = max(stop, start + (not parts))  # One row may exceed a block by itself.
            if stop > start:
                parts.append(piece.slice(start, stop))
                room -= int(sizes[stop] - sizes[start])
            if stop < piece.rows.size():
                yield parts
                parts, room = [], block_size
            start = stop
    if parts:
        yield parts


def _with_names(block_size: int, found: InputStatistics) -> int:
    """Return the size of a block with its rows' names, which do not count when blocks are cut."""
    unnamed = 4 * found.entries + WORKING_BYTES_PER_ROW * found.rows
    return block_size + 2 * block_size * found.name_bytes // max(unnamed, 1)


def _share_for_writing(resources: Resources, block_size: int, features: int) -> tuple[int, int]:
    """Return the threads and the spare bytes of the second stage, or refuse the budget."""
    # A thread sorts one load, and holds a block: first in parts, then joined, then perhaps dense.
    per_thread = BYTES_PER_LOAD + 2 * block_size
    fixed = per_thread + ColumnTotals.BYTES_PER_COLUMN * features
    job = f"convert data of {features:,} features" if features else "convert"
    return resources.share(fixed, per_thread, job)
