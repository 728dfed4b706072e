"""The one loop: step, keep the best, stop on the gap or a limit, and save on the way."""

import time
from dataclasses import dataclass, replace
from typing import Any, Literal

from streamsvm.engine.threaded import ThreadedEngine
from streamsvm.errors import Interrupted
from streamsvm.events import Listener, Stepped
from streamsvm.settings import Limits
from streamsvm.solvers.solver import Candidate, Job, Solver
from streamsvm.training.record import Record
from streamsvm.training.resuming import RunFiles, Start
from streamsvm.training.signals import DeferredSignals

StopReason = Literal["converged", "max_passes", "max_time", "stalled"]


@dataclass
class Loop:
    solver: Solver[Any]
    job: Job
    engine: ThreadedEngine
    limits: Limits
    files: RunFiles
    listener: Listener

    def run(self, start: Start) -> tuple[Record, StopReason]:
        """Train until there is a reason to stop. A run that can go on is left in its checkpoint."""
        record = self._before = start.record
        self._began = saved_at = time.monotonic()
        with DeferredSignals() as signals:
            state = self.files.restore(start, self.solver, self.engine)
            if state is None:
                state = self.engine.run(self.solver.init(self.job, start.weights))
            is_evaluated = start.checkpoint is None
            while not (reason := self._reason_to_stop(record, is_evaluated)):
                step = self.engine.run(self.solver.step(self.job, state))
                state, record = step.state, record.after(step, *self._spent())
                is_evaluated = bool(
                    step.candidate and step.candidate.w is self.solver.weights(state)
                )
                del step
                self._tell(record)
                if record.gap <= self.limits.tol:
                    continue
                if signals.received or time.monotonic() - saved_at >= self.limits.checkpoint_every:
                    self.files.save(record, self.solver, state, self.engine, None)
                    saved_at = time.monotonic()
                if signals.received:
                    raise Interrupted(signals.received, self.files.how_to_continue())
            return self._finish(record, state, reason, is_evaluated)

    def _reason_to_stop(self, record: Record, is_evaluated: bool) -> StopReason | None:
        limits = self.limits
        if record.gap <= limits.tol:
            return "converged"
        if record.iterations == 0 and record.passes == 0:  # Any limit allows one step.
            return None
        closing_pass = 0 if is_evaluated else 1
        if limits.max_passes is not None and record.passes + closing_pass >= limits.max_passes:
            return "max_passes"
        if limits.max_time is not None and record.seconds >= limits.max_time:
            return "max_time"
        return "stalled" if record.has_stalled else None

    def _finish(
        self, record: Record, state: Any, reason: StopReason, is_evaluated: bool
    ) -> tuple[Record, StopReason]:
        last = None
        if reason != "converged" and not is_evaluated:
            w = self.solver.weights(state)
            last = Candidate(w, self.engine.run(self.job.problem.objective(w)))
        passes, seconds = self._spent()
        record = replace(record, passes=passes, seconds=seconds)
        # The checkpoint goes without the last candidate, which an unbroken run would never see.
        best = record.improved(last).noted()
        if best.gap <= self.limits.tol:
            record, reason = best, "converged"
        if reason != "converged" or self.files.keeps_checkpoint:
            self.files.save(record, self.solver, state, self.engine, reason)
        if last is not None:
            self._tell(best)
        return best, reason

    def _spent(self) -> tuple[float, float]:
        """Passes and seconds since the start of the run, across resumes."""
        seconds = time.monotonic() - self._began
        return self._before.passes + self.engine.passes, self._before.seconds + seconds

    def _tell(self, record: Record) -> None:
        self.listener(
            Stepped(
                record.iterations,
                record.passes,
                record.seconds,
                self.engine.bytes_read / (time.monotonic() - self._began),
                record.objective,
                record.lower_bound,
                record.gap,
                self.limits.tol,
            )
        )
