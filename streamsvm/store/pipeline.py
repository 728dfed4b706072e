"""The two stages of a conversion: read into the shuffle's files, then write those as blocks."""

import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from streamsvm.columns import Columns
from streamsvm.errors import DamagedError
from streamsvm.events import Advanced
from streamsvm.hashing import checksum
from streamsvm.readers import Input
from streamsvm.readers.batch import Batch, no_rows, note_ambiguous
from streamsvm.readers.companions import labelled_batches, weighted_batches
from streamsvm.readers.reader import Reading
from streamsvm.resources import ARCHIVE_ENDINGS, Resources, release_freed_memory
from streamsvm.settings import Conversion
from streamsvm.store.cutting import ColumnTotals, cut_blocks, join
from streamsvm.store.disk import Needs, require_room
from streamsvm.store.extents import Unreadable, load
from streamsvm.store.journal import Journal, Spoilt
from streamsvm.store.manifest import COLUMNS, BlockInfo, Manifest, block_arrays, block_group
from streamsvm.store.records import Piece, Unpacking
from streamsvm.store.reordering import BYTES_PER_LOAD, Reordering, shuffled
from streamsvm.store.survey import Survey
from streamsvm.store.writing import StoreWriter
from streamsvm.threads import ordered_map

logger = logging.getLogger(__name__)

READING_SECONDS = 0.5  # between saves. For each, the threads must finish what they have begun.
_SAMPLE_BYTES = 2**18


