"""This module draws the orders in which sequential methods visit blocks and rows.

Each order follows from the seed alone, so a resumed run repeats it.
"""

import numpy as np

from streamsvm.compiled import jit, mix, multiply_wide
from streamsvm.system.arrays import Array

# A sweep is cut into steps of this many blocks, so that a long one can be saved on the way.
BLOCKS_PER_STEP = 64


def block_order(blocks: int, seed: int | None, epoch: int) -> list[int]:
    """Return the order of the blocks in an epoch. Without a seed, it is the store's order."""
    if seed is None:
        return list(range(blocks))
    order: list[int] = np.random.default_rng([seed, epoch]).permutation(blocks).tolist()
    return order


def row_seed(seed: int, *place: int) -> int:
    """Return the seed for the rows at one place in a run, such as an epoch and a block."""
    return int(np.random.default_rng([seed, *place, 1]).integers(2**63))


def in_runs(rows: Array, length: int, seed: int) -> Array:
    """Return the rows in a random order that keeps runs of `length` neighbours together."""
    runs, order = np.arange(0, len(rows), length, dtype=np.uint32), np.empty_like(rows)
    permute(runs, seed)
    _join(rows, runs, length, order)
    return order


@jit
def _join(rows: Array, runs: Array, length: int, order: Array) -> None:
    filled = 0
    for start in runs:
        for k in range(start, min(start + length, len(rows))):
            order[filled] = rows[k]
            filled += 1


@jit
def permute(order: Array, seed: int) -> None:
    """Shuffle an array in place, by the method of Fisher and Yates."""
    for k in range(len(order) - 1, 0, -1):
        other, _ = multiply_wide(mix(seed, k), np.uint64(k + 1))
        order[k], order[other] = order[other], order[k]
