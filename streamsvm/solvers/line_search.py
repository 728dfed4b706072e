"""The minimum of an objective along a line, from cached margins. No trial reads features."""

import math
from collections.abc import Callable

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Over, Reduce, Scope, Steps
from streamsvm.problem.binary import BinaryProblem
from streamsvm.solvers.breakpoints import Bracket, minimise_exactly, record
from streamsvm.solvers.margins import CHANGE, MARGIN
from streamsvm.system.arrays import Vector

# Some rows' share of the first two derivatives, at a step of the given length.
Along = Callable[[Block, float], tuple[float, float]]

_MOST_TRIALS = 100
_FLAT_ENOUGH = 1e-3  # as a share of the slope at 0
_NEAR = 0.1  # as a share of the length


class Line:
    """w + length·direction, for length ≥ 0."""

    def __init__(
        self, problem: BinaryProblem, w: Vector, direction: Vector, over: Over = Scope.ALL_BLOCKS
    ) -> None:
        self._problem, self._direction, self._over = problem, direction, over
        penalized = problem.penalty.gradient(direction)
        self._slope, self._curvature = float(w @ penalized), float(direction @ penalized)

    def cache_changes(self) -> Reduce:
        """The one pass that a search needs."""
        problem = self._problem

        def visit(block: Block) -> None:
            signs, _ = problem.targets.of(block)
            np.multiply(signs, block.dot("direction"), out=block.write(CHANGE))

        return Reduce(visit, {"direction": self._direction}, self._over, name="margins")

    def minimise(self, along: Along, slope_at_0: float) -> Steps[float]:
        """For a smooth loss."""
        return minimise_smooth(lambda length: self._derivatives(along, length), slope_at_0)

    def minimise_hinge(self, other_slope: float = 0.0) -> Steps[float]:
        """The exact minimum for the hinge, plus a linear term of the given slope."""
        problem = self._problem

        def survey(block: Block, bracket: Bracket) -> float:
            _, costs = problem.targets.of(block)
            return _find_corners(block.read(MARGIN), block.read(CHANGE), costs, bracket)

        return minimise_exactly(survey, other_slope + self._slope, self._curvature, self._over)

    def _derivatives(self, along: Along, length: float) -> Steps[tuple[float, float]]:
        def visit(block: Block) -> None:
            block.add("sums", np.array(along(block, length)))

        totals = yield from Reduce(visit, over=self._over, name="line search", reads_features=False)
        slope, bend = totals["sums"].tolist()
        return self._slope + length * self._curvature + slope, self._curvature + bend


def minimise_smooth(
    derivatives: Callable[[float], Steps[tuple[float, float]]], slope_at_0: float
) -> Steps[float]:
    """Newton's method from 1, in a bracket that closes on the minimum."""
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
            # The secant is quick where the slope is nearly linear, and halving is sure.
            share = 0.5 if trial % 2 else low_slope / (low_slope - high_slope)
            length = low + share * (high - low)
    return low


@jit
def _find_corners(margins: Vector, changes: Vector, costs: Vector, bracket: Bracket) -> float:
    """Record where each margin crosses 1, and return the rows' slope at the bracket's start."""
    slope = 0.0
    for i in range(len(margins)):
        jump = costs[i] * abs(changes[i])
        if jump:
            # Before that a rising margin has the slope −jump, and a falling one has none.
            passed = record(bracket, (1.0 - margins[i]) / changes[i], jump)
            slope += passed - jump * np.int64(changes[i] > 0)
    return slope
