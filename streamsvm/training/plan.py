"""A plan has a run's problems, and the stages that they go through.

A *stage* is one solver with its own division of the memory budget. A named solver makes a plan of
one stage. `auto` makes several, and a problem moves on to the next when its solver is slow.
"""

import functools
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from streamsvm.blocks.operator import StoredOperator
from streamsvm.blocks.rows import StoredRows
from streamsvm.blocks.shifted_products import ShiftedOperator
from streamsvm.compiled.lanes import LANES
from streamsvm.engine.backend import Backend, EngineFactory
from streamsvm.engine.operations import Needs
from streamsvm.engine.source import block_bytes
from streamsvm.engine.stacking import stack_width, with_stacks
from streamsvm.engine.view import View
from streamsvm.features.kernel.centers import Centers
from streamsvm.features.kernel.expansions import ExactExpansion
from streamsvm.features.kernel.values import USE_CENTERS, advising
from streamsvm.files.spool import SAVING_BYTES, Spool
from streamsvm.options import Method, Objective, Placement
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import LinearProblem
from streamsvm.problem.kernel import KernelProblem, Problem
from streamsvm.problem.kernel_matrix import KernelMatrix
from streamsvm.problem.rounding import (
    DOUBLE,
    SINGLE,
    Allowance,
    NoRounding,
    Rounding,
    SparseRounding,
)
from streamsvm.reporting.errors import BudgetError, UsageError
from streamsvm.solvers import choice, large_columns, stacked
from streamsvm.solvers.choice import DataShape
from streamsvm.solvers.kernel.conjugate import KernelCG
from streamsvm.solvers.kernel.newton import SMALLEST_SAMPLE, KernelNewton
from streamsvm.solvers.kernel.smoothing import vector_needs
from streamsvm.solvers.large_columns import LargeColumns
from streamsvm.solvers.solver import Solver
from streamsvm.system.resources import MB
from streamsvm.training.pruning import Pruning
from streamsvm.training.state import Record
from streamsvm.training.weights import Weights, dense

LARGEST_GROUP = 256  # Reading is then a small part of a pass.

_PROBLEM_BYTES = 8000  # of Python objects: a problem's record, and its keys in two checkpoints
_GROUP_HEADROOM = 1.5  # A group leaves room for half as many again, which the working set gets.
_STACKED_WORK = 2**32  # problems times entries, in a group of stacks. It has only one step.
_PRUNING_VECTORS = 5  # while the weights to drop are chosen
_MOST_EXACT_ROWS = 100_000  # for `auto`. A step then computes up to 10¹⁰ values of the kernel.
_FACTORING_BYTES = 16 * MB  # of BLAS's buffers, for each thread


@dataclass(frozen=True)
class Stage:
    name: str
    solver: Solver[Any]
    group_size: int  # the most problems that should share its passes
    engine_for: Callable[[int], EngineFactory]  # a group of so many problems
    reason: str | None = None  # why `auto` begins with it
    ending: str = "slowed"  # what it has done when it hands a problem on, for the log
    large_columns: Callable[[], LargeColumns | None] = lambda: None
    largest_group: int = 1  # that memory allows. A checkpoint's group may be as large.
    rounding: Allowance = NoRounding()  # noqa: RUF009
    on_decimals: "Stage | None" = None  # the same stage on exact values, if this one is on float32

    def has_stalled(self, record: Record) -> bool:
        patience = self.solver.patience
        return record.has_stalled(patience.evaluations, patience.heeds_bound)

    def should_hand_on(self, record: Record) -> bool:
        """Tell whether a later stage should take this problem over."""
        is_slow = self.solver.patience.is_steady and record.is_slow
        return is_slow or record.exceeds_memory or self.has_stalled(record)


class Plan(NamedTuple):
    problems: Sequence[Problem]
    stages: Sequence[Stage]
    method: Method  # as the user gave it
    pruning: Pruning | None = None

    @property
    def waiting_form(self) -> Callable[[Weights], Weights]:
        """This gives weights the form that they have while no solver works on them."""
        return self.pruning.put_away if self.pruning else dense

    def on_decimals(self) -> "Plan":
        """Return the same plan on the numbers as they were written."""
        return self._replace(stages=[stage.on_decimals or stage for stage in self.stages])


