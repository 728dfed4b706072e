"""This module scores a store's rows under any number of weight vectors, in one pass."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.operator import StoredOperator
from streamsvm.blocks.stacks import span_bytes, spans
from streamsvm.engine.backend import EngineFactory, WorkerFailures
from streamsvm.engine.coordinator import Engine
from streamsvm.engine.operations import Block, Needs, Reduce
from streamsvm.engine.view import View
from streamsvm.features.coefficients import Coefficients, product
from streamsvm.models.label_sets import as_indicators
from streamsvm.reporting.errors import WorkersLost
from streamsvm.reporting.events import Advanced, Listener
from streamsvm.system.arrays import Array, Vector
from streamsvm.system.threads import blas_threads, ordered_map

SCORES_AT_ONCE = 2**17
_ENTRIES_AT_ONCE = 2**18  # of a tile of rows
TILE_BYTES = 32 * SCORES_AT_ONCE + 24 * _ENTRIES_AT_ONCE  # with the copies that a product makes
_MOST_ROUNDS = 20  # A pass is split into at most this many rounds, to report its progress.
_MOST_IN_ROW_STATE = 256  # More columns of scores than this are multiplied locally, if possible.

# For each column of scores, this has the weights of each fold. Data without folds counts as one.
ScoreColumns = Sequence[Sequence[Vector]]


class Scored(NamedTuple):
    """This holds the scores of some rows, and what else is known of each row."""

    scores: Array  # (rows, columns of scores)
    labels: Any  # indices into the scorer's `labels`, sets from `as_indicators`, or measurements
    row_weights: Vector | None = None
    positions: Array | None = None  # the rows' numbers in the input, or None if they come in order
    folds: Array | None = None
    kept: Any = None  # the columns of --keep, as a pyarrow table


def scoring_needs(view: View, columns: int, folds: int, beside: int) -> Needs:
    """Return the needs of a scoring pass, with its weights and `beside` bytes for the consumer."""
    vectors = columns * folds
    fixed = 16 * vectors * (view.dimension + 1) + beside
    kept = 0 if multiplies_locally(view, columns) else columns
    tiles = 3 * span_bytes(columns) * (columns > 1)
    return view.with_own(Needs(fixed, thread_bytes=tiles, row_vectors=kept, weight_vectors=vectors))


def scores_of(
    view: View, factory: EngineFactory, columns: ScoreColumns, listener: Listener
) -> Iterator[Scored]:
    """Yield the scores in the store's order. Each row is scored with the weights of its fold."""
    if not multiplies_locally(view, len(columns)):
        return _from_engine(view, factory, columns, listener)
    matrices = [np.column_stack(of_fold) for of_fold in zip(*columns, strict=True)]
    return multiply_locally(view, [(it[:-1], it[-1]) for it in matrices], 1, listener)


def multiplies_locally(view: View, columns: int) -> bool:
    """Tell whether to bypass the engine, and multiply the rows in this process.

    Very many scores take more room than their rows, so they are better consumed at once than kept
    as row state or sent from workers.
    """
    return columns > _MOST_IN_ROW_STATE and has_matrices(view)


def has_matrices(view: View) -> bool:
    """Tell whether a view's blocks are matrices, and not features that exist only implicitly."""
    return isinstance(view.operator, StoredOperator)


