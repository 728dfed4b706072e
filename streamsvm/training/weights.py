"""A run keeps a problem's weights as a vector or, for a pruned model, sparse and on disk."""

from dataclasses import dataclass

import numpy as np

from streamsvm.files.spool import Spool, Spooled
from streamsvm.system.arrays import Array, Vector


@dataclass(frozen=True, eq=False)
class SparseWeights:
    """This is a vector of some `length`, which is 0 except at the ascending `places`."""

    places: Array | Spooled
    values: Vector | Spooled
    length: int


Weights = Vector | SparseWeights


def dense(w: Weights) -> Vector:
    if not isinstance(w, SparseWeights):
        return w
    vector = np.zeros(w.length)
    vector[np.asarray(w.places)] = np.asarray(w.values)
    return vector


def spooled(w: Weights, spool: Spool) -> SparseWeights:
    """Return the same weights in a form that takes no memory."""
    if isinstance(w, SparseWeights) and isinstance(w.values, Spooled):
        return w
    places = np.flatnonzero((w := dense(w)) != 0)
    narrow = places.astype(np.int32 if len(w) < 2**31 else np.int64)
    return SparseWeights(spool.put(narrow), spool.put(w[places]), len(w))
