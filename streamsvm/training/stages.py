"""The solvers of a run, in order. `auto` has several, and moves on when one is slow.

Four things decide which goes first:

- Dual coordinate descent needs few passes and little work, as long as the problem is well
  conditioned. Its epochs grow with the *stiffness*, a row's cost times its squared length, and
  with the rows for each feature. With the squared hinge no row ends at its ceiling, so shrinking
  saves it far less.
- Newton's method minds neither. It is at its best where a pass can build the Hessian.
- Where many rows end near a sharp corner of the loss, Newton's method needs the multipliers of its
  Lagrangian form: on wide or stiff data, and for the hinge at a tight tolerance.
- Where few features include huge ones, the barrier method needs the fewest steps for a loss that
  has a corner. Elsewhere it comes after the other Newton methods, as the surest one.
"""

import functools
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamsvm.engine.backend import Backend, Blueprint
from streamsvm.engine.operations import Needs
from streamsvm.engine.view import View
from streamsvm.errors import BudgetError
from streamsvm.problem.certificate import AnyProblem
from streamsvm.problem.rounding import Rounding
from streamsvm.settings import Method, Objective, SolverName
from streamsvm.solvers import curvature
from streamsvm.solvers.large_columns import LargeColumns
from streamsvm.solvers.solver import Solver
from streamsvm.training.precision import WhiteningPlan, rounding_of
from streamsvm.training.record import Record
from streamsvm.training.solvers import build, takes

_STIFF = 100.0
_DOMINANT = 0.2  # one column's share of all squares
_VERY_TALL = 2000  # rows for each feature
_ILL_CONDITIONED = 2e4  # stiffness times the rows for each feature
_ILL_CONDITIONED_IF_SQUARED = 500.0
_TIGHT = 1e-4

MOST_SEATS = 256  # Reading is then a small part of a pass.
_PROBLEM_BYTES = 8000  # of Python objects: its record, and its keys in two checkpoints
_ELBOW_ROOM = 1.5  # A cohort leaves room for half as many again, which the working set gets.


@dataclass(frozen=True)
class Stage:
    name: str
    method: Method  # as the user gave it
    solver: Solver[Any]
    seats: int  # the most problems that share its passes
    blueprint: Callable[[int], Blueprint]  # for so many
    reason: str | None = None  # why `auto` begins with it
    ending: str = "slowed"  # what it has done, if it gives way
    large: Callable[[], LargeColumns | None] = lambda: None
    rounding: Rounding | None = None  # of its rows, if they are a store's columns
    on_decimals: "Stage | None" = None  # the same, if its rows are float32 that stand for them

    def has_stalled(self, record: Record) -> bool:
        patience = self.solver.patience
        return record.has_stalled(patience.evaluations, patience.heeds_bound)

    def gives_way(self, record: Record) -> bool:
        """Whether a later stage should take over."""
        is_slow = self.solver.patience.is_steady and record.is_slow
        return is_slow or record.is_crowded or self.has_stalled(record)


def plan_stages(
    method: Method,
    objective: Objective,
    tol: float,
    problems: Sequence[AnyProblem],
    view: View,
    backend: Backend,
    reserved: int,
    name: str,
) -> list[Stage]:
    """The stages that the budget allows, beside `reserved` bytes for others."""
    cost = max(it.total_cost for it in problems)
    choices: dict[Method, str | None] = {method: None}
    if method.solver == "auto":
        ranked, reason = _rank(objective, cost, tol, view)
        choices = {Method(solver, method.seed): reason for solver in ranked}

    def stage_of(choice: Method, why: str | None, view: View, rounding: Rounding | None) -> Stage:
        solver, job = build(choice, problems[0].outputs), f"train on {name} with {choice.solver}"
        whitening = WhiteningPlan.of(choice, objective, cost, view)
        needs = whitening.with_own(solver.needs(view.features.dimension))
        on_decimals = None
        if rounding and rounding.is_coarse:  # The budget must hold them, should they be needed.
            on_decimals = stage_of(choice, why, view.with_decimals(), rounding.of_doubles())
        room = _Room(needs, problems, view, backend, reserved, job)
        room.blueprint(1)
        parts = choice.solver, method, solver, room.seats(), room.blueprint, why
        return Stage(*parts, large=whitening.large, rounding=rounding, on_decimals=on_decimals)

    stages, refusals, rounding = list[Stage](), list[BudgetError](), rounding_of(view)
    for choice, why in choices.items():
        why = f"--memory is too small for {next(iter(choices)).solver}" if refusals else why
        try:
            stages.append(stage_of(choice, why, view, rounding))
        except BudgetError as refusal:
            refusals.append(refusal)
    if not stages:
        raise min(refusals, key=lambda refusal: refusal.needed)
    return stages


