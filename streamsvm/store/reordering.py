"""Sorting rows by a 64-bit key in bounded memory: the shuffle, and its undoing for export.

Rows are dealt into files by the leading bits of their keys. A file too large to sort in memory
is dealt again by the bits that follow. Keys are distinct, so the final order depends on them
alone, and not on the memory or the threads.
"""

import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np

from streamsvm.arrays import Array
from streamsvm.compiled import kernel, mix
from streamsvm.store import records
from streamsvm.store.records import Piece, Unpacking
from streamsvm.threads import ordered_map

Keys = Callable[[Array], Array]  # from rows' positions

_MOST_BITS = 6  # 64 open files a level stay well within a limit of 256.
LOAD_BYTES = 4 * 2**20  # the least that is sorted at a time
# Bytes held for each byte of records being sorted: short rows have more bookkeeping than content,
# and values may widen.
_BYTES_PER_LOADED_BYTE = 4
BYTES_PER_LOAD = _BYTES_PER_LOADED_BYTE * LOAD_BYTES


def shuffled(seed: int) -> Keys:
    def keys(positions: Array) -> Array:
        out = np.empty_like(positions)
        _mix_all(seed, positions, out)
        return out

    return keys


def in_input_order(rows: int) -> Keys:
    return lambda positions: positions * np.uint64((2**64 - 1) // rows)


@kernel
def _mix_all(seed: int, positions: Array, out: Array) -> None:
    stream = mix(seed, 0)
    for i in range(len(positions)):
        out[i] = mix(stream, positions[i])


class _Bucket:
    """A nameless file of records, which vanishes with the process."""

    def __init__(self, scratch: Path, files: ExitStack) -> None:
        self._file = files.enter_context(tempfile.TemporaryFile(dir=scratch, buffering=0))  # noqa: SIM115
        self._lock = threading.Lock()
        self.size = 0

    def append(self, words: Array) -> None:
        data = words.view(np.uint8).data
        with self._lock:
            offset, self.size = self.size, self.size + len(data)
        while data:
            written = os.pwrite(self._file.fileno(), data, offset)
            data, offset = data[written:], offset + written

    def drain(self, load_bytes: int) -> Iterator[tuple[Array, Array, Array]]:
        """Loads of whole records, with their offsets and positions. The file is then released."""
        done, size = 0, load_bytes
        while done < self.size:
            words = np.empty(min(size, self.size - done) // 4, np.uint32)
            self._file.seek(done)
            got = self._file.readinto(words.view(np.uint8).data)
            offsets, positions = records.locate(words[: got // 4])
            done += 4 * int(offsets[-1])
            size = load_bytes if len(positions) else 2 * size
            if len(positions):
                yield words, offsets, positions
        self.close()

    def close(self) -> None:
        self._file.close()


class Reordering:
    """Takes pieces and gives their rows back in the order of their keys.

    With keys, threads may add pieces at once. Without, rows keep the order in which they came.
    """

    def __init__(self, keys: Keys | None, scratch: Path) -> None:
        self._keys, self._scratch = keys, scratch
        self._files = ExitStack()

    def __enter__(self) -> Self:
        self._buckets = self._new_buckets(_MOST_BITS if self._keys else 0)
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def add(self, piece: Piece) -> None:
        bits = _MOST_BITS if self._keys else 0
        buckets = self._digits(piece.positions, 0, bits)
        _deal(*records.pack(piece, buckets, 2**bits), self._buckets)

    def pieces(self, form: Unpacking, pool: Executor, ahead: int, spare: int) -> Iterator[Piece]:
        """The rows in order. `ahead` loads are sorted at once, in BYTES_PER_LOAD plus `spare`."""
        load_bytes = LOAD_BYTES + spare // ((ahead + 2) * _BYTES_PER_LOADED_BYTE)
        load_bytes = min(load_bytes, 2**28)
        if self._keys is None:
            for words, offsets, positions in self._buckets[0].drain(LOAD_BYTES):
                yield records.unpack(words, offsets[:-1], positions, form)
            return
        keys = self._keys

        def sort(bucket: _Bucket) -> Piece:
            ((words, offsets, positions),) = bucket.drain(bucket.size)
            order = np.argsort(keys(positions))
            return records.unpack(words, offsets[order], positions[order], form)

        yield from ordered_map(
            sort, self._small(self._buckets, _MOST_BITS, load_bytes), pool, ahead
        )

    def _small(self, buckets: list[_Bucket], used_bits: int, limit: int) -> Iterator[_Bucket]:
        """The buckets in order, split until each is within the limit or is a single row."""
        for bucket in buckets:
            if bucket.size == 0:
                bucket.close()
            elif bucket.size <= limit:
                yield bucket
            else:
                wanted = math.ceil(math.log2(1.1 * bucket.size / limit))
                bits = min(wanted, _MOST_BITS, 64 - used_bits)
                parts, rows = self._new_buckets(bits), 0
                for words, offsets, positions in bucket.drain(LOAD_BYTES // 2):
                    digits = self._digits(positions, used_bits, bits)
                    _deal(*records.regroup(words, offsets, digits, len(parts)), parts)
                    rows += len(positions)
                yield from self._small(parts, used_bits + bits, limit if rows > 1 else bucket.size)

    def _new_buckets(self, bits: int) -> list[_Bucket]:
        return [_Bucket(self._scratch, self._files) for _ in range(2**bits)]

    def _digits(self, positions: Array, used_bits: int, bits: int) -> Array:
        if self._keys is None or bits == 0:
            return np.zeros(len(positions), np.intp)
        return (self._keys(positions) << np.uint64(used_bits) >> np.uint64(64 - bits)).astype(
            np.intp
        )


def _deal(words: Array, starts: Array, buckets: list[_Bucket]) -> None:
    edges = starts.tolist()
    for bucket, start, stop in zip(buckets, edges, edges[1:], strict=False):
        if stop > start:
            bucket.append(words[start:stop])
