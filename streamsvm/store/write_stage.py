"""The second stage of a conversion: the shuffled rows are cut into blocks and written."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from streamsvm.files.checksums import checksum
from streamsvm.options import Conversion
from streamsvm.reporting.errors import DamagedError
from streamsvm.reporting.events import Advanced
from streamsvm.store.cutting import ColumnTotals, cut_blocks, join
from streamsvm.store.extents import Unreadable, load
from streamsvm.store.journal import Spoilt
from streamsvm.store.manifest import COLUMNS, BlockInfo, Manifest, block_arrays, block_group
from streamsvm.store.progress import Progress
from streamsvm.store.records import Piece, Unpacking
from streamsvm.store.reordering import BYTES_PER_LOAD
from streamsvm.store.writing import StoreWriter
from streamsvm.system.arrays import Array
from streamsvm.system.resources import Resources
from streamsvm.system.threads import ordered_map


def share_for_writing(resources: Resources, block_size: int, features: int) -> tuple[int, int]:
    # A thread sorts one load, and holds a block in parts, then joined, then perhaps dense.
    per_thread = BYTES_PER_LOAD + 2 * block_size
    fixed = per_thread + ColumnTotals.BYTES_PER_COLUMN * features
    job = f"convert data of {features:,} features" if features else "convert"
    return resources.share(fixed, per_thread, job)


class WriteStage:
    def __init__(self, progress: Progress, settings: Conversion, writer: StoreWriter) -> None:
        self._progress, self._settings, self._writer = progress, settings, writer
        self._survey = survey = progress.survey
        self._layout, self._columns = survey.layout(), ColumnTotals(survey.columns)
        self._classes, self._counts, self._places = survey.classes(progress.reader.book.labels)

    def run(self, resources: Resources) -> Manifest:
        survey, layout, reader = self._survey, self._layout, self._progress.reader
        threads, spare = share_for_writing(resources, self._settings.block_size, survey.columns)
        total = layout.bytes_for(survey.rows, layout.entries_for(survey.rows, survey.entries))
        done, column_checksums = 0, {}
        with self._writer.syncing() as sync, ThreadPoolExecutor(threads) as pool:
            for index, block in enumerate(self._blocks(pool, threads, spare)):
                sync(block_group(index))
                done += layout.bytes_for(block.rows, block.entries)
                self._writer.listener(Advanced("writing", done, total))
            if not survey.length:
                column_checksums = self._writer.write(COLUMNS, self._columns.arrays())
                sync(COLUMNS)
        return Manifest(
            layout,
            survey.nonzeros,
            survey.base if reader.indexed else None,
            self._classes,
            self._counts,
            survey.weighted,
            int(self._settings.seed) if self._settings.shuffle else None,
            column_checksums,
            self._progress.blocks,
            reader.columns,
            exact_values=survey.singles != "decimal",
        )

    def _blocks(self, pool: ThreadPoolExecutor, threads: int, spare: int) -> Iterator[BlockInfo]:
        """Each once it is written and counted, and first those from before an interruption."""
        progress, survey, layout = self._progress, self._survey, self._layout
        for index, block in enumerate(progress.blocks):
            arrays = self._read_back(block_group(index), block)
            if not survey.length:
                self._columns.add_stored(layout, arrays)
            del arrays
            yield block
        pieces = progress.rows.pieces(
            Unpacking.for_layout(layout, survey.base, survey.singles == "decimal"),
            pool,
            threads,
            spare,
        )
        cuts = cut_blocks(
            pieces if survey.length else self._counted(pieces), layout, self._settings.block_size
        )
        for block, last in ordered_map(
            self._write, enumerate(cuts, len(progress.blocks)), pool, threads + 1
        ):
            progress.blocks.append(block)
            progress.rows.finish_through(last)
            if progress.journal.is_due():
                progress.save()
                progress.rows.remove_finished(pool)
            yield block
        progress.rows.finish_all()
        progress.save()
        progress.rows.remove_finished(pool)

    def _counted(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            self._columns.add(piece.rows)
            yield piece

    def _write(self, numbered: tuple[int, list[Piece]]) -> tuple[BlockInfo, int]:
        """The block, and the position of its last row."""
        index, parts = numbered
        block = join(parts)
        parts.clear()
        arrays = self._layout.from_sparse(block.rows)
        arrays |= {"labels": self._places[block.labels], "positions": block.positions}
        if self._survey.weighted:
            arrays["weights"] = block.weights
        count = block.rows.size()
        entries = self._layout.entries_for(count, block.rows.entries())
        checksums = self._writer.write(block_group(index), arrays.items())
        return BlockInfo(count, entries, checksums), int(block.positions[-1])

    def _read_back(self, group: str, block: BlockInfo) -> dict[str, Array]:
        specs, codec = block_arrays(self._layout, block, self._survey.weighted), self._writer.codec
        try:
            extents = self._writer.files.locate({f"{group}/{it}": specs[it] for it in specs}, codec)
            arrays = {it: load(extents[f"{group}/{it}"], specs[it], codec)[0] for it in specs}
        except (DamagedError, Unreadable):
            raise Spoilt from None
        if {name: checksum(array) for name, array in arrays.items()} != block.checksums:
            raise Spoilt
        return arrays
