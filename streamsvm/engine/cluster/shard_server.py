"""These functions and `ShardServer` run on a worker, and answer the coordinator's requests."""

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
    """Open a view of the store, and keep it in an actor of its own.

    The view outlives the engines on it, so that its blocks are checked and measured only once.
    """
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
    """An assignment gives a worker its blocks and its memory plan."""

    blocks: range
    plan: MemoryPlan
    reply_bytes: int  # the most bytes of rows or of row state that are sent at once


class Report(NamedTuple):
    """A shard sends this with every reply, to keep the coordinator's counts up to date."""

    bytes_read: int
    changes: dict[str, int]  # how often each vector of row state has changed


def open_shard(view_key: str, assignment: Assignment, actor: Actor) -> None:
    """Put a `ShardServer` in `actor`, on the view that the actor of `view_key` holds."""
    if view_key not in actors:
        raise WorkersLost("it no longer has the store open.")
    view, scratch = actors[view_key].content
    actor.stack.callback(release_freed_memory)
    pool = actor.stack.enter_context(Pool(assignment.plan.threads, actor.closing))
    actor.content = server = ShardServer(view, scratch, assignment, pool)
    actor.stack.callback(server.shard.close)
    actor.report = server.report


class ShardServer:
    """This holds a worker's shard, and any gather that is in progress on it."""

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
        """Begin a reduce that gathers rows, and return the first of them as `proceed` does.

        The rows may be more than this worker can hold, so they are sent in several replies.
        """

        def deliver(slot: Slot, picked: PickedRows) -> None:
            self._outbox.append((slot, picked.packed(self._layout)))

        assert operation.gather is not None
        gathering = Gathering(operation.gather.vectors, slots, deliver)
        self._reduction = self.shard.reduction(operation, slots, gathering)
        return self.proceed()

    def proceed(self) -> tuple[list[tuple[Slot, PickedRows]], bool]:
        """Go on with the gather. Return its next rows, and whether they are the last."""

        def is_full() -> bool:
            return sum(self._size(picked) for _, picked in self._outbox.copy()) >= self._reply_bytes

        assert self._reduction is not None
        self._reduction.advance(self._pool.run, is_full)
        sent, room = list[tuple[Slot, PickedRows]](), self._reply_bytes
        while self._outbox and ((room := room - self._size(self._outbox[0][1])) >= 0 or not sent):
            sent.append(self._outbox.popleft())
        return sent, self._reduction.is_done and not self._outbox

    def totals(self) -> Totals:
        """End a gather whose rows have all been sent, and return its totals."""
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
        of_sets = sum(array.nbytes for array in picked.label_sets or ())
        return self._layout.bytes_for(count, picked.rows.entries()) + count * row_bytes + of_sets


def picked_row_bytes(vectors: int) -> int:
    """Return the bytes of a row's place, number, label, fold, row weight and row state."""
    return 28 + 8 * vectors
