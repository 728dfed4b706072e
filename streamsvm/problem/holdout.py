"""A seeded share of the rows that training does not see. It is a mask, never a copy."""

from typing import NamedTuple

import numpy as np

from streamsvm.arrays import Array
from streamsvm.compiled import kernel, mix


class Holdout(NamedTuple):
    fraction: float
    seed: int

    def holds(self, numbers: Array) -> Array:
        """Whether each row, given by its number in the store, is held out."""
        held = np.empty(len(numbers), np.bool_)
        _draw(numbers, self.seed, np.uint64(self.fraction * 2**64), held)
        return held


@kernel
def _draw(numbers: Array, seed: int, threshold: np.uint64, held: Array) -> None:
    stream = mix(seed, 1)  # Stream 0 is the shuffle's.
    for i in range(len(numbers)):
        held[i] = mix(stream, numbers[i]) < threshold
