"""This reads Arrow's own files: its IPC file format, which is Feather, and its stream format.

A record batch may be as large as its file. So the file is mapped, and each part is copied out of
the map, whose pages are then let go. Only a compressed batch has to be in memory whole.
"""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamsvm.readers.formats import ARROW_FILE
from streamsvm.readers.reader import Footprint
from streamsvm.readers.tables.arrow import ARROW_BYTES
from streamsvm.readers.tables.typed import (
    PART_BYTES,
    TypedFile,
    TypedReader,
    joined,
    nonempty,
    reading_as,
)

_LATER_BATCHES = 1.5  # A later batch may be this much larger than the first.


class IpcReader(TypedReader):
    @classmethod
    def footprint(cls, data: Sequence[Path]) -> Footprint:
        """Measure the first record batch of the largest file."""
        path = max(nonempty(data), key=lambda path: path.stat().st_size)
        with reading_as("Arrow", path):
            before, batches = pa.total_allocated_bytes(), _IpcFile(path).batches(None)
            next(batches, None)
            held = max(pa.total_allocated_bytes() - before, 0)
        return Footprint(ARROW_BYTES, int(_LATER_BATCHES * held) + 2 * PART_BYTES)

    @contextmanager
    def _open(self, path: Path) -> Iterator[TypedFile]:
        with reading_as("Arrow", path):
            yield _IpcFile(path)


class _IpcFile:
    """This is the `TypedFile` of either format. It is unmapped when its last batch is dropped."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            if not (start := file.read(len(ARROW_FILE))):
                raise OSError("it is empty")
            self._pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._is_stream = start != ARROW_FILE
        self.schema = self._reader(self._source(), None).schema
        self.rows = next((len(batch) for batch in self.batches([0]) if len(batch)), 0)

    def parts(self, places: Sequence[int], height: int, done: int = 0) -> Iterator[Any]:
        return joined(self._pieces(places, height, done), height)

    def batches(self, places: Sequence[int] | None) -> Iterator[Any]:
        """Yield the record batches with some columns, or with all, and keep estimating `rows`."""
        source, rows = self._source(), 0
        reader = self._reader(source, places)
        count = 0 if self._is_stream else reader.num_record_batches
        number = 0
        for batch in reader if self._is_stream else map(reader.get_batch, range(count)):
            rows, number = rows + len(batch), number + 1
            self.rows = int(rows * (count / number or source.size() / source.tell()))
            yield batch
            del batch  # It must be freed before the next one is decompressed.

    def _pieces(self, places: Sequence[int], height: int, done: int) -> Iterator[Any]:
        in_order = sorted(places)
        for batch in self.batches(in_order):
            if done < len(batch):
                batch.validate(full=True)  # pyarrow would follow a damaged offset out of the file.
                columns = [batch.column(in_order.index(place)) for place in places]
                step = max(min(height, PART_BYTES * len(batch) // (batch.nbytes + 1)), 1)
                for start in range(done, len(batch), step):
                    copies = [pa.concat_arrays([column.slice(start, step)]) for column in columns]
                    self._pages.madvise(mmap.MADV_DONTNEED)
                    yield pa.RecordBatch.from_arrays(copies, list(map(str, places)))
                del columns
            done = max(done - len(batch), 0)
            del batch

    def _source(self) -> Any:
        return pa.BufferReader(pa.py_buffer(self._pages))

    def _reader(self, source: Any, places: Sequence[int] | None) -> Any:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=places and list(places))
        opener = pa.ipc.open_stream if self._is_stream else pa.ipc.open_file
        return opener(source, options=options)
