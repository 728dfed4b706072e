"""This names the array types of signatures, and adds two helpers that numpy lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Vector = NDArray[np.float64]


def bytes_of(array: Array) -> memoryview:
    """Return a view of a contiguous array's bytes."""
    return array.reshape(-1).view(np.uint8).data


def best_of(scores: Vector, count: int) -> Array:
    """Return the indices of the `count` highest scores, ascending. Ties go to the earlier index."""
    if not 0 < count < len(scores):
        return np.arange(len(scores) if count > 0 else 0)
    threshold = np.partition(scores, -count)[-count]
    chosen = scores > threshold
    chosen[np.flatnonzero(scores == threshold)[: count - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)
