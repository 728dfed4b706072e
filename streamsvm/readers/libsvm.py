"""LIBSVM text: `label index:value index:value ...`."""

import functools
from collections.abc import Iterator, Sequence

from streamsvm.readers.batch import CHUNK_BYTES, Reading
from streamsvm.readers.libsvm_chunks import ChunkParser
from streamsvm.readers.streams import TextSource
from streamsvm.readers.text import Parsing, TextReader


class LibsvmReader(TextReader):
    indexed = True

    def __init__(
        self, sources: Sequence[TextSource], reading: Reading, chunk_bytes: int = CHUNK_BYTES
    ) -> None:
        super().__init__(sources, reading)
        self._chunk_bytes = chunk_bytes
        self._parser = ChunkParser(reading, self.book, self.name, self._grown(chunk_bytes))

    def _parsings(self, source: TextSource) -> Iterator[Parsing]:
        for text in source.chunks(self._cutting(self._chunk_bytes, self._chunk_bytes)):
            yield functools.partial(self._parser.parse, text)
