"""A run as a series of loops. A new one begins when the solver, or the workers, change."""

import gc
import logging
from collections.abc import Sequence
from dataclasses import replace

from streamsvm.engine.sites import Losses
from streamsvm.errors import ClusterError, Interrupted, WorkersLost
from streamsvm.resources import release_freed_memory
from streamsvm.training.loop import Loop, Run, StopReason, WorkersJoined
from streamsvm.training.record import Record
from streamsvm.training.resuming import Start
from streamsvm.training.signals import DeferredSignals
from streamsvm.training.stages import Stage

logger = logging.getLogger(__name__)

Ending = tuple[Record, StopReason, Stage]


def run_through(run: Run, stages: Sequence[Stage], start: Start) -> Ending:
    """Train until there is a reason to stop. A run that can go on is left in its checkpoint."""
    if start.stage == 0 and (why := stages[0].reason):
        logger.info("Training with %s, because %s.", stages[0].name, why)
    with DeferredSignals() as signals:
        try:
            return _loops(run, stages, start, signals)
        except ClusterError as error:
            stands = run.files.what_stands()
            if signals.received:  # The cluster has had the signal too.
                raise Interrupted(signals.received, stands) from None
            raise ClusterError(f"{error} {stands[0].upper()}{stands[1:]}.") from None


def _loops(run: Run, stages: Sequence[Stage], start: Start, signals: DeferredSignals) -> Ending:
    losses, saved, is_retry = Losses(), None, False

    def checkpointed(loop: Loop) -> Start:
        """The work since then is lost, but its passes and seconds have been spent."""
        again = start if loop.saved is saved else run.files.last_saved(stages)
        return replace(again, record=loop.with_costs(again.record), reached=start.reached)

    while True:
        stage, *later = stages[start.stage :]
        loop = Loop(run, stage, start, bool(later), saved)
        try:
            record, reason = loop.run(signals, saves_at_once=is_retry)
        except WorkersJoined:
            start, is_retry = checkpointed(loop), False
        except WorkersLost as loss:
            if signals.received:
                raise
            losses.survive(loss, has_advanced=loop.saved is not saved)
            reached = loop.latest.with_best_of(start.reached)
            start, is_retry = replace(checkpointed(loop), reached=reached), True
        else:
            if reason is not None:
                return record, reason, stage
            logger.info(
                "Changing to %s, because %s has slowed at a gap of %.2e.",
                *(later[0].name, stage.name, record.gap),
            )
            record = record.with_best_of(start.reached).with_fresh_patience()
            start, is_retry = Start(record, record.w, stage=start.stage + 1), False
        saved = loop.saved
        del loop
        if is_retry:
            gc.collect()  # Cycles through a traceback may hold the old working set.
        release_freed_memory()
