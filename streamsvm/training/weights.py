"""A run keeps a problem's weights as a vector or, while no solver has them, perhaps sparse."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamsvm.system.arrays import Array, Vector

BYTES_PER_NONZERO = 12


@dataclass(frozen=True, eq=False)
class SparseWeights:
    """This is a vector of some `length`, which is 0 except at the ascending `places`."""

    places: Array
    values: Vector
    length: int

    @classmethod
    def zeros(cls, length: int) -> "SparseWeights":
        return cls(np.zeros(0, _place_type(length)), np.zeros(0), length)

    @classmethod
    def joined(cls, parts: Sequence["SparseWeights"]) -> "SparseWeights":
        """Return vectors of one length as a single vector, which has one after another."""
        length = parts[0].length
        kind = _place_type(len(parts) * length)
        places = [np.add(part.places, k * length, dtype=kind) for k, part in enumerate(parts)]
        values = np.concatenate([part.values for part in parts])
        return cls(np.concatenate(places), values, len(parts) * length)

    @property
    def nbytes(self) -> int:
        return self.places.nbytes + self.values.nbytes

    def split(self, count: int) -> list["SparseWeights"]:
        """Undo `joined`."""
        length = self.length // count
        ends, kind = (
            np.searchsorted(self.places, length * np.arange(count + 1)),
            _place_type(length),
        )
        return [
            SparseWeights((self.places[own] - k * length).astype(kind), self.values[own], length)
            for k, own in enumerate(slice(*pair) for pair in pairwise(ends))
        ]


Weights = Vector | SparseWeights


def dense(w: Weights) -> Vector:
    if not isinstance(w, SparseWeights):
        return w
    vector = np.zeros(w.length)
    vector[w.places] = w.values
    return vector


def sparse(w: Weights) -> SparseWeights:
    if isinstance(w, SparseWeights):
        return w
    places = np.flatnonzero(w != 0)
    return SparseWeights(places.astype(_place_type(len(w))), w[places], len(w))


def _place_type(length: int) -> type:
    return np.int32 if length < 2**31 else np.int64
