"""The held-out scores of a batch of settings, from one pass."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.engine.backend import Blueprint
from streamsvm.engine.operations import Needs
from streamsvm.errors import InputError
from streamsvm.events import Listener
from streamsvm.models.alignment import align
from streamsvm.models.calibration import ScoreSample
from streamsvm.models.classes import Truth
from streamsvm.models.sorting import LEAST_SORTING_BYTES, PairSorter
from streamsvm.models.store_scores import scores_of, scoring_needs
from streamsvm.models.tally import Tally
from streamsvm.settings import Selection
from streamsvm.training.modelling import Modeller
from streamsvm.training.validation import HeldOut

_BYTES_PER_OUTPUT = 200  # of a model: its counts, and its weights' array

Weights = Sequence[Vector]  # of one model's problems


class Outcome(NamedTuple):
    fold_scores: list[float | None]  # None where a fold's rows leave the metric undefined
    calibration: Callable[[], dict[str, Any] | None]


class Comparison:
    def __init__(self, held_out: HeldOut, modeller: Modeller, selection: Selection) -> None:
        self._held_out, self._modeller, self._selection = held_out, modeller, selection
        self._blank = modeller.blank()
        self.folds = folds.count if (folds := held_out.view.lens.folds) else 1

    def needs(self, settings: int, reserved: int) -> Needs:
        blank, models = self._blank, settings * self.folds
        sample = ScoreSample(blank.outputs)
        beside = reserved + 2 * LEAST_SORTING_BYTES + settings * sample.bytes + sample.fitting_bytes
        beside += (models + 2) * blank.coef.nbytes + _BYTES_PER_OUTPUT * models * blank.outputs
        return scoring_needs(self._held_out.view, settings * blank.outputs, self.folds, beside)

    def allows(self, settings: int, reserved: int) -> bool:
        return self._held_out.backend.allows(self._held_out.view, self.needs(settings, reserved))

    def plan(self, settings: int, reserved: int) -> Blueprint:
        view, name, _, backend, _ = self._held_out
        return backend.plan(view, self.needs(settings, reserved), f"score {name}", revisits=False)

    def outcomes(
        self, settings: Sequence[Sequence[Weights]], blueprint: Blueprint, listener: Listener
    ) -> list[Outcome]:
        """From the weights of each setting's folds."""
        held_out, blank, folds = self._held_out, self._blank, self.folds
        columns = [it for own in settings for it in zip(*map(self._aligned, own), strict=True)]
        samples = [ScoreSample(blank.outputs) for _ in settings]
        with ExitStack() as stack:

            def tally() -> Tally:
                if not self._selection.ranks:
                    return Tally(blank, None)
                memory = blueprint.spare_bytes // 2 + LEAST_SORTING_BYTES
                scratch, sharers = held_out.backend.resources.scratch, len(settings) * folds
                return Tally(blank, stack.enter_context(PairSorter(memory, scratch, sharers)))

            tallies = [[tally() for _ in range(folds)] for _ in settings]
            found = held_out.among(scores_of(held_out.view, blueprint, columns, listener))
            truth = Truth(blank, held_out.view.store.classes or [None], held_out.name)
            for scores, labels, weights, _ in found:
                true = truth.of(labels // folds)
                rows = [np.flatnonzero(labels % folds == fold) for fold in range(folds)]
                for k, own in enumerate(np.hsplit(scores, len(settings))):
                    samples[k].add(own, true, weights)
                    for held, counted in zip(rows, tallies[k], strict=True):
                        counted.add(
                            own[held], true[held], None if weights is None else weights[held]
                        )
            pairs = zip(tallies, samples, strict=True)
            return [Outcome(self._scores(own), sample.fitted) for own, sample in pairs]

    def _aligned(self, weights: Weights) -> list[Vector]:
        model, view = self._modeller.model(weights), self._held_out.view
        alignment = align(model, view.store.manifest, self._held_out.name)
        return list(alignment.weights(model, view.features.dimension))

    def _scores(self, tallies: Sequence[Tally]) -> list[float | None]:
        scores = [tally.metrics()[self._selection.key] for tally in tallies]
        if all(score is None for score in scores):
            if not self._selection.ranks:
                raise InputError(f"Every held-out row of {self._held_out.name} weighs 0.")
            raise lacks_a_class(self._selection, f"the held-out rows of {self._held_out.name} lack")
        return scores


def lacks_a_class(selection: Selection, who: str) -> InputError:
    return InputError(
        f"--metric {selection.metric} needs both classes, but {who} one. "
        "Hold out more rows at a time, as with fewer --folds, or choose another --metric."
    )