@dataclass
class Pipeline:
    source: Input
    settings: Conversion
    resources: Resources
    writer: StoreWriter
    journal: Journal
    checked_name: Path | None  # of the store, if the disks' room is to be checked
    known: Columns = field(default_factory=Columns)  # to read the data into, as for a model

    def run(self) -> tuple[Path, int]:
        """The finished store, and the number of rows skipped."""
        try:
            manifest = self._stages(self.journal.state or {})
        except Spoilt:
            logger.warning("The unfinished conversion is damaged, so it starts afresh.")
            self.journal.start_afresh()
            manifest = self._stages({})
        release_freed_memory()
        return self.writer.finish(manifest), self._reader.skipped

    def _stages(self, state: dict[str, Any]) -> Manifest:
        source, settings = self.source, self.settings
        self._share_for_writing(0)
        fixed = source.fixed_bytes + source.thread_bytes
        threads, spare = self.resources.share(fixed, source.thread_bytes, "convert")
        reading = Reading(
            threads,
            spare,
            settings.dtype,
            settings.input,
            settings.label_file is None,
            self.resources.scratch,
        )
        self._reader = source.reader(replace(reading, known=self.known))
        self._survey = Survey.from_document(state["survey"]) if state else Survey()
        self._blocks = [BlockInfo(**block) for block in state.get("blocks", [])]
        self._is_read = state.get("is_read", False)
        keys = shuffled(settings.seed) if settings.shuffle else None
        named = self.journal.shuffle if self.journal.origin else None
        with Reordering(keys, self.resources.scratch, named, state.get("shuffle")) as self._rows:
            if state:
                self._restore(state["reader"])
            if not self._is_read:
                with ThreadPoolExecutor(threads) as pool:
                    self._read(pool, threads if keys else 1)
            release_freed_memory()
            return self._write()

    def _save(self) -> None:
        if self.journal.origin is None:
            self.journal.save({})
            return
        state = {
            "reader": self._reader.bookmark(),
            "survey": self._survey.to_document(),
            "shuffle": self._rows.to_document(),
            "is_read": self._is_read,
            "blocks": [asdict(block) for block in self._blocks],
        }
        self.journal.save(state)
        self._rows.remove_finished()

    def _restore(self, bookmark: dict[str, Any]) -> None:
        for index in range(len(self._blocks)):
            self._written(index)
        self._reader.restore(bookmark)
        done = f"{len(self._blocks):,} blocks written" if self._is_read else "more to read"
        logger.info(
            "Resuming the conversion after %s rows, with %s.", f"{self._survey.rows:,}", done
        )

    def _written(self, index: int) -> dict[str, Any]:
        """The arrays of a block from before the interruption."""
        block, group, codec = self._blocks[index], block_group(index), self.writer.codec
        specs = block_arrays(self._survey.layout(), block, self._survey.weighted)
        try:
            extents = self.writer.files.locate({f"{group}/{it}": specs[it] for it in specs}, codec)
            arrays = {it: load(extents[f"{group}/{it}"], specs[it], codec)[0] for it in specs}
        except (DamagedError, Unreadable):
            raise Spoilt from None
        if {name: checksum(array) for name, array in arrays.items()} != block.checksums:
            raise Spoilt
        return arrays

    def _read(self, pool: Executor, ahead: int) -> None:
        reader, survey, batches = self._reader, self._survey, self._reader.batches(pool)
        if path := self.settings.label_file:
            batches = labelled_batches(batches, reader.book, path, reader.name, survey.rows)
        if path := self.settings.weight_file:
            batches = weighted_batches(batches, path, reader.name, survey.rows)

        def until_due(is_first: bool) -> Iterator[Batch]:
            for batch in batches:
                yield batch
                if is_first or self.journal.is_due(READING_SECONDS):
                    return
            self._is_read = True

        while not self._is_read:
            pieces = map(survey.admit, until_due(is_first=survey.rows == 0))
            for _ in ordered_map(self._rows.add, pieces, pool, ahead):
                self._share_for_writing(survey.columns)  # A refusal should not wait for the end.
                self.writer.listener(Advanced("reading", *reader.position()))
            if survey.rows == 0:
                raise no_rows(reader.name)
            self._save()
            self._require_room()
        note_ambiguous(survey.ambiguous_bases)

    def _require_room(self) -> None:
        """For the whole input, if the rest is like what has been read."""
        if self.checked_name is None:
            return
        (done, total), survey, settings = self._reader.position(), self._survey, self.settings
        # A few bytes, or those of an archive, say little about the rest or about a plain file.
        is_alike = len({path.suffix in ARCHIVE_ENDINGS for path in self.source.files}) == 1
        is_sample = total and is_alike and done >= min(_SAMPLE_BYTES, total / 256)
        growth = total / done if total and is_sample and not self._is_read else 1.0
        store = 0 if settings.compress else survey.store_bytes(growth)
        needs = Needs(growth * self._rows.size, store, settings.shuffle, self.writer.is_hdf5)
        scratch, folder = self.resources.scratch, self.writer.folder
        require_room(needs, scratch, folder, self._rows.size, self.checked_name)

    def _share_for_writing(self, features: int) -> tuple[int, int]:
        # A thread sorts one load, and holds a block in parts, then joined, then perhaps dense.
        per_thread = BYTES_PER_LOAD + 2 * self.settings.block_size
        fixed = per_thread + ColumnTotals.BYTES_PER_COLUMN * features
        job = f"convert data of {features:,} features" if features else "convert"
        return self.resources.share(fixed, per_thread, job)

    def _write(self) -> Manifest:
        survey, writer, blocks = self._survey, self.writer, self._blocks
        layout, earlier = survey.layout(), list(blocks)
        classes, class_counts, places = survey.classes(self._reader.book.labels)
        total = layout.bytes_for(survey.rows, layout.entries_for(survey.rows, survey.entries))
        threads, spare = self._share_for_writing(survey.columns)
        columns = ColumnTotals(survey.columns)
        for index in range(0 if survey.length else len(blocks)):
            columns.add_stored(layout, self._written(index))

        def counted(pieces: Iterable[Piece]) -> Iterator[Piece]:
            for piece in pieces:
                columns.add(piece.rows)
                yield piece

        def write_block(numbered: tuple[int, list[Piece]]) -> tuple[BlockInfo, int | None]:
            index, parts = numbered
            block = join(parts)
            parts.clear()
            arrays = layout.from_sparse(block.rows)
            arrays |= {"labels": places[block.labels], "positions": block.positions}
            if survey.weighted:
                arrays["weights"] = block.weights
            count = block.rows.size()
            entries = layout.entries_for(count, block.rows.entries())
            checksums = writer.write(block_group(index), arrays.items())
            return BlockInfo(count, entries, checksums), int(block.positions[-1])

        with ThreadPoolExecutor(threads) as pool:
            pieces = self._rows.pieces(
                Unpacking.for_layout(layout, survey.base), pool, threads, spare
            )
            pieces = pieces if survey.length else counted(pieces)
            cuts = enumerate(cut_blocks(pieces, layout, self.settings.block_size), len(earlier))
            written = chain(
                ((block, None) for block in earlier),
                ordered_map(write_block, cuts, pool, threads + 1),
            )
            done = 0
            for block, last in writer.synced(written, block_group):
                if last is not None:
                    blocks.append(block)
                    self._rows.finish_through(last)
                    if self.journal.is_due():
                        self._save()
                done += layout.bytes_for(block.rows, block.entries)
                writer.listener(Advanced("writing", done, total))
        self._rows.finish_all()
        self._save()
        column_checksums = {}
        if not survey.length:
            (column_checksums,) = writer.synced(
                [writer.write(COLUMNS, columns.arrays())], lambda _: COLUMNS
            )
        return Manifest(
            layout,
            survey.nonzeros,
            survey.base if self._reader.indexed else None,
            classes,
            class_counts,
            survey.weighted,
            int(self.settings.seed) if self.settings.shuffle else None,
            column_checksums,
            blocks,
            self._reader.columns,
        )
