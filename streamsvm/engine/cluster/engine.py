"""The cluster engine sends operations to the workers that hold the blocks and their row state."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Future

from streamsvm.engine.cluster.actors import Actor, Reply, pack
from streamsvm.engine.cluster.connection import ActorHandle, Connection, answer
from streamsvm.engine.cluster.shard_server import Assignment, Report, ShardServer, open_shard
from streamsvm.engine.cluster.workers import RemoteWorker, WorkerGroup
from streamsvm.engine.coordinator import Engine
from streamsvm.engine.memory import MemoryPlan
from streamsvm.engine.operations import Reduce, Result, Sweep, Totals
from streamsvm.engine.paged import LongVector
from streamsvm.engine.source import block_starts
from streamsvm.engine.visits import add_up
from streamsvm.engine.working_set import PickedRows, Slot
from streamsvm.system.arrays import Array, Vector


class ClusterEngine(Engine):
    """This engine has a shard on each of a fixed set of workers."""

    def __init__(
        self,
        group: WorkerGroup,
        assignments: Mapping[RemoteWorker, Assignment],
        plan: MemoryPlan,
        scratch: Path,
        reply_bytes: int,
        has_remote_room: bool,
    ) -> None:
        super().__init__(group.view, plan, scratch)
        self._group, self._known_workers = group, set(group.workers)
        self._shards = RemoteShards(group.connection, assignments)
        self.workers = len(assignments)
        self.threads = sum(each.plan.threads for each in assignments.values())
        self.extent = replace(self.extent, remote_threads=self.threads * has_remote_room)
        self.row_state = RemoteVectors(self._shards, block_starts(group.view.source), reply_bytes)

    @property
    def bytes_read(self) -> int:
        return sum(report.bytes_read for report in self._shards.reports)

    def has_new_workers(self) -> bool:
        has_blocks_to_spare = self.workers < self.extent.blocks
        return has_blocks_to_spare and set(self._group.refresh()) > self._known_workers

    def _open(self, stack: ExitStack) -> None:
        self._shards.open(stack)

    def _reduce(
        self, operation: Reduce, blocks: Sequence[int], slots: Mapping[int, Slot]
    ) -> Totals:
        shards = self._shards
        actors = [actor for actor, own in shards.blocks.items() if any(i in own for i in blocks)]
        if operation.gather:
            self._gather(operation, slots, actors)
            tasks = shards.ask(actors, f"{operation.name} sums", ShardServer.totals)
        else:
            tasks = shards.ask(actors, operation.name, ShardServer.reduce, operation, blocks)
        return shards.total(tasks)

    def _gather(
        self, operation: Reduce, slots: Mapping[int, Slot], actors: list[ActorHandle]
    ) -> None:
        """Fill the working set from the workers, one reply of limited size at a time."""
        shards = self._shards
        tasks = shards.ask(actors, operation.name, ShardServer.gather, operation, slots)
        while tasks:
            actor = shards.first_done(tasks)
            batch, is_last = shards.answer(tasks.pop(actor))
            if not is_last:
                tasks |= shards.ask([actor], operation.name, ShardServer.proceed)
            while batch:
                self.working_set.fill(*batch.pop())

    def _sweep(self, operation: Sweep[Result], blocks: Sequence[int]) -> Result:
        return self._shards.relay(operation, blocks)

    def _fetch(self, index: int, picks: Array, vectors: tuple[str, ...]) -> PickedRows:
        actor = self._shards.owner(index)
        return self._shards.call(actor, "restore rows", ShardServer.fetch, index, picks, vectors)


class RemoteShards:
    """This sends requests to the shards of one engine. Losing any of their workers ends it."""

    def __init__(
        self, connection: Connection, assignments: Mapping[RemoteWorker, Assignment]
    ) -> None:
        self._connection, self._assignments = connection, assignments
        self.blocks: dict[ActorHandle, range] = {}

    def open(self, stack: ExitStack) -> None:
        """Open a shard on each worker, and leave their cleanup on `stack`."""
        requests = {}
        for worker, assignment in self._assignments.items():
            actor = stack.enter_context(closing(ActorHandle(self._connection, worker.address)))
            self.blocks[actor] = assignment.blocks
            requests[actor] = pack(functools.partial(open_shard, worker.actor.key, assignment))
        for task in [actor.ask("take blocks", request) for actor, request in requests.items()]:
            self.answer(task)

    @property
    def reports(self) -> list[Report]:
        """The latest report of each shard."""
        return [actor.report for actor in self.blocks if actor.report]

    def owner(self, block: int) -> ActorHandle:
        return next(actor for actor, own in self.blocks.items() if block in own)

    def ask(
        self, actors: Sequence[ActorHandle], name: str, method: Callable[..., Any], *arguments: Any
    ) -> dict[ActorHandle, Future]:
        """Start a method of `ShardServer` on some workers. The dashboard shows it as `name`."""
        request = self._request(actors, method, arguments)
        return {actor: actor.ask(name, request) for actor in actors}

    def first_done(self, tasks: Mapping[ActorHandle, Future]) -> ActorHandle:
        return self._connection.first_done(tasks, [actor.address for actor in self.blocks])

    def answer(self, task: Future) -> Any:
        return answer(self._connection, task, self.blocks)

    def call(
        self, actor: ActorHandle, name: str, method: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Run a method of `ShardServer` on one worker, and wait for its result."""
        result: Result = self.answer(self.ask([actor], name, method, *arguments)[actor])
        return result

    def total(self, tasks: Mapping[ActorHandle, Future]) -> Totals:
        """Add up the workers' totals in a fixed order, whichever of them finishes first.

        The workers add them in pairs, as a binary tree, until only two are left to send here.
        """
        level = list(tasks.items())
        while len(level) > 2:
            pairs, odd = zip(level[::2], level[1::2], strict=False), level[len(level) // 2 * 2 :]
            level = [
                (actor, actor.ask("add sums", pack(_add_totals), ours, theirs))
                for (actor, ours), (_, theirs) in pairs
            ] + odd
        totals = Totals()
        for _, task in level:
            add_up(totals, self.answer(task))
        return totals

    def relay(self, operation: Sweep[Result], blocks: Sequence[int]) -> Result:
        """Run a sweep, whose carry goes straight from the owner of each block to the next."""
        if not blocks:
            return operation.carry
        bare = replace(operation, carry=None)  # type: ignore[arg-type]
        task = self._connection.share(Reply(pack(operation.carry)), [self.owner(blocks[0]).address])
        for actor, run in itertools.groupby(blocks, self.owner):
            request = self._request([actor], ShardServer.sweep, (bare, list(run)))
            task = actor.ask(operation.name, request, task)
        result: Result = self.answer(task)
        return result

    def _request(
        self, actors: Sequence[ActorHandle], method: Callable[..., Any], arguments: Sequence[Any]
    ) -> Any:
        request = pack(functools.partial(_call_server, method, arguments))
        return self._connection.share(request, [actor.address for actor in actors])


def _call_server(
    method: Callable[..., Any], arguments: Sequence[Any], actor: Actor, *carry: Any
) -> Any:
    return method(actor.content, *arguments, *carry)


def _add_totals(_: Actor, ours: Totals, theirs: Totals) -> Totals:
    add_up(ours, theirs)
    return ours


class RemoteVectors:
    """This is the workers' row state, as the coordinator sees it for scatters and checkpoints."""

    def __init__(self, shards: RemoteShards, block_starts: Sequence[int], reply_bytes: int) -> None:
        self.shards, self.starts = shards, block_starts
        self.window = reply_bytes // 16  # Each value takes 8 bytes, and may travel with its index.
        self._vectors: dict[str, _RemoteVector] = {}

    @property
    def vectors(self) -> dict[str, "_RemoteVector"]:
        reports = self.shards.reports
        for name in {name for report in reports for name in report.changes}:
            self[name].changes = sum(report.changes.get(name, 0) for report in reports)
        return dict(sorted(self._vectors.items()))

    def __getitem__(self, name: str) -> "_RemoteVector":
        return self._vectors.setdefault(name, _RemoteVector(self, name))


class _RemoteVector(LongVector):
    def __init__(self, owner: RemoteVectors, name: str) -> None:
        super().__init__(owner.starts[-1])
        self._shards, self._starts, self._window = owner.shards, owner.starts, owner.window
        self._name = name

    def read(self, start: int, stop: int) -> Vector:
        return np.concatenate(list(self._read(start, stop)))

    def windows(self) -> Iterator[Vector]:
        return self._read(0, self.length)

    def blanks(self) -> Iterator[Vector]:
        for actor, start, stop in self._pieces(0, self.length):
            yield (values := np.zeros(stop - start))
            self._shards.call(
                actor, "restore row state", ShardServer.assign, self._name, start, values
            )

    def put(self, places: Array, values: Vector) -> None:
        for actor, first, end in self._spans():
            own = np.flatnonzero((first <= places) & (places < end))
            for start in range(0, len(own), self._window):
                some = own[start : start + self._window]
                changes = places[some] - first, values[some]
                self._shards.call(actor, "write back", ShardServer.put, self._name, *changes)

    def _read(self, start: int, stop: int) -> Iterator[Vector]:
        for actor, *piece in self._pieces(start, stop):
            yield self._shards.call(actor, "read row state", ShardServer.read, self._name, *piece)

    def _spans(self) -> Iterator[tuple[ActorHandle, int, int]]:
        """Yield each shard's actor, with the start and the end of its rows."""
        for actor, blocks in self._shards.blocks.items():
            yield actor, self._starts[blocks.start], self._starts[blocks.stop]

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[ActorHandle, int, int]]:
        """Cut a range of rows into pieces to send, each counted from its shard's first row."""
        for actor, first, end in self._spans():
            low, high = max(start, first) - first, min(stop, end) - first
            for begin in range(low, high, self._window):
                yield actor, begin, min(begin + self._window, high)
