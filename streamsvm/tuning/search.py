"""The search: batches of settings, each one run of many problems, and then the winner's run.

A batch has as many settings as memory lets share passes, with every fold and class of each. Its
problems start from those of the setting before it, and the winner from the mean of its folds.
"""

import logging
import math
import statistics
import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from streamsvm.allocator import release_freed_memory
from streamsvm.engine.folds import MOST_CODES, Folds
from streamsvm.engine.view import View
from streamsvm.errors import BudgetError, UsageError
from streamsvm.events import Event, Stepped
from streamsvm.models.calibration import OPTIMIZER_BYTES, attach
from streamsvm.problem.kernel import Trainable
from streamsvm.settings import Selection
from streamsvm.training.classes import require_rivals
from streamsvm.training.course import run_through
from streamsvm.training.flattening import flatten, unflatten
from streamsvm.training.log import Log
from streamsvm.training.loop import Run, StopReason
from streamsvm.training.posing import label_sizes
from streamsvm.training.result import Result
from streamsvm.training.resuming import RunFiles, Start
from streamsvm.training.run import Training
from streamsvm.training.stages import Stage
from streamsvm.training.standing import Standing
from streamsvm.tuning.comparing import Comparison, lacks_a_class
from streamsvm.tuning.grid import Grid, Setting, with_setting
from streamsvm.tuning.ledger import Ledger

logger = logging.getLogger(__name__)

Item = TypeVar("Item")


