"""The training loop steps solvers until every problem is certified or a limit is reached.

It has two levels. `Loop.run` chooses a group of problems that fit in memory together, and
`_GroupLoop.run` steps that group with one solver on one engine. A new group begins when the last
one is done, when its problems move on to another solver, or when the workers of a cluster change.

The loop knows a solver only as a `Solver`, a problem by its objective, and nothing of the features.
A step looks at no problem outside its group, so a run's time is linear in its problems.

A store may keep decimal numbers as float32. The loop then lowers each bound by what that rounding
could change, so that the gap holds for the numbers *as they were written*. If this would take too
much of the tolerance, float32 is *too coarse*. The group then starts again from its best weights,
on a view that recovers the *decimals* as each block is loaded.
"""

import gc
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from streamsvm.engine.backend import WorkerFailures
from streamsvm.engine.operations import Steps
from streamsvm.models.header import StopReason
from streamsvm.options import Limits
from streamsvm.problem.certificate import Candidate
from streamsvm.reporting.errors import ClusterError, Interrupted, WorkersLost
from streamsvm.reporting.events import Listener, Stepped
from streamsvm.solvers.solver import Context, Step
from streamsvm.solvers.stacked import StackedDCD
from streamsvm.system.allocator import release_freed_memory
from streamsvm.system.signals import DeferredSignals
from streamsvm.training.checkpoint import Checkpoint
from streamsvm.training.plan import Plan
from streamsvm.training.pruning import PACE
from streamsvm.training.reporter import Now, Reporter
from streamsvm.training.resuming import Checkpointer, Snapshot, Start, restore_solver_states
from streamsvm.training.schedule import Schedule
from streamsvm.training.state import ProblemGroup, ProblemState, Record, RunState, named_metrics
from streamsvm.training.validation import Validation
from streamsvm.training.weights import Weights, dense

logger = logging.getLogger(__name__)

Value = TypeVar("Value")

# Held-out rows are scored by all problems. So they are measured after each step only if the
# problems are this few, or make this few groups. Otherwise they are measured at the end.
_FEW_PROBLEMS, _FEW_GROUPS = 32, 4


class _WorkersJoined(Exception):
    """A checkpoint has just been saved, from which a larger cluster can go on."""


@dataclass
class Loop:
    plan: Plan
    limits: Limits
    checkpointer: Checkpointer
    listener: Listener
    reporter: Reporter
    validation: Validation | None = None
    is_final: bool = True  # False for the runs by which `tune` compares settings

    def run(self, start: Start) -> tuple[RunState, StopReason]:
        """Train until there is a reason to stop. A run that could go on is left in a checkpoint."""
        self.reporter.start_loop(start.state.history)
        with DeferredSignals() as signals:
            try:
                ending = self._run_groups(start, signals)
            except ClusterError as error:
                saved = self.checkpointer.describe_last_save()
                if signals.received:  # The cluster has had the signal too.
                    raise Interrupted(signals.received, saved) from None
                raise ClusterError(f"{error} {saved[0].upper()}{saved[1:]}.") from None
            if signals.received and not self.is_final:
                raise Interrupted(signals.received, self.checkpointer.describe_last_save())
            return ending

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.plan, self.limits)

    def is_done(self, state: RunState) -> bool:
        return state.count_certified(self.limits.tol) == len(state.problems)

    def needs_decimals(self, state: RunState, numbers: Iterable[int]) -> bool:
        """Tell whether float32 rows would keep any of these problems from its tolerance."""
        rounding = self.plan.stages[0].rounding
        records = ((k, state.problems[k].record) for k in numbers)
        return any(
            rounding.matters(self.plan.problems[k], record.best, self.limits.tol)
            for k, record in records
            if record.gap > self.limits.tol and math.isfinite(record.rounding_error)
        )

    def _run_groups(self, start: Start, signals: DeferredSignals) -> tuple[RunState, StopReason]:
        failures, is_retry = WorkerFailures(), False
        changed: Sequence[int] = range(len(start.state.problems))
        while True:
            release_freed_memory()
            start = self._choose_precision(start, changed)
            group = start.group or self.schedule.next_group(start.state)
            changed, saves = changed if start.group else group.problems, self.checkpointer.saves
            loop = _GroupLoop(self, group, start.state, signals)
            try:
                if reason := loop.run(start.checkpoint, saves_at_once=is_retry):
                    return loop.state, reason
                start, is_retry = Start(loop.state), False
                problems = loop.state.problems
                own = (problems[k] for k in group.problems)
                self.schedule.announce_handover(group.stage, own, len(problems))
            except (_WorkersJoined, WorkersLost) as change:
                has_saved = self.checkpointer.saves > saves
                is_retry = isinstance(change, WorkersLost)
                if isinstance(change, WorkersLost):
                    if signals.received:
                        raise
                    failures.survive(change, has_advanced=has_saved)
                if has_saved:
                    start = self.checkpointer.last_saved(self.plan, start.state, group.problems)
                start = start._replace(state=loop.set_back_to(start.state, is_retry))
            del loop
            if is_retry:
                gc.collect()  # Cycles through a traceback may hold the old working set.

    def _choose_precision(self, start: Start, changed: Sequence[int]) -> Start:
        """Change from float32 rows to their decimals, for good, once any problem needs that."""
        state = start.state
        if not start.group and self.needs_decimals(state, changed):
            state = replace(state, needs_decimals=True)
        if state.needs_decimals and self.plan.stages[0].rounding.is_coarse:
            logger.info("Reading the values as their decimals, since float32 is too coarse here.")
            self.plan = self.plan.on_decimals()
            self.schedule = Schedule(self.plan, self.limits)  # Its groups may have to be smaller.
        return start._replace(state=state)