def multiply_locally(
    view: View, by_fold: Sequence[tuple[Coefficients, Vector]], threads: int, listener: Listener
) -> Iterator[Scored]:
    """Multiply each tile of rows by all weights in one product.

    Each fold has a matrix, dense or sparse, with a row for each feature, and its intercepts. Each
    thread may hold a block and `TILE_BYTES`, and one more block may be held for its last tiles.
    """
    blocks, size, columns = view.source.blocks, view.store.bytes, len(by_fold[0][1])

    def tiles() -> Iterator[tuple[Any, list[Any]]]:
        loaded = ordered_map(view.source.block_rows, range(len(blocks)), pool, threads)
        for index, block in enumerate(blocks):
            rows, attributes = next(loaded), row_attributes(view, index)
            by_entries = _ENTRIES_AT_ONCE * block.rows // max(block.entries, 1)
            step = max(min(SCORES_AT_ONCE // columns, by_entries), 1)
            for start in range(0, block.rows, step):
                stop = min(start + step, block.rows)
                yield rows.slice(start, stop), attributes(slice(start, stop))
            del rows
            listener(Advanced("scoring", size * (index + 1) // len(blocks), size))

    def score(tile: tuple[Any, list[Any]]) -> Scored:
        X = tile[0].matrix(view.dimension)
        scored = Scored(np.empty((X.shape[0], columns)), *tile[1])
        for fold, (matrix, intercept) in enumerate(by_fold):
            if len(by_fold) == 1:
                np.add(product(X, matrix), intercept, out=scored.scores)
            else:
                in_fold = scored.folds == fold
                scored.scores[in_fold] = product(X[in_fold], matrix) + intercept
        return scored

    with blas_threads(1), ThreadPoolExecutor(threads) as pool:
        yield from ordered_map(score, tiles(), pool, threads)


def _from_engine(
    view: View, factory: EngineFactory, columns: ScoreColumns, listener: Listener
) -> Iterator[Scored]:
    """Write the scores as row state in one pass, and read them back.

    If a worker is lost, another pass scores the rows that have not been yielded yet.
    """
    source, done, failures = view.source, 0, WorkerFailures()
    is_stacked = len(columns) > 1 and has_matrices(view)
    attributes = functools.lru_cache(1)(functools.partial(row_attributes, view))
    while done < view.store.rows:
        first = done
        try:
            with factory.open() as engine:
                begun = int(engine.working_set.blocks_of(np.array(first)))
                blocks = range(begun, len(source.blocks))
                _write_scores(engine, columns, is_stacked, blocks, listener)
                for index, span, scores in _read_scores(engine, first, len(columns)):
                    yield Scored(scores, *attributes(index)(span))
                    done += len(scores)
        except WorkersLost as loss:
            failures.survive(loss, has_advanced=done > first)


def row_attributes(view: View, index: int) -> Callable[[slice | Array], list[Any]]:
    """Load a block's labels, row weights, positions and folds. Return a function to slice them."""
    labels, row_weights = _labels(view, index), view.source.block_weights(index)
    whole = labels, row_weights, view.block_positions(index), view.block_folds(index)
    return lambda span: [None if array is None else array[span] for array in whole]


def _labels(view: View, index: int) -> Any:
    def indicators(block: int) -> Any:
        return as_indicators(view.store.block_label_sets(block))

    if not view.store.multilabel:
        return view.source.block_labels(index)
    return view.cut.piece_of(indicators, index) if view.cut else indicators(index)


def _write_scores(
    engine: Engine, columns: ScoreColumns, is_stacked: bool, blocks: range, listener: Listener
) -> None:
    """A stack takes all of a fold's columns in one product. Otherwise each has its own."""
    width, folds = len(columns), len(columns[0])

    def score(block: Block) -> None:
        rows, scores = len(block.numbers), [block.write(f"score{k}") for k in range(width)]
        for fold in range(folds):
            in_fold = np.broadcast_to(folds == 1 or block.folds == fold, rows)
            if is_stacked:
                for span in spans(rows, width):
                    for own, found in zip(scores, block.dot(f"{fold}", span).T, strict=True):
                        np.copyto(own[span], found, where=in_fold[span])
            else:
                for k, own in enumerate(scores):
                    np.copyto(own, block.dot(f"{k}.{fold}"), where=in_fold)

    by_fold = list(enumerate(zip(*columns, strict=True)))
    if is_stacked:
        weights = {f"{fold}": np.column_stack(own).T for fold, own in by_fold}
    else:
        weights = {f"{k}.{fold}": w for fold, own in by_fold for k, w in enumerate(own)}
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
