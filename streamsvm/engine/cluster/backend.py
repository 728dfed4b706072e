"""The cluster backend divides a job's blocks and memory among the coordinator and the workers."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

from streamsvm.engine.backend import EngineFactory
from streamsvm.engine.cluster.connection import Connection
from streamsvm.engine.cluster.engine import ClusterEngine
from streamsvm.engine.cluster.shard_server import Assignment, picked_row_bytes
from streamsvm.engine.cluster.workers import RemoteWorker, WorkerGroup, WorkerSettings, limit_for
from streamsvm.engine.cost import predicted_cost
from streamsvm.engine.memory import LEAST_PLAN, MemoryPlan, fits, make_plan
from streamsvm.engine.operations import Needs
from streamsvm.engine.view import View
from streamsvm.reporting.errors import BudgetError
from streamsvm.system.resources import MB, Resources, format_size

# A worker holds the weight vectors of a request both packed and unpacked, while dask may still hold
# the last request. A reply is no larger than a thread's accumulators, or than a request.
_REQUEST_COPIES = 4
_REPLY_BYTES = 16 * MB  # the most rows or row state in a reply, unless one block has more

_SPEC_COPIES = 3  # A worker holds a view's spec as it is sent, as it is unpacked, and in use.

_Planner = Callable[
    [RemoteWorker, slice, int], MemoryPlan
]  # The number is more bytes for a thread.


class Cluster:
    """This backend runs passes on the workers of a dask scheduler."""

    can_lose_workers = True

    def __init__(
        self, connection: Connection, resources: Resources, settings: WorkerSettings
    ) -> None:
        self.resources, self._connection, self._settings = resources, connection, settings
        self._groups: dict[View, WorkerGroup] = {}

    def close(self) -> None:
        for group in self._groups.values():
            group.close()

    def plan(self, view: View, needs: Needs, job: str, revisits: bool = True) -> EngineFactory:
        """Plan the coordinator's memory, and check that every worker can do the job.

        The blocks are divided only when an engine is opened, since workers may come and go.
        """
        worker_needs = _worker_needs(view, needs)

        def plan_worker(
            worker: RemoteWorker, share: slice = slice(None), more: int = 0
        ) -> MemoryPlan:
            own = replace(worker_needs, thread_bytes=worker_needs.thread_bytes + more)
            try:
                return make_plan(view.source, own, worker.resources, job, revisits, share)
            except BudgetError as refusal:
                if not worker.limit:
                    raise
                raise BudgetError(
                    f"The worker {worker.address} is limited to {format_size(worker.limit)}, "
                    f"which is too small to {job}. Start it with "
                    f"--memory-limit {math.ceil(limit_for(refusal.needed) / MB)}MB or more.",
                    refusal.needed,
                ) from None

        group, refusals = self._group(view), []
        try:
            plan = make_plan(
                view.source, _coordinator_needs(view, needs), self.resources, job, False
            )
        except BudgetError as refusal:
            refusals.append(refusal)
        for worker in group.refresh():
            try:
                plan_worker(worker)
            except BudgetError as refusal:
                refusals.append(refusal)
        if refusals:  # The budget that the message asks for must suit every process.
            raise max(refusals, key=lambda refusal: refusal.needed)
        group.checks.append(plan_worker)
        opener = functools.partial(self._open, view, needs, plan, plan_worker)
        return EngineFactory(opener, plan.spare_bytes)

    def allows(self, view: View, needs: Needs) -> bool:
        return fits(view.source, _coordinator_needs(view, needs), self.resources) and all(
            fits(view.source, _worker_needs(view, needs), worker.resources)
            for worker in self._group(view).refresh()
        )

    def cost(self, view: View, group: Needs, alone: Needs) -> float:
        group, alone = _coordinator_needs(view, group), _coordinator_needs(view, alone)
        return predicted_cost(view.source, group, alone, self.resources)

    def plan_beside(self, view: View, needs: Needs) -> EngineFactory:
        """Plan a job that borrows the workers' memory that another uses only during a pass."""
        opener = functools.partial(self._open, view, needs, LEAST_PLAN, lambda *_: LEAST_PLAN)
        return EngineFactory(opener)

    def _group(self, view: View) -> WorkerGroup:
        return self._groups.setdefault(view, WorkerGroup(self._connection, view, self._settings))

    def _open(self, view: View, needs: Needs, plan: MemoryPlan, planner: _Planner) -> ClusterEngine:
        """Divide the blocks among the present workers, and make an engine on them."""
        group, assignments = self._group(view), {}
        workers, reply_bytes = group.refresh(), _reply_bytes(view, needs)

        def threads_with(more: int) -> list[int]:
            return [planner(worker, slice(None), more).threads for worker in workers]

        speeds, more = threads_with(0), 0
        with suppress(BudgetError):
            if threads_with(needs.remote_thread_bytes) == speeds:
                more = needs.remote_thread_bytes
        for worker, blocks in zip(workers, divide(len(view.source.blocks), speeds), strict=True):
            if blocks:
                own = planner(worker, slice(blocks.start, blocks.stop), more)
                assignments[worker] = Assignment(blocks, own, reply_bytes)
        return ClusterEngine(
            group, assignments, plan, self.resources.scratch, reply_bytes, more > 0
        )


def _coordinator_needs(view: View, needs: Needs) -> Needs:
    """Add the requests and replies in transit, and take out the row state, which workers keep."""
    reply = max(_reply_bytes(view, needs), needs.thread_bytes)
    transit = 2 * _request_vectors(needs) * 8 * (view.dimension + 1) + 2 * reply
    return replace(needs, fixed_bytes=needs.fixed_bytes + transit, row_vectors=0)


def _worker_needs(view: View, needs: Needs) -> Needs:
    """Return a worker's needs: its visits, its row state, and its requests and replies."""
    vector, gathers = 8 * (view.dimension + 1), needs.working_row_bytes is not None
    reply = max(_reply_bytes(view, needs), needs.thread_bytes)
    vectors = _request_vectors(needs) * (_REQUEST_COPIES * vector + view.prepared_bytes)
    of_thread = needs.thread_bytes + gathers * _picked_block_bytes(view, needs)
    adding = 2 * needs.thread_bytes  # another worker's totals, packed and unpacked
    return Needs(
        vectors + 3 * reply + adding + view.held_bytes * _SPEC_COPIES,
        of_thread,
        needs.row_vectors,
        visit_row_bytes=needs.visit_row_bytes,
        kept_row_bytes=needs.kept_row_bytes,
        problems=needs.problems,
    )


def _request_vectors(needs: Needs) -> int:
    return needs.problems * needs.weight_vectors


def _reply_bytes(view: View, needs: Needs) -> int:
    return max(_picked_block_bytes(view, needs), _REPLY_BYTES)


def _picked_block_bytes(view: View, needs: Needs) -> int:
    """Return the size of the largest block as picked rows, with all their row state."""
    size = view.source.layout.bytes_for
    row_bytes = picked_row_bytes(needs.problems * needs.row_vectors)
    return max(size(b.rows, b.entries) + row_bytes * b.rows for b in view.source.blocks)


def divide(blocks: int, speeds: Sequence[int]) -> list[range]:
    """Return a range of consecutive blocks for each worker, in proportion to its speed."""
    edges = [blocks * done // sum(speeds) for done in accumulate(speeds, initial=0)]
    return list(map(range, edges, edges[1:]))
