"""A model's scores for the rows of a store or a file, a bounded number at a time."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

from streamsvm.blocks.kmers.folded import KmerFeatures
from streamsvm.engine.backend import Blueprint
from streamsvm.engine.operations import Needs
from streamsvm.engine.sites import open_site
from streamsvm.engine.view import View, open_view
from streamsvm.events import Advanced, Listener
from streamsvm.models.alignment import align, lens_for, store_under
from streamsvm.models.kernel import KernelModel
from streamsvm.models.linear import LinearModel, warn_of_unseen
from streamsvm.models.sorting import LEAST_SORTING_BYTES
from streamsvm.models.store_scores import SCORES_AT_ONCE, Scored, scores_of, scoring_needs
from streamsvm.readers import Input, identify, require_taken
from streamsvm.readers.batch import (
    Batch,
    no_rows,
    note_ambiguous,
)
from streamsvm.readers.labels import for_classes
from streamsvm.readers.matching import require_meaning
from streamsvm.readers.reader import Reading
from streamsvm.resources import Resources
from streamsvm.settings import InputOptions, Label, Placement
from streamsvm.store.reading import as_store, is_store
from streamsvm.threads import blas_threads, ordered_map

logger = logging.getLogger(__name__)

_BYTES_PER_CLASS = 1500  # for its label, its figures in the model's result, and its counts


class Scorer(Protocol):
    name: str
    spare_bytes: int  # for whoever takes the scores

    @property
    def labels(self) -> Sequence[Label | None]:
        """The labels so far."""

    def __iter__(self) -> Iterator[Scored]: ...


@contextmanager
def open_scorer(
    model: LinearModel,
    data: Any,
    options: InputOptions,
    resources: Resources,
    placement: Placement,
    listener: Listener,
    read_labels: bool,
) -> Iterator[Scorer]:
    if not is_store(data, options):
        source = identify(data, options, expects_table=model.columns.table is not None)
        require_taken(options, [source.kind])
        require_meaning(options, model.columns, source.kind)
        if placement.has_cluster:
            logger.info("Workers read only stores, so this data is scored here as it is read.")
        yield _StreamScorer(model, source, options, resources, listener, read_labels)
        return
    require_taken(options, ["store"])
    store = as_store(data)
    require_meaning(options, model.columns, store.manifest.columns)
    store = store_under(options, store, str(store.path))
    resources = resources.beside(store.held_bytes)
    model.require_rows(store.manifest.length, str(store.path))
    with (
        open_site(placement, resources) as (backend, _),
        open_view(
            store, lens_for(model, store.manifest, str(store.path)), resources.scratch
        ) as view,
    ):
        needs = StoreScorer.needs(model, view)
        blueprint = backend.plan(view, needs, f"score {store.path}", revisits=False)
        yield StoreScorer(model, view, blueprint, listener)


class StoreScorer:
    def __init__(
        self,
        model: LinearModel,
        view: View,
        blueprint: Blueprint,
        listener: Listener,
        name: str = "",
    ) -> None:
        self._model, self._view, self._blueprint, self._listener = model, view, blueprint, listener
        self._store = store = view.store
        self.name = name or str(store.path)
        self.labels: Sequence[Label | None] = store.classes or [None]
        self.spare_bytes = blueprint.spare_bytes + LEAST_SORTING_BYTES
        self._alignment = align(model, store.manifest, self.name)

    @staticmethod
    def needs(model: LinearModel, view: View) -> Needs:
        return scoring_needs(view, model.outputs, 1, _taking_bytes(model))

    def __iter__(self) -> Iterator[Scored]:
        self.report_match()
        return self.scores()

    def report_match(self) -> None:
        if self._model.kmers:
            return
        self._alignment.match.report(self.name)
        if self._alignment.match.extra:
            return
        nonzeros = self._store.column("nonzeros")
        warn_of_unseen(int(nonzeros.sum() - nonzeros[self._alignment.stored].sum()))

    def scores(self) -> Iterator[Scored]:
        weights = self._alignment.weights(self._model, self._view.features.dimension)
        return scores_of(self._view, self._blueprint, [[w] for w in weights], self._listener)


class _StreamScorer:
    def __init__(
        self,
        model: LinearModel,
        source: Input,
        options: InputOptions,
        resources: Resources,
        listener: Listener,
        read_labels: bool,
    ) -> None:
        self._model, self._listener = model, listener
        prepared = KmerFeatures(model.kmers).prepared_size if model.kmers else 0
        fixed = _taking_bytes(model) + 8 * model.outputs * prepared
        fixed += source.library_bytes + source.least_bytes
        of_thread = source.thread_bytes
        if isinstance(model, KernelModel):
            fixed, of_thread = fixed + model.nbytes, 2 * of_thread + model.expansion.working_bytes
        self._threads, spare = resources.share(fixed, of_thread, "score this data")
        options = for_classes(options, model.training_classes)
        reading = Reading(
            self._threads, spare // 2, "float64", options, read_labels, resources.scratch
        )
        known = model.columns.under(options)
        self._reader = source.reader(replace(reading, known=known, features=model.features))
        self._shift = known.shift_for(self._reader.indexed)
        self.name, self.labels = self._reader.name, self._reader.book.labels
        self.spare_bytes = spare // 2 + LEAST_SORTING_BYTES

    def __iter__(self) -> Iterator[Scored]:
        model, reader = self._model, self._reader
        score, unseen, ambiguous, rows = model.scoring(self._shift), 0, 0, 0
        most = max(SCORES_AT_ONCE // model.outputs, 1)

        def scored(batch: Batch) -> tuple[Scored, int, int]:
            model.require_rows(batch.length, self.name)
            scores, unseen = score(batch)
            return Scored(scores, batch.labels, batch.weights), unseen, batch.ambiguous_bases

        with blas_threads(1), ThreadPoolExecutor(self._threads) as pool:
            parts = (part for batch in reader.batches(pool) for part in batch.parts(most))
            for found, *counts in ordered_map(scored, parts, pool, self._threads):
                rows += len(found.scores)
                unseen, ambiguous = unseen + counts[0], ambiguous + counts[1]
                yield found
                self._listener(Advanced("scoring", *reader.position()))
        if rows == 0:
            raise no_rows(self.name)
        warn_of_unseen(unseen)
        note_ambiguous(ambiguous)


def _taking_bytes(model: LinearModel) -> int:
    """The model and a copy, the sorting of its scores, and what is kept of each class."""
    return 2 * model.coef.nbytes + LEAST_SORTING_BYTES + _BYTES_PER_CLASS * len(model.classes)
