"""The codecs of `--compress` are those that each format's own library reads without a plug-in.

Compression and decompression both work in small steps, so an array is never in memory twice.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from streamsvm.readers.streams import zstd

Codec = Literal["zstd", "deflate"]

ZSTD_LEVEL, DEFLATE_LEVEL = 3, 1
STEP_BYTES = 2**18


def compressed(content: memoryview, codec: Codec) -> Iterator[bytes]:
    encoder: Any = zlib.compressobj(DEFLATE_LEVEL)
    if codec == "zstd":
        encoder = zstd.ZstdCompressor(ZSTD_LEVEL)
        # The zarr library expects the frame to state the content's size.
        encoder.set_pledged_input_size(len(content))
    for start in range(0, len(content), STEP_BYTES):
        yield encoder.compress(content[start : start + STEP_BYTES])
    yield encoder.flush()


def decompress_into(target: memoryview, pieces: Iterable[bytes], codec: Codec) -> bool:
    """Fill `target`, and tell whether the pieces were one whole stream of exactly its size."""
    decoder: Any = zstd.ZstdDecompressor() if codec == "zstd" else zlib.decompressobj()
    try:
        for piece in pieces:
            if decoder.eof:
                return False
            is_full = True
            while is_full and not decoder.eof:
                content = decoder.decompress(piece, STEP_BYTES)
                if len(content) > len(target):
                    return False
                target[: len(content)], target = content, target[len(content) :]
                piece = getattr(decoder, "unconsumed_tail", b"")
                is_full = len(content) == STEP_BYTES
    except (zlib.error, zstd.ZstdError):
        return False
    return bool(decoder.eof and not decoder.unused_data and not target)
