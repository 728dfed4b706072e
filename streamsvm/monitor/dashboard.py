"""This module keeps the live page that stands beside dask's dashboard.

The page is two files, `index.html` and `status.json`, in a folder that another process serves.
"""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from streamsvm.engine.backend import Dashboard
from streamsvm.monitor.progress import ProgressFormatter
from streamsvm.reporting.events import Event, Listener, Stepped

logger = logging.getLogger(__name__)

_SERIES = "seconds", "objective", "lower_bound", "gap", "bytes_per_second", "working_rows"
_MOST_POINTS = 400  # When a chart has this many points, every second one is dropped.


@contextmanager
def live_page(dashboard: Dashboard, title: str, next_listener: Listener) -> Iterator["LivePage"]:
    """Keep a live page. This must span the run, so that its last state matches the exit code."""
    page = LivePage(dashboard, title, next_listener)
    logger.info("Dashboard: %s (dask's own pages: %s)", dashboard.page_url, dashboard.dask_url)
    try:
        yield page
    except BaseException as error:
        # The message stays off the page, since it may quote the data and the page has no login.
        page.outcome = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        raise
    finally:
        page.publish(state=page.outcome)


class LivePage:
    """This listener keeps the page up to date, and passes each event on to the next listener."""

    def __init__(self, dashboard: Dashboard, title: str, next_listener: Listener) -> None:
        self.outcome = "ended"
        self._folder, self._next_listener = dashboard.folder, next_listener
        self._formatter = ProgressFormatter()
        self._status: dict[str, Any] = {"title": title, "dask": dashboard.dask_base}
        self._points: list[list[float | None]] = []
        self._steps, self._stride = 0, 1
        self.publish(state="running", activity="starting")
        html = files("streamsvm.monitor").joinpath("dashboard.html").read_bytes()
        (self._folder / "index.html").write_bytes(html)

    def __call__(self, event: Event) -> None:
        self._record(event)
        self._next_listener(event)

    def conclude(self, has_converged: bool) -> None:
        """Record whether the whole run converged.

        The steps cannot tell, because a step's gap may be a sum over problems, or that of one fold.
        """
        self.outcome = "certified" if has_converged else "stopped"

    def _record(self, event: Event) -> None:
        activity = self._formatter.describe(event).text
        if not isinstance(event, Stepped):
            self.publish(activity=activity)
            return
        latest = {name: _finite(value) for name, value in asdict(event).items()}
        point = [latest[name] for name in _SERIES]
        self.publish(activity=activity, latest=latest, points=[*self._points, point])
        if self._steps % self._stride == 0:
            self._points.append(point)
        self._steps += 1
        if len(self._points) >= _MOST_POINTS:
            self._points, self._stride = self._points[::2], 2 * self._stride

    def publish(self, **changes: Any) -> None:
        """Update the status, and replace its file atomically."""
        self._status |= changes
        with suppress(OSError):  # A stale page is no reason to stop training.
            (draft := self._folder / "status.next").write_text(json.dumps(self._status))
            draft.replace(self._folder / "status.json")


def _finite(value: Any) -> Any:
    """Replace a number that is not finite with None, because JSON cannot express it."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
