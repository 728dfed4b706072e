"""This module scores rows that training does not see: other data, a share of its own, or folds."""

import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from streamsvm.engine.backend import Backend, EngineFactory
from streamsvm.engine.memory import least_bytes
from streamsvm.engine.operations import Needs
from streamsvm.engine.view import View
from streamsvm.features.coefficients import bytes_of
from streamsvm.features.feature_map import Alignment
from streamsvm.models.calibration import OPTIMIZER_BYTES
from streamsvm.models.header import Calibration
from streamsvm.models.measures import Accumulator, Encoder, measures_of
from streamsvm.models.model import Model
from streamsvm.models.scoring import StoreScorer, labels_of, require_same_labelling
from streamsvm.models.sorting import LEAST_SORTING_BYTES, PairSorter
from streamsvm.models.store_scores import (
    TILE_BYTES,
    Scored,
    scores_of,
    scoring_needs,
)
from streamsvm.options import Metric
from streamsvm.problem.targets import Holdout
from streamsvm.reporting.errors import InputError
from streamsvm.reporting.events import Listener, ignore
from streamsvm.system.arrays import Vector
from streamsvm.training.modelling import ModelBuilder
from streamsvm.training.sparse_scores import sparse_needs, sparse_scores
from streamsvm.training.state import HELD_OUT_METRICS
from streamsvm.training.weights import Weights

RANKING_METRICS = "auroc", "auprc"  # These take two classes.

_BYTES_PER_OUTPUT = 200  # of a model: its counts, and its weights' array
_SET_METRICS_BYTES = 2 * TILE_BYTES

OfModel = Sequence[Weights]  # the weights of one model's problems


class HeldOut(NamedTuple):
    view: View
    name: str
    alignment: Alignment  # of the run's models with the view
    share: Holdout | None  # of the view's rows, unless all are held out or it has folds
    backend: Backend
    is_other_data: bool

    def encoder(self, model: Model) -> Encoder:
        return measures_of(model).encoder(model, labels_of(self.view.store), self.name)

    def check(self, model: Model) -> None:
        """Refuse wrong labels and report unseen features, before any work is spent."""
        require_same_labelling(model, self.view.store, self.name)
        self.encoder(model).check()
        self.alignment.report(self.name)

    def sparse_scores(self, by_fold: Iterable[Model]) -> Iterator[Scored]:
        """Score the held-out rows with sparse models, which no engine takes."""
        scratch = self.backend.resources.scratch
        return sparse_scores(self.view, self.alignment, by_fold, self.share, scratch)

    def only_held_out(self, blocks: Iterable[Scored]) -> Iterator[Scored]:
        """Keep the scores of the rows that are held out."""
        first = 0
        for block in blocks:
            rows = np.arange(first, first := first + len(block.scores))
            if self.share is None:
                yield block
            elif (held := self.share.holds(rows)).any():
                row_weights = None if block.row_weights is None else block.row_weights[held]
                yield Scored(block.scores[held], block.labels[held], row_weights)


class Validation:
    """A validation measures the best model between the steps of a run, in `bytes` of the budget."""

    def __init__(self, held_out: HeldOut, builder: ModelBuilder) -> None:
        self._held_out, self._builder, blank = held_out, builder, builder.blank()
        self._measures, self._sampled = measures_of(blank), list[weakref.ref[Weights]]()
        self._sample = self._measures.sample(blank.outputs)
        self._needs = (
            sparse_needs(held_out.view, blank, _SET_METRICS_BYTES)
            if builder.is_sparse
            else StoreScorer.needs(blank, held_out.view)
        )
        self.bytes = least_bytes(held_out.view.source, self._needs)
        self.bytes += 2 * bytes_of(blank.coef) + self._sample.bytes
        self.bytes += self._sample.fitting_bytes + OPTIMIZER_BYTES
        self.passes = int(not held_out.is_other_data)  # over the training data, each time
        held_out.check(blank)

    def measure(self, weights: OfModel) -> Vector:
        """Return the HELD_OUT_METRICS, with NaN for one that the data leaves undefined."""
        model, held_out = self._builder.model(weights), self._held_out
        view, name, alignment, _, backend, _ = held_out
        self._sample = self._measures.sample(model.outputs)
        self._sampled = list(map(weakref.ref, weights))
        factory = backend.plan_beside(view, self._needs)
        scorer = StoreScorer(model, view, alignment, factory, ignore, name)
        is_sparse = self._builder.is_sparse
        blocks = held_out.sparse_scores([model]) if is_sparse else held_out.only_held_out(scorer)
        with PairSorter(scorer.spare_bytes, backend.resources.scratch) as sorter:
            accumulator, encoder = (
                self._measures.accumulator(model, sorter),
                held_out.encoder(model),
            )
            for scores, labels, row_weights, *_ in blocks:
                true = encoder.encode(labels)
                accumulator.add(scores, true, row_weights)
                self._sample.add(scores, true, row_weights)
            found = accumulator.metrics()
        return np.array([found.get(name) for name in HELD_OUT_METRICS], np.float64)

    def calibration(self, weights: OfModel) -> Calibration | None:
        """Fit probabilities to the scores of these weights, which were mostly the last measured."""
        sampled = [ref() for ref in self._sampled]
        if not (sampled and all(map(operator.is_, sampled, weights))):
            self.measure(weights)
        return self._sample.fitted()


