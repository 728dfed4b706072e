"""The engine that visits every block in this process, on dask's threaded scheduler."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from streamsvm.engine.driver import Engine
from streamsvm.engine.operations import Reduce, Result, Sweep, Totals
from streamsvm.engine.plan import Plan
from streamsvm.engine.pool import Runner
from streamsvm.engine.shard import Gathering, Shard
from streamsvm.engine.view import View
from streamsvm.engine.working_set import Haul, Slot
from streamsvm.system.arrays import Array


class ThreadedEngine(Engine):
    def __init__(
        self,
        view: View,
        plan: Plan,
        scratch: Path,
        runner: Runner | None = None,
    ) -> None:
        """`runner` takes the place of the engine's own threads for stored blocks."""
        super().__init__(view, plan, scratch)
        self._shard = Shard(view, plan, scratch, range(len(view.source.blocks)), self._pool)
        self._run = runner or self._pool.run
        self.row_state, self.threads = self._shard.row_state, plan.threads

    @property
    def bytes_read(self) -> int:
        return self._shard.bytes_read

    def _open(self, stack: ExitStack) -> None:
        stack.callback(self._shard.close)

    def _reduce(
        self, operation: Reduce, blocks: Sequence[int], slots: Mapping[int, Slot]
    ) -> Totals:
        gather = operation.gather
        gathering = Gathering(gather.vectors, slots, self.working_set.fill) if gather else None
        return self._shard.reduction(operation, blocks, gathering).advance(self._run).totals()

    def _sweep(self, operation: Sweep[Result], blocks: Sequence[int]) -> Result:
        ends: list[Result] = []
        self._run(operation.name, [lambda: ends.append(self._shard.sweep(operation, blocks))])
        return ends.pop()

    def _fetch(self, index: int, picks: Array, vectors: tuple[str, ...]) -> Haul:
        return self._shard.fetch(index, picks, vectors)
