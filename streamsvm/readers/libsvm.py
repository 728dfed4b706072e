"""LIBSVM text: `label index:value index:value ...`."""

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace

from streamsvm.readers.batch import CHUNK_BYTES, Batch
from streamsvm.readers.feature_hashing import unnamed_for_hashing
from streamsvm.readers.libsvm_chunks import ChunkParser
from streamsvm.readers.reader import Reading
from streamsvm.readers.streams import TextSource
from streamsvm.readers.text import Parsing, TextReader


class LibsvmReader(TextReader):
    def __init__(
        self, sources: Sequence[TextSource], reading: Reading, chunk_bytes: int = CHUNK_BYTES
    ) -> None:
        super().__init__(sources, reading)
        if reading.hash_bits and reading.known.names:
            raise unnamed_for_hashing(self.name)
        self.indexed, self._chunk_bytes = not reading.hash_bits, chunk_bytes
        self._parser = ChunkParser(reading, self.book, self.name, self._grown(chunk_bytes))

    def _batches(self, pool: Executor) -> Iterator[Batch]:
        for batch in super()._batches(pool):
            if self._reading.hash_bits and not self._reading.known:
                base = min(self.columns.first_key, int(not self._parser.has_hashed_index_0))
                self.columns = replace(self.columns, hash_base=base)
            yield batch

    def _parsings(self, source: TextSource, offset: int) -> Iterator[Parsing]:
        for text in source.chunks(self._cutting(self._chunk_bytes, self._chunk_bytes), offset):
            yield Parsing(functools.partial(self._parser.parse, text), len(text))
