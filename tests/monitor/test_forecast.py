"""The time left, on runs whose course is made up and so is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from streamsvm.monitor import words
from streamsvm.monitor.forecast import Forecast, Mark, progress_of
from streamsvm.monitor.status import TimeLeft
from streamsvm.monitor.watching import Monitor
from streamsvm.options import Limits
from streamsvm.reporting.events import Advanced


def forecast_after(gaps, **limits):
    """Follow steps with these gaps, each of which takes a minute and two passes."""
    forecast = Forecast(Limits(tol=2**-20, **limits), Mark(0, 0, 0))
    for k, gap in enumerate(gaps, 1):
        forecast.add(Mark(60.0 * k, 2.0 * k, progress_of(np.array([gap]), 2**-20)))
    return forecast


def left_after(gaps, **limits):
    return forecast_after(gaps, **limits).time_left(60.0 * len(gaps), 2.0 * len(gaps))


@pytest.mark.parametrize("steps", [5, 10, 15, 19])
@pytest.mark.parametrize("power", [1, 2, 3], ids=["steady", "quickening", "sudden"])
def test_the_range_holds_the_truth(steps, power):
    left = left_after([2 ** (-20 * (k / 20) ** power) for k in range(1, steps + 1)])
    if left is None:
        assert (steps, power) == (5, 3)
    else:
        assert left.least <= 60 * (20 - steps) <= left.most


def test_many_finished_problems_narrow_the_range():
    forecast = Forecast(Limits(), Mark(0, 0, 0))
    for k in range(1, 401):
        gaps = np.r_[np.zeros(k), np.full(1000 - k, np.nan)]
        forecast.add(Mark(k, k, progress_of(gaps, 1e-3), finished=k))
    left = forecast.time_left(400, 400)
    assert 300 < left.least < 600 < left.most < 800
    assert forecast.fraction(400, 400) == pytest.approx(0.4)


@pytest.mark.parametrize(
    "gaps", [[], [0.9, 0.89, 0.88], [1e-3] * 10, [0.01 - k / 1e5 for k in range(30)]]
)
def test_no_time_is_told_while_the_gap_tells_too_little(gaps):
    assert left_after(gaps) is None


def test_no_time_is_told_once_a_step_has_outlasted_the_forecast():
    forecast = forecast_after([2.0**-k for k in range(1, 19)])
    assert forecast.time_left(60 * 18 + 30, 36).most < forecast.time_left(60 * 18, 36).most
    assert forecast.time_left(60 * 40, 36) is None


@pytest.mark.parametrize("gaps", [[0.9] * 10, [2.0**-k for k in range(1, 11)]])
@pytest.mark.parametrize(
    ("limit", "flag"), [({"max_time": 660}, "--max-time"), ({"max_passes": 22}, "--max-passes")]
)
def test_a_limit_that_comes_first_sets_the_time_and_the_progress(gaps, limit, flag):
    left = left_after(gaps, **limit)
    assert left.least <= 60 <= left.most <= 4 * 60  # A step and a closing pass may come on top.
    assert left.limit == flag
    assert forecast_after(gaps, **limit).fraction(600, 20) == pytest.approx(10 / 11)


def test_the_time_before_a_resume_is_neither_a_step_nor_recent():
    forecast = Forecast(Limits(max_time=3660), Mark(3600, 120, 0.7))
    assert 60 <= forecast.time_left(3601, 120).most < 70
    forecast = Forecast(Limits(), Mark(3600, 120, 0.7))
    forecast.add(Mark(3660, 122, 0.7))
    assert forecast.time_left(3660, 122) is None


def test_a_distant_limit_changes_no_forecast():
    gaps = [2.0**-k for k in range(1, 11)]
    assert left_after(gaps, max_time=1e6, max_passes=1e6) == left_after(gaps)


@pytest.mark.parametrize(
    ("left", "text"),
    [
        (TimeLeft(0, 0.2), "up to 1 s left"),
        (TimeLeft(40, 50), "about 45 s left"),
        (TimeLeft(30, 600), "30 s to 10 min left"),
        (TimeLeft(0, 8000, "--max-time"), "up to 133 min left, by --max-time"),
        (TimeLeft(4e4, 4e5), "11 h to 5 days left"),
    ],
)
def test_a_time_left_in_words(left, text):
    assert words.time_left(left) == text


def test_the_time_left_for_reading_forgets_a_pause_at_its_start(monkeypatch):
    second = 0
    monkeypatch.setattr(
        "streamsvm.monitor.watching.time", SimpleNamespace(monotonic=lambda: second)
    )
    monitor, lines = Monitor(), []
    for second in range(31, 41):  # It compiles for 30 s, and then reads 10 MB a second.
        monitor(Advanced("reading", (second - 30) * 10**7, 10**9))
        lines.append(words.transfer(monitor.status().transfer))
    assert not any("left" in line for line in lines[:4])
    assert lines[-1] == "reading 100 MB of 1 GB at 10 MB/s, about 90 s of reading left"
