from streamsvm.monitor.progress import ProgressFormatter

from streamsvm.reporting.events import Stepped


def last_status(gaps):
    """Return the status after steps with these gaps, which take a minute each."""
    formatter = ProgressFormatter()
    steps = (Stepped(k, k, 60.0 * k, 2e8, 1.0, 1 - gap, gap, 2**-10) for k, gap in enumerate(gaps))
    return [formatter.describe(step) for step in steps][-1]


def test_time_left_follows_a_gap_that_halves_each_minute():
    status = last_status([2**-k for k in range(1, 6)])
    assert status.text.endswith("200 MB/s  about 0:05:00 left")
    assert status.fraction == 0.5


def test_no_time_is_told_while_the_gap_stands_still():
    assert "left" not in last_status([0.3] * 10).text
