"""This module shows a status on standard error: as a live bar on a terminal, or else in lines."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from streamsvm.monitor import words
from streamsvm.monitor.status import Status
from streamsvm.monitor.watching import Display

_SECONDS_BETWEEN_LINES = 5.0


def line_of(status: Status) -> str:
    """Return the progress line, which is empty if there is nothing to tell yet."""
    parts = []
    if trials := status.trials:
        parts.append(f"{trials.scored} of {len(trials.rows)} settings scored")
    if status.transfer:
        parts.append(words.transfer(status.transfer))
    elif step := status.figures:
        parts += f"pass {step.passes:.1f}", f"objective {step.objective:.7g}"
        parts += f"bound {step.lower_bound:.7g}", f"gap {step.gap:.2e}"
        parts.append(words.rate(step.bytes_per_second))
        if status.held_out:
            name, value = status.held_out
            parts.append(f"held-out {words.metric(name)} {words.score(value, name)}")
    if classes := status.classes:
        parts.append(f"{classes.certified:,} of {classes.count:,} {classes.noun} certified")
    if status.time_left:
        parts.append(words.time_left(status.time_left))
    return "  ".join(parts)


@contextmanager
def terminal() -> Iterator[Display]:
    with _live_bar() if sys.stderr.isatty() else _plain_lines() as display:
        yield display


@contextmanager
def _plain_lines() -> Iterator[Display]:
    """Print a line every few seconds, and always after the first step of training and the last."""
    due, has_stepped, printed = time.monotonic() + _SECONDS_BETWEEN_LINES, False, ""

    def display(status: Status) -> None:
        nonlocal due, has_stepped, printed
        is_stepping = bool(status.figures and status.figures.iteration)
        is_first_or_last = is_stepping and (not has_stepped or status.state != "running")
        has_stepped |= is_stepping
        line = line_of(status)
        if line not in ("", printed) and (is_first_or_last or time.monotonic() >= due):
            sys.stderr.write(f"{line}\n")
            due, printed = time.monotonic() + _SECONDS_BETWEEN_LINES, line

    yield display


@contextmanager
def _live_bar() -> Iterator[Display]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
    columns = BarColumn(bar_width=12), text
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("starting", total=None)

    def display(status: Status) -> None:
        fraction = status.fraction or (status.transfer.fraction if status.transfer else None)
        line = line_of(status) or status.activity.lower() or "starting"
        bar.tasks[0].total = None if fraction is None else 1.0  # `update` cannot unset it.
        bar.update(task, description=line, completed=fraction)

    with bar:
        yield display
