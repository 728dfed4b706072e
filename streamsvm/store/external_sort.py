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
from io import FileIO
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from streamsvm.compiled import jit, mix
from streamsvm.store import records
from streamsvm.store.journal import CannotResume
from streamsvm.store.records import Piece, Unpacking, join
from streamsvm.system.arrays import Array, bytes_of
from streamsvm.system.threads import ordered_map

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


@jit
def _mix_all(seed: int, positions: Array, out: Array) -> None:
    stream = mix(seed, 0)
    for i in range(len(positions)):
        out[i] = mix(stream, positions[i])


class Bucket:
    """A file without a name vanishes with the process."""

    def __init__(self, file: FileIO) -> None:
        self._file, self._lock, self.size = file, threading.Lock(), 0

    def append(self, words: Array) -> None:
        data = bytes_of(words)
        with self._lock:
            offset, self.size = self.size, self.size + len(data)
            self._note(data)
        while data:
            written = os.pwrite(self._file.fileno(), data, offset)
            data, offset = data[written:], offset + written

    def drain(self, load_bytes: int) -> Iterator[tuple[Array, Array, Array]]:
        """Loads of whole records, with their offsets and positions. The file is then closed."""
        done, size = 0, load_bytes
        while done < self.size:
            words = np.empty(min(size, self.size - done) // 4, np.uint32)
            self._file.seek(done)
            got = self._file.readinto(bytes_of(words))
            offsets, positions = records.locate(words[: got // 4])
            done += 4 * int(offsets[-1])
            size = load_bytes if len(positions) else 2 * size
            if len(positions):
                yield words, offsets, positions
        self.close()

    def close(self) -> None:
        self._file.close()

    def to_document(self) -> Any:
        """What shows later that the file is whole."""

    def remove(self) -> None:
        self.close()

    def _note(self, data: memoryview) -> None:
        pass


class NamedBucket(Bucket):
    """One that outlives the process. Kernels check no bounds, so its records have a checksum."""

    def __init__(self, path: Path, files: ExitStack, saved: Any) -> None:
        try:
            super().__init__(files.enter_context(FileIO(path, "r+" if saved else "w+")))
        except FileNotFoundError:
            raise CannotResume from None
        self._path, self._digest = path, xxhash.xxh3_64()
        if saved:
            while piece := self._file.read(min(saved[0] - self.size, 2**20)):
                self._digest.update(piece)
                self.size += len(piece)
            if self.to_document() != saved:
                raise CannotResume
            self._file.truncate()

    def to_document(self) -> Any:
        return [self.size, self._digest.hexdigest()]

    def remove(self) -> None:
        self.close()
        self._path.unlink(missing_ok=True)

    def _note(self, data: memoryview) -> None:
        self._digest.update(data)


class ExternalSort:
    """Takes pieces and gives their rows back in the order of their keys.

    With keys, threads may add pieces at once. Without, rows keep the order in which they came.
    Files in a `folder` have names, so that another process can go on from what was `saved`.
    """

    def __init__(
        self,
        keys: Keys | None,
        scratch: Path,
        folder: Path | None = None,
        saved: dict[str, Any] | None = None,
    ) -> None:
        self._keys, self._scratch, self._folder, self._saved = keys, scratch, folder, saved
        self._bits = _MOST_BITS if keys else 0
        # The position of the last row that is needed no more, and the first bucket that is.
        self._last: int | None = saved["last"] if saved else None
        self._first: int = saved["first"] if saved else 0

    def __enter__(self) -> Self:
        with ExitStack() as files:
            self._files = files
            self._buckets = self._named_buckets() if self._folder else self._new_buckets(self._bits)
            self._files = files.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    @property
    def size(self) -> int:
        return sum(bucket.size for bucket in self._buckets)

    def to_document(self) -> dict[str, Any]:
        """No piece may be on its way in."""
        buckets = [bucket.to_document() for bucket in self._buckets]
        return {"last": self._last, "first": self._first, "buckets": buckets}

    def finish_through(self, position: int) -> None:
        self._last = position
        self._first = int(self._digits(np.array([position], np.uint64), 0, self._bits)[0])

    def finish_all(self) -> None:
        self._first = len(self._buckets)

    def remove_finished(self, pool: Executor) -> None:
        """On all threads, since freeing their pages is a twentieth of a conversion."""
        list(pool.map(lambda bucket: bucket.remove(), self._buckets[: self._first]))

    def add(self, piece: Piece) -> None:
        buckets = self._digits(piece.positions, 0, self._bits)
        _deal(*records.pack(piece, buckets, len(self._buckets)), self._buckets)

    def pieces(self, form: Unpacking, pool: Executor, ahead: int, spare: int) -> Iterator[Piece]:
        """The rows in order. `ahead` loads are sorted at once, in BYTES_PER_LOAD plus `spare`."""
        keys, last = self._keys or np.asarray, self._last
        for piece in self._sorted(self._buckets[self._first :], form, pool, ahead, spare):
            if last is not None:
                mark = keys(np.array([last], np.uint64))[0]
                start = int(np.searchsorted(keys(piece.positions), mark, "right"))
                if start == len(piece.positions):
                    continue
                piece, last = join([piece.slice(start, len(piece.positions))]), None
            yield piece

    def _sorted(
        self, buckets: list[Bucket], form: Unpacking, pool: Executor, ahead: int, spare: int
    ) -> Iterator[Piece]:
        load_bytes = LOAD_BYTES + spare // ((ahead + 2) * _BYTES_PER_LOADED_BYTE)
        load_bytes = min(load_bytes, 2**28)
        if self._keys is None:
            loads = (load for bucket in buckets for load in bucket.drain(LOAD_BYTES))
            for words, offsets, positions in loads:
                yield records.unpack(words, offsets[:-1], positions, form)
            return
        keys = self._keys

        def sort(bucket: Bucket) -> Piece:
            ((words, offsets, positions),) = bucket.drain(bucket.size)
            order = np.argsort(keys(positions))
            return records.unpack(words, offsets[order], positions[order], form)

        yield from ordered_map(sort, self._small(buckets, _MOST_BITS, load_bytes), pool, ahead)

    def _small(self, buckets: list[Bucket], used_bits: int, limit: int) -> Iterator[Bucket]:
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

    def _new_buckets(self, bits: int) -> list[Bucket]:
        files = (tempfile.TemporaryFile(dir=self._scratch, buffering=0) for _ in range(2**bits))  # noqa: SIM115
        return [Bucket(self._files.enter_context(file)) for file in files]

    def _named_buckets(self) -> list[Bucket]:
        assert self._folder is not None
        saved = self._saved["buckets"] if self._saved else [None] * 2**self._bits
        return [
            NamedBucket(self._folder / f"{k:02d}", self._files, it if k >= self._first else None)
            for k, it in enumerate(saved)
        ]

    def _digits(self, positions: Array, used_bits: int, bits: int) -> Array:
        if self._keys is None or bits == 0:
            return np.zeros(len(positions), np.intp)
        return (self._keys(positions) << np.uint64(used_bits) >> np.uint64(64 - bits)).astype(
            np.intp
        )


def _deal(words: Array, starts: Array, buckets: list[Bucket]) -> None:
    edges = starts.tolist()
    for bucket, start, stop in zip(buckets, edges, edges[1:], strict=False):
        if stop > start:
            bucket.append(words[start:stop])
