"""An external sort orders rows by a 64-bit key in bounded memory.

It shuffles the rows for `convert`, and restores their input order for `export`.

Rows are distributed among files, the buckets, by the leading bits of their keys. A bucket that is
too large to sort in memory is split by the bits that follow. Keys are distinct, so the final order
depends only on them, and not on the memory or the threads.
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

Keys = Callable[[Array], Array]  # It maps rows' positions in the input to their keys.

_MOST_BITS = 6  # That is 64 open files for each level of splitting, well within a limit of 256.
# A load is a run of records that is sorted in memory. Spare memory raises this limit on its size.
LOAD_BYTES = 4 * 2**20
# Sorting holds this many bytes for each byte of records, because short rows have more bookkeeping
# than content, and values may be widened.
_BYTES_PER_LOADED_BYTE = 4
BYTES_PER_LOAD = _BYTES_PER_LOADED_BYTE * LOAD_BYTES


def shuffled(seed: int) -> Keys:
    """Return the keys of a pseudo-random order, which `formats/store.md` specifies."""

    def keys(positions: Array) -> Array:
        out = np.empty_like(positions)
        _mix_all(seed, positions, out)
        return out

    return keys


def in_input_order(rows: int) -> Keys:
    """Return keys that ascend with the position, spread over all 64 bits to fill the buckets."""
    return lambda positions: positions * np.uint64((2**64 - 1) // rows)


@jit
def _mix_all(seed: int, positions: Array, out: Array) -> None:
    stream = mix(seed, 0)
    for i in range(len(positions)):
        out[i] = mix(stream, positions[i])


class Bucket:
    """A bucket is a file of records. This kind has no name, so it vanishes with the process."""

    def __init__(self, file: FileIO) -> None:
        self._file, self._lock, self.size = file, threading.Lock(), 0

    def append(self, words: Array) -> None:
        """Add records. Several threads may do so at once."""
        data = bytes_of(words)
        with self._lock:
            offset, self.size = self.size, self.size + len(data)
            self._add_to_checksum(data)
        while data:
            written = os.pwrite(self._file.fileno(), data, offset)
            data, offset = data[written:], offset + written

    def drain(self, load_bytes: int) -> Iterator[tuple[Array, Array, Array]]:
        """Yield loads of whole records, with their offsets and positions. Then close the file."""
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
        """Return what another process needs to check the file. An unnamed file needs nothing."""

    def remove(self) -> None:
        self.close()

    def _add_to_checksum(self, data: memoryview) -> None:
        """Add appended bytes to the checksum, if this kind of bucket keeps one."""


class NamedBucket(Bucket):
    """A named bucket outlives the process, so that a conversion can be resumed.

    Its records have a checksum, because the compiled loops that read them check no bounds.
    """

    def __init__(self, path: Path, files: ExitStack, saved: Any) -> None:
        try:
            super().__init__(files.enter_context(FileIO(path, "r+" if saved else "w+")))
        except FileNotFoundError:
            raise CannotResume from None
        self._path, self._digest = path, xxhash.xxh3_64()
        if saved:
            saved_size, _ = saved
            while piece := self._file.read(min(saved_size - self.size, 2**20)):
                self._digest.update(piece)
                self.size += len(piece)
            if self.to_document() != saved:
                raise CannotResume
            self._file.truncate()  # This drops the records that were added after the save.

    def to_document(self) -> Any:
        return [self.size, self._digest.hexdigest()]

    def remove(self) -> None:
        self.close()
        self._path.unlink(missing_ok=True)

    def _add_to_checksum(self, data: memoryview) -> None:
        self._digest.update(data)


class ExternalSort:
    """An external sort takes pieces, and gives their rows back in the order of their keys.

    With keys, several threads may add pieces at once. Without keys, the rows keep the order in
    which they were added. If a `folder` is given, the buckets are named files in it, so that
    another process can continue from the state that was `saved`.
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
        # These are the position of the last finished row, and the first bucket still needed.
        self._last_finished: int | None = saved["last"] if saved else None
        self._first_needed: int = saved["first"] if saved else 0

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
        """This is the number of bytes that have been added to the buckets."""
        return sum(bucket.size for bucket in self._buckets)

    def to_document(self) -> dict[str, Any]:
        """Return the state to save. No thread may be adding a piece meanwhile."""
        buckets = [bucket.to_document() for bucket in self._buckets]
        return {"last": self._last_finished, "first": self._first_needed, "buckets": buckets}

    def finish_through(self, position: int) -> None:
        """Record that the sorted rows are no longer needed, up to the one with this position."""
        self._last_finished = position
        self._first_needed = int(
            self._bucket_numbers(np.array([position], np.uint64), 0, self._bits)[0]
        )

    def finish_all(self) -> None:
        self._first_needed = len(self._buckets)

    def remove_finished(self, pool: Executor) -> None:
        """Remove the buckets that are no longer needed.

        This uses all threads, because freeing the files' pages takes a twentieth of a conversion.
        """
        list(pool.map(lambda bucket: bucket.remove(), self._buckets[: self._first_needed]))

    def add(self, piece: Piece) -> None:
        buckets = self._bucket_numbers(piece.positions, 0, self._bits)
        _distribute(*records.pack(piece, buckets, len(self._buckets)), self._buckets)

    def pieces(self, form: Unpacking, pool: Executor, ahead: int, spare: int) -> Iterator[Piece]:
        """Yield the rows that are still needed, in order.

        `ahead` loads are sorted at once. Each takes BYTES_PER_LOAD and a share of the `spare`
        bytes.
        """
        keys, last = self._keys or np.asarray, self._last_finished
        for piece in self._sorted(self._buckets[self._first_needed :], form, pool, ahead, spare):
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

        yield from ordered_map(
            sort, self._split_to_fit(buckets, _MOST_BITS, load_bytes), pool, ahead
        )

    def _split_to_fit(self, buckets: list[Bucket], used_bits: int, limit: int) -> Iterator[Bucket]:
        """Yield the buckets in order, split until each is within the limit or is a single row."""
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
                    numbers = self._bucket_numbers(positions, used_bits, bits)
                    _distribute(*records.regroup(words, offsets, numbers, len(parts)), parts)
                    rows += len(positions)
                yield from self._split_to_fit(
                    parts, used_bits + bits, limit if rows > 1 else bucket.size
                )

    def _new_buckets(self, bits: int) -> list[Bucket]:
        files = (tempfile.TemporaryFile(dir=self._scratch, buffering=0) for _ in range(2**bits))  # noqa: SIM115
        return [Bucket(self._files.enter_context(file)) for file in files]

    def _named_buckets(self) -> list[Bucket]:
        assert self._folder is not None
        saved = self._saved["buckets"] if self._saved else [None] * 2**self._bits
        return [
            NamedBucket(
                self._folder / f"{k:02d}", self._files, state if k >= self._first_needed else None
            )
            for k, state in enumerate(saved)
        ]

    def _bucket_numbers(self, positions: Array, used_bits: int, bits: int) -> Array:
        """Return each row's bucket: the `bits` bits of its key after the first `used_bits`."""
        if self._keys is None or bits == 0:
            return np.zeros(len(positions), np.intp)
        remaining = self._keys(positions) << np.uint64(used_bits)
        return (remaining >> np.uint64(64 - bits)).astype(np.intp)


def _distribute(words: Array, starts: Array, buckets: list[Bucket]) -> None:
    """Append each group of records to its bucket."""
    edges = starts.tolist()
    for bucket, start, stop in zip(buckets, edges, edges[1:], strict=False):
        if stop > start:
            bucket.append(words[start:stop])
