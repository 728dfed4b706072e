"""This module scores a store's rows under any number of weight vectors, in one pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.operator import StoredOperator
from streamsvm.engine.backend import EngineFactory, WorkerFailures
from streamsvm.engine.coordinator import Engine
from streamsvm.engine.operations import Block, Needs, Reduce
from streamsvm.engine.view import View
from streamsvm.reporting.errors import WorkersLost
from streamsvm.reporting.events import Advanced, Listener
from streamsvm.system.arrays import Array, Vector

SCORES_AT_ONCE = 2**17
_MOST_ROUNDS = 20  # A pass is split into at most this many rounds, to report its progress.
_MOST_IN_ROW_STATE = 256  # More columns of scores than this are multiplied locally, if possible.

# For each column of scores, this has the weights of each fold. Data without folds counts as one.
ScoreColumns = Sequence[Sequence[Vector]]


class Scored(NamedTuple):
    """This holds the scores of some rows, and what else is known of each row."""

    scores: Array  # (rows, columns of scores)
    labels: Array  # indices into the scorer's `labels`
    row_weights: Vector | None = None
    positions: Array | None = None  # the rows' numbers in the input, or None if they come in order
    folds: Array | None = None


def scoring_needs(view: View, columns: int, folds: int, beside: int) -> Needs:
    """Return the needs of a scoring pass, with its weights and `beside` bytes for the consumer."""
    vectors = columns * folds
    fixed = 16 * vectors * (view.dimension + 1) + beside
    kept = 0 if _multiplies_locally(view, columns) else columns
    return view.with_own(Needs(fixed, row_vectors=kept, weight_vectors=vectors))


def scores_of(
    view: View, factory: EngineFactory, columns: ScoreColumns, listener: Listener
) -> Iterator[Scored]:
    """Yield the scores in the store's order. Each row is scored with the weights of its fold."""
    if _multiplies_locally(view, len(columns)):
        return _multiply_locally(view, columns, listener)
    return _from_engine(view, factory, columns, listener)


def _multiplies_locally(view: View, columns: int) -> bool:
    """Tell whether to bypass the engine, and multiply the rows in this process.

    Very many scores take more room than their rows, so they are better consumed at once than kept
    as row state or sent from workers.
    """
    return columns > _MOST_IN_ROW_STATE and isinstance(view.operator, StoredOperator)


def _multiply_locally(view: View, columns: ScoreColumns, listener: Listener) -> Iterator[Scored]:
    """Multiply a few rows at a time by a matrix of all the weights."""
    source, size, step = view.source, view.store.bytes, max(SCORES_AT_ONCE // len(columns), 1)
    matrices = [np.column_stack(of_fold) for of_fold in zip(*columns, strict=True)]
    for index in range(len(source.blocks)):
        rows: Any = source.block_rows(index)
        labels, attributes = source.block_labels(index), _row_attributes(view, index)
        for start in range(0, len(labels), step):
            span = slice(start, start + step)
            X = rows.slice(span.start, span.stop).matrix(view.dimension)
            scored = Scored(np.empty((X.shape[0], len(columns))), labels[span], *attributes(span))
            for fold, weights in enumerate(matrices):
                in_fold = slice(None) if scored.folds is None else scored.folds == fold
                scored.scores[in_fold] = X[in_fold] @ weights[:-1] + weights[-1]
            yield scored
        listener(Advanced("scoring", size * (index + 1) // len(source.blocks), size))


def _from_engine(
    view: View, factory: EngineFactory, columns: ScoreColumns, listener: Listener
) -> Iterator[Scored]:
    """Write the scores as row state in one pass, and read them back.

    If a worker is lost, another pass scores the rows that have not been yielded yet.
    """
    source, done, failures = view.source, 0, WorkerFailures()
    while done < view.store.rows:
        first = done
        try:
            with factory.open() as engine:
                begun = int(engine.working_set.blocks_of(np.array(first)))
                _write_scores(engine, columns, range(begun, len(source.blocks)), listener)
                for index, span, scores in _read_scores(engine, first, len(columns)):
                    attributes = _row_attributes(view, index)(span)
                    yield Scored(scores, source.block_labels(index)[span], *attributes)
                    done += len(scores)
        except WorkersLost as loss:
            failures.survive(loss, has_advanced=done > first)


def _row_attributes(view: View, index: int) -> Callable[[slice], list[Array | None]]:
    """Load a block's row weights, positions and folds, and return a function that slices them."""
    whole = view.source.block_weights(index), view.block_positions(index), view.block_folds(index)
    return lambda span: [None if array is None else array[span] for array in whole]


def _write_scores(engine: Engine, columns: ScoreColumns, blocks: range, listener: Listener) -> None:
    width, folds = len(columns), len(columns[0])

    def score(block: Block) -> None:
        of_rows = block.folds if folds > 1 else np.zeros(1)
        for k in range(width):
            scores = block.write(f"score{k}")
            for fold in range(folds):
                np.copyto(scores, block.dot(f"{k}.{fold}"), where=of_rows == fold)

    weights = {
        f"{k}.{fold}": w for k, by_fold in enumerate(columns) for fold, w in enumerate(by_fold)
    }
    # Rounds exist to show progress. Each takes blocks from all over, to keep every worker busy.
    rounds = min(math.ceil(len(blocks) / (8 * engine.threads)), _MOST_ROUNDS)
    for k in range(rounds):
        engine.run(iter(Reduce(score, weights, blocks[k::rounds], name="score")))
        listener(Advanced("scoring", engine.bytes_read, engine.store_bytes))


def _read_scores(engine: Engine, first: int, width: int) -> Iterator[tuple[int, slice, Array]]:
    """Yield a block's number, a range of its rows and their scores, from the row `first` on."""
    starts, step = engine.working_set.block_starts.tolist(), max(SCORES_AT_ONCE // width, 1)
    for start in range(first, starts[-1], step):
        stop = min(start + step, starts[-1])
        scores = np.empty((width, stop - start))
        for k, column in enumerate(scores):
            column[:] = engine.row_state[f"score{k}"].read(start, stop)
        lowest, highest = engine.working_set.blocks_of(np.array([start, stop - 1])).tolist()
        for index in range(lowest, highest + 1):
            low, high = max(start, starts[index]), min(stop, starts[index + 1])
            span = slice(low - starts[index], high - starts[index])
            yield index, span, scores[:, low - start : high - start].T
