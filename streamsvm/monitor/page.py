"""This module shows a status as a web page: live beside dask's dashboard, or as a report.

The live page is files in a folder, which another process serves. Both are made here in full, so
that a browser computes nothing, and a report needs neither a script nor a network.
"""

import functools
import json
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

import streamsvm
from streamsvm.engine.backend import Dashboard
from streamsvm.files.atomic import atomic_file
from streamsvm.files.outputs import REPORT
from streamsvm.monitor import words
from streamsvm.monitor.charts import chart_of_trials, charts_of
from streamsvm.monitor.status import Status
from streamsvm.monitor.watching import Monitor
from streamsvm.reporting.plain_text import printable

logger = logging.getLogger(__name__)


class Features(NamedTuple):
    """These are a model's main features as `explain` lists them, and a remark on them."""

    entries: Sequence[Mapping[str, Any]]
    remark: str


@contextmanager
def live_page(dashboard: Dashboard, monitor: Monitor) -> Iterator[None]:
    """Keep the files of the live page up to date, and say where it is."""

    def write(name: str, text: str) -> None:
        (draft := dashboard.folder / ".next").write_text(text, "utf-8")
        draft.replace(dashboard.folder / name)

    def display(status: Status) -> None:
        write("status.json", json.dumps(asdict(status)))
        write("index.html", _render(status, dask=dashboard.dask_base))

    write("keeper.js", files(__package__).joinpath("keeper.js").read_text("utf-8"))
    with monitor.showing(display):
        logger.info("Dashboard: %s (dask's own pages: %s)", dashboard.page_url, dashboard.dask_url)
        yield


def write_report(path: Path, status: Status, features: Features | None) -> None:
    with atomic_file(path, REPORT) as file:
        file.write(_render(status, features=features).encode())


def _render(status: Status, dask: str | None = None, features: Features | None = None) -> str:
    x_title = "training time"
    if trials := status.trials:  # A search has one run after another, and the curve is the last's.
        is_final = trials.scored == len(trials.rows) or status.state == "stopped"
        x_title += " of the final model" if is_final else " of the latest settings"
    return _template().render(
        vars(status),
        charts=charts_of(status.curve, status.figures.tol if status.figures else None, x_title),
        scores=status.trials and chart_of_trials(status.trials),
        held_out=status.held_out,
        is_live=dask is not None,
        dask=dask,
        features=features,
        now=time.time(),
    )


@functools.cache
def _template() -> jinja2.Template:
    """Return the template, which escapes markup and control characters in all that it is given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"words": words, "version": streamsvm.__version__}
    return environment.get_template("page.html")