class Outcome(NamedTuple):
    """This is how one setting of a search has done."""

    fold_scores: list[float | None]  # None where a fold's rows leave the metric undefined
    calibration: Callable[[], Calibration | None]


class Comparison:
    """A comparison scores several settings, each with a model for each fold, in one pass."""

    def __init__(self, held_out: HeldOut, builder: ModelBuilder, metric: Metric) -> None:
        self._held_out, self._builder, self._metric = held_out, builder, metric
        self._blank = builder.blank()
        self._measures = measures_of(self._blank)
        self.folds = folds.count if (folds := held_out.view.folds) else 1

    def allows(self, settings: int, reserved: int) -> bool:
        if self._builder.is_sparse and settings > 1:
            return False
        return self._held_out.backend.allows(self._held_out.view, self._needs(settings, reserved))

    def plan(self, settings: int, reserved: int) -> EngineFactory:
        held_out, needs = self._held_out, self._needs(settings, reserved)
        return held_out.backend.plan(held_out.view, needs, f"score {held_out.name}", revisits=False)

    def outcomes(
        self, settings: Sequence[Sequence[OfModel]], factory: EngineFactory, listener: Listener
    ) -> list[Outcome]:
        """Score each setting, given the weights of each of its folds."""
        held_out, blank = self._held_out, self._blank
        samples = [self._measures.sample(blank.outputs) for _ in settings]
        encoder, kind = held_out.encoder(blank), self._measures.accumulator
        with ExitStack() as stack:

            def accumulator() -> Accumulator:
                if self._metric not in RANKING_METRICS:
                    return kind(blank, None, wanted=[self._key])
                memory = factory.spare_bytes // 2 + LEAST_SORTING_BYTES
                scratch, sharers = held_out.backend.resources.scratch, len(settings) * self.folds
                return kind(blank, stack.enter_context(PairSorter(memory, scratch, sharers)))

            accumulators = [[accumulator() for _ in range(self.folds)] for _ in settings]
            blocks = self._scored(settings, factory, listener)
            for scores, labels, row_weights, _, folds, _ in blocks:
                true = encoder.encode(labels)
                row_weights = np.ones(len(true)) if row_weights is None else row_weights
                folds = np.zeros(len(true)) if folds is None else folds
                by_fold = [np.flatnonzero(folds == fold) for fold in range(self.folds)]
                for k, own in enumerate(np.hsplit(scores, len(settings))):
                    samples[k].add(own, true, row_weights)
                    for rows, counted in zip(by_fold, accumulators[k], strict=True):
                        counted.add(own[rows], true[rows], row_weights[rows])
            pairs = zip(accumulators, samples, strict=True)
            return [Outcome(self._scores(own), sample.fitted) for own, sample in pairs]

    @property
    def _key(self) -> str:
        return self._metric.replace("-", "_")

    def _needs(self, settings: int, reserved: int) -> Needs:
        blank, models = self._blank, settings * self.folds
        sample = self._measures.sample(blank.outputs)
        beside = reserved + 2 * LEAST_SORTING_BYTES + settings * sample.bytes + sample.fitting_bytes
        beside += (models + 2) * bytes_of(blank.coef) + _BYTES_PER_OUTPUT * models * blank.outputs
        beside += _SET_METRICS_BYTES * self._builder.objective.multilabel
        if self._builder.is_sparse:
            return sparse_needs(self._held_out.view, blank, beside)
        return scoring_needs(self._held_out.view, settings * blank.outputs, self.folds, beside)

    def _scored(
        self, settings: Sequence[Sequence[OfModel]], factory: EngineFactory, listener: Listener
    ) -> Iterator[Scored]:
        if self._builder.is_sparse:
            (by_fold,) = settings
            return self._held_out.sparse_scores(map(self._builder.model, by_fold))
        columns = [it for own in settings for it in zip(*map(self._aligned, own), strict=True)]
        return self._held_out.only_held_out(
            scores_of(self._held_out.view, factory, columns, listener)
        )

    def _aligned(self, weights: OfModel) -> list[Vector]:
        return list(self._held_out.alignment.weights(self._builder.model(weights)))

    def _scores(self, accumulators: Sequence[Accumulator]) -> list[float | None]:
        name = self._held_out.name
        scores = [accumulator.metrics().get(self._key) for accumulator in accumulators]
        if all(score is None for score in scores):
            if self._metric in RANKING_METRICS:
                raise lacks_a_class(self._metric, f"the held-out rows of {name} lack")
            if self._metric == "r2":
                raise InputError(
                    f"--metric r2 needs labels that vary, but the held-out rows of {name} have one "
                    "number. Hold out more rows at a time, or choose --metric rmse."
                )
            raise InputError(f"Every held-out row of {name} weighs 0.")
        return scores


def lacks_a_class(metric: Metric, who: str) -> InputError:
    return InputError(
        f"--metric {metric} needs both classes, but {who} one. "
        "Hold out more rows at a time, as with fewer --folds, or choose another --metric."
    )
