"""The engine whose stored blocks and row state are on a cluster's workers."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from streamsvm.engine.cluster.crew import Crew, Member
from streamsvm.engine.cluster.link import Post
from streamsvm.engine.cluster.row_state import RemoteVectors
from streamsvm.engine.cluster.station import Assignment, Station
from streamsvm.engine.cluster.stations import Stations
from streamsvm.engine.driver import Engine
from streamsvm.engine.operations import Reduce, Result, Sweep, Totals
from streamsvm.engine.plan import Plan
from streamsvm.engine.source import block_starts
from streamsvm.engine.visits import add_up
from streamsvm.engine.working_set import Haul, Slot
from streamsvm.system.arrays import Array


class ClusterEngine(Engine):
    def __init__(
        self,
        crew: Crew,
        assignments: Mapping[Member, Assignment],
        plan: Plan,
        scratch: Path,
        reply_bytes: int,
    ) -> None:
        super().__init__(crew.view, plan, scratch)
        self._crew, self._members = crew, set(crew.members)
        self._stations = Stations(crew.link, assignments)
        self.workers = len(assignments)
        self.threads = sum(each.plan.threads for each in assignments.values())
        self.row_state = RemoteVectors(self._stations, block_starts(crew.view.source), reply_bytes)

    @property
    def bytes_read(self) -> int:
        return sum(report.bytes_read for report in self._stations.reports)

    def has_new_workers(self) -> bool:
        return self.workers < self.extent.blocks and set(self._crew.muster()) > self._members

    def _open(self, stack: ExitStack) -> None:
        self._stations.open(stack)

    def _reduce(
        self, operation: Reduce, blocks: Sequence[int], slots: Mapping[int, Slot]
    ) -> Totals:
        stations = self._stations
        posts = [post for post, own in stations.blocks.items() if any(i in own for i in blocks)]
        if operation.gather:
            self._gather(operation, slots, posts)
            tasks = stations.ask(posts, f"{operation.name} sums", Station.totals)
        else:
            tasks = stations.ask(posts, operation.name, Station.reduce, operation, blocks)
        totals = Totals()
        for task in tasks.values():  # One at a time and in order, whoever ends first.
            add_up(totals, stations.answer(task))
        return totals

    def _gather(self, operation: Reduce, slots: Mapping[int, Slot], posts: list[Post]) -> None:
        stations = self._stations
        tasks = stations.ask(posts, operation.name, Station.gather, operation, slots)
        while tasks:
            post = stations.first_done(tasks)
            hauls, is_last = stations.answer(tasks.pop(post))
            if not is_last:
                tasks |= stations.ask([post], operation.name, Station.proceed)
            while hauls:
                self.working_set.fill(*hauls.pop())

    def _sweep(self, operation: Sweep[Result], blocks: Sequence[int]) -> Result:
        return self._stations.relay(operation, blocks)

    def _fetch(self, index: int, picks: Array, vectors: tuple[str, ...]) -> Haul:
        post = self._stations.owner(index)
        return self._stations.call(post, "restore rows", Station.fetch, index, picks, vectors)
