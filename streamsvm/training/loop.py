"""The one loop: step, keep the best, stop on the gap or a limit, and save on the way."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from streamsvm.arrays import Vector
from streamsvm.blocks.features import Features
from streamsvm.engine.source import BlockSource
from streamsvm.engine.threaded import ThreadedEngine
from streamsvm.errors import Interrupted
from streamsvm.events import Listener, Stepped
from streamsvm.problem.binary import Problem
from streamsvm.resources import release_freed_memory
from streamsvm.settings import Limits
from streamsvm.solvers.solver import Candidate, Job
from streamsvm.training.record import Record, named_metrics
from streamsvm.training.resuming import RunFiles, Start
from streamsvm.training.signals import DeferredSignals
from streamsvm.training.stages import Stage
from streamsvm.training.validation import Validation

logger = logging.getLogger(__name__)

StopReason = Literal["converged", "max_passes", "max_time", "stalled"]


@dataclass(frozen=True)
class Run:
    """What stays the same from stage to stage."""

    source: BlockSource
    features: Features[Any]
    problem: Problem
    limits: Limits
    files: RunFiles
    validation: Validation | None
    scratch: Path
    listener: Listener

    def through(self, stages: Sequence[Stage], start: Start) -> tuple[Record, StopReason, Stage]:
        """Train until there is a reason to stop. A run that can go on is left in its checkpoint."""
        stage, *later = stages[start.stage :]
        if stage.reason and start.stage == 0:
            logger.info("Training with %s, because %s.", stage.name, stage.reason)
        with DeferredSignals() as signals:
            while True:
                with ThreadedEngine(self.source, self.features, stage.plan, self.scratch) as engine:
                    record, reason = _Loop(self, stage, engine, start, bool(later)).run(signals)
                if reason is not None:
                    return record, reason, stage
                del engine
                release_freed_memory()
                slow, (stage, *later) = stage, later
                logger.info(
                    "Changing to %s, because %s has slowed at a gap of %.2e.",
                    *(stage.name, slow.name, record.gap),
                )
                start = Start(record.with_fresh_patience(), record.w)


class _Loop:
    def __init__(
        self, run: Run, stage: Stage, engine: ThreadedEngine, start: Start, has_successor: bool
    ) -> None:
        self._run, self._stage, self._engine, self._start = run, stage, engine, start
        self._has_successor = has_successor
        self._began, self._validation_passes = time.monotonic(), 0

    def run(self, signals: DeferredSignals) -> tuple[Record, StopReason | None]:
        """The reason is None when the next stage should take over."""
        solver, engine, start = self._stage.solver, self._engine, self._start
        limits, files = self._run.limits, self._run.files
        job, record = Job(self._run.problem, engine.extent, limits.tol), start.record
        state = files.restore(start, solver, engine)
        if state is None:
            if start.is_warm and start.weights is not None:
                record = record.improved(self._evaluate(start.weights))
            state = engine.run(solver.init(job, start.weights))
        is_evaluated, saved_at = start.checkpoint is None, time.monotonic()
        while not (reason := self._reason_to_stop(record, is_evaluated)):
            if self._has_successor and self._stage.gives_way(record):
                return record, None
            step = engine.run(solver.step(job, state))
            state, record = step.state, self._accounted(record.after(step), bool(step.candidate))
            is_evaluated = bool(
                step.candidate and (step.candidate.w == solver.weights(state)).all()
            )
            del step
            self._tell(record)
            if record.gap <= limits.tol:
                continue
            if signals.received or time.monotonic() - saved_at >= limits.checkpoint_every:
                files.save(record, self._stage, state, engine, None)
                saved_at = time.monotonic()
            if signals.received:
                raise Interrupted(signals.received, files.how_to_continue())
        return self._finish(record, state, reason, is_evaluated)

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
        best = self._accounted(record.improved(last), is_noted=True)
        # The checkpoint goes without the last candidate, which an unbroken run would never see.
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
        """With passes and seconds since the run began, and perhaps a new entry of the history."""
        validation, before = self._run.validation, self._start.record
        if is_noted and validation and record.metrics is None:
            record = replace(record, metrics=validation.measure(record.w))
            self._validation_passes += validation.passes
        passes = before.passes + self._engine.passes + self._validation_passes
        seconds = before.seconds + time.monotonic() - self._began
        record = replace(record, passes=passes, seconds=seconds)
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
            )
        )
