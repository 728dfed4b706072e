"""This module lays out the page's charts. Places are percentages, so a chart fits any window."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from streamsvm.monitor import words
from streamsvm.monitor.status import Curve, Trial, Trials

Points = Sequence[tuple[float, float]]

_HEADROOM = (
    2.0  # times the last objective. Higher ones are cut off, or they would flatten the rest.
)
_TICKS = 5


class Tick(NamedTuple):
    place: float
    label: str


class Line(NamedTuple):
    name: str
    points: Points


class Chart(NamedTuple):
    """Places go from 0 to 100, rightwards and downwards."""

    key: str
    title: str
    x_title: str
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    lines: Sequence[Line]
    goal: Tick | None = None  # a level to reach
    event: Tick | None = None  # a moment to point out
    ring: tuple[float, float] | None = None  # a point to point out


class _Axis(NamedTuple):
    start: float  # the value at place 0
    end: float  # the value at place 100

    def place(self, value: float) -> float:
        return round(100 * (value - self.start) / (self.end - self.start), 2)

    def ticks(self, label: Callable[[float], str], unit: float = 1, least: float = 0) -> list[Tick]:
        """Return a few round multiples of `unit`, which are at least `least` units apart."""
        low, high = sorted(end / unit for end in self)
        rough = (high - low) / _TICKS
        power = 10 ** math.floor(math.log10(rough))
        step = max(next(k * power for k in (1, 2, 5, 10, 20) if k * power >= rough), least)
        values = (k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1))
        return [Tick(self.place(value * unit), label(value)) for value in values]


def charts_of(curve: Curve, tol: float | None, x_title: str) -> list[Chart]:
    """Return the charts of the gap, of the objective and of any held-out metric against time."""
    if not curve.seconds:
        return []
    x = _Axis(0, curve.seconds[-1] or 1)
    unit, name = next(it for it in ((3600, "h"), (60, "min"), (1, "s")) if x.end > 3 * (it[0] - 1))
    x_ticks = x.ticks(lambda value: f"{value:g} {name}", unit)
    event = None if curve.resumed_at is None else Tick(x.place(curve.resumed_at), "resumed")

    def chart(
        key: str, title: str, y: _Axis, ticks: list[Tick], **lines: Iterable[float | None]
    ) -> Chart:
        drawn = [
            Line(name.replace("_", " "), _placed(zip(curve.seconds, values, strict=True), x, y))
            for name, values in lines.items()
        ]
        return Chart(key, title, x_title, x_ticks, ticks, drawn, event=event)

    # A logarithmic scale cannot show a gap of 0, so that lies on the floor.
    floor = math.ceil(math.log10(min(it for it in (*curve.gap, tol, 1) if it and it > 0))) - 1
    y, logs = _Axis(0, floor), (math.log10(max(gap, 10.0**floor)) for gap in curve.gap)
    decades = y.ticks(lambda value: f"1e{value:g}" if value else "1", least=1)
    gap = chart("gap", "Gap", y, decades, gap=logs)
    charts = [gap._replace(goal=Tick(y.place(math.log10(tol)), "--tol") if tol else None)]

    y = _Axis(1.05 * min(max(curve.objective), _HEADROOM * curve.objective[-1]) or 1, 0)
    lines = {"best_model": curve.objective, "lower_bound": curve.lower_bound}
    charts.append(chart("objective", "Objective", y, y.ticks(_brief), **lines))
    if curve.metric:
        y, title = _around(curve.held_out), f"Held-out {words.metric(curve.metric)}"
        charts.append(chart("held-out", title, y, y.ticks(_brief), score=curve.held_out))
    return charts


def chart_of_trials(trials: Trials) -> Chart | None:
    """Chart the score against the last option that varies, with a line for each of the rest."""
    values = {
        name: sorted({it.setting[name] for it in trials.rows}) for name in trials.rows[0].setting
    }
    varied = [name for name, own in values.items() if len(own) > 1]
    if trials.best is None or not varied:
        return None
    *others, along = varied
    x, y = _Axis(-0.5, len(values[along]) - 0.5), _around(row.score for row in trials.rows)

    def points(rows: Iterable[Trial]) -> Points:
        return _placed(((values[along].index(it.setting[along]), it.score) for it in rows), x, y)

    def name_of(row: Trial) -> str:
        return words.setting(row.setting, others)

    lines = [Line(name, points(rows)) for name, rows in itertools.groupby(trials.rows, name_of)]
    ticks = [Tick(x.place(k), f"{value:.3g}") for k, value in enumerate(values[along])]
    return Chart(
        "scores",
        f"Held-out {words.metric(trials.metric)}",
        along,
        ticks[:: math.ceil(len(ticks) / (_TICKS + 1))],
        y.ticks(_brief),
        [line for line in lines if line.points],
        ring=points([trials.rows[trials.best]])[0],
    )


def _placed(points: Iterable[tuple[float, float | None]], x: _Axis, y: _Axis) -> Points:
    return [(x.place(across), y.place(up)) for across, up in points if up is not None]


def _around(values: Iterable[float | None]) -> _Axis:
    """Return an upward axis that has these values, and a little room beyond them."""
    known = [value for value in values if value is not None]
    low, high = min(known), max(known)
    room = max(0.1 * (high - low), 1e-3 * abs(high)) or 1
    return _Axis(high + room, low - room)


def _brief(value: float) -> str:
    for letter, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.5g}{letter}"
    return f"{value:.5g}"
