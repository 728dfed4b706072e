"""The one loop: step, keep the best, stop on the gap or a limit, and save on the way."""

import logging
import time
from dataclasses import dataclass, replace
from typing import Any, Literal

from streamsvm.arrays import Vector
from streamsvm.engine.driver import Engine
from streamsvm.errors import Interrupted
from streamsvm.events import Listener, Saved, Stepped
from streamsvm.problem.binary import Problem
from streamsvm.settings import Limits
from streamsvm.solvers.solver import Candidate, Job
from streamsvm.training.record import Record, named_metrics
from streamsvm.training.resuming import RunFiles, Start
from streamsvm.training.signals import DeferredSignals
from streamsvm.training.stages import Stage
from streamsvm.training.validation import Validation

logger = logging.getLogger(__name__)

StopReason = Literal["converged", "max_passes", "max_time", "stalled"]


class WorkersJoined(Exception):
    """A checkpoint has just been saved, from which more workers can go on."""


@dataclass(frozen=True)
class Run:
    """What stays the same from stage to stage."""

    problem: Problem
    limits: Limits
    files: RunFiles
    validation: Validation | None
    listener: Listener


class Loop:
    """One solver on one engine."""

    def __init__(
        self, run: Run, stage: Stage, start: Start, has_successor: bool, saved: Saved | None
    ) -> None:
        self._run, self._stage, self._start = run, stage, start
        self._has_successor, self.saved = has_successor, saved
        self.latest = start.record
        self._engine = stage.blueprint.open()
        self._began, self._validation_passes = time.monotonic(), 0

    def run(
        self, signals: DeferredSignals, saves_at_once: bool
    ) -> tuple[Record, StopReason | None]:
        """The reason is None when the next stage should take over."""
        solver, start = self._stage.solver, self._start
        limits, files = self._run.limits, self._run.files
        with self._engine as engine:
            if engine.workers:
                logger.info("Passes run on %s.", _describe(engine))
            job, record = Job(self._run.problem, engine.extent, limits.tol), start.record
            state = files.restore(start, solver, engine)
            if state is None:
                if start.is_warm and start.weights is not None:
                    self.latest = record = record.improved(self._evaluate(start.weights))
                state = engine.run(solver.init(job, start.weights))
            is_evaluated = start.checkpoint is None
            self._due = time.monotonic() + (0 if saves_at_once else limits.checkpoint_every)
            while not (reason := self._reason_to_stop(record, is_evaluated)):
                if self._has_successor and self._stage.gives_way(record):
                    return record, None
                step = engine.run(solver.step(job, state))
                state, candidate = step.state, step.candidate
                self.latest = record = self._accounted(record.after(step), bool(candidate))
                is_evaluated = bool(candidate and (candidate.w == solver.weights(state)).all())
                del step, candidate
                self._between_steps(record, state, signals)
            return self._finish(record, state, reason, is_evaluated)

    def with_costs(self, record: Record) -> Record:
        """With the passes and seconds since the run began."""
        before = self._start.record
        passes = before.passes + self._engine.passes + self._validation_passes
        seconds = before.seconds + time.monotonic() - self._began
        return replace(record, passes=passes, seconds=seconds)

    def _between_steps(self, record: Record, state: Any, signals: DeferredSignals) -> None:
        goes_on = record.gap > self._run.limits.tol
        if is_due := goes_on and time.monotonic() >= self._due:
            self._save(record, state)
        self._tell(record)
        if goes_on and signals.received:
            if not is_due:
                self._save(record, state)
            raise Interrupted(signals.received, self._run.files.how_to_continue())
        if is_due and self._engine.has_new_workers():
            raise WorkersJoined

    def _save(self, record: Record, state: Any) -> None:
        if self._run.files.save(record, self._stage, state, self._engine, None):
            self.saved = Saved(record.iterations, time.time())
        self._due = time.monotonic() + self._run.limits.checkpoint_every

    def _reason_to_stop(self, record: Record, is_evaluated: bool) -> StopReason | None:
        limits = self._run.limits
        if record.gap <= limits.tol:
            return "converged"
        if record.iterations == 0 and record.passes == 0:  # Any limit allows one step.
            return None
        closing_pass = 0 if is_evaluated else 1
        most = limits.max_passes
        if record.is_spent if most is None else record.passes + closing_pass >= most:
            return "max_passes"
        if limits.max_time is not None and record.seconds >= limits.max_time:
            return "max_time"
        return "stalled" if self._stage.has_stalled(record) and not self._has_successor else None

    def _finish(
        self, record: Record, state: Any, reason: StopReason, is_evaluated: bool
    ) -> tuple[Record, StopReason]:
        last = None
        if reason != "converged" and not is_evaluated:
            last = self._evaluate(self._stage.solver.weights(state))
        best = record.improved(last).with_best_of(self._start.reached)
        best = self._accounted(best, is_noted=True)
        # The checkpoint has only what an unbroken run would have seen by its step.
        record = replace(record, passes=best.passes, seconds=best.seconds)
        if best.gap <= self._run.limits.tol:
            record, reason = best, "converged"
        if reason != "converged" or self._run.files.keeps_checkpoint:
            self._run.files.save(record, self._stage, state, self._engine, reason)
        if last is not None:
            self._tell(best)
        return best, reason

    def _evaluate(self, w: Vector) -> Candidate:
        return Candidate(w, self._engine.run(self._run.problem.objective(w)))

    def _accounted(self, record: Record, is_noted: bool) -> Record:
        """With its costs, and perhaps a new entry of the history."""
        validation = self._run.validation
        if is_noted and validation and record.metrics is None:
            record = replace(record, metrics=validation.measure(record.w))
            self._validation_passes += validation.passes
        record = self.with_costs(record)
        return record.noted() if is_noted else record

    def _tell(self, record: Record) -> None:
        self._run.listener(
            Stepped(
                record.iterations,
                record.passes,
                record.seconds,
                self._engine.bytes_read / (time.monotonic() - self._began),
                record.objective,
                record.lower_bound,
                record.gap,
                self._run.limits.tol,
                named_metrics(record.metrics),
                self._stage.name,
                self._engine.working_set.size,
                self._engine.workers,
                self.saved,
            )
        )


def _describe(engine: Engine) -> str:
    workers, threads = engine.workers, engine.threads
    return (
        f"{workers} worker{'s' * (workers > 1)}, with {threads} thread{'s' * (threads > 1)} in all"
    )
