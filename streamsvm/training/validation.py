"""Metrics on rows that training does not see: other data, or a share of its own."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.engine.backend import Backend
from streamsvm.engine.plan import least_bytes
from streamsvm.engine.view import View
from streamsvm.events import ignore
from streamsvm.models.evaluation import compare, truth_of
from streamsvm.models.linear import LinearModel
from streamsvm.models.scoring import Scored, StoreScorer
from streamsvm.problem.holdout import Holdout
from streamsvm.training.record import METRICS


class Validation:
    """It runs between steps, on one thread a process and in `bytes` of the budget."""

    def __init__(
        self,
        view: View,
        name: str,
        holdout: Holdout | None,
        model: LinearModel,
        model_of: Callable[[Vector], LinearModel],
        backend: Backend,
    ) -> None:
        """`model` is any of the run's, and `model_of` gives the one that has some weights."""
        self._view, self._holdout, self._model_of = view, holdout, model_of
        self._scratch = backend.resources.scratch
        needs = StoreScorer.needs(model, view)
        self._blueprint = backend.plan_beside(view, needs)
        self.bytes = least_bytes(view.source, needs) + 2 * model.coef.nbytes
        self.passes = int(holdout is not None)  # over the training data, each time
        # Wrong labels and unseen features are reported now, and once.
        scorer = StoreScorer(model, view, self._blueprint, ignore, name)
        truth_of(model, np.arange(len(scorer.labels)), scorer.labels, name)
        scorer.warn_of_unseen()

    def measure(self, w: Vector) -> Vector:
        """The METRICS, with NaN for one that a missing class leaves undefined."""
        model = self._model_of(w)
        scorer = StoreScorer(model, self._view, self._blueprint, ignore)
        scored = scorer.scores() if self._holdout is None else _held(scorer.scores(), self._holdout)
        found = compare(model, scorer, scored, self._scratch)
        return np.array([found[name] for name in METRICS], np.float64)


def _held(blocks: Iterable[Scored], holdout: Holdout) -> Iterator[Scored]:
    first = 0
    for block in blocks:
        held = holdout.holds(np.arange(first, first + len(block.scores)))
        first += len(held)
        if held.any():
            yield Scored(block.scores[held], block.labels[held])
