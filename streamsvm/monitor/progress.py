"""This module shows progress on standard error: a live bar on a terminal, or else plain lines."""

import math
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from streamsvm.reporting.events import Advanced, Event, Listener, Stepped
from streamsvm.system.resources import MB, format_size

_SECONDS_BETWEEN_LINES = 5.0


class Status(NamedTuple):
    text: str
    fraction: float | None  # None while the end is unknown


class ProgressFormatter:
    """This turns each event into a line of text, with the time left if that can be estimated."""

    def __init__(self) -> None:
        self._stage, self._stage_began, self._last_event = "", 0.0, time.monotonic()
        self._recent: deque[Stepped] = deque(maxlen=20)  # the last steps that narrowed the gap

    def describe(self, event: Event) -> Status:
        status = (
            self._describe_step(event)
            if isinstance(event, Stepped)
            else self._describe_stage(event)
        )
        self._last_event = time.monotonic()
        return status

    def _describe_stage(self, event: Advanced) -> Status:
        if event.stage != self._stage:
            self._stage, self._stage_began = event.stage, self._last_event
        rate = event.done / max(time.monotonic() - self._stage_began, 1e-6)
        text = f"{event.stage} {format_size(event.done)}"
        if not event.total or not rate:
            return Status(f"{text}  {rate / MB:.0f} MB/s", None)
        left = _time_left((event.total - event.done) / rate)
        text += f" of {format_size(event.total)}  {rate / MB:.0f} MB/s{left}"
        return Status(text, min(event.done / event.total, 1.0))

    def _describe_step(self, event: Stepped) -> Status:
        text = (
            f"pass {event.passes:.1f}  objective {event.objective:.7g}  "
            f"bound {event.lower_bound:.7g}  gap {event.gap:.2e}  "
            f"{event.bytes_per_second / MB:.0f} MB/s"
        )
        if event.validation:
            name, value = next(iter(event.validation.items()))
            text += (
                f"  held-out {name.replace('_', ' ')} {value:{'.6g' if name == 'rmse' else '.4f'}}"
            )
        if event.problems > 1:
            text += f"  {event.certified} of {event.problems} certified"
        if event.gap <= event.tol:
            return Status(text, event.certified / event.problems if event.problems > 1 else 1.0)
        if event.gap < (self._recent[-1].gap if self._recent else 1.0):
            self._recent.append(event)
        # The gap falls about geometrically, but that shows only once it has fallen for a while.
        if len(self._recent) >= 3 and event.gap < 0.5:
            then = self._recent[len(self._recent) // 2 - 1]
            pace = (event.seconds - then.seconds) / math.log(then.gap / event.gap)
            text += _time_left(pace * math.log(event.gap / event.tol))
        return Status(text, math.log(event.gap) / math.log(event.tol))


def _time_left(seconds: float) -> str:
    """Format the time left, or return nothing if it is under a second or 100 hours and more."""
    if not 1 <= seconds < 100 * 3600:
        return ""
    minutes, rest = divmod(round(seconds), 60)
    return f"  about {minutes // 60}:{minutes % 60:02d}:{rest:02d} left"


@contextmanager
def show_progress() -> Iterator[Listener]:
    """Yield a listener that shows progress until the context ends."""
    with _live_bar() if sys.stderr.isatty() else _plain_lines() as listener:
        yield listener


@contextmanager
def _plain_lines() -> Iterator[Listener]:
    """Print a line every few seconds, and always the first and the last step of a training run."""
    formatter = ProgressFormatter()
    due, has_trained, withheld = time.monotonic() + _SECONDS_BETWEEN_LINES, False, ""

    def listen(event: Event) -> None:
        nonlocal due, has_trained, withheld
        text, is_step = formatter.describe(event).text, isinstance(event, Stepped)
        withheld = text if is_step else ""
        if time.monotonic() >= due or (is_step and not has_trained):
            sys.stderr.write(f"{text}\n")
            due, withheld = time.monotonic() + _SECONDS_BETWEEN_LINES, ""
        has_trained |= is_step

    yield listen
    if withheld:
        sys.stderr.write(f"{withheld}\n")


@contextmanager
def _live_bar() -> Iterator[Listener]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    formatter = ProgressFormatter()
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
    columns = BarColumn(bar_width=12), text
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("starting", total=None)

    def listen(event: Event) -> None:
        status = formatter.describe(event)
        total = None if status.fraction is None else 1.0
        bar.update(task, description=status.text, completed=status.fraction, total=total)

    with bar:
        yield listen
