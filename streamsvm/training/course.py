"""A run as a series of loops. A new one begins with the next cohort, or when workers change."""

import gc
import logging
import math
from dataclasses import replace

from streamsvm.allocator import release_freed_memory
from streamsvm.engine.sites import Losses
from streamsvm.errors import ClusterError, Interrupted, WorkersLost
from streamsvm.training.loop import Loop, Run, StopReason, WorkersJoined
from streamsvm.training.resuming import Start
from streamsvm.training.signals import DeferredSignals
from streamsvm.training.standing import Cohort, Standing

logger = logging.getLogger(__name__)


def run_through(run: Run, start: Start) -> tuple[Standing, StopReason]:
    """Train until there is a reason to stop. A run that can go on is left in its checkpoint."""
    first, count = run.stages[0], len(run.problems)
    if first.reason and not any(member.stage for member in start.standing.members):
        logger.info("Training with %s, because %s.", first.name, first.reason)
    if first.seats < count:
        logger.info("Of the %d problems, up to %d share passes at a time.", count, first.seats)
    with DeferredSignals() as signals:
        try:
            ending = _loops(run, start, signals)
        except ClusterError as error:
            stands = run.files.what_stands()
            if signals.received:  # The cluster has had the signal too.
                raise Interrupted(signals.received, stands) from None
            raise ClusterError(f"{error} {stands[0].upper()}{stands[1:]}.") from None
        if signals.received and not run.is_last:
            raise Interrupted(signals.received, run.files.what_stands())
        return ending


def _loops(run: Run, start: Start, signals: DeferredSignals) -> tuple[Standing, StopReason]:
    losses, is_retry = Losses(), False
    while True:
        release_freed_memory()
        run, start = _on_fine_enough_rows(run, start)
        saved, cohort = run.files.saved, start.cohort or _next_cohort(run, start.standing)
        loop = Loop(run, cohort, start.standing)
        try:
            reason = loop.run(start.checkpoint, signals, saves_at_once=is_retry)
        except (WorkersJoined, WorkersLost) as change:
            has_saved, is_retry = run.files.saved is not saved, isinstance(change, WorkersLost)
            if isinstance(change, WorkersLost):
                if signals.received:
                    raise
                losses.survive(change, has_advanced=has_saved)
            start = run.files.last_saved(run.stages, start.standing) if has_saved else start
            start = start._replace(standing=_set_back(loop, start.standing, is_retry))
        else:
            if reason is not None:
                return loop.standing, reason
            start, is_retry = Start(loop.standing), False
            _note_changes(run, cohort, loop.standing)
        del loop
        if is_retry:
            gc.collect()  # Cycles through a traceback may hold the old working set.


def _on_fine_enough_rows(run: Run, start: Start) -> tuple[Run, Start]:
    """Change from float32 rows to their decimals, for good, once any problem needs that."""
    standing = start.standing
    if not start.cohort and run.is_too_coarse(standing, range(len(run.problems))):
        standing = replace(standing, needs_decimals=True)
    if standing.needs_decimals and (rounding := run.stages[0].rounding) and rounding.is_coarse:
        logger.info("Reading the values as their decimals, since float32 is too coarse here.")
        run = run.with_decimals()
    return run, start._replace(standing=standing)


def _next_cohort(run: Run, standing: Standing) -> Cohort:
    """Those at the earliest stage, in even groups. A run with none left still has to be closed."""
    members = standing.members
    waiting = [k for k, member in enumerate(members) if not run.verdict(member)] or [0]
    stage = min(members[place].stage for place in waiting)
    places = [place for place in waiting if members[place].stage == stage]
    seats = math.ceil(len(places) / math.ceil(len(places) / run.stages[stage].seats))
    return Cohort(stage, places[:seats], seats)


def _set_back(loop: Loop, earlier: Standing, has_lost_work: bool) -> Standing:
    """The passes and seconds since then have been spent, and the best models still count."""
    pairs = zip(earlier.members, loop.standing.members, strict=True)
    members = (
        replace(old, reached=new.best if has_lost_work else new.reached) for old, new in pairs
    )
    return loop.with_costs(replace(earlier, members=tuple(members)))


def _note_changes(run: Run, cohort: Cohort, standing: Standing) -> None:
    members = (standing.members[place] for place in cohort.places)
    if gaps := [member.record.gap for member in members if member.stage > cohort.stage]:
        slow, following = run.stages[cohort.stage : cohort.stage + 2]
        which = f" for {len(gaps)} of {len(run.problems)} problems" * (len(run.problems) > 1)
        logger.info(
            "Changing to %s%s, because %s has %s at a gap of %.2e.",
            *(following.name, which, slow.name, slow.ending, max(gaps)),
        )
