"""The state of a run is what it has achieved and spent so far, whichever solvers did the work.

A run has one problem, or one for each class or label, fold and setting. All of these classes are
immutable.
"""

import math
import warnings
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from streamsvm.models.header import Calibration, Header, Metrics
from streamsvm.models.metrics import METRICS
from streamsvm.models.regression import METRICS as _OF_NUMBERS
from streamsvm.problem.certificate import Candidate
from streamsvm.problem.kernel import Problem
from streamsvm.solvers.solver import Step
from streamsvm.system.arrays import Array, Vector
from streamsvm.training.label_problems import perfect_intercept
from streamsvm.training.weights import Weights, dense

_PROGRESS = 0.9  # A gap that shrinks by this factor counts as progress.
_BOUND_TOLERANCE = 1e-7
_LEAST_USEFUL_BOUND = 1e-3  # of the objective. A smaller bound may creep up for ever.

_OF_SETS = "precision_at_1", "precision_at_3", "precision_at_5", "micro_f1", "macro_f1"
HELD_OUT_METRICS = *METRICS, *_OF_SETS, *_OF_NUMBERS
_COLUMNS = ("iteration", "passes", "seconds", "objective", "lower_bound", *HELD_OUT_METRICS)
_LONGEST_HISTORY = 2000  # Then every other entry is dropped.
_HALVING = 8  # evaluations, in which a solver that is not slow halves the gap

PAGE = 128  # problems


@dataclass(frozen=True)
class Record:
    """A record has one problem's best weights and best bound, which may be of different steps."""

    w: Weights
    objective: float
    lower_bound: float = 0.0
    iterations: int = 0
    dot_products: int = 0
    is_at_own_limit: bool = False  # These three are as the last step said.
    exceeds_memory: bool = False
    stride: int = 1
    evaluations: int = 0
    last_progress: int = 0  # the evaluation that last narrowed the gap, and the gap that it left
    gap_at_last_progress: float | None = None
    last_rise: int = 0  # the evaluation that last raised the bound
    bound_at_last_progress: float = 0.0
    recent_gaps: Sequence[float] = ()
    # Rounding may have lowered the objective by this much. `lower_bound` is as much below the
    # `proven` bound, so that the gap is true.
    rounding_error: float = 0.0
    proven: float = 0.0

    @property
    def best(self) -> Candidate:
        return Candidate(cast(Vector, self.w), self.objective, self.rounding_error)

    @property
    def gap(self) -> float:
        return relative_gap(self.objective, self.lower_bound)

    @property
    def is_slow(self) -> bool:
        gaps = self.recent_gaps
        return len(gaps) > _HALVING and gaps[-1] > gaps[0] / 2

    def has_stalled(self, patience: int, heeds_bound: bool = False) -> bool:
        """Tell whether there was no progress in so many evaluations, nor in half of them all."""
        is_heeded = heeds_bound and self.lower_bound > _LEAST_USEFUL_BOUND * self.objective
        last = max(self.last_progress, self.last_rise * is_heeded)
        return self.evaluations - last >= max(patience, last)

    def with_fresh_patience(self) -> "Record":
        """Forget the counters that tell a stall, for a solver that starts anew."""
        figures = self.objective, self.lower_bound, self.iterations, self.dot_products
        return Record(self.w, *figures, rounding_error=self.rounding_error, proven=self.proven)

    def unproven(self) -> "Record":
        """Keep only the weights, because the figures are not those of the written numbers."""
        return Record(
            self.w, self.objective, 0.0, self.iterations, self.dot_products, rounding_error=math.inf
        )

    def after(self, step: Step[Any]) -> "Record":
        """Take in a step, and note whether it made progress."""
        record = replace(
            self.improved(step.candidate, step.lower_bound),
            iterations=self.iterations + step.iterations,
            dot_products=self.dot_products + step.dot_products,
            is_at_own_limit=step.is_at_own_limit,
            exceeds_memory=step.exceeds_memory,
            stride=step.stride,
        )
        if step.candidate is None and not step.starts_subproblem:
            return record
        gap, mark = float(record.objective - record.lower_bound), record.gap_at_last_progress
        recent = (*self.recent_gaps[-_HALVING:], gap)
        record = replace(record, evaluations=record.evaluations + 1, recent_gaps=recent)
        if step.starts_subproblem or mark is None or gap < _PROGRESS * mark:
            record = replace(record, last_progress=record.evaluations, gap_at_last_progress=gap)
        if _PROGRESS * (bound := record.lower_bound) > record.bound_at_last_progress:
            record = replace(record, last_rise=record.evaluations, bound_at_last_progress=bound)
        return record

    def improved(self, candidate: Candidate | None, bound: float = 0.0) -> "Record":
        """Take the candidate and the bound where they are better, which NaN never is."""
        best, proven = self.best, max(self.proven, self.lower_bound)
        if candidate is not None and candidate.upper_bound < best.upper_bound:
            best = candidate
        proven = bound if bound > proven else proven
        # At the optimum itself, rounding can put the bound a hair above the objective.
        if proven > best.upper_bound * (1 + _BOUND_TOLERANCE):
            warnings.warn(
                f"A solver's lower bound, {proven!r}, is above the objective {best.objective!r}, "
                "so it is discarded. Please report this as a bug.",
                RuntimeWarning,
                stacklevel=2,
            )
            proven = 0.0
        return self._with_figures(best, proven)

    def with_candidate(self, candidate: Candidate) -> "Record":
        """Take the candidate, even if it is worse."""
        return self._with_figures(candidate, max(self.proven, self.lower_bound))

    def with_weights(self, form: Callable[[Weights], Weights]) -> "Record":
        """Return the record with the same weights in another form."""
        return replace(self, w=form(self.w))

    def with_best_of(self, other: "Record | None") -> "Record":
        if other is None:
            return self
        best = self.improved(other.best, max(other.proven, other.lower_bound))
        return replace(best, iterations=max(self.iterations, other.iterations))

    def _with_figures(self, best: Candidate, proven: float) -> "Record":
        lower_bound = min(max(proven - best.rounding_error, 0.0), best.objective)
        return replace(self, **best._asdict(), lower_bound=lower_bound, proven=proven)


