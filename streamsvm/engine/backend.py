"""Where a job's passes run. A backend plans a job's memory, and opens engines for it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from streamsvm.engine.driver import Engine
from streamsvm.engine.operations import Needs
from streamsvm.engine.plan import LEAST_PLAN, Plan, fits, make_plan
from streamsvm.engine.pool import Runner
from streamsvm.engine.threaded import ThreadedEngine
from streamsvm.engine.view import View
from streamsvm.resources import Resources


class Blueprint(NamedTuple):
    open: Callable[[], Engine]
    spare_bytes: int = 0  # of this process's budget


class Backend(Protocol):
    @property
    def resources(self) -> Resources:
        """Those of this process."""

    @property
    def can_lose_workers(self) -> bool: ...

    def plan(self, view: View, needs: Needs, job: str, revisits: bool = True) -> Blueprint:
        """Spend the budget on a job, or refuse it."""

    def allows(self, view: View, needs: Needs) -> bool:
        """Whether `plan` would take the job."""

    def plan_beside(self, view: View, needs: Needs) -> Blueprint:
        """For a job that runs between the steps of another, which must leave it `least_bytes`."""


@dataclass(frozen=True)
class Threads:
    resources: Resources
    runner: Runner | None = None

    can_lose_workers = False

    def plan(self, view: View, needs: Needs, job: str, revisits: bool = True) -> Blueprint:
        return self._blueprint(view, make_plan(view.source, needs, self.resources, job, revisits))

    def allows(self, view: View, needs: Needs) -> bool:
        return fits(view.source, needs, self.resources)

    def plan_beside(self, view: View, needs: Needs) -> Blueprint:
        return self._blueprint(view, LEAST_PLAN)

    def _blueprint(self, view: View, plan: Plan) -> Blueprint:
        parts = view.source, view.features, plan, self.resources.scratch, self.runner
        return Blueprint(functools.partial(ThreadedEngine, *parts), plan.spare_bytes)


class Dashboard(NamedTuple):
    folder: Path  # Its files are served at `page_url`.
    page_url: str
    dask_url: str
    dask_base: str  # what the page puts before the name of one of dask's pages


class Site(NamedTuple):
    backend: Backend
    dashboard: Dashboard | None = None
