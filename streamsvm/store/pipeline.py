"""A conversion from its start, or from its journal: the budget, the disks, and the two stages."""

import functools
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamsvm.options import Conversion
from streamsvm.readers import Input
from streamsvm.readers.columns import Columns
from streamsvm.readers.reader import Reading
from streamsvm.reporting.events import Advanced
from streamsvm.store.disk import Needs, require_room
from streamsvm.store.journal import Journal, Spoilt
from streamsvm.store.manifest import Manifest
from streamsvm.store.progress import Progress
from streamsvm.store.read_stage import read_rows
from streamsvm.store.reordering import Reordering, shuffled
from streamsvm.store.write_stage import WriteStage, share_for_writing
from streamsvm.store.writing import StoreWriter
from streamsvm.system.allocator import release_freed_memory
from streamsvm.system.resources import ARCHIVE_ENDINGS, Resources

logger = logging.getLogger(__name__)

_SAMPLE_BYTES = 2**18


@dataclass(frozen=True)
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
            manifest, skipped = self._stages(self.journal.state)
        except Spoilt:
            logger.warning("The unfinished conversion is damaged, so it starts afresh.")
            self.journal.start_afresh()
            manifest, skipped = self._stages(None)
        release_freed_memory()
        return self.writer.finish(manifest), skipped

    def _stages(self, state: dict[str, Any] | None) -> tuple[Manifest, int]:
        source, settings, resources = self.source, self.settings, self.resources
        share_for_writing(resources, settings.block_size, 0)
        threads, spare = resources.share(source.least_bytes, source.thread_bytes, "convert")
        has_labels, scratch = settings.label_file is None, resources.scratch
        reading = Reading(
            threads, spare, settings.dtype, settings.input, has_labels, scratch, self.known
        )
        keys = shuffled(settings.seed) if settings.shuffle else None
        named = self.journal.shuffle if self.journal.origin else None
        with Reordering(keys, scratch, named, state and state["rows"]) as rows:
            progress = Progress(self.journal, source.reader(reading), rows)
            if state:
                progress.restore(state)
            if not progress.is_read:
                hooks = (functools.partial(it, progress) for it in (self._tell, self._require_room))
                read_rows(progress, settings, threads, *hooks)
            release_freed_memory()
            manifest = WriteStage(progress, settings, self.writer).run(resources)
            return manifest, progress.reader.skipped

    def _tell(self, progress: Progress) -> None:
        # A refusal should not wait for the end.
        share_for_writing(self.resources, self.settings.block_size, progress.survey.columns)
        self.writer.listener(Advanced("reading", *progress.reader.position()))

    def _require_room(self, progress: Progress) -> None:
        """For the whole input, if the rest is like what has been read."""
        if self.checked_name is None:
            return
        (done, total) = progress.reader.position()
        settings = self.settings
        size = progress.rows.size
        # A few bytes, or those of an archive, say little about the rest or about a plain file.
        is_alike = len({path.suffix in ARCHIVE_ENDINGS for path in self.source.files}) == 1
        is_sample = total and is_alike and done >= min(_SAMPLE_BYTES, total / 256)
        growth = total / done if total and is_sample and not progress.is_read else 1.0
        store = 0 if settings.compress else progress.survey.store_bytes(growth)
        needs = Needs(growth * size, store, settings.shuffle, self.writer.is_hdf5)
        require_room(needs, self.resources.scratch, self.writer.folder, size, self.checked_name)
