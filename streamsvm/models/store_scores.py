"""The scores of a store's rows under any number of weight vectors, from one pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.operator import StoredOperator
from streamsvm.engine.backend import EngineFactory
from streamsvm.engine.driver import Engine
from streamsvm.engine.operations import Block, Needs, Reduce
from streamsvm.engine.sites import WorkerFailures
from streamsvm.engine.view import View
from streamsvm.reporting.errors import WorkersLost
from streamsvm.reporting.events import Advanced, Listener
from streamsvm.system.arrays import Array, Vector

SCORES_AT_ONCE = 2**17
_MOST_ROUNDS = 20
_MOST_IN_ROW_STATE = 256  # columns of scores

# For each column of scores, the weights of each fold. Data that has no folds has one.
Columns = Sequence[Sequence[Vector]]


class Scored(NamedTuple):
    scores: Array  # a column for each row of weights
    labels: Array  # places in the scorer's `labels`
    weights: Vector | None = None
    positions: Array | None = None  # in the input; None for rows that come in its order
    folds: Array | None = None


def scoring_needs(view: View, columns: int, folds: int, beside: int) -> Needs:
    """With the weights, and `beside` bytes for whoever takes the scores."""
    vectors = columns * folds
    fixed = 16 * vectors * (view.dimension + 1) + beside
    kept = 0 if _is_multiplied(view, columns) else columns
    return view.with_own(Needs(fixed, row_vectors=kept, weight_vectors=vectors))


def scores_of(
    view: View, factory: EngineFactory, columns: Columns, listener: Listener
) -> Iterator[Scored]:
    """Yield the scores in the store's order, each row's by the weights of its fold."""
    if _is_multiplied(view, len(columns)):
        return _multiplied(view, columns, listener)
    return _from_engine(view, factory, columns, listener)


def _is_multiplied(view: View, columns: int) -> bool:
    """So many scores outweigh their rows, and are better taken at once than kept or sent."""
    return columns > _MOST_IN_ROW_STATE and isinstance(view.operator, StoredOperator)


def _multiplied(view: View, columns: Columns, listener: Listener) -> Iterator[Scored]:
    """A few rows at a time are multiplied by a matrix of all weights, in this process."""
    source, size, step = view.source, view.store.bytes, max(SCORES_AT_ONCE // len(columns), 1)
    matrices = [np.column_stack(of_fold) for of_fold in zip(*columns, strict=True)]
    for index in range(len(source.blocks)):
        rows: Any = source.block_rows(index)
        labels, beside = source.block_labels(index), _beside_labels(view, index)
        for start in range(0, len(labels), step):
            span = slice(start, start + step)
            X = rows.slice(span.start, span.stop).matrix(view.dimension)
            scored = Scored(np.empty((X.shape[0], len(columns))), labels[span], *beside(span))
            for fold, weights in enumerate(matrices):
                own = slice(None) if scored.folds is None else scored.folds == fold
                scored.scores[own] = X[own] @ weights[:-1] + weights[-1]
            yield scored
        listener(Advanced("scoring", size * (index + 1) // len(source.blocks), size))


def _from_engine(
    view: View, factory: EngineFactory, columns: Columns, listener: Listener
) -> Iterator[Scored]:
    """One pass writes the scores as row state. A lost worker costs a second pass."""
    source, done, losses = view.source, 0, WorkerFailures()
    while done < view.store.rows:
        first = done
        try:
            with factory.open() as engine:
                begun = int(engine.working_set.blocks_of(np.array(first)))
                _score(engine, columns, range(begun, len(source.blocks)), listener)
                for index, span, scores in _pieces(engine, first, len(columns)):
                    beside = _beside_labels(view, index)(span)
                    yield Scored(scores, source.block_labels(index)[span], *beside)
                    done += len(scores)
        except WorkersLost as loss:
            losses.survive(loss, has_advanced=done > first)


def _beside_labels(view: View, index: int) -> Callable[[slice], list[Array | None]]:
    """Load a block's weights, positions and folds, and return a function that cuts them."""
    whole = view.source.block_weights(index), view.block_positions(index), view.block_folds(index)
    return lambda span: [None if it is None else it[span] for it in whole]


def _score(engine: Engine, columns: Columns, blocks: range, listener: Listener) -> None:
    width, folds = len(columns), len(columns[0])

    def score(block: Block) -> None:
        of_rows = block.folds if folds > 1 else np.zeros(1)
        for k in range(width):
            scores = block.write(f"score{k}")
            for fold in range(folds):
                np.copyto(scores, block.dot(f"{k}.{fold}"), where=of_rows == fold)

    weights = {f"{k}.{fold}": w for k, own in enumerate(columns) for fold, w in enumerate(own)}
    # Rounds are for showing progress. Each has blocks from all over, and so of every worker.
    rounds = min(math.ceil(len(blocks) / (8 * engine.threads)), _MOST_ROUNDS)
    for k in range(rounds):
        engine.run(iter(Reduce(score, weights, blocks[k::rounds], name="score")))
        listener(Advanced("scoring", engine.bytes_read, engine.store_bytes))


def _pieces(engine: Engine, first: int, width: int) -> Iterator[tuple[int, slice, Array]]:
    """A block's number, some of its rows and their scores, from the row `first` on."""
    starts, step = engine.working_set.block_starts.tolist(), max(SCORES_AT_ONCE // width, 1)
    for start in range(first, starts[-1], step):
        stop = min(start + step, starts[-1])
        scores = np.empty((width, stop - start))
        for k, own in enumerate(scores):
            own[:] = engine.row_state[f"score{k}"].read(start, stop)
        lowest, highest = engine.working_set.blocks_of(np.array([start, stop - 1])).tolist()
        for index in range(lowest, highest + 1):
            low, high = max(start, starts[index]), min(stop, starts[index + 1])
            span = slice(low - starts[index], high - starts[index])
            yield index, span, scores[:, low - start : high - start].T
