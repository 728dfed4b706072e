"""The first stage of a conversion: the input's rows go into the shuffle's files."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from streamsvm.options import Conversion
from streamsvm.readers.batch import Batch, no_rows, note_ambiguous
from streamsvm.readers.companions import labelled_batches, weighted_batches
from streamsvm.store.progress import Progress
from streamsvm.system.threads import ordered_map

SAVE_SECONDS = 0.5  # apart. For each save, the threads must finish what they have begun.


def read_rows(
    progress: Progress,
    settings: Conversion,
    threads: int,
    after_batch: Callable[[], None],
    after_save: Callable[[], None],
) -> None:
    """The first save follows the first batch, so that a refusal need not wait."""
    reader, survey, encoding = progress.reader, progress.survey, settings.input.encoding
    with ThreadPoolExecutor(threads) as pool:
        batches = reader.batches(pool)
        if path := settings.label_file:
            batches = labelled_batches(
                batches, reader.book, path, encoding, reader.name, survey.rows
            )
        if path := settings.weight_file:
            batches = weighted_batches(batches, path, encoding, reader.name, survey.rows)

        def until_due(is_first: bool) -> Iterator[Batch]:
            for batch in batches:
                yield batch
                if is_first or progress.journal.is_due(SAVE_SECONDS):
                    return
            progress.is_read = True

        while not progress.is_read:
            pieces = map(survey.admit, until_due(is_first=survey.rows == 0))
            for _ in ordered_map(
                progress.rows.add, pieces, pool, threads if settings.shuffle else 1
            ):
                after_batch()
            if survey.rows == 0:
                raise no_rows(reader.name)
            progress.save()
            after_save()
    note_ambiguous(survey.ambiguous_bases)
