"""A model's labels or scores for some data, in the input's row order."""

from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.events import Listener, ignore
from streamsvm.models.linear import LinearModel, as_model
from streamsvm.models.scoring import Scorer, open_scorer
from streamsvm.models.sorting import PairSorter
from streamsvm.resources import PathLike, Resources
from streamsvm.settings import InputFormat, InputOptions, Placement, TableFlags

_ROWS_PER_CHUNK = 2**15


def predict(
    model: LinearModel | PathLike,
    data: Any,
    *,
    scores: bool = False,
    format: InputFormat | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    listener: Listener = ignore,
    **table: Unpack[TableFlags],
) -> Array:
    """The label, or the score, of each row of a store or of anything that `convert` reads.

    The array that is returned comes on top of `memory`.
    """
    resources = Resources.resolve(memory, threads, scratch, model, getattr(data, "path", data))
    options = InputOptions(format, **table)
    placement = Placement(workers, scheduler, client, threads=threads)
    chunks = predictions(as_model(model), data, options, scores, resources, placement, listener)
    return np.concatenate(list(chunks))


def predictions(
    model: LinearModel,
    data: Any,
    options: InputOptions,
    scores: bool,
    resources: Resources,
    placement: Placement,
    listener: Listener,
) -> Iterator[Array]:
    """The same, a chunk at a time."""
    with open_scorer(
        model, data, options, resources, placement, listener, read_labels=False
    ) as scorer:
        for found in _in_input_order(scorer, resources):
            for start in range(0, len(found), _ROWS_PER_CHUNK):
                chunk = found[start : start + _ROWS_PER_CHUNK]
                yield chunk.copy() if scores else model.classes_for(chunk)


def _in_input_order(scorer: Scorer, resources: Resources) -> Iterator[Vector]:
    with PairSorter(scorer.spare_bytes, resources.scratch) as sorter:
        for scores, _, _, positions in scorer:
            if positions is None:
                yield scores
            else:
                sorter.add(positions, scores)
        for _, scores in sorter.chunks():
            yield scores
