"""This module finds the minimum of an objective along a line, from cached margins.

One pass caches how each margin changes along the line. After that, no trial reads features. A
smooth loss is minimised by a safeguarded Newton's method, and a piecewise linear one exactly.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamsvm.compiled import inline, jit
from streamsvm.engine.operations import Block, Over, Reduce, Scope, Steps
from streamsvm.problem.binary import BinaryProblem
from streamsvm.solvers.margins import CHANGE, MARGIN
from streamsvm.system.arrays import Array, Vector

# This returns a block's part of the first two derivatives, at a step of the given length.
Along = Callable[[Block, float], tuple[float, float]]

_MOST_TRIALS = 100
_FLAT_ENOUGH = 1e-3  # as a share of the slope at 0
_NEAR = 0.1  # as a share of the length

_BIN_BITS = 12
HISTOGRAM_BYTES = 2 * 3 * 8 * 2**_BIN_BITS  # a block's histogram, and the total so far
# These are a bin's sums: of the jumps, of the number of breakpoints, and of jump × breakpoint.
_JUMP, _COUNT, _MOMENT = range(3)
_INFINITY = np.float64(math.inf).view(np.uint64)

# A bracket is given by its first bit pattern and the base-2 logarithm of its width. The usual one
# ends at a length of 4.
_LEAST_USUAL = 2.0**-14
_USUAL, _ALL = (int(np.float64(_LEAST_USUAL).view(np.int64)), 56), (0, 63)


class Bracket(NamedTuple):
    """A bracket is a range of lengths, in bins of 2^shift bit patterns from `first` on."""

    first: int
    shift: int
    end: float
    bins: Array


# A survey calls `record` on a block's breakpoints, and returns the rows' slope at the bracket's
# start.
Survey = Callable[[Block, Bracket], float]


class Line:
    """This is the objective on the half-line w + length·direction, for length ≥ 0."""

    def __init__(
        self, problem: BinaryProblem, w: Vector, direction: Vector, over: Over = Scope.ALL_BLOCKS
    ) -> None:
        self._problem, self._direction, self._over = problem, direction, over
        penalized = problem.penalty.gradient(direction)
        self._slope, self._curvature = float(w @ penalized), float(direction @ penalized)

    def cache_changes(self) -> Reduce:
        """Return the pass that caches the margins' changes. No other part reads features."""
        problem = self._problem

        def visit(block: Block) -> None:
            signs, _ = problem.targets.of(block)
            np.multiply(signs, block.dot("direction"), out=block.write(CHANGE))

        return Reduce(visit, {"direction": self._direction}, self._over, name="margins")

    def minimise(self, along: Along, slope_at_0: float) -> Steps[float]:
        """Return the best length for a smooth loss, whose derivatives `along` computes."""
        return minimise_smooth(lambda length: self._derivatives(along, length), slope_at_0)

    def minimise_hinge(self, other_slope: float = 0.0) -> Steps[float]:
        """Return the exact best length for the hinge plus a linear term of the given slope."""
        problem = self._problem

        def survey(block: Block, bracket: Bracket) -> float:
            _, costs = problem.targets.of(block)
            return _record_breakpoints(block.read(MARGIN), block.read(CHANGE), costs, bracket)

        return minimise_exactly(survey, other_slope + self._slope, self._curvature, self._over)

    def _derivatives(self, along: Along, length: float) -> Steps[tuple[float, float]]:
        def visit(block: Block) -> None:
            block.add("sums", np.array(along(block, length)))

        totals = yield from Reduce(visit, over=self._over, name="line search", reads_features=False)
        slope, curvature = totals["sums"].tolist()
        return self._slope + length * self._curvature + slope, self._curvature + curvature


def minimise_smooth(
    derivatives: Callable[[float], Steps[tuple[float, float]]], slope_at_0: float
) -> Steps[float]:
    """Find the best length by Newton's method from 1, within a bracket that closes on it."""
    low, high, length = 0.0, math.inf, 1.0
    low_slope, high_slope = slope_at_0, math.inf
    if slope_at_0 >= 0:
        return 0.0
    for trial in range(_MOST_TRIALS):
        slope, curvature = yield from derivatives(length)
        # Far beyond the minimum, a few rows' slope can be slight beside that of all rows at 0.
        if abs(slope) <= -_FLAT_ENOUGH * slope_at_0 and slope <= _NEAR * curvature * length:
            return length
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        length = length - slope / curvature if curvature > 0 else math.inf
        if math.isinf(high):
            length = min(length, 10 * low)
        elif low < high / 100:  # Where no row had curvature, 1 can be too long by any factor.
            length = length if high / 100 < length < high else math.sqrt(low * high) or high / 1000
        elif not low < length < high:
            # Alternate the secant, which is quick on a nearly linear slope, with safe bisection.
            share = 0.5 if trial % 2 else low_slope / (low_slope - high_slope)
            length = low + share * (high - low)
    return low


@jit
def _record_breakpoints(margins: Vector, changes: Vector, costs: Vector, bracket: Bracket) -> float:
    """Record where each margin crosses 1, and return the rows' slope at the bracket's start."""
    slope = 0.0
    for i in range(len(margins)):
        jump = costs[i] * abs(changes[i])
        if jump:
            # Before it crosses 1, a rising margin has the slope −jump, and a falling one has 0.
            passed = record(bracket, (1.0 - margins[i]) / changes[i], jump)
            slope += passed - jump * np.int64(changes[i] > 0)
    return slope


@inline
def record(bracket: Bracket, breakpoint: float, jump: float) -> float:
    """Count a breakpoint if it is in the bracket. Return its jump if it comes before, or else 0.

    Which side of the bracket a breakpoint is on is unpredictable, so no branch depends on that.
    """
    pattern = int(np.float64(breakpoint).view(np.int64))  # It has the number's sign.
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
    """Return the length ≥ 0 that minimises a parabola plus the rows' piecewise linear losses.

    `slope` and `curvature` are those of the parabola at 0.

    The total slope jumps at the rows' breakpoints. Instead of sorting these, a histogram finds the
    bin in which the slope turns positive, and is repeated on that bin until it holds at most one
    breakpoint. Bins divide the bit patterns of positive doubles, which are in the same order as the
    numbers, so six rounds reach a single number. The first round tries only the usual lengths, so
    two rounds are mostly enough.
    """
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