def relative_gap(objective: float, lower_bound: float) -> float:
    return (objective - lower_bound) / objective if objective else 0.0


@dataclass(frozen=True)
class ProblemState:
    """This is how far one problem has come."""

    record: Record
    stage: int = 0  # the place in the plan of the solver that has it
    has_begun: bool = True
    warm_start: Weights | None = None  # weights to begin with, whose objective is not known yet
    before_setback: Record | None = None  # what it had reached before workers were lost

    @classmethod
    def solved(cls, problem: Problem, length: int) -> "ProblemState | None":
        """Return the end of a problem that a free intercept solves alone, with no loss at all."""
        if (intercept := perfect_intercept(problem)) is None:
            return None
        w = np.zeros(length)
        w[-1] = intercept
        return cls(Record(w, 0.0))

    @property
    def first_weights(self) -> Vector | None:
        """A solver that has no state of its own yet starts from these."""
        w = self.record.w if self.has_begun else self.warm_start
        return None if w is None else dense(w)

    @property
    def best(self) -> Record:
        return self.record.with_best_of(self.before_setback)

    def with_weights(self, form: Callable[[Weights], Weights]) -> "ProblemState":
        """Return the state with the same weights in another form."""
        start = None if self.warm_start is None else form(self.warm_start)
        return replace(self, record=self.record.with_weights(form), warm_start=start)


class ProblemGroup(NamedTuple):
    """These are the problems that one solver takes through the same passes."""

    stage: int
    problems: Sequence[int]  # their numbers in the run
    size: int  # that memory was planned for. Some may have left the group since.


class Sums(NamedTuple):
    """These are the figures of some problems, added up."""

    objective: float
    lower_bound: float
    iterations: int

    @classmethod
    def of(cls, records: "Sequence[Record | Sums]") -> "Sums":
        return cls(
            float(sum(record.objective for record in records)),
            float(sum(record.lower_bound for record in records)),
            sum(record.iterations for record in records),
        )

    @property
    def gap(self) -> float:
        return relative_gap(self.objective, self.lower_bound)


