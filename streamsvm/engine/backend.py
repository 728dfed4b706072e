"""A backend plans a job's memory, and opens engines that run its passes on threads or a cluster."""

import functools
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from streamsvm.engine.coordinator import Engine, ThreadedEngine
from streamsvm.engine.cost import predicted_cost
from streamsvm.engine.memory import LEAST_PLAN, MemoryPlan, fits, make_plan
from streamsvm.engine.operations import Needs
from streamsvm.engine.view import View
from streamsvm.engine.visits import Runner
from streamsvm.options import Placement
from streamsvm.reporting.errors import ClusterError, WorkersLost
from streamsvm.system.resources import Resources

logger = logging.getLogger(__name__)

_MOST_FAILURES = 5  # losses of workers in a row, with no progress between them


class EngineFactory(NamedTuple):
    """This opens any number of engines for a job whose memory has been planned."""

    open: Callable[[], Engine]
    spare_bytes: int = 0  # the part of this process's budget that the job leaves unused


class Backend(Protocol):
    @property
    def resources(self) -> Resources:
        """The memory, threads and scratch folder of this process."""

    @property
    def can_lose_workers(self) -> bool: ...

    def plan(self, view: View, needs: Needs, job: str, revisits: bool = True) -> EngineFactory:
        """Divide the memory budget for a job, or refuse the job if it does not fit.

        `job` describes it in the refusal. `revisits` is false if each block is read only once.
        """

    def allows(self, view: View, needs: Needs) -> bool:
        """Tell whether `plan` would accept a job with these needs."""

    def cost(self, view: View, group: Needs, alone: Needs) -> float:
        """Predict the time for each problem of a group that is allowed, as `cost.py` does."""

    def plan_beside(self, view: View, needs: Needs) -> EngineFactory:
        """Plan a job that runs between the steps of another, which must leave it `least_bytes`."""


@dataclass(frozen=True)
class Threads:
    """This backend runs every pass in this process."""

    resources: Resources
    runner: Runner | None = None

    can_lose_workers = False

    def plan(self, view: View, needs: Needs, job: str, revisits: bool = True) -> EngineFactory:
        return self._factory(view, make_plan(view.source, needs, self.resources, job, revisits))

    def allows(self, view: View, needs: Needs) -> bool:
        return fits(view.source, needs, self.resources)

    def cost(self, view: View, group: Needs, alone: Needs) -> float:
        return predicted_cost(view.source, group, alone, self.resources)

    def plan_beside(self, view: View, needs: Needs) -> EngineFactory:
        return self._factory(view, LEAST_PLAN)

    def _factory(self, view: View, plan: MemoryPlan) -> EngineFactory:
        parts = view, plan, self.resources.scratch, self.runner
        return EngineFactory(functools.partial(ThreadedEngine, *parts), plan.spare_bytes)


class Dashboard(NamedTuple):
    """This tells where the live page and dask's dashboard are served."""

    folder: Path  # Its files are served at `page_url`.
    page_url: str
    dask_url: str
    dask_base: str  # what the page puts before the name of one of dask's pages


class Deployment(NamedTuple):
    """A deployment is a running backend, with its dashboard if the user asked for one."""

    backend: Backend
    dashboard: Dashboard | None = None


def deploy(placement: Placement, resources: Resources) -> AbstractContextManager[Deployment]:
    """Return a context that starts or joins whatever `placement` asks for."""
    if not placement.has_cluster and placement.dashboard is None:
        return nullcontext(Deployment(Threads(resources)))
    from streamsvm.engine.cluster.deployment import connect  # It takes half a second to import.

    return connect(placement, resources)


class WorkerFailures:
    """This ends a job that keeps losing workers without making progress.

    Otherwise, workers that die of the job itself and are restarted would keep it going for ever.
    """

    def __init__(self) -> None:
        self._in_a_row = 0

    def survive(self, loss: WorkersLost, has_advanced: bool) -> None:
        """Count a loss of workers and warn of it, or raise if there were too many in a row."""
        self._in_a_row = 1 if has_advanced else self._in_a_row + 1
        if self._in_a_row >= _MOST_FAILURES:
            raise ClusterError(
                f"{loss} That makes {self._in_a_row} losses with no progress between them. "
                "The workers may be running out of memory."
            ) from None
        logger.warning("%s Dividing the blocks again.", loss)
