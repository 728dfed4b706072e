"""A search trains and scores every setting of a grid, and then trains the winner on all rows.

Settings go in batches. A batch is one run of the loop, with a problem for each setting, fold and
class, and has as many settings as memory lets share passes. Its problems start from those of the
setting before it, and the winner starts from the mean of its folds. Softmax mostly has batches of
one setting, whose start also continues the *trend* of the weights along log C. With an L1 penalty
every batch has one setting, since a start with nearly the right zeros saves most of the work.
"""

import itertools
import logging
import math
import statistics
import time
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from streamsvm.engine.folds import Folds
from streamsvm.engine.view import View
from streamsvm.models.calibration import OPTIMIZER_BYTES, attach
from streamsvm.models.header import StopReason
from streamsvm.models.measures import LOWER_IS_BETTER
from streamsvm.options import GAMMA_RULES, Kmers, Metric, Objective, Saving, TuneCall, flag
from streamsvm.options.calls import DEFAULT_COSTS
from streamsvm.options.objective import DEFAULT_REGRESSION_LOSS
from streamsvm.reporting.errors import BudgetError, UsageError
from streamsvm.reporting.events import Event, Stepped
from streamsvm.system.allocator import release_freed_memory
from streamsvm.system.arrays import Array
from streamsvm.training.keys import flatten, unflatten
from streamsvm.training.loop import Loop
from streamsvm.training.modelling import Result
from streamsvm.training.plan import Plan
from streamsvm.training.problems import label_sizes, pose, require_two_classes
from streamsvm.training.reporter import Phase, SearchPosition
from streamsvm.training.resuming import Checkpointer, Start
from streamsvm.training.run import Run
from streamsvm.training.state import History, RunState, SearchState
from streamsvm.training.train import fit
from streamsvm.training.validation import RANKING_METRICS, Comparison, lacks_a_class
from streamsvm.training.weights import Weights, dense

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Setting = dict[str, float]

# The options that can be searched, from the outermost loop on. Settings can share passes only if
# they have the same features.
_OF_KMERS = "wd_order", "wd_weights", "spectrum_order"
_OF_FEATURES = *_OF_KMERS, "gamma"
_OF_STRETCHES = *_OF_FEATURES, "l1_ratio"  # Each ratio has a solver and a path of its own.
AXES = *_OF_STRETCHES, "p", "epsilon", "C"
_ENDS = {"p": (1, 2), "epsilon": (0,), "l1_ratio": (0, 1), "spectrum_order": (1, Kmers.MOST_ORDER)}

_MOST_CLASSES_TIMES_FOLDS = 2**16
_LONGEST_TREND = 1.5  # in steps of log C that are as long as the last
_TIE = 1e-12  # Scores that differ by a smaller share have only been rounded differently.


@dataclass(frozen=True)
class Grid:
    """A grid has the values of each option that is searched, in ascending order."""

    axes: dict[str, list[float]]
    kmers: Kmers  # those of its first setting

    @classmethod
    def of(cls, call: TuneCall) -> "Grid":
        """Read the lists of a call, and check every value."""
        given = {name: getattr(call, name) for name in AXES if getattr(call, name) is not None}
        if isinstance(call.gamma, str) and call.gamma in GAMMA_RULES:
            del given["gamma"]
        axes = {name: _values(name, values) for name, values in given.items()}
        if "C" not in axes:
            is_search = any(len(values) > 1 for values in axes.values())
            axes["C"] = [Objective.C] if is_search else list(DEFAULT_COSTS)
        first = {name: values[0] for name, values in axes.items()}
        fixed = {name: getattr(call, name) for name in ("spectrum", "gapped", "strand")}
        grid = cls(axes, Kmers(**fixed, **_only(first, Kmers)))
        loss = call.loss or ("lp" if "p" in axes else Objective.loss)
        loss = DEFAULT_REGRESSION_LOSS if "epsilon" in axes and not call.loss else loss
        for setting in grid.settings:
            Objective(loss=loss, kernel=call.kernel, **_only(setting, Objective))
            replace(grid.kmers, **_only(setting, Kmers))
        return grid

    @property
    def settings(self) -> list[Setting]:
        return settings_in(self.axes)

    @property
    def l1_ratios(self) -> list[float]:
        """The ratios that give the penalty an L1 part."""
        return [ratio for ratio in self.axes.get("l1_ratio", ()) if ratio]

    def by_features(self, first: int = 0) -> list[list[Setting]]:
        """Return the settings from this one on, in stretches of the same features and L1 ratio."""
        runs = itertools.groupby(self.settings[first:], lambda it: list(map(it.get, _OF_STRETCHES)))
        return [list(alike) for _, alike in runs]

    def edges_at(self, setting: Setting) -> list[str]:
        """Return the lists that end at this setting, though values beyond it are allowed."""
        ends = _ENDS | {"wd_order": (0 if self.kmers.spectrum else 1, Kmers.MOST_ORDER)}
        return [
            name
            for name, values in self.axes.items()
            if len(values) > 1
            and setting[name] in (values[0], values[-1])
            and setting[name] not in ends.get(name, ())
        ]

    def applied(self, run: Run, setting: Setting) -> Run:
        """Turn the run of the first setting into another's, whose features may need fitting."""
        objective = replace(run.objective, **_only(setting, Objective))
        if all(setting[name] == self.axes[name][0] for name in _OF_STRETCHES if name in setting):
            return replace(run, objective=objective, spent=History())
        return run.with_features(objective, replace(self.kmers, **_only(setting, Kmers)))