@dataclass(frozen=True, eq=False)
class Page:
    """A page has some consecutive problems, and remembers their totals."""

    first: int
    problems: tuple[ProblemState, ...]

    def numbered(self) -> Iterator[tuple[int, ProblemState]]:
        return enumerate(self.problems, self.first)

    @cached_property
    def sums(self) -> Sums:
        return Sums.of([problem.record for problem in self.problems])

    @cached_property
    def gaps(self) -> list[float]:
        return sorted(problem.record.gap for problem in self.problems)

    @cached_property
    def gaps_in_order(self) -> Vector:
        """These have NaN for each problem that has not begun."""
        return np.array([it.record.gap if it.has_begun else np.nan for it in self.problems])


@dataclass(frozen=True)
class ProblemStates:
    """These are the states of a run's problems, by their numbers.

    There may be tens of thousands, of which a step changes a few. So they are kept in pages, and a
    changed copy shares all other pages, with their totals.
    """

    pages: tuple[Page, ...]

    @classmethod
    def of(cls, problems: Iterable[ProblemState]) -> "ProblemStates":
        every = tuple(problems)
        return cls(tuple(Page(k, every[k : k + PAGE]) for k in range(0, len(every), PAGE)))

    def __len__(self) -> int:
        return self.pages[-1].first + len(self.pages[-1].problems)

    def __iter__(self) -> Iterator[ProblemState]:
        return chain.from_iterable(page.problems for page in self.pages)

    def __getitem__(self, number: int) -> ProblemState:
        return self.pages[number // PAGE].problems[number % PAGE]

    def with_changed(self, changed: Mapping[int, ProblemState]) -> "ProblemStates":
        pages, by_page = list(self.pages), defaultdict[int, dict[int, ProblemState]](dict)
        for k, problem in changed.items():
            by_page[k // PAGE][k % PAGE] = problem
        for place, own in by_page.items():
            problems = list(pages[place].problems)
            for k, problem in own.items():
                problems[k] = problem
            pages[place] = Page(place * PAGE, tuple(problems))
        return ProblemStates(tuple(pages))


@dataclass(frozen=True)
class History:
    """This is what a run has cost, and how its figures have moved."""

    passes: float = 0.0
    seconds: float = 0.0
    table: Array = field(default_factory=lambda: np.zeros((0, len(_COLUMNS))))
    metrics: Vector | None = None  # of the best weights on held-out rows, once they are measured

    @classmethod
    def of_model(cls, header: Header) -> "History":
        table = np.full((len(header["history"]), len(_COLUMNS)), np.nan)
        for row, entry in zip(table, header["history"], strict=True):
            figures = entry | entry.get("validation", {})
            row[:] = [figures.get(name) for name in _COLUMNS]
        return cls(header["result"]["passes"], header["result"]["seconds"], table)

    def widened(self) -> "History":
        """Add the metrics that an earlier release did not have, as NaN."""
        added = len(_COLUMNS) - self.table.shape[1]
        table = np.pad(self.table, [(0, 0), (0, added)], constant_values=np.nan)
        metrics = None if self.metrics is None else np.append(self.metrics, [np.nan] * added)
        return replace(self, table=table, metrics=metrics)

    def with_entry(self, sums: Sums) -> "History":
        """Add the present figures as the last entry."""
        entry = [sums.iterations, self.passes, self.seconds, sums.objective, sums.lower_bound]
        entry.extend([math.nan] * len(HELD_OUT_METRICS) if self.metrics is None else self.metrics)
        table = self.table
        if len(table) and table[-1, :2].tolist() == entry[:2]:
            table = table[:-1]
        if len(table) >= _LONGEST_HISTORY:
            table = table[::2]
        return replace(self, table=np.vstack([table, entry]))

    def entries(self) -> list[dict[str, Any]]:
        """Return the `history` of a model."""
        entries = []
        for figures, metrics in zip(*np.hsplit(self.table, [-len(HELD_OUT_METRICS)]), strict=True):
            entry = dict(zip(_COLUMNS, figures.tolist(), strict=False))
            entry["iteration"] = int(entry["iteration"])
            entry["gap"] = relative_gap(entry["objective"], entry["lower_bound"])
            named = named_metrics(metrics)
            entries.append(entry | {"validation": named} if named else entry)
        return entries


def named_metrics(metrics: Vector | None) -> Metrics | None:
    if metrics is None or np.isnan(metrics).all():
        return None
    values = (None if np.isnan(value) else float(value) for value in metrics)
    named = dict(zip(HELD_OUT_METRICS, values, strict=True))
    names = METRICS if named[_OF_SETS[0]] is None else (*_OF_SETS, "accuracy")
    return {name: named[name] for name in (names if named["rmse"] is None else _OF_NUMBERS)}


@dataclass(frozen=True)
class SearchState:
    """This is what `tune` has found so far. It is saved in the checkpoint of the run under way."""

    results: Sequence[dict[str, Any]] = ()  # the first settings, each with its scores
    batch: int = 0  # The run under way is for so many more, or for the winner if this is 0.
    passes: float = 0.0  # spent before that run
    seconds: float = 0.0
    best: int = 0  # a place in `results`
    calibration: Calibration | None = None  # from the best setting's held-out scores
    best_weights: Array | None = None  # the folds' mean for each problem, unless they are pruned
    last_weights: Array | None = None  # of the last setting, for the next one to start from
    trend: Array | None = None  # how they changed from the setting before, if that is followed
    counts_weights: bool = False  # Earlier releases' scores knew neither weights nor a rarer class.


@dataclass(frozen=True)
class RunState:
    """This is the state of all problems of a run."""

    problems: ProblemStates
    history: History = field(default_factory=History)
    needs_decimals: bool = False  # whether float32 rows have turned out to be too coarse

    @classmethod
    def initial(
        cls,
        problems: Sequence[Problem],
        dimension: int,
        warm_start: Sequence[Weights] | None,
        form: Callable[[Weights], Weights],
    ) -> "RunState":
        """Return the state before any step, with all its weights in one form."""
        length = problems[0].outputs * (dimension + 1)
        zeros = form(np.zeros(length))

        def first_state(k: int, problem: Problem) -> ProblemState:
            if solved := ProblemState.solved(problem, length):
                return solved.with_weights(form)
            start = form(problem.penalty.project(dense(warm_start[k]))) if warm_start else None
            record = Record(zeros, problem.objective_at_zero())
            return ProblemState(record, has_begun=False, warm_start=start)

        return cls(ProblemStates.of(first_state(k, it) for k, it in enumerate(problems)))

    @classmethod
    def of_model(cls, header: Header, weights: Sequence[Weights]) -> "RunState":
        """Return the state in which a model's run ended, given the weights of its problems.

        A model does not record its rounding error, so a problem that goes on is evaluated again.
        """
        result = header["result"]
        records = (
            Record(w, it["objective"], it["lower_bound"], it["iterations"], rounding_error=math.inf)
            for w, it in zip(weights, result.get("per_class", [result]), strict=True)
        )
        return cls(ProblemStates.of(map(ProblemState, records)), History.of_model(header))

    @property
    def records(self) -> list[Record]:
        return [problem.record for problem in self.problems]

    @property
    def weights(self) -> list[Weights]:
        return [problem.record.w for problem in self.problems]

    @cached_property
    def sums(self) -> Sums:
        return Sums.of([page.sums for page in self.problems.pages])

    def count_certified(self, tol: float) -> int:
        return sum(bisect_right(page.gaps, tol) for page in self.problems.pages)

    def prefix(self, number: int) -> str:
        """Return what a problem's names begin with, in an engine and in a checkpoint."""
        return f"{number}." if len(self.problems) > 1 else ""

    def with_problems(self, changed: Mapping[int, ProblemState]) -> "RunState":
        """Replace some problems' states. New weights make the held-out metrics out of date."""
        is_same = all(it.record.w is self.problems[k].record.w for k, it in changed.items())
        state = replace(self, problems=self.problems.with_changed(changed))
        return state if is_same else state.with_history(metrics=None)

    def with_records(self, changed: Mapping[int, Record]) -> "RunState":
        return self.with_problems(
            {k: replace(self.problems[k], record=record) for k, record in changed.items()}
        )

    def with_history(self, **changes: Any) -> "RunState":
        return replace(self, history=replace(self.history, **changes))

    def unproven(self) -> "RunState":
        begun = {k: it.record.unproven() for k, it in enumerate(self.problems) if it.has_begun}
        return self.with_records(begun)
