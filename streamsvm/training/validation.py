"""Metrics on rows that training does not see: other data, or a share of its own."""

import operator
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.engine.backend import Backend
from streamsvm.engine.plan import least_bytes
from streamsvm.engine.view import View
from streamsvm.events import ignore
from streamsvm.models.calibration import OPTIMIZER_BYTES, ScoreSample
from streamsvm.models.classes import Truth
from streamsvm.models.linear import LinearModel
from streamsvm.models.scoring import StoreScorer
from streamsvm.models.sorting import PairSorter
from streamsvm.models.store_scores import Scored
from streamsvm.models.tally import METRICS, Tally
from streamsvm.problem.holdout import Holdout
from streamsvm.training.modelling import Modeller


class HeldOut(NamedTuple):
    view: View
    name: str
    share: Holdout | None  # of the view's rows, unless all are held out or it has folds
    backend: Backend
    is_other_data: bool

    def among(self, blocks: Iterable[Scored]) -> Iterator[Scored]:
        first = 0
        for block in blocks:
            rows = np.arange(first, first := first + len(block.scores))
            if self.share is None:
                yield block
            elif (held := self.share.holds(rows)).any():
                weights = None if block.weights is None else block.weights[held]
                yield Scored(block.scores[held], block.labels[held], weights)

    def scorer(self, model: LinearModel) -> StoreScorer:
        """On one thread a process."""
        blueprint = self.backend.plan_beside(self.view, StoreScorer.needs(model, self.view))
        return StoreScorer(model, self.view, blueprint, ignore, self.name)

    def check(self, model: LinearModel) -> None:
        """Report wrong labels and unseen features, before any work is spent."""
        scorer = self.scorer(model)
        Truth(model, scorer.labels, self.name).of(np.arange(len(scorer.labels)))
        scorer.report_match()


class Validation:
    """It runs between steps, in `bytes` of the budget."""

    def __init__(self, held_out: HeldOut, modeller: Modeller) -> None:
        self._held_out, self._modeller, blank = held_out, modeller, modeller.blank()
        self._sample, self._sampled = ScoreSample(blank.outputs), list[weakref.ref[Vector]]()
        self.bytes = least_bytes(held_out.view.source, StoreScorer.needs(blank, held_out.view))
        self.bytes += 2 * blank.coef.nbytes + self._sample.bytes
        self.bytes += self._sample.fitting_bytes + OPTIMIZER_BYTES
        self.passes = int(not held_out.is_other_data)  # over the training data, each time
        held_out.check(blank)

    def measure(self, weights: Sequence[Vector]) -> Vector:
        """The METRICS, with NaN for one that the classes leave undefined."""
        model, held_out = self._modeller.model(weights), self._held_out
        self._sample, self._sampled = ScoreSample(model.outputs), list(map(weakref.ref, weights))
        scorer = held_out.scorer(model)
        with PairSorter(scorer.spare_bytes, held_out.backend.resources.scratch) as sorter:
            tally, truth = Tally(model, sorter), Truth(model, scorer.labels, scorer.name)
            for scores, labels, row_weights, _ in held_out.among(scorer.scores()):
                true = truth.of(labels)
                tally.add(scores, true, row_weights)
                self._sample.add(scores, true, row_weights)
            found = tally.metrics()
        return np.array([found[name] for name in METRICS], np.float64)

    def calibration(self, weights: Sequence[Vector]) -> dict[str, Any] | None:
        """Only a resumed run that found no better weights has to measure them again."""
        sampled = [ref() for ref in self._sampled]
        if not (sampled and all(map(operator.is_, sampled, weights))):
            self.measure(weights)
        return self._sample.fitted()
