"""Row state as the driver sees it, for scatters and checkpoints. Its parts are on the workers."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamsvm.engine.cluster.link import Post
from streamsvm.engine.cluster.station import Station
from streamsvm.engine.cluster.stations import Stations
from streamsvm.engine.paged import LongVector
from streamsvm.system.arrays import Array, Vector


class RemoteVectors:
    def __init__(self, stations: Stations, block_starts: Sequence[int], reply_bytes: int) -> None:
        self.stations, self.starts = stations, block_starts
        self.window = reply_bytes // 16  # A value may travel with its place.
        self._vectors: dict[str, _RemoteVector] = {}

    @property
    def vectors(self) -> dict[str, "_RemoteVector"]:
        reports = self.stations.reports
        for name in {name for report in reports for name in report.changes}:
            self[name].changes = sum(report.changes.get(name, 0) for report in reports)
        return dict(sorted(self._vectors.items()))

    def __getitem__(self, name: str) -> "_RemoteVector":
        return self._vectors.setdefault(name, _RemoteVector(self, name))


class _RemoteVector(LongVector):
    def __init__(self, owner: RemoteVectors, name: str) -> None:
        super().__init__(owner.starts[-1])
        self._stations, self._starts, self._window = owner.stations, owner.starts, owner.window
        self._name = name

    def read(self, start: int, stop: int) -> Vector:
        return np.concatenate(list(self._read(start, stop)))

    def windows(self) -> Iterator[Vector]:
        return self._read(0, self.length)

    def blanks(self) -> Iterator[Vector]:
        for post, start, stop in self._pieces(0, self.length):
            yield (values := np.zeros(stop - start))
            self._stations.call(
                post, "restore row state", Station.assign, self._name, start, values
            )

    def put(self, places: Array, values: Vector) -> None:
        for post, first, end in self._spans():
            own = np.flatnonzero((first <= places) & (places < end))
            for start in range(0, len(own), self._window):
                some = own[start : start + self._window]
                changes = places[some] - first, values[some]
                self._stations.call(post, "write back", Station.put, self._name, *changes)

    def _read(self, start: int, stop: int) -> Iterator[Vector]:
        for post, *piece in self._pieces(start, stop):
            yield self._stations.call(post, "read row state", Station.read, self._name, *piece)

    def _spans(self) -> Iterator[tuple[Post, int, int]]:
        for post, blocks in self._stations.blocks.items():
            yield post, self._starts[blocks.start], self._starts[blocks.stop]

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[Post, int, int]]:
        """Some rows in pieces that can be sent, each counted from the first row of its worker."""
        for post, first, end in self._spans():
            low, high = max(start, first) - first, min(stop, end) - first
            for begin in range(low, high, self._window):
                yield post, begin, min(begin + self._window, high)