def settings_in(lists: Mapping[str, Any]) -> list[Setting]:
    """Return each combination of the options' values. An option without values is left out."""
    axes = {name: values for name, values in lists.items() if values}
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


class Search:
    def __init__(
        self, run: Run, grid: Grid, folds: int | None, metric: Metric, is_default_metric: bool
    ) -> None:
        """Without `folds`, the held-out rows are those of the run."""
        self._run, self._grid, self._metric = run, grid, metric
        self._folds = None if folds is None else _deal(run, folds)
        self._sizes = label_sizes(run.data.store, run.objective, self._folds)
        self._require_classes(is_default_metric)
        self.state = self._resumed() or SearchState(
            passes=run.spent.passes, seconds=run.spent.seconds, counts_weights=True
        )
        self.limit: StopReason | None = None  # that ended the search before its last setting

    def compare(self) -> None:
        """Score all settings, or as many as the limits allow."""
        while not self.limit and len(self.state.results) < len(self._grid.settings):
            self._compare_batch(self._grid.by_features(len(self.state.results))[0])

    def train_winner(self) -> Result:
        """Train the best setting on all rows.

        After a limit this takes no step, and leaves the checkpoint of the search as it is.
        """
        weights, calibration = self.state.best_weights, self.state.calibration
        run = self._run_of(self._grid.settings[self.state.best])
        run = replace(run, objective=replace(run.objective, validate=None), held_out=None)
        start = None if weights is None else run.builder.model(list(weights))
        run = replace(run, warm_start=start, resumes_model=False)
        if self.limit:
            run = replace(run, checkpointer=Checkpointer(None, Saving()))
            run.checkpointer.bind(run.identity)
        self._keep(replace(self.state, batch=0, last_weights=None, trend=None))
        self._report("final")
        with run.checkpointer.with_some_folder(run.backend):
            result, _ = fit(
                run, reserved=OPTIMIZER_BYTES + (0 if weights is None else weights.nbytes)
            )
        if run.objective.needs_calibration:
            attach(calibration, result.model.meta)
        return result

    def _compare_batch(self, alike: list[Setting]) -> None:
        """Train and score as many as fit of these settings, which have the same features."""
        self._report()
        run = self._run_of(alike[0])
        with run.open_view(self._folds) as view, run.open_held_out(view) as held_out:
            comparison = Comparison(held_out, run.builder, self._metric)
            if held_out.is_other_data and not self.state.results:
                held_out.check(run.builder.blank())
            count = self.state.batch or self._batch_size(run, alike, view, comparison)
            self._keep(replace(self.state, batch=count))
            self._report()
            factory = comparison.plan(count, self._reserved(view))
            trained = self._train(run, alike[:count], view)

            self._report("scoring")
            began, each = time.monotonic(), len(trained.problems) // count
            by_setting = _parts(trained.weights, each)
            by_fold = [_parts(own, each // comparison.folds) for own in by_setting]
            outcomes = comparison.outcomes(by_fold, factory, run.listener)

        state, gaps = self.state, _parts([record.gap for record in trained.records], each)
        keeps = not run.builder.is_sparse  # Pruned weights may not fit in memory.
        for k, (scores, calibration) in enumerate(outcomes):
            entry = _entry(alike[k], scores, max(gaps[k]), run.limits.tol)
            if self._grid.l1_ratios:
                entry["nonzero_weights"] = _nonzero_weights(by_fold[k], run.feature_map.dimension)
            is_best = not state.results or self._prefers(entry, state.results[state.best])
            state = replace(state, results=[*state.results, entry])
            if is_best:
                mean = (
                    sum(map(np.array, by_fold[k]), np.zeros(1)) / comparison.folds
                    if keeps
                    else None
                )
                state = replace(state, best=len(state.results) - 1, best_weights=mean)
                state = replace(
                    state, calibration=calibration() if run.objective.needs_calibration else None
                )
        has_trend = run.objective.is_softmax and 1 == count < len(alike)
        has_trend &= not run.objective.l1_ratio  # A trend would carry weights across 0.
        state = replace(state, trend=self._trend(by_setting[-1], alike) if has_trend else None)
        release_freed_memory()
        passes = run.spent.passes + trained.history.passes + (not held_out.is_other_data)
        seconds = run.spent.seconds + trained.history.seconds + time.monotonic() - began
        self.state = replace(
            state,
            batch=0,
            passes=state.passes + passes,
            seconds=state.seconds + seconds,
            last_weights=np.array(by_setting[-1]) if keeps and count < len(alike) else None,
        )

    def _trend(self, weights: Sequence[Weights], alike: Sequence[Setting]) -> Array | None:
        """Predict how the first setting's weights will change for the next, from the last step."""
        if self.state.last_weights is None:
            return None
        costs = self.state.results[-1]["C"], alike[0]["C"], alike[1]["C"]
        before, after = np.diff(np.log(costs))
        trend: Array = min(after / before, _LONGEST_TREND) * (
            np.array(weights) - self.state.last_weights
        )
        return trend

    def _train(self, run: Run, settings: Sequence[Setting], view: View) -> RunState:
        plan, model = self._plan(run, settings, view), run.warm_start
        warm = None if self.state.last_weights is None else list(self.state.last_weights)
        if warm and self.state.trend is not None:
            warm = list(warm + self.state.trend)
        if warm is None and model and not run.feature_map.input.changes(model.meta["feature_map"]):
            warm = run.builder.weights(model)
        count = len(plan.problems)
        initial = RunState.initial(
            plan.problems,
            view.dimension,
            warm and warm * (count // len(warm)),
            plan.waiting_form,
        )
        logger.info("%s.", self._position().activity())

        loop = Loop(plan, run.limits, run.checkpointer, run.listener, run.reporter, is_final=False)
        start = run.resume(plan, initial) or Start(initial)
        if not self.state.results:  # Later settings would mostly say the same.
            loop.schedule.announce(start.state)
        state, reason = loop.run(start)
        if reason == "max_time" or (reason == "max_passes" and run.limits.max_passes):
            self.limit = reason
        elif reason != "converged":
            logger.warning(
                "%d of %d problems stopped above --tol. They are scored as they stand.",
                *(count - state.count_certified(run.limits.tol), count),
            )
        return state

    def _plan(self, run: Run, settings: Sequence[Setting], view: View) -> Plan:
        objectives = [replace(run.objective, **_only(setting, Objective)) for setting in settings]
        folds = range(self._folds.count) if self._folds else [None]
        problems = [
            problem
            for objective, fold in itertools.product(objectives, folds)
            for problem in pose(objective, run.data.store.classes, self._sizes, fold)
        ]
        return run.plan(problems, view, self._reserved(view))

    def _batch_size(
        self, run: Run, alike: Sequence[Setting], view: View, comparison: Comparison
    ) -> int:
        """Divide the settings into even batches, whose problems each fit in one group."""
        if run.objective.l1_ratio:
            return 1

        def is_too_large(count: int) -> bool:
            try:
                plan = self._plan(run, alike[:count], view)
            except BudgetError:
                return True
            can_score = comparison.allows(count, self._reserved(view))
            return plan.stages[0].group_size < len(plan.problems) or not can_score

        most = 1 + bisect_left(range(2, len(alike) + 1), True, key=is_too_large)
        return math.ceil(len(alike) / math.ceil(len(alike) / most))

    def _reserved(self, view: View) -> int:
        """Return the memory of the search itself, which its runs must leave alone."""
        kept = self.state.best_weights, self.state.last_weights, self.state.trend
        reserved = OPTIMIZER_BYTES + sum(it.nbytes for it in kept if it is not None)
        if not self._run.builder.is_sparse:  # This is for the next best.
            reserved += 8 * max(len(self._run.builder.classes), 1) * (view.dimension + 1)
        # The first setting's feature map stays in memory beside that of any other.
        return reserved + self._run.feature_map.nbytes * (len(self._grid.by_features()) > 1)

    def _run_of(self, setting: Setting) -> Run:
        """Return the run of one setting, with what is left of the limits."""
        run, spent = self._grid.applied(self._run, setting), self.state
        passes, seconds = run.limits.max_passes, run.limits.max_time
        limits = replace(
            run.limits,
            max_passes=passes and max(passes - spent.passes, math.ulp(0)),
            max_time=seconds and max(seconds - spent.seconds, 0),
        )
        passes_before, seconds_before = spent.passes, spent.seconds

        def listen(event: Event) -> None:
            if isinstance(event, Stepped):
                costs = event.passes + passes_before, event.seconds + seconds_before
                event = replace(event, passes=costs[0], seconds=costs[1])
            self._run.listener(event)

        return replace(run, limits=limits, listener=listen)

    def _prefers(self, entry: dict[str, Any], other: dict[str, Any]) -> bool:
        lead = entry["score"] - other["score"]
        return bool(
            (-lead if self._metric in LOWER_IS_BETTER else lead) > _TIE * abs(other["score"])
        )

    def _keep(self, state: SearchState) -> None:
        self.state, self._run.checkpointer.also_saved = state, flatten(state, "search")

    def _report(self, phase: Phase = "training") -> None:
        self._run.reporter.searching(self._position(phase))

    def _position(self, phase: Phase = "training") -> SearchPosition:
        folds = self._folds.count if self._folds else None
        state = replace(self.state, best_weights=None, last_weights=None, trend=None)
        return SearchPosition(self._grid.settings, self._metric, folds, state, phase)

    def _resumed(self) -> SearchState | None:
        """Return the checkpoint's search, unless its scores cannot be compared with new ones."""
        run = self._run
        if not run.checkpointer.found:
            return None
        state = unflatten(SearchState, run.checkpointer.found.values("search"), "search")
        blank = run.builder.blank()
        is_of_other_class = self._metric == "auprc" and blank.positive != blank.classes[1]
        is_weighted = (run.held_out or run.data).store.weighted
        if state.results and not state.counts_weights and (is_of_other_class or is_weighted):
            logger.warning(
                "The checkpoint's scores ignore the rows' weights or are of the other class, as "
                "in an earlier release, so the search starts afresh."
            )
            run.checkpointer.found = None
            return None
        return replace(state, counts_weights=True)

    def _require_classes(self, is_default_metric: bool) -> None:
        """Refuse a metric or folds that the classes do not allow."""
        (store, name), objective = self._run.data, self._run.objective
        if objective.multilabel or objective.is_regression:
            return  # A label may have any number of rows in a fold.
        metric, sizes, ranks = self._metric, self._sizes, self._metric in RANKING_METRICS
        folds, lacking = sizes.shape[1], 0  # folds that lack a class
        for held in sizes.T if self._folds else ():
            require_two_classes(objective, sizes.sum(axis=1) - held, store.classes, name)
            lacking += not np.bincount(objective.label_classes(store.classes), held).all()
        if lacking and ranks:
            if lacking == folds or not is_default_metric:
                raise lacks_a_class(metric, f"a fold of {name} lacks")
            logger.info(
                "A class has too few rows for every fold, so auROC is that of the %d that have it.",
                folds - lacking,
            )
        if lacking and metric == "balanced-error":
            logger.warning(
                "A class has fewer rows than there are folds. A fold's balanced error leaves out "
                "the classes that it lacks, so the scores may be too good. Lower --folds."
            )


def _deal(run: Run, folds: int) -> Folds:
    store, name = run.data
    by_class = not (store.multilabel or run.objective.is_regression)
    classes = len(store.classes) if by_class else 1
    if folds > (most := min(store.rows, _MOST_CLASSES_TIMES_FOLDS // classes)):
        raise UsageError(f"{name} allows at most {most:,} folds. Lower --folds.")
    return Folds.of(store, folds, run.method.seed, by_class)


def _entry(setting: Setting, scores: list[float | None], gap: float, tol: float) -> dict[str, Any]:
    """Return a setting's entry in the `results` of a search."""
    known = [score for score in scores if score is not None]
    mean, spread = statistics.fmean(known), statistics.pstdev(known)
    figures = {"score": mean, "std": spread, "fold_scores": scores}
    return setting | figures | {"gap": gap, "converged": gap <= tol}


def _nonzero_weights(by_fold: Sequence[Sequence[Weights]], dimension: int) -> int:
    """Return how many weights are not 0 in a fold's model, on average and without intercepts."""
    rows = (dense(w).reshape(-1, dimension + 1)[:, :-1] for own in by_fold for w in own)
    return round(sum(map(np.count_nonzero, rows)) / len(by_fold))


def _only(setting: Setting, group: Any) -> dict[str, Any]:
    """Return the values of a setting that belong to one group of options."""
    return {it.name: setting[it.name] for it in fields(group) if it.name in setting}


def _values(name: str, given: Any) -> list[float]:
    """Read a number, some numbers, or a string with commas as on the command line."""
    try:
        items = given.split(",") if isinstance(given, str) else given
        values = {float(it) for it in (items if isinstance(items, Iterable) else [items])}
    except (TypeError, ValueError):
        values = set()
    if not values:
        raise UsageError(f"{flag(name)} must be a number or a list like 1,2,4, not {given!r}.")
    is_count = name in _OF_KMERS
    return [int(it) if is_count and it.is_integer() else it for it in sorted(values)]


def _parts(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