class _Room:
    """The memory of one solver, for cohorts of any size."""

    def __init__(
        self,
        each: Needs,
        problems: Sequence[AnyProblem],
        view: View,
        backend: Backend,
        reserved: int,
        job: str,
    ) -> None:
        self._view, self._backend, self._reserved, self._job = view, backend, reserved, job
        self._each, self._problems = each, len(problems)
        self._weight_bytes = 8 * problems[0].outputs * (view.features.dimension + 1)
        self.blueprint = functools.cache(self._plan)

    def seats(self) -> int:
        def is_crowded(seats: int) -> bool:
            return not self._backend.allows(self._view, self._needs(math.ceil(_ELBOW_ROOM * seats)))

        return 1 + bisect_left(range(2, min(self._problems, MOST_SEATS) + 1), True, key=is_crowded)

    def _plan(self, seats: int) -> Blueprint:
        return self._backend.plan(self._view, self._needs(seats), self._job)

    def _needs(self, seats: int) -> Needs:
        needs = self._view.with_own(self._each.together(seats, self._backend.resources.threads))
        # A problem has the weights that it started with, its best, and their copy in the model.
        # A solver's needs cover two of them.
        copies = self._problems + 2 * max(self._problems - seats, 0) if self._problems > 1 else 0
        beside = self._reserved + copies * self._weight_bytes + _PROBLEM_BYTES * self._problems
        return replace(needs, fixed_bytes=needs.fixed_bytes + beside)


def _rank(
    objective: Objective, total_cost: float, tol: float, view: View
) -> tuple[list[SolverName], str]:
    """The solvers from the most promising on, and the reason for the first."""
    if objective.is_joint:
        return ["ocas"], "it is the one for Crammer and Singer's problem"
    source, features = view.source, view.features.dimension
    rows = sum(block.rows for block in source.blocks)
    stiffness = total_cost / rows * source.mean_sqnorm
    height, is_small = rows / max(features, 1), curvature.is_explicit(features)
    is_stiff, is_squared = stiffness > _STIFF, objective.loss == "squared-hinge"
    if objective.loss == "hinge":
        needs_multipliers = tol < _TIGHT or not is_small or (is_stiff and height < _VERY_TALL)
    else:
        needs_multipliers = is_stiff and not is_small
    order: list[SolverName] = ["alm", "newton"] if needs_multipliers else ["newton", "alm"]
    order += ["barrier", "dcd"]
    stiff = f"some columns are large for this C (C·‖x‖² is about {stiffness:.2g})"
    if WhiteningPlan.of(Method("newton"), objective, total_cost, view).places is not None:
        reason = stiff
        if objective.loss != "hinge":
            order = ["newton", "alm", "barrier", "dcd"]
        if is_small and objective.loss in ("hinge", "lp"):
            order = ["barrier", "alm", "newton", "dcd"]
    elif not takes("dcd", objective):
        reason = f"it is the one for the {objective.loss} loss"
    elif is_stiff and (is_small or source.largest_column_share > _DOMINANT):
        reason = stiff
    elif is_small and stiffness * height > _ILL_CONDITIONED:
        reason = f"the rows are many, and {features:,} features make a small Hessian"
    elif is_small and is_squared and stiffness * height > _ILL_CONDITIONED_IF_SQUARED:
        reason = "the squared hinge leaves many of these rows undecided in the dual"
    else:
        order.insert(0, order.pop())
        reason = f"it needs the least work on {features:,} features of such scales"
    return [solver for solver in order if takes(solver, objective)], reason
