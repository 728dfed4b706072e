"""The exact minimum, for lengths from 0 up, of a parabola plus the rows' piecewise linear losses.

The slope jumps at the rows' breakpoints. Instead of sorting these, a histogram finds the bin in
which the slope turns positive, and is repeated on that bin until it holds one breakpoint at most.
Bins divide the bit patterns of positive doubles, which are in the same order as the numbers, so six
rounds reach a single number. The first round tries the usual lengths alone, and so two are mostly
enough.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamsvm.compiled import inline
from streamsvm.engine.operations import Block, Over, Reduce, Scope, Steps
from streamsvm.system.arrays import Array

_BIN_BITS = 12
HISTOGRAM_BYTES = 2 * 3 * 8 * 2**_BIN_BITS  # of a block, and of all so far
_JUMP, _COUNT, _MOMENT = range(3)  # a bin's sums: jumps, breakpoints, and their products
_INFINITY = np.float64(math.inf).view(np.uint64)

# Brackets, as their first pattern and the base-2 logarithm of their width.
_LEAST_USUAL = 2.0**-14
_USUAL, _ALL = (int(np.float64(_LEAST_USUAL).view(np.int64)), 56), (0, 63)  # The first ends at 4.


class Bracket(NamedTuple):
    """Each bin has 2^shift patterns, from `first` on."""

    first: int
    shift: int
    end: float
    bins: Array


# It calls `record` on a block's breakpoints, and returns the rows' slope at the bracket's start.
Survey = Callable[[Block, Bracket], float]


@inline
def record(bracket: Bracket, breakpoint: float, jump: float) -> float:
    """Returns the jump if it comes before the bracket, and otherwise 0.

    Which side of the bracket it is on is a toss-up, so no branch depends on that.
    """
    pattern = int(np.float64(breakpoint).view(np.int64))  # It is negative with the number.
    least, shift = max(bracket.first, 1), np.uint64(bracket.shift)
    width = (np.uint64(len(bracket.bins)) << shift) - np.uint64(least - bracket.first)
    if np.uint64(pattern - least) < width:
        place = np.uint64(pattern - bracket.first) >> shift
        bracket.bins[place, _JUMP] += jump
        bracket.bins[place, _COUNT] += 1
        bracket.bins[place, _MOMENT] += jump * breakpoint
    return jump * np.int64(pattern < least)


def minimise_exactly(
    survey: Survey, slope: float, curvature: float, over: Over = Scope.ALL_BLOCKS
) -> Steps[float]:
    """`slope` and `curvature` are the parabola's, at 0."""
    if curvature == 0:
        return 0.0
    (first, bits), is_guess = _USUAL, True
    while True:
        shift = max(bits - _BIN_BITS, 0)
        steps = np.arange(1, 2 ** (bits - shift) + 1, dtype=np.uint64) << np.uint64(shift)
        ends = np.minimum(np.uint64(first) + steps, _INFINITY).view(np.float64)
        totals = yield from _histogram(survey, (first, shift, float(ends[-1])), len(ends), over)
        bins = totals["bins"]
        # Without the breakpoints from a bin on, the slope would be 0 at that bin's root.
        before = np.append(0.0, np.cumsum(bins[:, _JUMP])) + (float(totals["slope"]) + slope)
        roots = -before / curvature
        found = np.flatnonzero(roots[1:] < ends)
        has_missed, is_guess = is_guess and not (len(found) and roots[0] >= _LEAST_USUAL), False
        if has_missed:
            first, bits = _ALL
            continue
        place = int(found[0]) if len(found) else len(bins) - 1
        jump, count, moment = bins[place].tolist()
        if count == 0 or roots[place] <= 0:
            return max(float(roots[place]), 0.0)
        if count == 1 or shift == 0:
            return min(max(moment / jump, float(roots[place + 1])), float(roots[place]))
        first, bits = first + (place << shift), shift


def _histogram(survey: Survey, span: tuple[int, int, float], count: int, over: Over) -> Reduce:
    def visit(block: Block) -> None:
        bracket = Bracket(*span, np.zeros((count, 3)))
        block.add("slope", survey(block, bracket))
        block.add("bins", bracket.bins)

    return Reduce(visit, over=over, name="line search", reads_features=False)
