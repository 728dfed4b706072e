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
from streamsvm.system.resources import Resources


class EngineFactory(NamedTuple):
    open: Callable[[], Engine]
    spare_bytes: int = 0  # of this process's budget


class Backend(Protocol):
    @property
    def resources(self) -> Resources:
        """Those of this process."""

    @property
    def can_lose_workers(self) -> bool: ...

    def plan(self, view: View, needs: Needs, job: str, revisits: bool = True) -> EngineFactory:
        """Spend the budget on a job, or refuse it."""

    def allows(self, view: View, needs: Needs) -> bool:
        """Whether `plan` would take the job."""

    def plan_beside(self, view: View, needs: Needs) -> EngineFactory:
        """For a job that runs between the steps of another, which must leave it `least_bytes`."""


@dataclass(frozen=True)
class Threads:
    resources: Resources
    runner: Runner | None = None

    can_lose_workers = False

    def plan(self, view: View, needs: Needs, job: str, revisits: bool = True) -> EngineFactory:
        return self._factory(view, make_plan(view.source, needs, self.resources, job, revisits))

    def allows(self, view: View, needs: Needs) -> bool:
        return fits(view.source, needs, self.resources)

    def plan_beside(self, view: View, needs: Needs) -> EngineFactory:
        return self._factory(view, LEAST_PLAN)

    def _factory(self, view: View, plan: Plan) -> EngineFactory:
        parts = view, plan, self.resources.scratch, self.runner
        return EngineFactory(functools.partial(ThreadedEngine, *parts), plan.spare_bytes)


class Dashboard(NamedTuple):
    folder: Path  # Its files are served at `page_url`.
    page_url: str
    dask_url: str
    dask_base: str  # what the page puts before the name of one of dask's pages


class Deployment(NamedTuple):
    backend: Backend
    dashboard: Dashboard | None = None
