"""Text from a file or standard input, decompressed and cut into chunks of whole lines."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import stat
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from streamsvm.errors import InputError
from streamsvm.readers.batch import MAX_LINE_BYTES
from streamsvm.resources import format_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["HEAD_BYTES", "Cutting", "LineTooLongError", "TextSource", "zstd"]

STANDARD_INPUT = Path("-")

HEAD_BYTES = 2**16


class LineTooLongError(Exception):
    """The reader, which counts the lines, says which one it was."""


class Cutting(NamedTuple):
    first_bytes: int  # about what the first chunk holds
    later_bytes: int
    longest_line: int
    # Buffers take turns, since fresh pages are dear. Only this many chunks are valid at once.
    buffers: int = 1
    record_start: bytes = b""  # If given, chunks are cut only before a line that starts so.
    whole_records: Callable[[memoryview], int] | None = None  # their length, in some whole lines


class TextSource:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = "standard input" if path == STANDARD_INPUT else str(path)
        self.size: int | None = None
        self.bytes_read = 0
        self._opened: tuple[bytes, Any] | None = None
        self._text_start: int | None = None  # in a file that holds the text as it is
        self._files = ExitStack()
        if path == STANDARD_INPUT:
            return
        if not path.exists():
            raise InputError(f"{path}: no such file. Check the path.")
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise InputError(f"{path} is a folder. Name the data files in it.")
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None

    def __del__(self) -> None:
        self._files.close()

    def head(self, size: int = HEAD_BYTES) -> bytes:
        """The start of the text, which `chunks` still includes."""
        with self._as_input_errors():
            head, stream = self._opened or (b"", self._text(self._file()))
            while len(head) < size and (more := stream.read(size - len(head))):
                head += more
        self._opened = head, stream
        return head[:size]

    def bytes_before(self, offset: int) -> int:
        """Those of the file that hold the text up to there. In an archive, some more."""
        return self.bytes_read if self._text_start is None else min(offset, self.bytes_read)

    def chunks(self, cutting: Cutting, offset: int = 0) -> Iterator[memoryview]:
        """The text from `offset` on, in parts that each end in a line end. It can be read once."""
        with self._files, self._as_input_errors():
            self.head()
            assert self._opened is not None
            stream, self._opened = _Rejoined(*self._opened), None
            if offset and self._text_start is not None:
                file = self._file()
                self.bytes_read = file.seek(self._text_start + offset)
                stream, offset = _Rejoined(b"", file, self._count), 0
            while offset and (passed := stream.read(min(offset, HEAD_BYTES))):
                offset -= len(passed)
            yield from _whole_lines(stream, cutting)

    @contextmanager
    def _as_input_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError) as error:
            if isinstance(error, OSError) and error.errno:
                raise InputError(f"Cannot read {self.name}: {error.strerror}.") from error
            raise InputError(
                f"{self.name}: the archive is truncated or damaged ({error}). Fetch it again."
            ) from error
        except UnicodeError as error:
            raise InputError(f"{self.name} is not valid UTF-16. Save it as UTF-8.") from error

    def _file(self) -> BinaryIO:
        if self.path == STANDARD_INPUT:
            return sys.stdin.buffer
        return self._files.enter_context(self.path.open("rb"))

    def _text(self, file: BinaryIO) -> Any:
        head = file.read(10)
        stream: Any = _Rejoined(head, file, self._count)
        opener = next((it for magic, it in _ARCHIVES if re.match(magic, head, re.DOTALL)), None)
        stream = opener(stream) if opener else stream
        head = stream.read(2**12)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return _Pieces(_utf8_from_utf16(_Rejoined(head, stream)))
        if b"\0" in head or head.startswith(b"PK\x03\x04"):
            raise InputError(
                f"{self.name} is a binary file, not text. Text may be plain, or compressed with "
                "gzip, bzip2, xz or zstd; unpack any other archive first, and save a workbook as "
                "CSV. Parquet, .npz and .h5ad must be regular files, not in an archive or a pipe."
            )
        if self.size is not None and not opener:
            self._text_start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        return _Rejoined(head.removeprefix(codecs.BOM_UTF8), stream)

    def _count(self, size: int) -> None:
        self.bytes_read += size


def _whole_lines(stream: Any, cutting: Cutting) -> Iterator[memoryview]:
    rest, size, longest = bytearray(), cutting.first_bytes, cutting.longest_line
    buffers, mark = deque(bytearray() for _ in range(cutting.buffers)), cutting.record_start
    while True:
        if len(rest) > longest:
            raise LineTooLongError(_no_end(cutting))
        size = max(size, min(2 * len(rest), longest + 2))
        if len(buffers[0]) != size:
            buffers[0] = bytearray(size)
        buffer, view, filled = buffers[0], memoryview(buffers[0]), len(rest)
        view[:filled] = rest
        while filled < size and (count := stream.readinto(view[filled:])):
            filled += count
        if filled < size:
            view[filled] = ord("\n")
            yield view[: filled + 1]
            return
        # A carriage return at the very end may be the first half of a line end.
        cut = buffer.rfind(b"\n" + mark) + 1 or buffer.rfind(b"\r" + mark, 0, -1) + 1
        if cut and cutting.whole_records:
            cut = cutting.whole_records(view[:cut])
        rest, size = buffer[cut:], cutting.later_bytes
        if cut:
            buffers.rotate()
            yield view[:cut]


def _no_end(cutting: Cutting) -> str:
    part = "record" if cutting.record_start or cutting.whole_records else "line"
    remedy = "If it really is that long, pass a larger --memory"
    if cutting.longest_line == MAX_LINE_BYTES:
        remedy = "That is the limit, so check the file's format"
    hint = ", perhaps because a quote is never closed" * bool(cutting.whole_records)
    return f"the {part} has no end within {format_size(cutting.longest_line)}{hint}. {remedy}"


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, tail: Any, count: Callable[[int], None] | None = None) -> None:
        self._head, self._tail, self._count = io.BytesIO(head), tail, count

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._head.readinto(buffer)
        if size < len(buffer):
            size += self._tail.readinto(memoryview(buffer)[size:])
        if self._count:
            self._count(size)
        return size


class _Pieces(io.RawIOBase):
    """A stream made of the byte strings of an iterator."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._current = pieces, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._current.readinto(buffer)):
            if (piece := next(self._pieces, None)) is None:
                break
            self._current = io.BytesIO(piece)
        return size


def _utf8_from_utf16(stream: Any) -> Iterator[bytes]:
    for text in codecs.iterdecode(iter(lambda: stream.read(2**16), b""), "utf-16"):
        yield text.encode()


_ARCHIVES: list[tuple[bytes, Callable[[Any], Any]]] = [
    (rb"\x1f\x8b", gzip.open),
    (rb"BZh\d(1AY&SY|\x17rE8P\x90)", bz2.open),
    (rb"\xfd7zXZ\x00", lzma.open),
    (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
]
