"""This finds how much memory an Arrow file's compressed batches take, without decompressing any.

pyarrow does not tell. But a compressed buffer starts with its plain length, and the flatbuffers of
the format's Message.fbs and File.fbs say where the buffers are.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamsvm.readers.formats import ARROW_FILE
from streamsvm.system.arrays import Array

# These are the places of fields in their tables.
_HEADER = 2  # of a Message
_BUFFERS, _COMPRESSION = 2, 3  # of a RecordBatch
_ID, _DATA, _IS_DELTA = 0, 1, 2  # of a DictionaryBatch
_DICTIONARIES, _BATCHES = 2, 3  # of a Footer


class _Table(NamedTuple):
    """This is a table of a flatbuffer."""

    content: Any
    start: int

    @classmethod
    def at(cls, content: Any, pointer: int = 0) -> "_Table":
        return cls(content, pointer + struct.unpack_from("<I", content, pointer)[0])

    def find(self, field: int) -> int:
        """Return where a field is, or 0 if the table lacks it."""
        offsets = self.start - self._read("<i", self.start)
        is_listed = 4 + 2 * field < self._read("<H", offsets)
        offset = self._read("<H", offsets + 4 + 2 * field) if is_listed else 0
        return offset and self.start + offset

    def number(self, field: int, form: str) -> int:
        return (place := self.find(field)) and self._read(form, place)

    def table(self, field: int) -> "_Table":
        return self.at(self.content, self.find(field))

    def records(self, field: int, width: int) -> Array:
        """Return a vector of structs, each of which is so many 64-bit integers."""
        start = self.table(field).start
        count = self._read("<I", start) if self.find(field) else 0
        return np.frombuffer(self.content, "<i8", count * width, start + 4).reshape(count, width)

    def _read(self, form: str, place: int) -> int:
        return int(struct.unpack_from(form, self.content, place)[0])


def decompressed_sizes(content: Any, is_stream: bool) -> Iterator[int]:
    """Yield the bytes of each compressed record batch, with the dictionaries that it comes with."""
    dictionaries = dict[int, int]()
    try:
        for message in pa.ipc.MessageReader.open_stream(content) if is_stream else _listed(content):
            if message.type == "schema":
                continue
            header = _Table.at(message.metadata).table(_HEADER)
            is_dictionary = message.type == "dictionary"
            batch = header.table(_DATA) if is_dictionary else header
            if not batch.find(_COMPRESSION):  # A writer compresses all batches or none.
                return
            size = _plain_bytes(batch, message.body)
            if is_dictionary:
                key = header.number(_ID, "<q")
                dictionaries[key] = size + dictionaries.get(key, 0) * header.number(_IS_DELTA, "?")
            else:
                yield size + sum(dictionaries.values())
    except (struct.error, EOFError, IndexError, ValueError) as error:
        raise OSError(str(error)) from error


def _listed(content: Any) -> Iterator[Any]:
    """Yield the messages that the footer lists. Not every writer makes a stream of them."""
    end = len(content) - len(ARROW_FILE) - 4
    footer = _Table.at(content, end - struct.unpack_from("<i", content, end)[0])
    for field in (_DICTIONARIES, _BATCHES):
        for offset in footer.records(field, 3)[:, 0].tolist():
            yield pa.ipc.read_message(content[offset:])


def _plain_bytes(batch: _Table, body: Any) -> int:
    """A buffer that would not shrink is kept as it is, and has -1 for its length."""
    buffers = batch.records(_BUFFERS, 2).tolist()
    return sum(max(struct.unpack_from("<q", body, at)[0], size) for at, size in buffers if size)
