"""A worker's side of the engine: its shard, and the reduce that is under way on it."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from distributed import get_worker

from streamsvm.engine.cluster.actors import Actor, actors
from streamsvm.engine.memory import MemoryPlan
from streamsvm.engine.operations import Reduce, Result, Sweep, Totals
from streamsvm.engine.shard import Gathering, Shard
from streamsvm.engine.view import View, ViewSpec, open_view
from streamsvm.engine.visits import Pool, Reduction
from streamsvm.engine.working_set import PickedRows, Slot
from streamsvm.reporting.errors import ClusterError, StreamSVMError, WorkersLost
from streamsvm.store.reading import Store
from streamsvm.system.allocator import release_freed_memory, reusing_freed_memory
from streamsvm.system.arrays import Array, Vector


def open_store(
    path: Path, fingerprint: str, spec: ViewSpec, scratch: Path | None, actor: Actor
) -> None:
    """A view outlives the engines on it, so that blocks are checked and measured once."""
    advice = "Every worker must see the store at that path, as on a shared file system."
    try:
        store = Store(path)
    except (StreamSVMError, OSError) as error:
        reason = str(error).removesuffix(" Check the path.").rstrip(".")
        raise ClusterError(f"cannot read the store ({reason}). {advice}") from None
    if store.manifest.fingerprint != fingerprint:
        raise ClusterError(f"{path} is another store there. {advice}")
    actor.stack.enter_context(reusing_freed_memory())
    scratch = scratch or Path(get_worker().local_directory)
    actor.content = actor.stack.enter_context(open_view(store, spec, scratch)), scratch


class Assignment(NamedTuple):
    blocks: range
    plan: MemoryPlan
    reply_bytes: int  # the most rows, or row state, that are sent at once


class Report(NamedTuple):
    bytes_read: int
    changes: dict[str, int]  # of each vector of row state


def open_shard(view_key: str, assignment: Assignment, actor: Actor) -> None:
    if view_key not in actors:
        raise WorkersLost("it no longer has the store open.")
    view, scratch = actors[view_key].content
    actor.stack.callback(release_freed_memory)
    pool = actor.stack.enter_context(Pool(assignment.plan.threads, actor.closing))
    actor.content = server = ShardServer(view, scratch, assignment, pool)
    actor.stack.callback(server.shard.close)
    actor.report = server.report


class ShardServer:
    def __init__(self, view: View, scratch: Path, assignment: Assignment, pool: Pool) -> None:
        blocks, plan, self._reply_bytes = assignment
        self.shard = Shard(view, plan, scratch, blocks, pool)
        self._layout, self._pool = view.source.layout, pool
        self._reduction: Reduction | None = None
        self._outbox: deque[tuple[Slot, PickedRows]] = deque()

    def report(self) -> Report:
        vectors = self.shard.row_state.vectors
        return Report(self.shard.bytes_read, {name: v.changes for name, v in vectors.items()})

    def reduce(self, operation: Reduce, blocks: Sequence[int]) -> Totals:
        return self.shard.reduction(operation, blocks, None).advance(self._pool.run).totals()

    def gather(
        self, operation: Reduce, slots: Mapping[int, Slot]
    ) -> tuple[list[tuple[Slot, PickedRows]], bool]:
        """Begin a reduce whose rows may be more than this worker can hold, and `proceed`."""

        def deliver(slot: Slot, picked: PickedRows) -> None:
            self._outbox.append((slot, picked.packed(self._layout)))

        assert operation.gather is not None
        gathering = Gathering(operation.gather.vectors, slots, deliver)
        self._reduction = self.shard.reduction(operation, slots, gathering)
        return self.proceed()

    def proceed(self) -> tuple[list[tuple[Slot, PickedRows]], bool]:
        """The next rows, and whether they are the last."""

        def is_full() -> bool:
            return sum(self._size(picked) for _, picked in self._outbox.copy()) >= self._reply_bytes

        assert self._reduction is not None
        self._reduction.advance(self._pool.run, is_full)
        sent, room = list[tuple[Slot, PickedRows]](), self._reply_bytes
        while self._outbox and ((room := room - self._size(self._outbox[0][1])) >= 0 or not sent):
            sent.append(self._outbox.popleft())
        return sent, self._reduction.is_done and not self._outbox

    def totals(self) -> Totals:
        reduction, self._reduction = self._reduction, None
        assert reduction is not None
        return reduction.totals()

    def sweep(self, operation: Sweep[Result], blocks: Sequence[int], carry: Result) -> Result:
        return self.shard.sweep(replace(operation, carry=carry), blocks)

    def fetch(self, index: int, picks: Array, vectors: tuple[str, ...]) -> PickedRows:
        return self.shard.fetch(index, picks, vectors).packed(self._layout)

    def read(self, name: str, start: int, stop: int) -> Vector:
        return self.shard.row_state[name].read(start, stop)

    def put(self, name: str, places: Array, values: Vector) -> None:
        self.shard.row_state[name].put(places, values)

    def assign(self, name: str, start: int, values: Vector) -> None:
        self.shard.row_state[name].view(start, start + len(values))[:] = values

    def _size(self, picked: PickedRows) -> int:
        count, row_bytes = len(picked.picks), picked_row_bytes(len(picked.vectors))
        return self._layout.bytes_for(count, picked.rows.entries()) + count * row_bytes


def picked_row_bytes(vectors: int) -> int:
    """Beside its features, a row travels with its place, number, label, fold, weight and state."""
    return 28 + 8 * vectors