class _GroupLoop:
    """This steps a group of problems with one solver, on one engine whose passes they share."""

    def __init__(
        self, loop: Loop, group: ProblemGroup, state: RunState, signals: DeferredSignals
    ) -> None:
        self.state, self._loop, self._group, self._signals = state, loop, group, signals
        self._stage, self._tol = loop.plan.stages[group.stage], loop.limits.tol
        self._pruning, self._schedule = loop.plan.pruning, loop.schedule
        self._engine = self._stage.engine_for(group.size).open()
        self._solver_states: dict[int, Any] = {}  # of the problems that are still in the group
        self._unevaluated: set[int] = set()  # whose solver has moved on since its last candidate
        self._spent_before, self._began = state.history, time.monotonic()
        self._validation_passes = 0

    def run(self, checkpoint: Checkpoint | None, saves_at_once: bool) -> StopReason | None:
        """Return the reason why the whole run stops, or None if it goes on with another group."""
        with self._engine, self._loop.reporter.following(self._now):
            self._announce_workers()
            self._report(is_news=False)
            if checkpoint:
                self._restore(checkpoint)
            else:
                self._initialize()
                self._report(is_news=False)
            while not self._loop.needs_decimals(self.state, self._solver_states):
                if reason := self._reason_to_stop():
                    return self._finish(reason)
                if not (active := self._drop_finished()):
                    self._leave(self._with_last_weights_evaluated(self._group.problems))
                    return None
                self._step(active)
                self._save_and_report(saves_at_once)
                saves_at_once = False
            self._leave(replace(self.state, needs_decimals=True))
            return None

    def set_back_to(self, earlier: RunState, has_lost_work: bool) -> RunState:
        """Return an earlier state, with what was spent and the best weights found since then."""
        changed = {}
        for k in self._group.problems:
            new = self.state.problems[k]
            best = new.best if has_lost_work else new.before_setback
            changed[k] = replace(earlier.problems[k], before_setback=best)
        return self._with_spending(earlier.with_problems(changed))

    # Starting.

    def _restore(self, checkpoint: Checkpoint) -> None:
        numbers, kind = self._group.problems, self._stage.solver.state_type
        prefixes = tuple(map(self.state.prefix, numbers))
        states = restore_solver_states(checkpoint, prefixes, kind, self._engine)
        self._solver_states = dict(zip(numbers, states, strict=True))
        self._unevaluated = set(numbers)

    def _initialize(self) -> None:
        problems = {k: self.state.problems[k] for k in self._group.problems}
        # A pass makes sure that the model is no worse than its start. A comparison can do without.
        starts = {k: it.warm_start for k, it in problems.items() if self._loop.is_final}
        unknown = {k: start for k, start in starts.items() if start is not None}
        unknown |= {k: it.record.w for k, it in problems.items() if self._is_outdated(it)}
        self.state = self._with_evaluated(unknown)
        init = self._stage.solver.init
        self._solver_states = self._together(
            problems,
            lambda k: init(self._context(k), problems[k].first_weights),
            isinstance(self._stage.solver, StackedDCD),
        )
        self.state = self.state.with_problems(
            {k: replace(self.state.problems[k], has_begun=True, warm_start=None) for k in problems}
        )

    def _is_outdated(self, problem: ProblemState) -> bool:
        """Tell whether a problem's objective was computed on coarser rows than the present ones."""
        error = problem.record.rounding_error
        return error > 0 if self.state.needs_decimals else math.isinf(error)

    # Stepping.

    def _drop_finished(self) -> list[int]:
        """Let go of the problems that are certified or handed on, and return those to step."""
        active, has_next_stage = [], self._group.stage + 1 < len(self._loop.plan.stages)
        for k in list(self._solver_states):
            problem = self.state.problems[k]
            verdict = self._schedule.verdict(problem)
            moves_on = not verdict and has_next_stage and self._stage.should_hand_on(problem.record)
            if moves_on:
                moved = ProblemState(problem.best.with_fresh_patience(), problem.stage + 1)
                self.state = self.state.with_problems({k: moved})
            if moves_on or verdict == "converged":
                del self._solver_states[k]
                self._engine.release(self.state.prefix(k))
            elif not verdict:
                active.append(k)
        return active

    def _step(self, active: Sequence[int]) -> None:
        """Take one step of each problem, and record the best weights and bounds."""
        solver, states = self._stage.solver, self._solver_states
        records = {k: self._record(k) for k in active}
        # Problems that are still on a sample of the blocks go first, so that all share full passes.
        stride = max(records[k].stride for k in active)
        active = [k for k in active if records[k].stride == stride]
        steps = self._steps(active)
        for k, step in steps.items():
            states[k] = step.state
            self._unevaluated.add(k)
            if step.candidate and (step.candidate.w == solver.weights(step.state)).all():
                self._unevaluated.remove(k)
        has_candidate = any(step.candidate for step in steps.values())
        del records, step  # Validation needs the memory of the candidates that did not win.
        after = self._together(active, lambda k: self._recorded(k, steps.pop(k)), not self._pruning)
        self.state = self.state.with_records(after)
        self.state = (
            self._with_entry(self.state) if has_candidate else self._with_spending(self.state)
        )

    def _steps(self, active: Sequence[int]) -> dict[int, Step[Any]]:
        """Have the solver step each problem, or each stack of them."""
        solver, states = self._stage.solver, self._solver_states
        if not isinstance(solver, StackedDCD):
            return self._together(active, lambda k: solver.step(self._context(k), states[k]))
        stacks = {stack[0]: stack for stack in solver.stacks(active)}
        steps = self._together(stacks, lambda k: solver.solve(list(map(self._context, stacks[k]))))
        return {
            k: it for first in stacks for k, it in zip(stacks[first], steps[first], strict=True)
        }

    def _recorded(self, k: int, step: Step[Any]) -> Steps[Record]:
        """Return the record after a step, with figures that hold for the numbers as written."""
        record, problem, rounding = (
            self._record(k),
            self._loop.plan.problems[k],
            self._stage.rounding,
        )
        candidate = step.candidate and (yield from self._with_rounding_error(k, step.candidate))
        bound = rounding.true_bound(problem, record.improved(candidate).best, step.lower_bound)
        record = record.after(replace(step, candidate=candidate, lower_bound=bound))
        if self._pruning and record.gap <= self._tol:
            record = yield from self._pruning.pruned(problem, record, rounding, self._tol)
        return record

    def _with_rounding_error(self, k: int, candidate: Candidate) -> Steps[Candidate]:
        """Add a candidate's rounding error, unless it is no better than the best in any case."""
        if not candidate.objective < self._record(k).best.upper_bound:
            return candidate
        problem = self._loop.plan.problems[k]
        return (yield from self._stage.rounding.with_error(problem, candidate, self._tol))

    def _save_and_report(self, saves_at_once: bool) -> None:
        """Save a checkpoint if one is due, tell the listener, and obey any signal."""
        checkpointer, goes_on = self._loop.checkpointer, not self._loop.is_done(self.state)
        is_due = goes_on and (saves_at_once or checkpointer.is_due())
        if is_due:
            self._save(self.state, None)
        self._report()
        if goes_on and (signum := self._signals.received):
            if not is_due:
                self._save(self.state, None)
            raise Interrupted(signum, checkpointer.how_to_continue())
        if is_due and self._engine.has_new_workers():
            raise _WorkersJoined

    # Stopping.

    def _reason_to_stop(self) -> StopReason | None:
        limits, history = self._loop.limits, self.state.history
        statuses = self._schedule.statuses(self.state)
        if statuses == {"converged"}:
            return "converged"
        if self._engine.passes == self.state.sums.iterations == 0:  # Any limit allows one step.
            return None
        closing_pass = bool(self._to_evaluate())
        if limits.max_passes is not None and history.passes + closing_pass >= limits.max_passes:
            return "max_passes"
        if limits.max_time is not None and history.seconds >= limits.max_time:
            return "max_time"
        if any(isinstance(status, int) for status in statuses):
            return None
        return "max_passes" if "max_passes" in statuses else "stalled"

    def _leave(self, state: RunState) -> None:
        """End the group, though not the run."""
        if self._pruning:
            problems, form = state.problems, self._pruning.put_away
            away = {k: problems[k].with_weights(form) for k in self._group.problems}
            state = state.with_problems(away)
        self.state = self._with_spending(state)

    def _finish(self, reason: StopReason) -> StopReason:
        """Evaluate the solvers' last weights, and save a run that could go on."""
        has_news = bool(self._to_evaluate())
        evaluated = self._with_last_weights_evaluated(range(len(self.state.problems)))
        best = self._with_entry(evaluated, is_last=True)
        # The checkpoint has only what an unbroken run would have seen by this step.
        saved = self.state.with_history(passes=best.history.passes, seconds=best.history.seconds)
        if self._loop.is_done(best):
            saved, reason = best, "converged"
        if not self._loop.is_final:
            self._save(saved, None if reason == "converged" else reason)
        elif reason != "converged" or self._loop.checkpointer.keeps_checkpoint:
            self._save(saved, reason)
        self.state = best
        if has_news:
            self._report()
        return reason

    def _to_evaluate(self) -> list[int]:
        """Return the problems whose last weights deserve a closing pass."""
        unevaluated = (k for k in self._solver_states if k in self._unevaluated)
        return [k for k in unevaluated if self._record(k).gap > self._tol]

    def _with_last_weights_evaluated(self, ending: Iterable[int]) -> RunState:
        """Make the closing pass, and give these problems the best that they have ever had."""
        weights_of = self._stage.solver.weights
        last = {k: weights_of(self._solver_states[k]) for k in self._to_evaluate()}
        state = self._with_evaluated(last)
        set_back = ((k, it) for k in ending if (it := state.problems[k]).before_setback)
        return state.with_problems(
            {k: replace(it, record=it.best, before_setback=None) for k, it in set_back}
        )

    # What all of these share.

    def _record(self, k: int) -> Record:
        return self.state.problems[k].record

    def _context(self, k: int) -> Context[Any]:
        problem, tol = self._loop.plan.problems[k], self._tol * (PACE if self._pruning else 1)
        return Context(problem, self._engine.extent, tol, self._stage.large_columns())

    def _together(
        self, numbers: Iterable[int], steps: Callable[[int], Steps[Value]], is_light: bool = False
    ) -> dict[int, Value]:
        """Run a generator of operations for each of these problems, in shared passes."""
        by_prefix = {self.state.prefix(k): k for k in numbers}
        results = self._engine.run_together(
            {prefix: steps(k) for prefix, k in by_prefix.items()}, is_light
        )
        return {by_prefix[prefix]: result for prefix, result in results.items()}

    def _with_evaluated(self, weights: Mapping[int, Weights]) -> RunState:
        """Compute the objective of some weights in one pass, and keep those that are better."""

        def evaluated(k: int) -> Steps[Candidate]:
            objective = yield from self._loop.plan.problems[k].objective(w := dense(weights[k]))
            return (yield from self._with_rounding_error(k, Candidate(w, objective)))

        found = self._together(weights, evaluated)
        return self.state.with_records({k: self._record(k).improved(found[k]) for k in weights})

    def _with_spending(self, state: RunState) -> RunState:
        """Bring the passes and seconds of the whole run up to date."""
        now = self._now()
        return state.with_history(passes=now.passes, seconds=now.seconds)

    def _now(self) -> Now:
        engine, seconds = self._engine, time.monotonic() - self._began
        return Now(
            passes=self._spent_before.passes + engine.passes + self._validation_passes,
            seconds=self._spent_before.seconds + seconds,
            bytes_per_second=engine.bytes_read / seconds,
            working_rows=engine.working_set.size,
            is_stopping=self._signals.received is not None,
        )

    def _with_entry(self, state: RunState, is_last: bool = False) -> RunState:
        """Add an entry to the history, after measuring new weights on any held-out rows."""
        is_due = is_last or len(state.problems) <= max(
            _FEW_PROBLEMS, _FEW_GROUPS * self._group.size
        )
        if (validation := self._loop.validation) and is_due and state.history.metrics is None:
            state = state.with_history(metrics=validation.measure(state.weights))
            self._validation_passes += validation.passes
        state = self._with_spending(state)
        return replace(state, history=state.history.with_entry(state.sums))

    def _save(self, state: RunState, reason: StopReason | None) -> None:
        # Among many problems, the solver's state of a certified one would only take up room.
        is_alone, problems = len(state.problems) == 1, state.problems
        states = {
            k: it
            for k, it in self._solver_states.items()
            if is_alone or problems[k].record.gap > self._tol
        }
        snapshot = Snapshot(state, self._loop.plan, self._group, states, self._engine)
        self._loop.checkpointer.save(snapshot, reason)

    def _report(self, is_news: bool = True) -> None:
        """Tell the reporter where the run stands, and the listener too if a step has moved it."""
        sums, history, now = self.state.sums, self.state.history, self._now()
        event = Stepped(
            iteration=sums.iterations,
            passes=history.passes,
            seconds=history.seconds,
            bytes_per_second=now.bytes_per_second,
            objective=sums.objective,
            lower_bound=sums.lower_bound,
            gap=sums.gap,
            tol=self._tol,
            validation=named_metrics(history.metrics),
            solver=self._stage.name,
            working_rows=now.working_rows,
            workers=self._engine.workers,
            problems=len(self.state.problems),
            certified=self.state.count_certified(self._tol),
        )
        own_limit = None if self._loop.limits.max_passes else self._stage.solver.patience.own_limit
        spent = min(event.iteration / (own_limit * event.problems), 1.0) if own_limit else 0.0
        self._loop.reporter.stepped(event, self.state, spent)
        if is_news:
            self._loop.listener(event)

    def _announce_workers(self) -> None:
        if workers := self._engine.workers:
            threads = self._engine.threads
            logger.info(
                "Passes run on %d worker%s, with %d thread%s in all.",
                *(workers, "s" * (workers > 1), threads, "s" * (threads > 1)),
            )
