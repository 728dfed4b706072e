"""This decompresses the text of a file or of standard input, and cuts it into chunks of UTF-8.

A chunk holds whole lines. Compression is recognised by the first bytes, and an archive may be
several streams, end to end. The encoding is never guessed: a byte-order mark gives it, or else the
user does.
"""

import bz2
import codecs
import functools
import gzip
import io
import lzma
import re
import stat
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from streamsvm.readers.batch import MAX_LINE_BYTES
from streamsvm.reporting.errors import InputError, quote
from streamsvm.system.resources import format_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = [
    "HEAD_BYTES",
    "Chunking",
    "LineError",
    "TextSource",
    "first_nonempty",
    "without_boms",
    "without_comment",
    "zstd",
]

STANDARD_INPUT = Path("-")

HEAD_BYTES = 2**16

_BOMS = {
    codecs.BOM_UTF8: "UTF-8",
    codecs.BOM_UTF32_LE: "UTF-32",  # This mark starts as UTF-16's does, so it is tried first.
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
# What an encoding cannot decode becomes invalid UTF-8, to be refused where its line is known.
_KEEP_INVALID = "streamsvm.keep_invalid"
codecs.register_error(_KEEP_INVALID, lambda error: ("\ud800", error.end))
# A # inside a label, as in C#, starts no comment. Nor does a spreadsheet's error, such as #N/A,
# which stands in place of a label.
_COMMENT = re.compile(r"(^\s*#(?!N/A|(REF|DIV/0|VALUE|NUM|NULL)!|NAME\?)|(?<=\S)\s+#).*", re.DOTALL)

_ARCHIVE_ERRORS = EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError
_MAGIC_BYTES = 10

_PIECE_BYTES = 2**16


class LineError(Exception):
    """This is a fault that cannot be skipped. The reader, which counts lines, says where it is."""

    def __init__(self, description: str, line: int = 0) -> None:
        super().__init__(description)
        self.line = line  # from 0, within its chunk

    def refusal(self, source: str, first_line: int) -> InputError:
        return InputError(f"{source}, line {first_line + self.line}: {self}.")


class LineTooLongError(LineError):
    """A line does not end within the memory budget."""


class Chunking(NamedTuple):
    """These settings say where a text is cut into chunks."""

    first_bytes: int  # the approximate size of the first chunk
    later_bytes: int
    longest_line: int
    # Buffers are reused in turn, since fresh pages are costly. Only this many chunks are valid at
    # once.
    buffers: int = 1
    record_start: bytes = b""  # If given, chunks are cut only before a line that starts so.
    # If given, this returns the length of the whole records at the start of some whole lines.
    whole_records: Callable[[memoryview], int] | None = None


class TextSource:
    """This is the text of one file or pipe, which can be peeked at and then read once."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._encoding, self._has_bom = path, encoding or "UTF-8", False
        self.name = "standard input" if path == STANDARD_INPUT else str(path)
        self.size: int | None = None
        self.bytes_read = 0
        self.is_at_end = False  # whether the latest chunk is the last
        self._opened: tuple[bytes, Any] | None = None
        # the text's offset in the file, if that is neither compressed nor recoded
        self._text_start: int | None = None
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
        """Return the start of the text, without consuming it. It may not be valid UTF-8."""
        with self._as_input_errors():
            head, stream = self._opened or (b"", self._text(self._file()))
            while len(head) < size and (more := stream.read(size - len(head))):
                head += more
        self._opened = head, stream
        return head[:size]

    def require_decodable_head(self) -> None:
        try:
            self._require_decodable(memoryview(self.head()), is_whole=False)
        except LineError as error:
            raise error.refusal(self.name, 1) from None

    def bytes_before(self, offset: int) -> int:
        """Return how many bytes of the file hold the text up to `offset`.

        For compressed or recoded text, this is all that has been read so far, which is somewhat
        more.
        """
        return self.bytes_read if self._text_start is None else min(offset, self.bytes_read)

    def chunks(self, chunking: Chunking, offset: int = 0) -> Iterator[memoryview]:
        """Yield the text from `offset` on, in chunks that end in a line end. This works once."""
        with self._files, self._as_input_errors():
            self.head()
            assert self._opened is not None
            stream, self._opened = _PushbackStream(*self._opened), None
            if offset and self._text_start is not None:
                file = self._file()
                self.bytes_read = file.seek(self._text_start + offset)
                stream, offset = _PushbackStream(b"", file, self._count), 0
            while offset and (passed := stream.read(min(offset, HEAD_BYTES))):
                offset -= len(passed)
            for chunk, is_last in _whole_lines(stream, chunking):
                self.is_at_end = is_last
                self._require_decodable(chunk)
                yield chunk

    def lines(self, longest: int) -> Iterator[tuple[int, str]]:
        """Yield each line with its number, for a file that is small or simple enough for Python."""
        number = 0
        try:
            for chunk in self.chunks(Chunking(longest, longest, longest)):
                text = chunk[:-1] if self.is_at_end else chunk  # The last line end was added.
                for line in bytes(without_boms(text)).splitlines():
                    number += 1
                    yield number, line.decode()
        except LineTooLongError:
            fault = LineError(f"the line has no end within {format_size(longest)}. Check the file")
            raise fault.refusal(self.name, number + 1) from None
        except LineError as error:
            raise error.refusal(self.name, number + 1) from None

    def _require_decodable(self, text: memoryview, is_whole: bool = True) -> None:
        if _is_ascii(text):
            return
        try:
            codecs.utf_8_decode(text, "strict", is_whole)
        except UnicodeDecodeError as error:
            *above, start = (bytes(text[: error.start]) + b"?").splitlines()
            end = bytes(text[error.start : error.start + 20]).splitlines()[0]
            shown = quote((start[-20:-1] + end).decode(errors="replace"))
            remedy = (
                "Its byte-order mark says that it is, so save the file again"
                if self._has_bom
                else "Name the file's encoding with --encoding. Excel's is usually cp1252"
            )
            raise LineError(f"{shown} is not {self._encoding} text. {remedy}", len(above)) from None

    @contextmanager
    def _as_input_errors(self) -> Iterator[None]:
        try:
            yield
        except _ARCHIVE_ERRORS as error:
            if isinstance(error, OSError) and error.errno:
                raise InputError(f"Cannot read {self.name}: {error.strerror}.") from error
            raise InputError(f"{self.name}: {_describe_archive_error(error)}.") from error
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not {self._encoding} text ({error}). Pass another --encoding."
            ) from error

    def _file(self) -> BinaryIO:
        if self.path == STANDARD_INPUT:
            return sys.stdin.buffer
        return self._files.enter_context(self.path.open("rb"))

    def _text(self, file: BinaryIO) -> Any:
        """Return a stream of the file's text in UTF-8, and refuse a binary file."""
        head = file.read(_MAGIC_BYTES)
        stream: Any = _PushbackStream(head, file, self._count)
        opener = _opener_of(head)
        stream = opener(stream) if opener else stream
        head = stream.read(2**12)
        if marked := next((name for mark, name in _BOMS.items() if head.startswith(mark)), None):
            self._encoding, self._has_bom = marked, True
        if codecs.lookup(self._encoding).name != "utf-8":
            stream = _stream_of(_recoded(_PushbackStream(head, stream), self._encoding))
            head = stream.read(2**12)
        elif self.size is not None and not opener:
            self._text_start = len(codecs.BOM_UTF8) * self._has_bom
        if b"\0" in head or head.startswith(b"PK\x03\x04"):
            raise InputError(
                f"{self.name} is a binary file, not text: it has zero bytes. Text may be plain, or "
                "compressed with gzip, bzip2, xz or zstd; unpack any other archive first, and save "
                "a workbook as CSV. Parquet, Arrow, .npz and .h5ad must be regular files, not in "
                "an archive or a pipe. UTF-16 without a byte-order mark needs --encoding utf-16-le."
            )
        return _PushbackStream(head.removeprefix(codecs.BOM_UTF8), stream)

    def _count(self, size: int) -> None:
        self.bytes_read += size


def first_nonempty(sources: Sequence[TextSource]) -> TextSource:
    return next((source for source in sources if source.size != 0), sources[0])


def without_comment(line: str) -> str:
    return _COMMENT.sub("", line) if "#" in line else line


def without_boms(lines: memoryview) -> memoryview:
    """Remove the byte-order marks that remain at the starts of lines where files were joined."""
    if _is_ascii(lines):
        return lines
    text = bytearray(lines).removeprefix(codecs.BOM_UTF8)
    for before in (b"\n", b"\r"):
        text = text.replace(before + codecs.BOM_UTF8, before)
    return memoryview(text)


def _is_ascii(text: memoryview) -> bool:
    return bool(np.frombuffer(text, np.uint8).max(initial=0) < 0x80)


def _recoded(stream: Any, encoding: str) -> Iterator[bytes]:
    pieces = iter(lambda: stream.read(HEAD_BYTES), b"")
    for text in codecs.iterdecode(pieces, encoding, _KEEP_INVALID):
        yield text.encode(errors="surrogatepass")


def _whole_lines(stream: Any, chunking: Chunking) -> Iterator[tuple[memoryview, bool]]:
    """Yield each chunk, and whether it is the last."""
    rest, size, longest = bytearray(), chunking.first_bytes, chunking.longest_line
    buffers, mark = deque(bytearray() for _ in range(chunking.buffers)), chunking.record_start
    while True:
        if len(rest) > longest:
            raise LineTooLongError(_no_end(chunking))
        size = max(size, min(2 * len(rest), longest + 2))
        if len(buffers[0]) != size:
            buffers[0] = bytearray(size)
        buffer, view, filled = buffers[0], memoryview(buffers[0]), len(rest)
        view[:filled] = rest
        while filled < size and (count := stream.readinto(view[filled:])):
            filled += count
        if filled < size:
            view[filled] = ord("\n")
            yield view[: filled + 1], True
            return
        # A carriage return at the very end may be the first half of a line end.
        cut = buffer.rfind(b"\n" + mark) + 1 or buffer.rfind(b"\r" + mark, 0, -1) + 1
        if cut and chunking.whole_records:
            cut = chunking.whole_records(view[:cut])
        rest, size = buffer[cut:], chunking.later_bytes
        if cut:
            buffers.rotate()
            yield view[:cut], False


def _no_end(chunking: Chunking) -> str:
    part = "record" if chunking.record_start or chunking.whole_records else "line"
    remedy = "If it really is that long, pass a larger --memory"
    if chunking.longest_line == MAX_LINE_BYTES:
        remedy = "That is the limit, so check the file's format"
    hint = ", perhaps because a quote is never closed" * bool(chunking.whole_records)
    return f"the {part} has no end within {format_size(chunking.longest_line)}{hint}. {remedy}"


class _PushbackStream(io.RawIOBase):
    """This is a stream with its first bytes put back, since a pipe cannot seek."""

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


def _opener_of(head: bytes) -> Callable[[Any], Any] | None:
    """Return the function that decompresses a file that starts with `head`, if it needs one."""
    return next(
        (opener for magic, opener in _OPENERS.items() if re.match(magic, head, re.DOTALL)), None
    )


def _describe_archive_error(error: Exception) -> str:
    if isinstance(error, zstd.ZstdError) and "too much memory" in str(error):
        return (
            "the archive needs a window of over 128 MiB in memory, as `zstd --long` allows. "
            "Unpack it first, or pipe it from `zstd -dc --long=31`"
        )
    return f"the archive is truncated or damaged ({error}). Fetch it again"


def _stream_of(pieces: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_IteratorStream(pieces))


class _IteratorStream(io.RawIOBase):
    """This is a stream of the bytes that an iterator yields."""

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


def _decompressed(file: Any, new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Decompress every stream of a file, skipping any zeros that pad them.

    `bz2.open` and `lzma.open` would stop silently at a later stream whose start is damaged.
    """
    data = b""
    while data or (data := file.read(_PIECE_BYTES)):
        if not (data := data.lstrip(b"\0")):
            continue
        decompressor = new_decompressor()
        while not decompressor.eof:
            if decompressor.needs_input and not (data or (data := file.read(_PIECE_BYTES))):
                raise EOFError("its last stream has no end")
            yield decompressor.decompress(data, 16 * _PIECE_BYTES)
            data = b""
        data = decompressor.unused_data


_XZ = functools.partial(lzma.LZMADecompressor, lzma.FORMAT_XZ)
_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P\x90)": lambda file: _stream_of(
        _decompressed(file, bz2.BZ2Decompressor)
    ),
    rb"\xfd7zXZ\x00": lambda file: _stream_of(_decompressed(file, _XZ)),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
