"""A model's scores for the rows of a store or a file, a bounded number at a time."""

import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.blocks.kmers.folded import KmerFeatures
from streamsvm.blocks.kmers.rows import KmerRows
from streamsvm.columns import warn_of_renaming
from streamsvm.engine.backend import Blueprint
from streamsvm.engine.driver import Engine
from streamsvm.engine.operations import Block, Needs, Reduce
from streamsvm.engine.paged import WINDOW
from streamsvm.engine.sites import Losses, open_site
from streamsvm.engine.view import View, open_view
from streamsvm.errors import WorkersLost
from streamsvm.events import Advanced, Listener
from streamsvm.models.alignment import align, require_index_base
from streamsvm.models.linear import LinearModel, Scoring, warn_of_unseen
from streamsvm.models.sorting import LEAST_SORTING_BYTES
from streamsvm.readers import Input, identify, require_taken
from streamsvm.readers.batch import (
    Batch,
    no_rows,
    note_ambiguous,
)
from streamsvm.readers.reader import Reading
from streamsvm.resources import Resources
from streamsvm.settings import InputOptions, Label, Placement
from streamsvm.store.reading import as_store, is_store
from streamsvm.threads import ordered_map

logger = logging.getLogger(__name__)

_SCORE = "score"
_MOST_ROUNDS = 20


class Scored(NamedTuple):
    scores: Vector
    labels: Array  # places in the scorer's `labels`
    weights: Vector | None = None
    positions: Array | None = None  # in the input; None for rows that come in its order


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
        if placement.has_cluster:
            logger.info("Workers read only stores, so this data is scored here as it is read.")
        yield _StreamScorer(model, source, options, resources, listener, read_labels)
        return
    require_taken(options, ["store"])
    store = as_store(data)
    resources = resources.beside(store.held_bytes)
    model.require_rows(store.manifest.length, str(store.path))
    with (
        open_site(placement, resources) as (backend, _),
        open_view(store, model.kmers, resources.scratch) as view,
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
        self.name = str(store.path)
        self.labels: Sequence[Label | None] = store.classes or [None]
        self.spare_bytes = blueprint.spare_bytes + LEAST_SORTING_BYTES
        require_index_base(model, store.manifest.index_base == 0, self.name)
        self._alignment = align(model, store.manifest, name or self.name)

    @staticmethod
    def needs(model: LinearModel, view: View) -> Needs:
        fixed = 16 * (model.features + view.features.dimension) + LEAST_SORTING_BYTES
        return view.with_own(Needs(fixed, row_vectors=1), prepared=1)

    def __iter__(self) -> Iterator[Scored]:
        self.warn_of_unseen()
        return self.scores()

    def warn_of_unseen(self) -> None:
        if self._model.kmers:
            return
        if self._alignment.is_renamed:
            warn_of_renaming(self.name)
        nonzeros = self._store.column("nonzeros")
        warn_of_unseen(int(nonzeros.sum() - nonzeros[self._alignment.stored].sum()))

    def scores(self) -> Iterator[Scored]:
        """A block at a time, in the store's order. A lost worker costs the rest a second pass."""
        store, done, losses = self._store, 0, Losses()
        while done < len(store.blocks):
            first = done
            try:
                with self._blueprint.open() as engine:
                    self._score(engine, range(first, len(store.blocks)))
                    for scores in _by_block(engine, first):
                        labels, weights = store.block_labels(done), store.block_weights(done)
                        yield Scored(scores, labels, weights, store.block_positions(done))
                        done += 1
            except WorkersLost as loss:
                losses.survive(loss, has_advanced=done > first)

    def _score(self, engine: Engine, blocks: range) -> None:
        def score(block: Block) -> None:
            block.write(_SCORE)[:] = block.dot("w")

        weights = {"w": self._alignment.weights(self._model, self._view.features.dimension)}
        # Rounds are for showing progress. Each has blocks from all over, and so of every worker.
        rounds = min(math.ceil(len(blocks) / (8 * engine.threads)), _MOST_ROUNDS)
        for k in range(rounds):
            engine.run(iter(Reduce(score, weights, blocks[k::rounds], name="score")))
            self._listener(Advanced("scoring", engine.bytes_read, engine.store_bytes))


def _by_block(engine: Engine, first: int) -> Iterator[Vector]:
    """The scores of the blocks from `first` on. Several are read at once, to save round trips."""
    starts = engine.working_set.block_starts[first:]
    while len(starts) > 1:
        count = max(int(np.searchsorted(starts, starts[0] + WINDOW, "right")) - 1, 1)
        scores = engine.row_state[_SCORE].read(int(starts[0]), int(starts[count]))
        yield from np.split(scores, starts[1:count] - starts[0])
        starts = starts[count:]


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
        fixed = 16 * model.features + 8 * prepared + LEAST_SORTING_BYTES
        fixed += source.library_bytes + source.least_bytes
        self._threads, spare = resources.share(fixed, source.thread_bytes, "score this data")
        reading = Reading(
            self._threads, spare // 2, "float64", options, read_labels, resources.scratch
        )
        self._reader = source.reader(replace(reading, known=model.columns, features=model.features))
        self.name, self.labels = self._reader.name, self._reader.book.labels
        self.spare_bytes = spare // 2 + LEAST_SORTING_BYTES

    def __iter__(self) -> Iterator[Scored]:
        model, reader = self._model, self._reader
        score = _of_sequences(model, model.kmers) if model.kmers else model.scoring(reader.indexed)
        unseen = ambiguous = rows = 0

        def scored(batch: Batch) -> tuple[Scored, int, int]:
            model.require_rows(batch.length, self.name)
            require_index_base(model, reader.indexed and batch.lowest_index == 0, self.name)
            scores, unseen = score(batch)
            return Scored(scores, batch.labels, batch.weights), unseen, batch.ambiguous_bases

        with ThreadPoolExecutor(self._threads) as pool:
            for found, *counts in ordered_map(scored, reader.batches(pool), pool, self._threads):
                rows += len(found.scores)
                unseen, ambiguous = unseen + counts[0], ambiguous + counts[1]
                yield found
                self._listener(Advanced("scoring", *reader.position()))
        if rows == 0:
            raise no_rows(self.name)
        warn_of_unseen(unseen)
        note_ambiguous(ambiguous)


def _of_sequences(model: LinearModel, kmers: KmerMap) -> Scoring:
    features = KmerFeatures(kmers)
    prepared = features.prepare(model.weights)
    return lambda batch: (features.dot(KmerRows.measured(kmers, batch.rows), prepared), 0)
