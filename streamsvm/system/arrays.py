"""Names for the array types in signatures, and what numpy lacks for them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Vector = NDArray[np.float64]


def bytes_of(array: Array) -> memoryview:
    """A view of a contiguous array's bytes."""
    return array.reshape(-1).view(np.uint8).data


def best_of(scores: Vector, count: int) -> Array:
    """The places of so many of the highest scores, in their own order."""
    if not 0 < count < len(scores):
        return np.arange(len(scores) if count > 0 else 0)
    threshold = np.partition(scores, -count)[-count]
    chosen = scores > threshold
    chosen[np.flatnonzero(scores == threshold)[: count - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)
