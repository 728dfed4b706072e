"""LIBSVM text: `label index:value index:value ...`."""

import functools
import itertools
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from tempfile import SpooledTemporaryFile

import numpy as np

from streamsvm.readers.batch import CHUNK_BYTES, Batch
from streamsvm.readers.columns import Columns
from streamsvm.readers.decimals import widened
from streamsvm.readers.feature_hashing import hashed, unnamed_for_hashing
from streamsvm.readers.libsvm_chunks import ChunkParser
from streamsvm.readers.matching import match, require_base
from streamsvm.readers.reader import Reading
from streamsvm.readers.streams import TextSource
from streamsvm.readers.text import Parsing, TextReader


class LibsvmReader(TextReader):
    """Indices stay as written, but for a model of arrays or tables they are counted from 0."""

    def __init__(
        self, sources: Sequence[TextSource], reading: Reading, chunk_bytes: int = CHUNK_BYTES
    ) -> None:
        super().__init__(sources, reading)
        known, stated = reading.known, reading.options.index_base
        if reading.hash_bits and known.names:
            raise unnamed_for_hashing(self.name)
        self.indexed, self._chunk_bytes = not reading.hash_bits, chunk_bytes
        # The keys of a hashed array count from 1, so such indices are its keys as they stand.
        is_keyed = known.hash_bits and stated == 1
        self._is_rebased = bool(known and known.first_index is None and not is_keyed)
        if self._is_rebased:
            options = replace(reading.options, hash_bits=None)
            reading = replace(reading, known=Columns(), options=options)
        self._parser = ChunkParser(reading, self.book, self.name, self._grown(chunk_bytes))
        self._is_hashed = bool(reading.hash_bits)

    def _batches(self, pool: Executor) -> Iterator[Batch]:
        batches = map(self._with_stated_base, super()._batches(pool))
        return self._rebased(batches) if self._is_rebased else batches

    def _with_stated_base(self, batch: Batch) -> Batch:
        options = self._reading.options
        has_0 = self._parser.has_hashed_index_0 if self._is_hashed else batch.lowest_index == 0
        first = 0 if has_0 else 1
        require_base(Columns(index_base=first, options=options), self.name)
        if options.index_base == 0:
            first, batch = 0, replace(batch, lowest_index=0)
        if not self._reading.known:
            hash_base = min(self.columns.first_key, first) if self._is_hashed else None
            self.columns = replace(
                self.columns, hash_base=hash_base, stated_base=options.index_base
            )
        return batch

    def _rebased(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Batches wait in a scratch file until the base is known, which may take all the text."""
        reading, waiting, first, last = self._reading, 0, 1, 0
        folder = str(reading.scratch) if reading.scratch else None
        with SpooledTemporaryFile(CHUNK_BYTES, dir=folder) as file:
            for batch in batches:
                pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
                waiting += 1
                first, last = min(first, batch.lowest_index), max(last, batch.highest_index)
                if first == 0 or reading.options.index_base is not None:
                    break
            found = Columns(count=last + 1 - first, index_base=first, options=reading.options)
            base = first - match(reading.known, found, self.name).shift
            file.seek(0)
            for batch in itertools.chain((pickle.load(file) for _ in range(waiting)), batches):
                yield self._from_base(batch, base)

    def _from_base(self, batch: Batch, base: int) -> Batch:
        reading, rows = self._reading, batch.rows
        places = rows.indices - np.uint32(base)
        if not reading.hash_bits:
            return replace(batch, rows=rows._replace(indices=places))
        keys = places.astype(np.uint64) + np.uint64(reading.known.first_key)
        values = np.ones(len(keys)) if rows.values is None else rows.values
        values = widened(values) if batch.singles == "decimal" else values
        keyed = rows._replace(indices=keys, values=values)
        return hashed(keyed, batch.labels, reading.hash_bits, reading.dtype)

    def _parsings(self, source: TextSource, offset: int) -> Iterator[Parsing]:
        for text in source.chunks(self._cutting(self._chunk_bytes, self._chunk_bytes), offset):
            yield Parsing(functools.partial(self._parser.parse, text), len(text))
