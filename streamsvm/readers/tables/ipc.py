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
from streamsvm.readers.tables import typed
from streamsvm.readers.tables.arrow import ARROW_BYTES
from streamsvm.readers.tables.ipc_sizes import decompressed_sizes

# A batch is decompressed from mapped pages that are up to as large, and the allocator adds some.
_BYTES_PER_BATCH_BYTE = 2.5


class IpcReader(typed.TypedReader):
    @classmethod
    def footprint(cls, data: Sequence[Path]) -> Footprint:
        held = 0
        for path in typed.nonempty(data):
            with typed.reading_as("Arrow", path):
                held = max(held, _IpcFile(path).largest_batch_bytes())
        return Footprint(ARROW_BYTES, int(_BYTES_PER_BATCH_BYTE * held) + 2 * typed.PART_BYTES)

    @contextmanager
    def _open(self, path: Path) -> Iterator[typed.TypedFile]:
        with typed.reading_as("Arrow", path):
            file = _IpcFile(path)
            file.rows = next(filter(None, map(len, file.batches())), 0)
            yield file


class _IpcFile:
    """This is the `TypedFile` of either format. It is unmapped when its last batch is dropped."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            if not (start := file.read(len(ARROW_FILE))):
                raise OSError("it is empty")
            self._pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._is_stream = start != ARROW_FILE
        self.schema = self._open()[1].schema
        self.rows = 0

    def largest_batch_bytes(self) -> int:
        """Return the most that has to be decompressed at once."""
        most = 0
        for size in decompressed_sizes(pa.py_buffer(self._pages), self._is_stream):
            self._pages.madvise(mmap.MADV_DONTNEED)
            most = max(most, size)
        return most

    def parts(self, places: Sequence[int], height: int, done: int = 0) -> Iterator[Any]:
        return typed.joined(self._pieces(places, height, done), height)

    def batches(self) -> Iterator[Any]:
        """Yield the record batches, and keep estimating `rows`.

        They have all columns, since pyarrow would copy any selection of them out of the map.
        """
        (source, reader), rows, number = self._open(), 0, 0
        count = 0 if self._is_stream else reader.num_record_batches
        for batch in reader if self._is_stream else map(reader.get_batch, range(count)):
            self._pages.madvise(mmap.MADV_DONTNEED)
            rows, number = rows + len(batch), number + 1
            self.rows = int(rows * (count / number or source.size() / source.tell()))
            yield batch
            del batch  # It must be freed before the next one is decompressed.

    def _pieces(self, places: Sequence[int], height: int, done: int) -> Iterator[Any]:
        for batch in self.batches():
            batch = batch.select(places)
            batch.validate()
            step = max(min(height, typed.PART_BYTES * len(batch) // (batch.nbytes + 1)), 1)
            for start in range(done, len(batch), step):
                copies = list(map(self._copied, batch.slice(start, step).columns))
                yield pa.RecordBatch.from_arrays(copies, batch.schema.names)
            done = max(done - len(batch), 0)
            del batch

    def _copied(self, column: Any) -> Any:
        copy = pa.concat_arrays([column])
        self._pages.madvise(mmap.MADV_DONTNEED)
        copy.validate(full=True)  # pyarrow's functions would follow a damaged offset anywhere.
        return copy

    def _open(self) -> tuple[Any, Any]:
        """Return the file's bytes as a stream, and a reader of batches from that."""
        source = pa.BufferReader(pa.py_buffer(self._pages))
        opener = pa.ipc.open_stream if self._is_stream else pa.ipc.open_file
        return source, opener(source, options=pa.ipc.IpcReadOptions(use_threads=False))
