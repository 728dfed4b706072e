"""How a job's blocks and memory are divided among the driver and the workers."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

from streamsvm.engine.backend import EngineFactory
from streamsvm.engine.cluster.crew import Crew, Member, Terms, limit_for
from streamsvm.engine.cluster.engine import ClusterEngine
from streamsvm.engine.cluster.link import Link
from streamsvm.engine.cluster.station import Assignment, haul_row_bytes
from streamsvm.engine.operations import Needs
from streamsvm.engine.plan import LEAST_PLAN, Plan, fits, make_plan
from streamsvm.engine.view import View
from streamsvm.reporting.errors import BudgetError
from streamsvm.system.resources import MB, Resources, format_size

# The weight vectors of a request are held packed and unpacked, while dask may still hold the last
# request. A reply is no larger than a thread's accumulators, or a request.
_REQUEST_COPIES = 4
_REPLY_BYTES = 16 * MB  # of gathered rows or row state, unless a single block has more

_COPIES_OF_A_SPEC = 3  # as it is sent, unpacked and used

_Planner = Callable[[Member, slice], Plan]


class Cluster:
    can_lose_workers = True

    def __init__(self, link: Link, resources: Resources, terms: Terms) -> None:
        self.resources, self._link, self._terms = resources, link, terms
        self._crews: dict[View, Crew] = {}

    def close(self) -> None:
        for crew in self._crews.values():
            crew.close()

    def plan(self, view: View, needs: Needs, job: str, revisits: bool = True) -> EngineFactory:
        of_worker = _of_worker(view, needs)

        def plan_worker(member: Member, share: slice = slice(None)) -> Plan:
            try:
                return make_plan(view.source, of_worker, member.resources, job, revisits, share)
            except BudgetError as refusal:
                if not member.limit:
                    raise
                raise BudgetError(
                    f"The worker {member.post.worker} is limited to {format_size(member.limit)}, "
                    f"which is too small to {job}. Start it with "
                    f"--memory-limit {math.ceil(limit_for(refusal.needed) / MB)}MB or more.",
                    refusal.needed,
                ) from None

        crew, refusals = self._crew(view), []
        try:
            plan = make_plan(view.source, _of_driver(view, needs), self.resources, job, False)
        except BudgetError as refusal:
            refusals.append(refusal)
        for member in crew.muster():
            try:
                plan_worker(member)
            except BudgetError as refusal:
                refusals.append(refusal)
        if refusals:  # The budget that the message asks for must do for every process.
            raise max(refusals, key=lambda refusal: refusal.needed)
        crew.tests.append(plan_worker)
        opener = functools.partial(self._open, view, needs, plan, plan_worker)
        return EngineFactory(opener, plan.spare_bytes)

    def allows(self, view: View, needs: Needs) -> bool:
        return fits(view.source, _of_driver(view, needs), self.resources) and all(
            fits(view.source, _of_worker(view, needs), member.resources)
            for member in self._crew(view).muster()
        )

    def plan_beside(self, view: View, needs: Needs) -> EngineFactory:
        """The workers lend it what the other job uses only during a pass."""
        opener = functools.partial(self._open, view, needs, LEAST_PLAN, lambda *_: LEAST_PLAN)
        return EngineFactory(opener)

    def _crew(self, view: View) -> Crew:
        return self._crews.setdefault(view, Crew(self._link, view, self._terms))

    def _open(self, view: View, needs: Needs, plan: Plan, planner: _Planner) -> ClusterEngine:
        crew, assignments = self._crew(view), {}
        members, reply_bytes = crew.muster(), _reply_bytes(view, needs)
        speeds = [planner(member, slice(None)).threads for member in members]
        for member, blocks in zip(members, divide(len(view.source.blocks), speeds), strict=True):
            if blocks:
                own = planner(member, slice(blocks.start, blocks.stop))
                assignments[member] = Assignment(blocks, own, reply_bytes)
        return ClusterEngine(crew, assignments, plan, self.resources.scratch, reply_bytes)


def _of_driver(view: View, needs: Needs) -> Needs:
    reply = max(_reply_bytes(view, needs), needs.thread_bytes)
    transit = 2 * _request_vectors(needs) * 8 * (view.dimension + 1) + 2 * reply
    return replace(needs, fixed_bytes=needs.fixed_bytes + transit, row_vectors=0)


def _of_worker(view: View, needs: Needs) -> Needs:
    vector, gathers = 8 * (view.dimension + 1), needs.working_row_bytes is not None
    reply = max(_reply_bytes(view, needs), needs.thread_bytes)
    vectors = _request_vectors(needs) * (_REQUEST_COPIES * vector + view.prepared_bytes)
    of_thread = needs.thread_bytes + gathers * _haul_bytes(view, needs)
    return Needs(
        vectors + 3 * reply + view.held_bytes * _COPIES_OF_A_SPEC,
        of_thread,
        needs.row_vectors,
        visit_row_bytes=needs.visit_row_bytes,
        problems=needs.problems,
    )


def _request_vectors(needs: Needs) -> int:
    return needs.problems * needs.weight_vectors


def _reply_bytes(view: View, needs: Needs) -> int:
    return max(_haul_bytes(view, needs), _REPLY_BYTES)


def _haul_bytes(view: View, needs: Needs) -> int:
    size = view.source.layout.bytes_for
    row_bytes = haul_row_bytes(needs.problems * needs.row_vectors)
    return max(size(b.rows, b.entries) + row_bytes * b.rows for b in view.source.blocks)


def divide(blocks: int, speeds: Sequence[int]) -> list[range]:
    """Consecutive blocks for each worker, in proportion to its speed."""
    edges = [blocks * done // sum(speeds) for done in accumulate(speeds, initial=0)]
    return list(map(range, edges, edges[1:]))
