"""The files in which records wait to be sorted."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from streamsvm.store import records
from streamsvm.store.journal import Spoilt
from streamsvm.system.arrays import Array, bytes_of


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
            raise Spoilt from None
        self._path, self._digest = path, xxhash.xxh3_64()
        if saved:
            while piece := self._file.read(min(saved[0] - self.size, 2**20)):
                self._digest.update(piece)
                self.size += len(piece)
            if self.to_document() != saved:
                raise Spoilt
            self._file.truncate()

    def to_document(self) -> Any:
        return [self.size, self._digest.hexdigest()]

    def remove(self) -> None:
        self.close()
        self._path.unlink(missing_ok=True)

    def _note(self, data: memoryview) -> None:
        self._digest.update(data)