class Search:
    def __init__(self, training: Training, grid: Grid, selection: Selection) -> None:
        self._training, self._grid, self._selection = training, grid, selection
        self._folds = _folds_of(training, selection)
        self._sizes = label_sizes(training.data.store, training.objective, self._folds)
        self._require_classes()
        spent = training.spent
        self.ledger = self._resumed() or Ledger(
            passes=spent.passes, seconds=spent.seconds, counts_weights=True
        )
        self.limit: StopReason | None = None  # that ended the search before its last setting

    def compare(self) -> None:
        while not self.limit and len(self.ledger.results) < len(self._grid.settings):
            self._compare_batch(self._grid.alike_from(len(self.ledger.results)))

    def train_winner(self) -> Result:
        """After a limit, it takes no step and leaves the checkpoint of the search as it is."""
        weights, calibration = self.ledger.best_weights, self.ledger.calibration
        assert weights is not None
        training = self._training_of(self._grid.settings[self.ledger.best])
        training = replace(training, objective=replace(training.objective, validate=None))
        training = replace(training, held_out=None, warm=training.modeller.model(list(weights)))
        if self.limit:
            training = replace(training, files=RunFiles())
            training.files.bind(training.identity)
        self._keep(replace(self.ledger, batch=0, neighbours=None))
        with training.files.with_some_checkpoint(training.backend):
            result = training.fit(reserved=weights.nbytes + OPTIMIZER_BYTES)
        if training.objective.loss != "logistic":
            attach(calibration, result.model.meta)
        return result

    def _resumed(self) -> Ledger | None:
        """Return the checkpoint's ledger, unless its scores cannot be compared with new ones."""
        training = self._training
        if not training.files.found:
            return None
        ledger = unflatten(Ledger, training.files.found.values("search"), "search")
        blank = training.modeller.blank()
        is_turned = self._selection.metric == "auprc" and blank.positive != blank.classes[1]
        is_weighted = (training.held_out or training.data).store.weighted
        if ledger.results and not ledger.counts_weights and (is_turned or is_weighted):
            logger.warning(
                "The checkpoint's scores ignore the rows' weights or are of the other class, as "
                "in an earlier release, so the search starts afresh."
            )
            training.files.found = None
            return None
        return replace(ledger, counts_weights=True)

    def _keep(self, ledger: Ledger) -> None:
        self.ledger, self._training.files.also_saved = ledger, flatten(ledger, "search")

    def _training_of(self, setting: Setting) -> Training:
        """With what is left of the limits."""
        training, spent = with_setting(self._training, setting), self.ledger
        passes, seconds = training.limits.max_passes, training.limits.max_time
        limits = replace(
            training.limits,
            max_passes=passes and max(passes - spent.passes, math.ulp(0)),
            max_time=seconds and max(seconds - spent.seconds, 0),
        )
        passes_before, seconds_before = spent.passes, spent.seconds

        def listen(event: Event) -> None:
            if isinstance(event, Stepped):
                costs = event.passes + passes_before, event.seconds + seconds_before
                event = replace(event, passes=costs[0], seconds=costs[1])
            self._training.listener(event)

        return replace(training, limits=limits, listener=listen, spent=Log())

    def _compare_batch(self, alike: list[Setting]) -> None:
        training = self._training_of(alike[0])
        with training.open_view(self._folds) as view, training.open_held_out(view) as held_out:
            comparison = Comparison(held_out, training.modeller, self._selection)
            if held_out.is_other_data and not self.ledger.results:
                held_out.check(training.modeller.blank())
            count = self.ledger.batch or self._batch_size(alike, view, comparison)
            self._keep(replace(self.ledger, batch=count))
            blueprint = comparison.plan(count, self._reserved(view))
            standing = self._train(training, alike[:count], view)

            began, each = time.monotonic(), len(standing.members) // count
            by_setting = _parts(standing.weights, each)
            by_fold = [_parts(own, each // comparison.folds) for own in by_setting]
            outcomes = comparison.outcomes(by_fold, blueprint, training.listener)
        ledger, gaps = self.ledger, _parts([record.gap for record in standing.records], each)
        for k, (scores, calibration) in enumerate(outcomes):
            known = [score for score in scores if score is not None]
            entry = alike[k] | {"score": statistics.fmean(known), "std": statistics.pstdev(known)}
            verdict = {"gap": max(gaps[k]), "converged": max(gaps[k]) <= training.limits.tol}
            results = [*ledger.results, entry | {"fold_scores": scores} | verdict]
            ledger, best = replace(ledger, results=results), results[ledger.best]["score"]
            if len(results) == 1 or self._selection.prefers(entry["score"], best):
                mean = sum(map(np.array, by_fold[k]), np.zeros(1)) / comparison.folds
                ledger = replace(ledger, best=len(results) - 1, best_weights=mean)
                ledger = replace(ledger, calibration=calibration())
        release_freed_memory()
        self.ledger = replace(
            ledger,
            batch=0,
            passes=ledger.passes + standing.log.passes + (not held_out.is_other_data),
            seconds=ledger.seconds + standing.log.seconds + time.monotonic() - began,
            neighbours=np.array(by_setting[-1]) if count < len(alike) else None,
        )

    def _train(self, training: Training, settings: Sequence[Setting], view: View) -> Standing:
        problems, stages = self._plan(settings, view)
        warm = None if self.ledger.neighbours is None else list(self.ledger.neighbours)
        if warm is None and training.warm and training.warm.kmers == training.kmers:
            warm = training.modeller.weights(training.warm)
        warm = warm and warm * (len(problems) // len(warm))
        afresh = Standing.afresh(problems, view.features.dimension, warm)
        first, total = len(self.ledger.results), len(self._grid.settings)
        logger.info("Comparing settings %d to %d of %d.", first + 1, first + len(settings), total)
        files, limits = training.files, training.limits
        run = Run(problems, stages, limits, files, training.listener, is_last=False)
        standing, reason = run_through(run, files.resumed(stages, afresh) or Start(afresh))
        if reason == "max_time" or (reason == "max_passes" and limits.max_passes):
            self.limit = reason
        elif reason != "converged":
            logger.warning(
                "%d of %d problems stopped above --tol. They are scored as they stand.",
                *(len(problems) - run.certified(standing), len(problems)),
            )
        return standing

    def _plan(self, settings: Sequence[Setting], view: View) -> tuple[list[Trainable], list[Stage]]:
        first = with_setting(self._training, settings[0])
        trainings = [with_setting(first, setting) for setting in settings]
        problems = [
            problem
            for training in trainings
            for fold in (range(self._folds.count) if self._folds else [None])
            for problem in training.problems(self._sizes, fold)
        ]
        return problems, trainings[0].stages(problems, view, self._reserved(view))

    def _batch_size(self, alike: Sequence[Setting], view: View, comparison: Comparison) -> int:
        def is_crowded(count: int) -> bool:
            try:
                problems, stages = self._plan(alike[:count], view)
            except BudgetError:
                return True
            is_scored = comparison.allows(count, self._reserved(view))
            return stages[0].seats < len(problems) or not is_scored

        most = 1 + bisect_left(range(2, len(alike) + 1), True, key=is_crowded)
        return math.ceil(len(alike) / math.ceil(len(alike) / most))

    def _reserved(self, view: View) -> int:
        """The ledger's weights, those that replace them, and what fits the probabilities."""
        held = (self.ledger.best_weights, self.ledger.neighbours)
        model = 8 * len(self._training.modeller.classes) * (view.features.dimension + 1)
        basis = self._training.basis  # Another γ has its own.
        model += basis.nbytes if basis and len(self._grid.axes.get("gamma", ())) > 1 else 0
        return (
            OPTIMIZER_BYTES + model + sum(weights.nbytes for weights in held if weights is not None)
        )

    def _require_classes(self) -> None:
        (store, name), objective = self._training.data, self._training.objective
        selection, sizes = self._selection, self._sizes
        if selection.ranks and (count := len(objective.modelled(store.classes))) > 2:
            raise UsageError(
                f"--metric {selection.metric} is for two classes, but {name} has {count:,}. "
                "Choose accuracy or balanced-error, or pass --positive."
            )
        lacking = 0  # folds
        for held in sizes.T if self._folds else ():
            require_rivals(objective, sizes.sum(axis=1) - held, store.classes, name)
            lacking += not np.bincount(objective.sides(store.classes), held).all()
        if lacking and selection.ranks:
            if lacking == selection.folds or not selection.is_default:
                raise lacks_a_class(selection, f"a fold of {name} lacks")
            logger.info(
                "A class has too few rows for every fold, so auROC is that of the %d that have it.",
                selection.folds - lacking,
            )
        if lacking and selection.metric == "balanced-error":
            logger.warning(
                "A class has fewer rows than there are folds. A fold's balanced error leaves out "
                "the classes that it lacks, so the scores may be too good. Lower --folds."
            )


def _folds_of(training: Training, selection: Selection) -> Folds | None:
    if training.held_out or training.objective.validate:
        return None
    store, name = training.data
    if selection.folds > (most := min(store.rows, MOST_CODES // len(store.classes))):
        raise UsageError(f"{name} allows at most {most:,} folds. Lower --folds.")
    return Folds.of(store, selection.folds, training.method.seed)


def _parts(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
