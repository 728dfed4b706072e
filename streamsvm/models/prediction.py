"""A model's labels, scores or probabilities for some data, in the input's row order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from streamsvm.arrays import Array
from streamsvm.errors import UsageError
from streamsvm.events import Listener, ignore
from streamsvm.models.linear import LinearModel
from streamsvm.models.loading import as_model
from streamsvm.models.scoring import open_scorer
from streamsvm.models.sorting import PairSorter
from streamsvm.models.store_scores import Scored
from streamsvm.resources import PathLike, Resources
from streamsvm.settings import InputFormat, InputOptions, Placement, TableFlags

_VALUES_PER_CHUNK = 2**15


@dataclass(frozen=True)
class Wanted:
    """Labels, unless it is one of these."""

    scores: bool
    probabilities: bool

    def __post_init__(self) -> None:
        if self.scores and self.probabilities:
            raise UsageError("--scores and --probabilities exclude each other. Pass one of them.")


def predict(
    model: LinearModel | PathLike,
    data: Any,
    *,
    scores: bool = False,
    probabilities: bool = False,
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
    """The label of each row of a store, or of anything that `convert` reads.

    `scores` and `probabilities` are as from the model's `decision_function` and `predict_proba`.
    The array that is returned comes on top of `memory`.
    """
    resources = Resources.resolve(memory, threads, scratch, model, getattr(data, "path", data))
    options = InputOptions(format, **table)
    placement = Placement(workers, scheduler, client, threads=threads)
    wanted = Wanted(scores, probabilities)
    chunks = predictions(as_model(model), data, options, wanted, resources, placement, listener)
    return np.concatenate(list(chunks))


def predictions(
    model: LinearModel,
    data: Any,
    options: InputOptions,
    wanted: Wanted,
    resources: Resources,
    placement: Placement,
    listener: Listener,
) -> Iterator[Array]:
    """The same, a chunk at a time."""
    sigmoids = model.sigmoids() if wanted.probabilities else None
    is_label = not (wanted.scores or sigmoids)
    width, step = 1 if is_label else model.outputs, max(_VALUES_PER_CHUNK // model.outputs, 1)
    with open_scorer(
        model, data, options, resources, placement, listener, read_labels=False
    ) as scorer:
        found: Iterable[Scored] = scorer
        if is_label:
            found = (it._replace(scores=model.choose(it.scores)[:, None]) for it in scorer)
        for rows in _in_input_order(found, width, scorer.spare_bytes, resources.scratch):
            for chunk in np.split(rows, range(step, len(rows), step)):
                if is_label:
                    yield model.classes[chunk[:, 0].astype(np.intp)]
                elif sigmoids:
                    yield sigmoids.probabilities(chunk, model.choose(chunk))
                else:
                    yield model.as_given(chunk.copy())


def _in_input_order(
    found: Iterable[Scored], width: int, memory: int, scratch: Path
) -> Iterator[Array]:
    with PairSorter(memory, scratch) as sorter:
        for scores, _, _, positions in found:
            if positions is None:
                yield scores
            else:
                cells = float(width) * positions[:, None] + np.arange(width)
                sorter.add(cells.ravel(), scores.ravel())
        left = np.zeros(0)
        for _, values in sorter.chunks():
            values = np.append(left, values)
            whole, left = np.split(values, [len(values) - len(values) % width])
            if len(whole):
                yield whole.reshape(-1, width)
