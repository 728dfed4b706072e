"""The page beside dask's dashboard. It is two files in a folder that another process serves."""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from streamsvm.engine.backend import Dashboard
from streamsvm.monitor.progress import Narrator
from streamsvm.reporting.events import Event, Listener, Stepped

logger = logging.getLogger(__name__)

_SERIES = "seconds", "objective", "lower_bound", "gap", "bytes_per_second", "working_rows"
_MOST_POINTS = 400  # Then every other one goes.


@contextmanager
def live_page(dashboard: Dashboard, title: str, also: Listener) -> Iterator["LivePage"]:
    """Surrounds a whole run, so that the page's last state agrees with the exit code."""
    page = LivePage(dashboard, title, also)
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
    """A listener that keeps the page up to date, and passes events on."""

    def __init__(self, dashboard: Dashboard, title: str, also: Listener) -> None:
        self.outcome = "ended"
        self._folder, self._also, self._narrator = dashboard.folder, also, Narrator()
        self._status: dict[str, Any] = {"title": title, "dask": dashboard.dask_base}
        self._points: list[list[float | None]] = []
        self._steps, self._stride = 0, 1
        self.publish(state="running", activity="starting")
        html = files("streamsvm.monitor").joinpath("dashboard.html").read_bytes()
        (self._folder / "index.html").write_bytes(html)

    def __call__(self, event: Event) -> None:
        self._note(event)
        self._also(event)

    def conclude(self, has_converged: bool) -> None:
        """Take the verdict on the whole run. A step's gap may be a sum, or that of one fold."""
        self.outcome = "certified" if has_converged else "stopped"

    def _note(self, event: Event) -> None:
        activity = self._narrator.describe(event).text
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

    def publish(self, **news: Any) -> None:
        self._status |= news
        with suppress(OSError):  # A stale page is no reason to stop training.
            (draft := self._folder / "status.next").write_text(json.dumps(self._status))
            draft.replace(self._folder / "status.json")


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
