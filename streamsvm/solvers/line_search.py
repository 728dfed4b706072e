"""The minimum of an objective along a line, from cached margins. No trial reads features."""

import math
from collections.abc import Callable

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.compiled import kernel
from streamsvm.engine.operations import Block, Over, Reduce, Scope, Steps
from streamsvm.problem.binary import Problem
from streamsvm.solvers.margins import CHANGE, MARGIN

# Some rows' share of the first two derivatives, at a step of the given length.
Along = Callable[[Block, float], tuple[float, float]]

_MOST_TRIALS = 100
_FLAT_ENOUGH = 1e-3  # as a share of the slope at 0

_BIN_BITS = 12
_JUMP, _COUNT, _MOMENT = range(3)  # a bin's sums: jumps, breakpoints, and their products


class Line:
    """w + length·direction, for length ≥ 0."""

    def __init__(
        self, problem: Problem, w: Vector, direction: Vector, over: Over = Scope.ALL_BLOCKS
    ) -> None:
        self._problem, self._direction, self._over = problem, direction, over
        penalized = problem.penalized(direction)
        self._slope, self._curvature = float(w @ penalized), float(direction @ penalized)

    def cache_changes(self) -> Reduce:
        """The one pass that a search needs."""
        problem = self._problem

        def visit(block: Block) -> None:
            signs, _ = problem.targets(block)
            np.multiply(signs, block.dot("direction"), out=block.write(CHANGE))

        return Reduce(visit, {"direction": self._direction}, self._over, name="margins")

    def minimise(self, along: Along, slope_at_0: float) -> Steps[float]:
        """For a smooth loss: Newton's method from 1, in a bracket that closes on the minimum."""
        low, high, length = 0.0, math.inf, 1.0
        low_slope, high_slope = slope_at_0, math.inf
        if slope_at_0 >= 0:
            return 0.0
        for trial in range(_MOST_TRIALS):
            slope, curvature = yield from self._derivatives(along, length)
            if abs(slope) <= -_FLAT_ENOUGH * slope_at_0:
                return length
            if slope < 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope
            length = length - slope / curvature if curvature > 0 else math.inf
            if math.isinf(high):
                length = min(length, 10 * low)
            elif low < high / 100:  # Where no row had curvature, 1 can be too long by any factor.
                length = (
                    length if high / 100 < length < high else math.sqrt(low * high) or high / 1000
                )
            elif not low < length < high:
                # The secant is quick where the slope is nearly linear, and halving is sure.
                share = 0.5 if trial % 2 else low_slope / (low_slope - high_slope)
                length = low + share * (high - low)
        return low

    def minimise_hinge(self, other_slope: float = 0.0) -> Steps[float]:
        """The exact minimum for the hinge, plus a linear term of the given slope.

        The slope jumps at each row's breakpoint, where its margin crosses 1. Instead of sorting
        these, a histogram finds the bin in which the slope turns positive, and is repeated on that
        bin until it holds one breakpoint at most. Bins divide the bit patterns of positive
        doubles, which are in the same order as the numbers, so six rounds reach a single number.
        """
        if self._curvature == 0:
            return 0.0
        first, bits = 0, 63  # The bracket has the 2^bits patterns from `first` on.
        while True:
            shift = max(bits - _BIN_BITS, 0)
            bins, slope = yield from self._histogram(first, shift, 2 ** (bits - shift))
            steps = np.arange(1, len(bins) + 1, dtype=np.uint64) << np.uint64(shift)
            ends = np.minimum(np.uint64(first) + steps, _pattern(math.inf)).view(np.float64)
            # Without the breakpoints from a bin on, the slope would be 0 at that bin's root.
            before = np.append(0.0, np.cumsum(bins[:, _JUMP])) + (slope + other_slope + self._slope)
            roots = -before / self._curvature
            found = np.flatnonzero(roots[1:] < ends)
            place = int(found[0]) if len(found) else len(bins) - 1
            jump, count, moment = bins[place].tolist()
            if count == 0 or roots[place] <= 0:
                return max(float(roots[place]), 0.0)
            if count == 1 or shift == 0:
                return min(max(moment / jump, float(roots[place + 1])), float(roots[place]))
            first, bits = first + (place << shift), shift

    def _derivatives(self, along: Along, length: float) -> Steps[tuple[float, float]]:
        def visit(block: Block) -> None:
            block.add("sums", np.array(along(block, length)))

        totals = yield from Reduce(visit, over=self._over, name="line search")
        slope, bend = totals["sums"].tolist()
        return self._slope + length * self._curvature + slope, self._curvature + bend

    def _histogram(self, first: int, shift: int, count: int) -> Steps[tuple[Array, float]]:
        problem = self._problem

        def visit(block: Block) -> None:
            (_, costs), bins = problem.targets(block), np.zeros((count, 3))
            slope = _bin(block.read(MARGIN), block.read(CHANGE), costs, first, shift, bins)
            block.add("slope", slope)
            block.add("bins", bins)

        totals = yield from Reduce(visit, over=self._over, name="line search")
        return totals["bins"], float(totals["slope"])


def _pattern(number: float) -> np.uint64:
    return np.float64(number).view(np.uint64)


@kernel
def _bin(
    margins: Vector, changes: Vector, costs: Vector, first: int, shift: int, bins: Array
) -> float:
    """Add up the breakpoints in the bracket, and return the rows' slope at its start."""
    slope = 0.0
    for i in range(len(margins)):
        jump = costs[i] * abs(changes[i])
        if jump == 0:
            continue
        breakpoint = (1.0 - margins[i]) / changes[i]
        offset = int(np.float64(max(breakpoint, 0.0)).view(np.int64)) - first
        is_passed = breakpoint <= 0 or offset < 0
        # Before its breakpoint a rising margin has the slope −jump, and a falling one has none.
        slope += jump * (is_passed - (changes[i] > 0))
        if not is_passed and offset >> shift < len(bins):
            bins[offset >> shift, _JUMP] += jump
            bins[offset >> shift, _COUNT] += 1
            bins[offset >> shift, _MOMENT] += jump * breakpoint
    return slope
