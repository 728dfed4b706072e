"""This module estimates how far a run has come, and how long it has left.

A problem's *progress* is the square root of how far its gap has come from 1 to the tolerance, on a
logarithmic scale. The root is there because a gap mostly lingers near 1 before it falls. The
forecast continues the run's progress in time, once at its pace so far and once at its recent pace.
Some solvers speed up near the end and others slow down, so it gives a range around those two, and
nothing at all while they tell too little.
"""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from streamsvm.monitor.status import TimeLeft
from streamsvm.options import Limits
from streamsvm.system.arrays import Vector

_RECENT = 1 / 3  # of the time so far
_LEAST_PROGRESS = 0.25  # A forecast of over three times the time so far is only a guess.
_MARGIN, _LEAST_MARGIN = 2.0, 1.2  # The range goes beyond the two paces by such a factor.
_MOST_CHANGE = 3.0  # Paces that differ by a larger factor tell nothing.
_PASS_MARGIN = 1.5  # The time of a pass varies by this factor.
_MOST_MARKS = 1000  # Then every other one is dropped.


class Mark(NamedTuple):
    """This is where a run stood at the end of a step."""

    seconds: float
    passes: float
    progress: float  # from 0 to 1
    finished: int = 0  # problems or settings. The more there are, the steadier is the pace.
    is_typical: bool = True  # False while work of unknown cost is still to come


def progress_of(gaps: Vector, tol: float) -> float:
    """Return the mean progress of some problems. The gap of one that has not begun is NaN."""
    reached = np.clip(np.nan_to_num(gaps, nan=1.0), tol, 1.0)
    return float(np.sqrt(np.abs(np.log(reached) / math.log(tol))).mean())


class Forecast:
    """A forecast follows a run from its `start`, which after a resume is not at 0."""

    def __init__(self, limits: Limits, start: Mark) -> None:
        self._limits, self._marks = limits, [start]

    def add(self, mark: Mark) -> None:
        if mark.seconds > self._marks[-1].seconds:
            self._marks = [*self._marks[:: 1 + (len(self._marks) >= _MOST_MARKS)], mark]

    def fraction(self, seconds: float, passes: float) -> float:
        """Return how much of the way the run has come to the nearest of its ends."""
        spent = (seconds, self._limits.max_time), (passes, self._limits.max_passes)
        shares = (used / limit for used, limit in spent if limit)
        return min(max([self._marks[-1].progress, *shares]), 1.0)

    def time_left(self, seconds: float, passes: float) -> TimeLeft | None:
        """Return the time until the gap is closed or a limit is reached, whichever comes first."""
        closing = self._until_certified(seconds)
        ends = [it for it in (closing, *self._until_limits(seconds, passes)) if it]
        if not ends:
            return None
        first = min(ends, key=lambda end: end.most)
        return TimeLeft(min(end.least for end in ends) if closing else 0.0, first.most, first.limit)

    def _until_certified(self, now: float) -> TimeLeft | None:
        then, last = self._recent_marks()
        is_early = last.progress < _LEAST_PROGRESS / math.sqrt(1 + last.finished)
        if is_early or last.progress <= then.progress or not last.is_typical:
            return None
        paces = (
            last.seconds / last.progress,
            (last.seconds - then.seconds) / (last.progress - then.progress),
        )
        if max(paces) > _MOST_CHANGE * min(paces):
            return None
        rest = 1 - last.progress
        margin = _LEAST_MARGIN + (_MARGIN - _LEAST_MARGIN) / math.sqrt(1 + last.finished)
        # A gap closes at a stroke more often than it sticks, so the early end has more margin.
        least, most = rest * min(paces) / margin**2, rest * max(paces) * margin
        since = now - last.seconds
        most += self._step_seconds(last.seconds)  # A run ends only with a whole step.
        return TimeLeft(max(least - since, 0.0), most - since) if since < most else None

    def _until_limits(self, seconds: float, passes: float) -> list[TimeLeft]:
        """A limit is checked between steps, and a closing pass may follow the last one."""
        max_time, max_passes, ends = self._limits.max_time, self._limits.max_passes, []
        overshoot = 2 * self._step_seconds(seconds)
        if max_time is not None:
            left = max_time - seconds
            ends.append(TimeLeft(max(left, 0.0), max(left, 0.0) + overshoot, "--max-time"))
        then, last = self._recent_marks()
        if max_passes is not None and last.passes > then.passes:
            pace = (last.seconds - then.seconds) / (last.passes - then.passes)
            left = pace * max(max_passes - passes, 0.0)
            most = left * _PASS_MARGIN + overshoot
            ends.append(TimeLeft(left / _PASS_MARGIN, most, "--max-passes"))
        return ends

    def _recent_marks(self) -> tuple[Mark, Mark]:
        """Return the marks at the start and at the end of the recent past."""
        last = self._marks[-1]
        began = (1 - _RECENT) * last.seconds
        after = bisect_right(self._marks, began, key=lambda it: it.seconds)
        return self._marks[max(after - 1, 0)], last

    def _step_seconds(self, now: float) -> float:
        """Return the time of the last step, or of the one under way if that is longer."""
        times = [mark.seconds for mark in self._marks[-2:]]
        return float(np.diff([*times, now]).max())
