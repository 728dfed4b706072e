"""The one loop: step, keep the best, stop on the gap or a limit, and save on the way."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast

from streamsvm.arrays import Vector
from streamsvm.engine.driver import Engine
from streamsvm.engine.operations import Steps
from streamsvm.errors import Interrupted
from streamsvm.events import Listener, Stepped
from streamsvm.problem.certificate import AnyProblem, Candidate
from streamsvm.problem.kernel import Trainable
from streamsvm.settings import Limits
from streamsvm.solvers.solver import JobOf, Step
from streamsvm.training import contents
from streamsvm.training.checkpoint import Checkpoint
from streamsvm.training.log import named_metrics
from streamsvm.training.resuming import RunFiles, Snapshot
from streamsvm.training.signals import DeferredSignals
from streamsvm.training.stages import Stage
from streamsvm.training.standing import Cohort, Member, Standing
from streamsvm.training.validation import Validation

logger = logging.getLogger(__name__)

StopReason = Literal["converged", "max_passes", "max_time", "stalled"]
Value = TypeVar("Value")


class WorkersJoined(Exception):
    """A checkpoint has just been saved, from which more workers can go on."""


@dataclass(frozen=True)
class Run:
    """What stays the same from loop to loop."""

    problems: Sequence[Trainable]
    stages: Sequence[Stage]
    limits: Limits
    files: RunFiles
    listener: Listener
    validation: Validation | None = None
    is_last: bool = True  # or one of the runs by which `tune` compares settings

    def verdict(self, member: Member) -> StopReason | None:
        """Why this problem needs no more steps."""
        if member.record.gap <= self.limits.tol:
            return "converged"
        if member.record.is_spent and self.limits.max_passes is None:
            return "max_passes"
        is_last_stage = member.stage == len(self.stages) - 1
        return "stalled" if is_last_stage and self.stages[-1].has_stalled(member.record) else None

    def with_decimals(self) -> "Run":
        """The same run on the numbers as they were written."""
        return replace(self, stages=[stage.on_decimals or stage for stage in self.stages])

    def linear(self, place: int) -> AnyProblem:
        """A problem of a run that has a `rounding`, which an exact kernel method does not."""
        return cast(AnyProblem, self.problems[place])

    def is_too_coarse(self, standing: Standing, places: Iterable[int]) -> bool:
        """Whether float32 rows would keep any of these problems from its tolerance."""
        rounding, tol = self.stages[0].rounding, self.limits.tol
        records = ((place, standing.members[place].record) for place in places)
        return rounding is not None and any(
            rounding.matters(self.linear(place), record.best, tol)
            for place, record in records
            if record.gap > tol and math.isfinite(record.doubt)
        )

    def certified(self, standing: Standing) -> int:
        return sum(record.gap <= self.limits.tol for record in standing.records)

    def is_done(self, standing: Standing) -> bool:
        return self.certified(standing) == len(self.problems)


class Loop:
    """One solver on one engine, for a cohort of problems that share its passes."""

    def __init__(self, run: Run, cohort: Cohort, standing: Standing) -> None:
        self._run, self._cohort, self._stage = run, cohort, run.stages[cohort.stage]
        self.standing, self._before = standing, standing.log
        self._states: dict[int, Any] = {}
        self._unevaluated: set[int] = set()  # whose solver has moved on from its last candidate
        self._engine = self._stage.blueprint(cohort.seats).open()
        self._began, self._validation_passes = time.monotonic(), 0

    def run(
        self, checkpoint: Checkpoint | None, signals: DeferredSignals, saves_at_once: bool
    ) -> StopReason | None:
        """The reason is None when the run goes on with another cohort."""
        with self._engine as engine:
            if engine.workers:
                logger.info("Passes run on %s.", _describe(engine))
            if checkpoint:
                self._restore(checkpoint)
            else:
                self._begin()
            while not self._run.is_too_coarse(self.standing, self._states):
                if reason := self._reason_to_stop():
                    return self._finish(reason)
                if not (going := self._going_on()):
                    self.standing = self.with_costs(self._closed())
                    return None
                self._step(going)
                self._between_steps(signals, saves_at_once)
                saves_at_once = False
            self.standing = replace(self.with_costs(self.standing), needs_decimals=True)
            return None

    def with_costs(self, standing: Standing) -> Standing:
        """With the passes and seconds since the run began."""
        passes = self._before.passes + self._engine.passes + self._validation_passes
        seconds = self._before.seconds + time.monotonic() - self._began
        return replace(standing, log=replace(standing.log, passes=passes, seconds=seconds))

    def _together(
        self, places: Iterable[int], steps: Callable[[int], Steps[Value]]
    ) -> dict[int, Value]:
        lanes = {self.standing.lane(place): place for place in places}
        results = self._engine.run_together({lane: steps(place) for lane, place in lanes.items()})
        return {lanes[lane]: result for lane, result in results.items()}

    def _job(self, place: int) -> JobOf[Trainable]:
        return JobOf(
            self._run.problems[place],
            self._engine.extent,
            self._run.limits.tol,
            self._stage.large(),
        )

    def _restore(self, checkpoint: Checkpoint) -> None:
        places, kind = self._cohort.places, self._stage.solver.state_type
        lanes = tuple(map(self.standing.lane, places))
        states = contents.restore(checkpoint, lanes, kind, self._engine)
        self._states, self._unevaluated = dict(zip(places, states, strict=True)), set(places)

    def _begin(self) -> None:
        members = {place: self.standing.members[place] for place in self._cohort.places}
        warm = {place: it.warm for place, it in members.items() if it.warm is not None}
        warm |= {place: it.record.w for place, it in members.items() if self._is_stale(it)}
        self.standing = self._with_evaluated(warm)
        init = self._stage.solver.init
        self._states = self._together(members, lambda k: init(self._job(k), members[k].start))
        self.standing = self.standing.with_members(
            {k: replace(self.standing.members[k], has_begun=True, warm=None) for k in members}
        )

    def _is_stale(self, member: Member) -> bool:
        """Whether its objective is that of coarser rows than these."""
        if self.standing.needs_decimals:
            return member.record.doubt > 0
        return math.isinf(member.record.doubt)

    def _going_on(self) -> list[int]:
        """Let go of those that are certified, or that a later solver should take over."""
        going = []
        for place in list(self._states):
            member = self.standing.members[place]
            verdict, later = self._run.verdict(member), self._run.stages[member.stage + 1 :]
            gives_way = not verdict and later and self._stage.gives_way(member.record)
            if gives_way:
                moved = Member(member.best.with_fresh_patience(), member.stage + 1)
                self.standing = self.standing.with_members({place: moved})
            if gives_way or verdict == "converged":
                del self._states[place]
                self._engine.release(self.standing.lane(place))
            elif not verdict:
                going.append(place)
        return going

    def _step(self, going: Sequence[int]) -> None:
        solver, states, records = self._stage.solver, self._states, self.standing.records
        stride = max(records[place].stride for place in going)
        going = [place for place in going if records[place].stride == stride]
        steps = self._together(going, lambda k: solver.step(self._job(k), states[k]))
        for place, step in steps.items():
            states[place] = step.state
            self._unevaluated.add(place)
            if step.candidate and (step.candidate.w == solver.weights(step.state)).all():
                self._unevaluated.remove(place)
        judged = self._together(going, lambda k: self._judged_step(k, steps[k]))
        after = {place: records[place].after(step) for place, step in judged.items()}
        is_noted = any(step.candidate for step in steps.values())
        steps.clear()
        del records, judged, step
        self.standing = self.standing.with_records(after)
        self.standing = self._accounted(self.standing, is_noted)

    def _judged_step(self, place: int, step: Step[Any]) -> Steps[Step[Any]]:
        """The step, with figures that hold for the numbers as they were written."""
        if (rounding := self._stage.rounding) is None:
            return step
        record, problem = self.standing.members[place].record, self._run.linear(place)
        candidate = step.candidate and (yield from self._judged(place, step.candidate))
        bound = rounding.true_bound(problem, record.improved(candidate).best, step.lower_bound)
        return replace(step, candidate=candidate, lower_bound=bound)

    def _judged(self, place: int, candidate: Candidate) -> Steps[Candidate]:
        """The candidate with its doubt, unless it is no better than the best one in any case."""
        rounding, record = self._stage.rounding, self.standing.members[place].record
        if rounding is None or not candidate.objective < record.objective + record.doubt:
            return candidate
        problem = self._run.linear(place)
        return (yield from rounding.judged(problem, candidate, self._run.limits.tol))

    def _between_steps(self, signals: DeferredSignals, saves_at_once: bool) -> None:
        files, goes_on = self._run.files, not self._run.is_done(self.standing)
        is_due = goes_on and (saves_at_once or files.is_due(self._run.limits.checkpoint_every))
        if is_due:
            self._save(self.standing, None)
        self._tell()
        if goes_on and signals.received:
            if not is_due:
                self._save(self.standing, None)
            raise Interrupted(signals.received, files.how_to_continue())
        if is_due and self._engine.has_new_workers():
            raise WorkersJoined

    def _save(self, standing: Standing, reason: StopReason | None) -> None:
        """Of many problems, one that is certified would only make the checkpoint large."""
        tol, records = self._run.limits.tol, standing.records
        states = {
            k: it for k, it in self._states.items() if records[k].gap > tol or not records[1:]
        }
        snapshot = Snapshot(standing, self._run.stages, self._cohort, states, self._engine)
        self._run.files.save(snapshot, reason)

    def _reason_to_stop(self) -> StopReason | None:
        limits, log = self._run.limits, self.standing.log
        verdicts = set(map(self._run.verdict, self.standing.members))
        if verdicts == {"converged"}:
            return "converged"
        if self._engine.passes == self.standing.sums.iterations == 0:  # Any limit allows one step.
            return None
        if limits.max_passes is not None and log.passes + bool(self._open()) >= limits.max_passes:
            return "max_passes"
        if limits.max_time is not None and log.seconds >= limits.max_time:
            return "max_time"
        return None if None in verdicts else "max_passes" if "max_passes" in verdicts else "stalled"

    def _finish(self, reason: StopReason) -> StopReason:
        has_news, best = bool(self._open()), self._accounted(self._closed(), is_noted=True)
        # The checkpoint has only what an unbroken run would have seen by its step.
        saved = self.standing.with_costs_of(best.log)
        if self._run.is_done(best):
            saved, reason = best, "converged"
        if not self._run.is_last:
            self._save(saved, None if reason == "converged" else reason)
        elif reason != "converged" or self._run.files.keeps_checkpoint:
            self._save(saved, reason)
        self.standing = best
        if has_news:
            self._tell()
        return reason

    def _open(self) -> list[int]:
        """The problems whose last weights deserve a closing pass."""
        tol, records = self._run.limits.tol, self.standing.records
        return [k for k in self._states if k in self._unevaluated and records[k].gap > tol]

    def _closed(self) -> Standing:
        last = {place: self._stage.solver.weights(self._states[place]) for place in self._open()}
        standing = self._with_evaluated(last)
        return standing.with_records({k: it.best for k, it in enumerate(standing.members)})

    def _with_evaluated(self, weights: dict[int, Vector]) -> Standing:
        def evaluated(place: int) -> Steps[Candidate]:
            objective = yield from self._run.problems[place].objective(weights[place])
            return (yield from self._judged(place, Candidate(weights[place], objective)))

        found, records = self._together(weights, evaluated), self.standing.records
        return self.standing.with_records({k: records[k].improved(found[k]) for k in weights})

    def _accounted(self, standing: Standing, is_noted: bool) -> Standing:
        """With its costs, and perhaps a new entry of the history."""
        validation = self._run.validation
        if is_noted and validation and standing.log.metrics is None:
            metrics = validation.measure(standing.weights)
            standing = replace(standing, log=replace(standing.log, metrics=metrics))
            self._validation_passes += validation.passes
        standing = self.with_costs(standing)
        return replace(standing, log=standing.log.noted(standing.sums)) if is_noted else standing

    def _tell(self) -> None:
        sums, log, run = self.standing.sums, self.standing.log, self._run
        run.listener(
            Stepped(
                sums.iterations,
                log.passes,
                log.seconds,
                self._engine.bytes_read / (time.monotonic() - self._began),
                sums.objective,
                sums.lower_bound,
                sums.gap,
                run.limits.tol,
                named_metrics(log.metrics),
                self._stage.name,
                self._engine.working_set.size,
                self._engine.workers,
                run.files.saved,
                len(run.problems),
                run.certified(self.standing),
            )
        )


def _describe(engine: Engine) -> str:
    workers, threads = engine.workers, engine.threads
    return (
        f"{workers} worker{'s' * (workers > 1)}, with {threads} thread{'s' * (threads > 1)} in all"
    )
