"""The scores of a store's rows under any number of weight vectors, from one pass."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.engine.backend import Blueprint
from streamsvm.engine.driver import Engine
from streamsvm.engine.operations import Block, Needs, Reduce
from streamsvm.engine.sites import Losses
from streamsvm.engine.view import View
from streamsvm.errors import WorkersLost
from streamsvm.events import Advanced, Listener

SCORES_AT_ONCE = 2**17
_MOST_ROUNDS = 20

# For each column of scores, the weights of each fold. Data that has no folds has one.
Columns = Sequence[Sequence[Vector]]


class Scored(NamedTuple):
    scores: Array  # a column for each row of weights
    labels: Array  # places in the scorer's `labels`
    weights: Vector | None = None
    positions: Array | None = None  # in the input; None for rows that come in its order


def scoring_needs(view: View, columns: int, folds: int, beside: int) -> Needs:
    """With the weights, and `beside` bytes for whoever takes the scores."""
    vectors = columns * folds
    fixed = 16 * vectors * (view.features.dimension + 1) + beside
    return view.with_own(Needs(fixed, row_vectors=columns, weight_vectors=vectors))


def scores_of(
    view: View, blueprint: Blueprint, columns: Columns, listener: Listener
) -> Iterator[Scored]:
    """In the store's order, each row by its fold's weights. A lost worker costs a second pass."""
    source, done, losses = view.source, 0, Losses()
    while done < view.store.rows:
        first = done
        try:
            with blueprint.open() as engine:
                begun = int(engine.working_set.blocks_of(np.array(first)))
                _score(engine, columns, range(begun, len(source.blocks)), listener)
                for index, span, scores in _pieces(engine, first, len(columns)):
                    beside = source.block_weights(index), view.block_positions(index)
                    parts = (None if whole is None else whole[span] for whole in beside)
                    yield Scored(scores, source.block_labels(index)[span], *parts)
                    done += len(scores)
        except WorkersLost as loss:
            losses.survive(loss, has_advanced=done > first)


def _score(engine: Engine, columns: Columns, blocks: range, listener: Listener) -> None:
    width, folds = len(columns), len(columns[0])

    def score(block: Block) -> None:
        of_rows = block.labels % folds if folds > 1 else np.zeros(1)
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
