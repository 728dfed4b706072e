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
from streamsvm.resources import format_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STANDARD_INPUT = Path("-")
ARCHIVE_ENDINGS = (".gz", ".bz2", ".xz", ".zst")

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


class TextSource:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = "standard input" if path == STANDARD_INPUT else str(path)
        self.size: int | None = None
        self.bytes_read = 0
        self._opened: tuple[bytes, Any] | None = None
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

    def head(self) -> bytes:
        """The start of the text, which `chunks` still includes."""
        return self._open()[0]

    def chunks(self, cutting: Cutting) -> Iterator[memoryview]:
        """The text in parts that each end in a line end. It can be read once."""
        with self._files, self._as_input_errors():
            stream, self._opened = _Rejoined(*self._open()), None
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

    def _open(self) -> tuple[bytes, Any]:
        """The head, and the stream of the rest."""
        if self._opened is None:
            with self._as_input_errors():
                is_file = self.path != STANDARD_INPUT
                file = (
                    self._files.enter_context(self.path.open("rb")) if is_file else sys.stdin.buffer
                )
                stream, head = self._text(file), b""
                while len(head) < HEAD_BYTES and (more := stream.read(HEAD_BYTES - len(head))):
                    head += more
                self._opened = head, stream
        return self._opened

    def _text(self, file: BinaryIO) -> Any:
        head = file.read(10)
        stream: Any = _Rejoined(head, file, self._count)
        for magic, decompress in _ARCHIVES:
            if re.match(magic, head, re.DOTALL):
                stream = decompress(stream)
                break
        head = stream.read(2**12)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return _Pieces(_utf8_from_utf16(_Rejoined(head, stream)))
        if b"\0" in head or head.startswith(b"PK\x03\x04"):
            raise InputError(
                f"{self.name} is a binary file, not text. Text may be plain, or compressed with "
                "gzip, bzip2, xz or zstd; unpack any other archive first."
            )
        return _Rejoined(head.removeprefix(codecs.BOM_UTF8), stream)

    def _count(self, size: int) -> None:
        self.bytes_read += size


def _whole_lines(stream: Any, cutting: Cutting) -> Iterator[memoryview]:
    rest, size, longest = bytearray(), cutting.first_bytes, cutting.longest_line
    buffers, mark = deque(bytearray() for _ in range(cutting.buffers)), cutting.record_start
    while True:
        if len(rest) > longest:
            raise LineTooLongError(
                f"the {'record' if mark else 'line'} has no end within {format_size(longest)}. "
                "If it really is that long, pass a larger --memory"
            )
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
        rest, size = buffer[cut:], cutting.later_bytes
        if cut:
            buffers.rotate()
            yield view[:cut]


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
