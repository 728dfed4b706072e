"""The schedule tells which problems are finished, and which should be trained next."""

import logging
import math
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from weakref import WeakKeyDictionary

from streamsvm.models.header import StopReason
from streamsvm.options import Limits
from streamsvm.training.plan import Plan
from streamsvm.training.state import Page, ProblemGroup, ProblemState, RunState

logger = logging.getLogger(__name__)

Status = StopReason | int  # a problem's verdict, or else the stage that it is waiting for


class Schedule:
    def __init__(self, plan: Plan, limits: Limits) -> None:
        self._stages, self._limits = plan.stages, limits
        self._counted = WeakKeyDictionary[Page, Counter[Status]]()

    def verdict(self, problem: ProblemState) -> StopReason | None:
        """Return the reason why a problem needs no more steps, if there is one."""
        record = problem.record
        if record.gap <= self._limits.tol:
            return "converged"
        if record.is_at_own_limit and self._limits.max_passes is None:
            return "max_passes"
        is_last_stage = problem.stage == len(self._stages) - 1
        return "stalled" if is_last_stage and self._stages[-1].has_stalled(record) else None

    def statuses(self, state: RunState) -> set[Status]:
        return set[Status]().union(*map(self._counts, state.problems.pages))

    def next_group(self, state: RunState) -> ProblemGroup:
        """Choose the problems to train next, from those at the earliest stage, in even groups.

        If none is left, this returns a finished one, so that the run still comes to its end.
        """
        if not (waiting := [it for it in self.statuses(state) if isinstance(it, int)]):
            return ProblemGroup(state.problems[0].stage, [0], 1)
        stage = min(waiting)
        pages = [page for page in state.problems.pages if stage in self._counts(page)]
        count = sum(self._counts(page)[stage] for page in pages)
        size = math.ceil(count / math.ceil(count / self._stages[stage].group_size))
        numbers = (k for page in pages for k, it in page.numbered() if self._status(it) == stage)
        return ProblemGroup(stage, list(islice(numbers, size)), size)

    def announce(self, state: RunState) -> None:
        first, count = self._stages[0], len(state.problems)
        if first.reason and not any(problem.stage for problem in state.problems):
            logger.info("Training with %s, because %s.", first.name, first.reason)
        if first.group_size == 1 < count:
            logger.info("The %d problems are trained one at a time.", count)
        elif (size := first.group_size) < count:
            logger.info("Of the %d problems, up to %d share passes at a time.", count, size)

    def announce_handover(self, stage: int, problems: Iterable[ProblemState], count: int) -> None:
        """Say if any of these problems, of `count` in all, have moved on from their stage."""
        if gaps := [it.record.gap for it in problems if it.stage > stage]:
            slow, following = self._stages[stage : stage + 2]
            which = f" for {len(gaps)} of {count} problems" * (count > 1)
            logger.info(
                "Changing to %s%s, because %s has %s at a gap of %.2e.",
                *(following.name, which, slow.name, slow.ending, max(gaps)),
            )

    def _status(self, problem: ProblemState) -> Status:
        return self.verdict(problem) or problem.stage

    def _counts(self, page: Page) -> Counter[Status]:
        if (counts := self._counted.get(page)) is None:
            counts = self._counted[page] = Counter(map(self._status, page.problems))
        return counts
