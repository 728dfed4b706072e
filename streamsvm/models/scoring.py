"""A model's scores for the rows of a store or a file, a bounded number at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.features import StoredFeatures
from streamsvm.engine.operations import Block, Needs, Reduce, Sweep
from streamsvm.engine.plan import bytes_per_thread, make_plan
from streamsvm.engine.threaded import ThreadedEngine
from streamsvm.errors import InputError
from streamsvm.events import Advanced, Listener
from streamsvm.models.linear import LinearModel, warn_of_unseen
from streamsvm.models.sorting import LEAST_SORTING_BYTES
from streamsvm.readers import open_reader
from streamsvm.readers.batch import BYTES_PER_THREAD, Reading, no_rows
from streamsvm.resources import Resources
from streamsvm.settings import Label
from streamsvm.store.reading import Store, as_store, is_store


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


def open_scorer(
    model: LinearModel, data: Any, resources: Resources, listener: Listener, read_labels: bool
) -> Scorer:
    if is_store(data):
        return StoreScorer(model, as_store(data), resources, listener)
    return _StreamScorer(model, data, resources, listener, read_labels)


def _require_index_base(model: LinearModel, uses_index_0: bool, name: str) -> None:
    if model.meta["index_base"] is None and uses_index_0:
        raise InputError(
            f"{name} uses index 0, but the model was trained on arrays, whose first column is "
            "index 1. Write the file with indices from 1."
        )


class StoreScorer:
    def __init__(self, model: LinearModel, store: Store, resources: Resources, listener: Listener):
        self._model, self._store, self._listener = model, store, listener
        self._scratch = resources.scratch
        self.name = str(store.path)
        self.labels: Sequence[Label | None] = store.classes or [None]
        needs = self._needs(model, store)
        self._plan = make_plan(store, needs, resources, f"score {self.name}", revisits=False)
        self.spare_bytes = self._plan.spare_bytes + LEAST_SORTING_BYTES
        self._base = store.manifest.index_base
        _require_index_base(model, self._base == 0, self.name)

    @classmethod
    def least_bytes(cls, model: LinearModel, store: Store) -> int:
        needs = cls._needs(model, store)
        return needs.fixed_bytes + bytes_per_thread(store, needs)

    @staticmethod
    def _needs(model: LinearModel, store: Store) -> Needs:
        return Needs(16 * (model.features + store.features) + LEAST_SORTING_BYTES, row_vectors=1)

    def __iter__(self) -> Iterator[Scored]:
        self.warn_of_unseen()
        return self.scores()

    def warn_of_unseen(self) -> None:
        known = self._model.known_columns(self._store.features, self._base)
        nonzeros = self._store.column("nonzeros")
        warn_of_unseen(int(nonzeros.sum() - nonzeros[known].sum()))

    def scores(self) -> Iterator[Scored]:
        """A block at a time, in the store's order."""
        store, count = self._store, len(self._store.blocks)

        def score(block: Block) -> None:
            block.write("score")[:] = block.dot("w")

        def collect(block: Block, _: Any) -> Scored:
            positions = store.block_positions(block.index)
            return Scored(block.read("score"), block.labels, block.weights, positions)

        weights = {"w": self._model.weights_for(store.features, self._base)}
        features = StoredFeatures(store.features)
        with ThreadedEngine(store, features, self._plan, self._scratch) as engine:
            for first in range(0, count, 8 * self._plan.threads):
                blocks = range(first, min(first + 8 * self._plan.threads, count))
                engine.run(iter(Reduce(score, weights, blocks)))
                for index in blocks:
                    yield engine.run(iter(Sweep[Any](collect, None, [index])))
                self._listener(Advanced("scoring", engine.bytes_read, sum(engine.block_bytes)))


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
        fixed = 16 * model.features + BYTES_PER_THREAD + LEAST_SORTING_BYTES
        self._threads, spare = resources.share(fixed, BYTES_PER_THREAD, "score this data")
        self._reader = open_reader(
            data, Reading(self._threads, spare // 2, "float64", labels=read_labels)
        )
        self.name, self.labels = self._reader.name, self._reader.book.labels
        self.spare_bytes = spare // 2 + LEAST_SORTING_BYTES

    def __iter__(self) -> Iterator[Scored]:
        model, reader = self._model, self._reader
        # Every unseen feature becomes one more column, whose weight is 0.
        unseen_column = np.uint32(model.features)
        features = StoredFeatures(model.features + 1)
        w = np.concatenate([model.coef[0], [0.0], model.intercept])
        unseen = rows = 0
        with ThreadPoolExecutor(self._threads) as pool:
            for batch in reader.batches(pool):
                _require_index_base(model, reader.indexed and batch.lowest_index == 0, self.name)
                offset = model.column_offset(0 if reader.indexed else None)
                # A column below the first wraps around, and so is unseen too.
                columns = np.minimum(batch.rows.indices - np.uint32(-offset), unseen_column)
                unseen += int(np.count_nonzero(columns == unseen_column))
                rows += len(batch.labels)
                yield Scored(
                    features.dot(batch.rows._replace(indices=columns), w),
                    batch.labels,
                    batch.weights,
                )
                self._listener(Advanced("scoring", *reader.position()))
        if rows == 0:
            raise no_rows(self.name)
        warn_of_unseen(unseen)
