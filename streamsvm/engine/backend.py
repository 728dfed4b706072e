"""Where a job's passes run. A backend plans a job's memory, and opens engines for it."""

import functools
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from streamsvm.engine.coordinator import Engine, ThreadedEngine
from streamsvm.engine.memory import LEAST_PLAN, MemoryPlan, fits, make_plan
from streamsvm.engine.operations import Needs
from streamsvm.engine.view import View
from streamsvm.engine.visits import Runner
from streamsvm.options import Placement
from streamsvm.reporting.errors import ClusterError, WorkersLost
from streamsvm.system.resources import Resources

logger = logging.getLogger(__name__)

_MOST_FAILURES = 5  # with no progress between them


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

    def _factory(self, view: View, plan: MemoryPlan) -> EngineFactory:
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


def deploy(placement: Placement, resources: Resources) -> AbstractContextManager[Deployment]:
    if not placement.has_cluster and placement.dashboard is None:
        return nullcontext(Deployment(Threads(resources)))
    from streamsvm.engine.cluster.deployment import connect  # This takes half a second.

    return connect(placement, resources)


class WorkerFailures:
    """Workers that die of the job itself, and are restarted, would keep it going for ever."""

    def __init__(self) -> None:
        self._in_a_row = 0

    def survive(self, loss: WorkersLost, has_advanced: bool) -> None:
        self._in_a_row = 1 if has_advanced else self._in_a_row + 1
        if self._in_a_row >= _MOST_FAILURES:
            raise ClusterError(
                f"{loss} That makes {self._in_a_row} losses with no progress between them. "
                "The workers may be running out of memory."
            ) from None
        logger.warning("%s Dividing the blocks again.", loss)
