"""The mixture of planes with the best bound: max gains·β − ½βᵀ·gram·β, over β ≥ 0, Σβ = 1.

A step moves weight from one plane to another, as in sequential minimal optimisation: to the plane
of the highest slope, from the one where that gains most.
"""

import math

from streamsvm.compiled import jit
from streamsvm.system.arrays import Array, Vector

_MOST_WORK = 10**8  # steps times planes


def best_mixture(gram: Array, gains: Vector, start: Vector, accuracy: float) -> Vector:
    """β, from a feasible start, until its value is surely within `accuracy` of the best."""
    mixture = start.copy()
    slopes = gains - gram @ mixture
    _ascend(gram, gram.diagonal().copy(), slopes, mixture, accuracy)
    total: float = mixture.sum()
    return mixture / total


@jit
def _ascend(
    gram: Array, diagonal: Vector, slopes: Vector, mixture: Vector, accuracy: float
) -> None:
    for _ in range(_MOST_WORK // (len(mixture) + 100)):
        taker, mean = 0, 0.0
        for k in range(len(mixture)):
            mean += mixture[k] * slopes[k]
            if slopes[k] > slopes[taker]:
                taker = k
        if slopes[taker] - mean <= accuracy:
            return
        giver, moved, best = taker, 0.0, 0.0
        for k in range(len(mixture)):
            rise = slopes[taker] - slopes[k]
            if mixture[k] > 0 and rise > 0:
                bend = diagonal[taker] + diagonal[k] - 2 * gram[taker, k]
                amount = min(mixture[k], rise / bend if bend > 0 else math.inf)
                gained = amount * (rise - 0.5 * bend * amount)
                if gained > best:
                    giver, moved, best = k, amount, gained
        if moved == 0:
            return
        mixture[taker] += moved
        mixture[giver] -= moved
        for k in range(len(mixture)):
            slopes[k] -= moved * (gram[taker, k] - gram[giver, k])