@dataclass(frozen=True)
class Planner:
    """A planner fits solvers into the budget, of which others hold `reserved` bytes."""

    method: Method
    objective: Objective
    tol: float
    view: View
    backend: Backend
    reserved: int
    data_name: str
    prunes: bool = False

    def plan(self, problems: Sequence[LinearProblem]) -> Plan:
        """Return the stages that the budget allows, or refuse it if it allows none."""
        feature_map = self.view.spec.feature_map
        if not isinstance(feature_map, ExactExpansion):
            return Plan(problems, self._linear_stages(problems), self.method, self._pruning())
        centers = feature_map.inner.kernel
        try:
            stages = self._exact_kernel_stages(centers, len(problems))
        except BudgetError as refusal:
            raise advising(refusal, self.objective) from None
        posed = [KernelProblem(cast(BinaryProblem, it), centers) for it in problems]
        return Plan(posed, stages, self.method)

    def _pruning(self) -> Pruning | None:
        if not self.prunes:
            return None
        squares, rows = self.view.squares, self.view.store.rows
        mean_squares = None if squares is None else squares / rows
        return Pruning(mean_squares, Spool(self.backend.resources.scratch))

    def _linear_stages(self, problems: Sequence[LinearProblem]) -> list[Stage]:
        methods, reason, sweep_cost = [self.method], None, self.view.operator.sweep_cost
        choice.within_reach([self.method.solver], sweep_cost)
        if self.method.solver == "auto":
            exceeds_memory = sum(block_bytes(self.view.source)) > self.backend.resources.memory
            shape = _shape(self.view, problems)._replace(exceeds_memory=exceeds_memory)
            ranked, reason = choice.rank(self.objective, self.tol, shape)
            reached = choice.within_reach(ranked, sweep_cost)
            reason = (
                reason
                if reached[0] == ranked[0]
                else "these features are too costly for solvers that go row by row"
            )
            methods = [Method(solver=solver, seed=self.method.seed) for solver in reached]
        stages, refusals = list[Stage](), list[BudgetError]()
        rounding = _rounding(self.view, self.objective)
        exact_view = self.view.with_decimals() if rounding.is_coarse else None
        for method in methods:
            why = f"--memory is too small for {methods[0].solver}" if refusals else reason
            try:
                exact = None
                if exact_view:  # The budget must also hold the decimals, should they be needed.
                    exact = self._stage(method, problems, exact_view, rounding.of_doubles(), why)
                stage = self._stage(method, problems, self.view, rounding, why)
                stages.append(replace(stage, on_decimals=exact))
            except BudgetError as refusal:
                refusals.append(refusal)
        if not stages:
            raise min(refusals, key=lambda refusal: refusal.needed)
        if self.method.solver == "auto" and (first := self._stacked(problems, self.view, rounding)):
            exact = (
                self._stacked(problems, exact_view, rounding.of_doubles()) if exact_view else None
            )
            if exact or not exact_view:
                size = min(it.group_size for it in (first, exact) if it)
                stages.insert(0, replace(first, group_size=size, on_decimals=exact))
        return stages

    def _stacked(
        self, problems: Sequence[LinearProblem], view: View, rounding: Allowance
    ) -> Stage | None:
        """Return the stage that solves labels in stacks, if that pays and all rows fit."""
        if not (self.objective.multilabel and isinstance(view.operator, StoredOperator)):
            return None
        costs, rows = [problem.targets.costs for problem in problems], view.store.rows
        stiffness = max(max(it.largest, it.total / rows) for it in costs) * view.source.mean_sqnorm
        if self.objective.l1_ratio or not stacked.suits(self.objective, len(problems), stiffness):
            return None
        solver = stacked.StackedDCD(self.method.seed)

        def stage_for(size: int) -> Stage | None:
            needs = self._group_needs(solver.needs(view.dimension), size, problems, view)
            factory = self.backend.plan(view, needs, f"train on {self.data_name}", revisits=False)
            if not factory.spare_bytes:  # Memory is left over only if the working set has all rows.
                return None
            # A smaller group takes this plan too. Its own might spend the rows' room on threads.
            why = "the rows fit in memory, and each label needs few epochs at this C"
            stage = Stage("stacked-dcd", solver, size, lambda _: factory, why, "stopped")
            return replace(stage, largest_group=size, rounding=rounding)

        size, entries = LARGEST_GROUP, sum(block.entries for block in view.source.blocks)
        while size >= LANES:
            with suppress(BudgetError):
                fitted = min(size, len(problems))
                if fitted * entries <= _STACKED_WORK and (stage := stage_for(fitted)):
                    return stage
            size //= 2
        return None

    def _stage(
        self,
        method: Method,
        problems: Sequence[LinearProblem],
        view: View,
        rounding: Allowance,
        reason: str | None,
    ) -> Stage:
        shape = _shape(view, problems)
        if isinstance(rounding, SparseRounding):
            costliest = max(problems, key=lambda it: it.targets.costs.largest)
            shape = shape._replace(
                discounts=rounding.discounts if rounding.is_coarse else None,
                blurs_thresholds=rounding.blurs_thresholds(costliest, self.tol),
            )
        solver = choice.build(method, problems[0].outputs, shape)
        alone = self._group_needs(solver.needs(view.dimension), 1, problems, view)
        if not self.backend.allows(view, alone):  # Without correlations, a solver needs less.
            solver = choice.build(method, problems[0].outputs, shape._replace(first_gram=None))
        of_one, places = solver.needs(view.dimension), choice.columns_to_whiten(method, shape)
        if places is not None:
            of_one = large_columns.add_needs(of_one, len(places), view.dimension)

        @functools.cache
        def needs_of(size: int) -> Needs:
            return self._group_needs(of_one, size, problems, view)

        @functools.cache
        def engine_for(size: int) -> EngineFactory:
            job = f"train on {self.data_name} with {method.solver}"
            return self.backend.plan(view, needs_of(size), job)

        @functools.cache  # Their basis is computed only if this stage's turn comes.
        def large() -> LargeColumns | None:
            if places is None or view.squares is None:
                return None
            squares = view.squares * (shape.total_cost / shape.rows)
            first = view.operator.explicit(view.source.block_rows(0))
            sample, intercept = cast(StoredRows, first), problems[0].intercept
            return LargeColumns.of(places, squares, sample, shape.total_cost, intercept)

        engine_for(1)  # This refuses a budget that is too small.
        largest = self._largest_group(view, needs_of, min(len(problems), LARGEST_GROUP))
        size = self._cheapest_group(view, needs_of, largest)
        stage = Stage(method.solver, solver, size, engine_for, reason, largest_group=largest)
        return replace(stage, large_columns=large, rounding=rounding)

    def _largest_group(self, view: View, needs_of: Callable[[int], Needs], most: int) -> int:
        def is_too_large(size: int) -> bool:
            return not self.backend.allows(view, needs_of(math.ceil(_GROUP_HEADROOM * size)))

        if not is_too_large(most):
            return most
        return 1 + bisect_left(range(2, most + 1), True, key=is_too_large)

    def _cheapest_group(self, view: View, needs_of: Callable[[int], Needs], largest: int) -> int:
        """Return the size with the least predicted cost, of some that grow by a half each."""
        sizes = sorted({math.ceil(largest / 1.5**k) for k in range(largest.bit_length() * 2)})
        if len(sizes) == 1:
            return largest
        return min(sizes, key=lambda size: self.backend.cost(view, needs_of(size), needs_of(1)))

    def _group_needs(
        self, of_one: Needs, size: int, problems: Sequence[LinearProblem], view: View
    ) -> Needs:
        """Return the memory of a group of so many problems, while the others wait."""
        group = with_stacks(of_one.together(size, self.threads), view)
        needs, count = view.with_own(group), len(problems)
        # A problem has the weights that it started with, its best, and their copy in the model.
        # A solver's needs cover two of them.
        copies = count + 2 * max(count - size, 0) if count > 1 else 0
        if self.prunes:  # Only the group has weights in memory, and one pruned copy of each.
            copies = size + 1 + _PRUNING_VECTORS * needs.at_once
        weight_bytes = 8 * problems[0].outputs * (view.dimension + 1)
        beside = self.reserved + copies * weight_bytes + _PROBLEM_BYTES * count
        beside += SAVING_BYTES * self.prunes
        return replace(needs, fixed_bytes=needs.fixed_bytes + beside)

    def _exact_kernel_stages(self, centers: Centers, problems: int) -> list[Stage]:
        """Plan Newton's method, and conjugate gradients for when its matrix outgrows the budget.

        Each problem has support vectors of its own, so they go one at a time.
        """
        rows, chosen, view = centers.count, _kernel_method(self.method), self.view
        needs = view.with_own(vector_needs(rows))
        fixed = needs.fixed_bytes + self.reserved + 3 * 8 * (rows + 1) * problems

        def plan(beside: int, job: str) -> EngineFactory:
            whole = replace(needs, fixed_bytes=fixed + beside)
            return self.backend.plan(view, whole, job, revisits=False)

        def plan_newton(count: int) -> EngineFactory:
            job = f"hold the matrix of {count:,} support vectors, as --kernel-method newton does"
            return plan(8 * count**2 + _FACTORING_BYTES * self.threads, job)

        def on_too_many_rows(count: int) -> None:
            if chosen == "newton":
                plan_newton(count)

        factory, most = plan(0, f"train an exact kernel model of {rows:,} rows"), 0
        cells, least = factory.spare_bytes // 8, min(rows, SMALLEST_SAMPLE)
        with suppress(*() if chosen == "newton" else (BudgetError,)):
            if chosen != "cg":
                factory = plan_newton(least)
                cells = least**2 + factory.spare_bytes // 8
                most = min(math.isqrt(cells), rows)
        # Kept columns leave room for the matrix of as many. A larger matrix displaces them.
        matrix = KernelMatrix(centers, min((math.isqrt(rows**2 + 4 * cells) - rows) // 2, rows))

        def stage(name: str, solver: Solver[Any], why: str) -> Stage:
            reason = why if chosen == "auto" else None
            return Stage(name, solver, 1, lambda _: factory, reason, "slowed or outgrown --memory")

        newton = KernelNewton(matrix, most, self.threads, on_too_many_rows)
        stages = [
            stage("newton", newton, f"--memory holds its matrix for {most:,} support vectors"),
            stage("cg", KernelCG(matrix), "--memory is too small for newton"),
        ]
        return [it for it in stages[not most :] if chosen in ("auto", it.name)]

    @property
    def threads(self) -> int:
        return self.backend.resources.threads


def require_suitable(method: Method, objective: Objective, placement: Placement) -> None:
    """Refuse a method that cannot take the objective. This needs no data."""
    if not objective.is_exact_kernel:
        if method.kernel_method != "auto":
            raise UsageError("--kernel-method needs --kernel rbf or poly, without --centers.")
        choice.require_takes(method.solver, objective)
        if objective.is_crammer_singer and not method.shrinking:
            raise UsageError(
                "--multiclass crammer-singer does not take --no-shrinking. Leave that out, "
                "or use --solver ocas, which has no working set."
            )
    elif method.solver not in ("auto", "newton"):
        raise UsageError(
            f"The solver {method.solver} takes a kernel only with --centers. "
            "Pass that, or use --solver auto or newton."
        )
    elif method.solver == "newton" and method.kernel_method == "cg":
        raise UsageError("--solver newton and --kernel-method cg each name a method. Pass one.")
    elif placement.has_cluster:
        raise UsageError(f"Exact kernel methods run on threads only. Use those, or {USE_CENTERS}.")


def require_within_reach(method: Method, objective: Objective, rows: int, name: str) -> None:
    """Refuse an exact kernel model of so many rows, unless the user has named its method."""
    if objective.is_exact_kernel and rows > _MOST_EXACT_ROWS and _kernel_method(method) == "auto":
        raise UsageError(
            f"An exact kernel model of the {rows:,} rows of {name} is out of reach: each step "
            f"would compute up to {float(rows) ** 2:.0e} values of the kernel. "
            f"Pass {USE_CENTERS}. To try anyway, name a --kernel-method."
        )


def _kernel_method(method: Method) -> str:
    return "newton" if method.solver == "newton" else method.kernel_method


def _shape(view: View, problems: Sequence[LinearProblem]) -> DataShape:
    source, cost = view.source, max(it.total_cost * it.sharpness for it in problems)
    sizes = view.store.rows, view.dimension, cost
    shape = DataShape(*sizes, source.mean_sqnorm, source.largest_column_share, view.squares)
    return shape._replace(
        problems=len(problems),
        outputs=problems[0].outputs,
        entries=sum(block.entries for block in source.blocks),
        stack_width=stack_width(view),
        sweep_cost=view.operator.sweep_cost,
        first_gram=view.first_gram,
        has_columns=isinstance(view.operator, StoredOperator | ShiftedOperator),
    )


def _rounding(view: View, objective: Objective) -> Allowance:
    """Return what the totals of a view's columns say about how far rounding can reach."""
    store = view.store
    if view.squares is None:
        return NoRounding()
    # The store's counts of non-zeros hold for float32, since no map that keeps it fills in a zero.
    unit, longest_row = (SINGLE, store.longest_row) if view.is_rounded else (DOUBLE, view.dimension)
    sizes = unit, view.squares, store.rows, longest_row, store.heaviest_row, view.means
    if not objective.l1_ratio:
        return Rounding(*sizes)
    return SparseRounding(*sizes, store.column("nonzeros") if view.is_rounded else store.rows)
