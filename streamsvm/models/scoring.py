"""A model's scores for the rows of a store or a file, a bounded number at a time."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.features import StoredFeatures
from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.blocks.kmers.folded import KmerFeatures
from streamsvm.blocks.kmers.rows import KmerRows
from streamsvm.engine.backend import Blueprint
from streamsvm.engine.driver import Engine
from streamsvm.engine.operations import Block, Needs, Reduce
from streamsvm.engine.paged import WINDOW
from streamsvm.engine.sites import Losses, open_site
from streamsvm.engine.view import View, open_view
from streamsvm.errors import InputError, WorkersLost
from streamsvm.events import Advanced, Listener
from streamsvm.models.linear import LinearModel, warn_of_unseen
from streamsvm.models.sorting import LEAST_SORTING_BYTES
from streamsvm.readers import open_reader
from streamsvm.readers.batch import (
    BYTES_PER_THREAD,
    Batch,
    Reader,
    Reading,
    no_rows,
    note_ambiguous,
)
from streamsvm.resources import Resources
from streamsvm.settings import Label, Placement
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
    resources: Resources,
    placement: Placement,
    listener: Listener,
    read_labels: bool,
) -> Iterator[Scorer]:
    if not is_store(data):
        if placement.has_cluster:
            logger.info("Workers read only stores, so this data is scored here as it is read.")
        yield _StreamScorer(model, data, resources, listener, read_labels)
        return
    store = as_store(data)
    model.require_rows(store.manifest.length, str(store.path))
    with (
        open_site(placement, resources) as (backend, _),
        open_view(store, model.kmers, resources.scratch) as view,
    ):
        needs = StoreScorer.needs(model, view)
        blueprint = backend.plan(view, needs, f"score {store.path}", revisits=False)
        yield StoreScorer(model, view, blueprint, listener)


def _require_index_base(model: LinearModel, uses_index_0: bool, name: str) -> None:
    if model.meta["index_base"] is None and uses_index_0:
        raise InputError(
            f"{name} uses index 0, but the model was trained on arrays, whose first column is "
            "index 1. Write the file with indices from 1."
        )


class StoreScorer:
    def __init__(
        self, model: LinearModel, view: View, blueprint: Blueprint, listener: Listener
    ) -> None:
        self._model, self._view, self._blueprint, self._listener = model, view, blueprint, listener
        self._store = store = view.store
        self.name = str(store.path)
        self.labels: Sequence[Label | None] = store.classes or [None]
        self.spare_bytes = blueprint.spare_bytes + LEAST_SORTING_BYTES
        self._base = store.manifest.index_base
        _require_index_base(model, self._base == 0, self.name)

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
        known = self._model.known_columns(self._store.features, self._base)
        nonzeros = self._store.column("nonzeros")
        warn_of_unseen(int(nonzeros.sum() - nonzeros[known].sum()))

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

        weights = {"w": self._model.weights_for(self._view.features.dimension, self._base)}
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
        data: Any,
        resources: Resources,
        listener: Listener,
        read_labels: bool,
    ) -> None:
        self._model, self._listener = model, listener
        prepared = KmerFeatures(model.kmers).prepared_size if model.kmers else 0
        fixed = 16 * model.features + 8 * prepared + BYTES_PER_THREAD + LEAST_SORTING_BYTES
        self._threads, spare = resources.share(fixed, BYTES_PER_THREAD, "score this data")
        self._reader = open_reader(
            data, Reading(self._threads, spare // 2, "float64", labels=read_labels)
        )
        self.name, self.labels = self._reader.name, self._reader.book.labels
        self.spare_bytes = spare // 2 + LEAST_SORTING_BYTES

    def __iter__(self) -> Iterator[Scored]:
        model, reader = self._model, self._reader
        score = _of_sequences(model, model.kmers) if model.kmers else _of_numbers(model, reader)
        unseen = ambiguous = rows = 0

        def scored(batch: Batch) -> tuple[Scored, int, int]:
            model.require_rows(batch.length, self.name)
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


# A batch's scores, and how many of its values are of features that training never saw.
_Scoring = Callable[[Batch], tuple[Vector, int]]


def _of_numbers(model: LinearModel, reader: Reader) -> _Scoring:
    # Every unseen feature becomes one more column, whose weight is 0.
    unseen_column, features = np.uint32(model.features), StoredFeatures(model.features + 1)
    w = np.concatenate([model.coef[0], [0.0], model.intercept])
    offset = model.column_offset(0 if reader.indexed else None)

    def score(batch: Batch) -> tuple[Vector, int]:
        _require_index_base(model, reader.indexed and batch.lowest_index == 0, reader.name)
        # A column below the first wraps around, and so is unseen too.
        columns = np.minimum(batch.rows.indices - np.uint32(-offset), unseen_column)
        scores = features.dot(batch.rows._replace(indices=columns), w)
        return scores, int(np.count_nonzero(columns == unseen_column))

    return score


def _of_sequences(model: LinearModel, kmers: KmerMap) -> _Scoring:
    features = KmerFeatures(kmers)
    prepared = features.prepare(model.weights)
    return lambda batch: (features.dot(KmerRows.measured(kmers, batch.rows), prepared), 0)
