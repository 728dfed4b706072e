"""Compressed text, told by its first bytes. An archive may be several streams, end to end."""

import bz2
import functools
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["ARCHIVE_ERRORS", "MAGIC_BYTES", "describe_failure", "opener_of", "stream_of", "zstd"]

ARCHIVE_ERRORS = EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError
MAGIC_BYTES = 10

_PIECE_BYTES = 2**16


def opener_of(head: bytes) -> Callable[[Any], Any] | None:
    """The function that decompresses a file that starts so, if it is an archive."""
    return next((it for magic, it in _OPENERS.items() if re.match(magic, head, re.DOTALL)), None)


def describe_failure(error: Exception) -> str:
    if isinstance(error, zstd.ZstdError) and "too much memory" in str(error):
        return (
            "the archive needs a window of over 128 MiB in memory, as `zstd --long` allows. "
            "Unpack it first, or pipe it from `zstd -dc --long=31`"
        )
    return f"the archive is truncated or damaged ({error}). Fetch it again"


def stream_of(pieces: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Pieces(pieces))


class _Pieces(io.RawIOBase):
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
    """Every stream of a file. `bz2.open` and `lzma.open` stop in silence at one that starts badly.

    Zeros may pad the streams.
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
    rb"BZh\d(1AY&SY|\x17rE8P\x90)": lambda it: stream_of(_decompressed(it, bz2.BZ2Decompressor)),
    rb"\xfd7zXZ\x00": lambda it: stream_of(_decompressed(it, _XZ)),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
