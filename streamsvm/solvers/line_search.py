"""The minimum of a convex function along a line, from its first two derivatives."""

import math
from collections.abc import Callable

from streamsvm.engine.operations import Steps

_MOST_TRIALS = 60
_FLAT_ENOUGH = 1e-3  # as a share of the slope at 0


def minimise(
    derivatives: Callable[[float], Steps[tuple[float, float]]], slope_at_0: float
) -> Steps[float]:
    """Newton's method from a step of 1, kept inside a bracket that closes on the minimum."""
    low, high, length = 0.0, math.inf, 1.0
    low_slope, high_slope = slope_at_0, math.inf
    if slope_at_0 >= 0:
        return 0.0
    for trial in range(_MOST_TRIALS):
        slope, curvature = yield from derivatives(length)
        if abs(slope) <= -_FLAT_ENOUGH * slope_at_0:
            return length
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        length = length - slope / curvature if curvature > 0 else math.inf
        if math.isinf(high):
            length = min(length, 10 * low)
        elif not low < length < high:
            # The secant is quick where the slope is nearly linear, and halving is sure.
            share = 0.5 if trial % 2 else low_slope / (low_slope - high_slope)
            length = low + share * (high - low)
    return low
