"""How well a model does on labelled data."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from streamsvm.arrays import Array
from streamsvm.errors import InputError
from streamsvm.events import Listener, ignore
from streamsvm.models.linear import LinearModel, as_model
from streamsvm.models.ranking import Curve, areas
from streamsvm.models.scoring import Scored, Scorer, open_scorer
from streamsvm.models.sorting import PairSorter
from streamsvm.monitor.plots import Picture
from streamsvm.problem.binary import total_loss
from streamsvm.problem.losses import loss_of
from streamsvm.readers.labels import list_labels, missing_labels
from streamsvm.resources import PathLike, Resources, release_freed_memory
from streamsvm.settings import InputFormat, InputOptions, Label, Placement, TableFlags


class Evaluation(dict[str, Any]):
    """The keys of `streamsvm evaluate --json`, which are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def evaluate(
    model: LinearModel | PathLike,
    data: Any,
    *,
    plot: PathLike | None = None,
    format: InputFormat | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    listener: Listener = ignore,
    **table: Unpack[TableFlags],
) -> Evaluation:
    """Score a store, or anything that `convert` reads, and compare with its labels.

    `plot` names a picture of the ROC and precision-recall curves, to be written.
    """
    resources = Resources.resolve(memory, threads, scratch, model, getattr(data, "path", data))
    options = InputOptions(format, **table)
    placement = Placement(workers, scheduler, client, threads=threads)
    picture = None if plot is None else Picture(Path(plot), model, getattr(data, "path", data))
    model, curve = as_model(model), Curve() if picture else None
    if picture:
        resources = resources.beside(Picture.BYTES)
    with open_scorer(
        model, data, options, resources, placement, listener, read_labels=True
    ) as scorer:
        found = compare(model, scorer, scorer, resources.scratch, curve)
    if picture and curve:
        release_freed_memory()
        picture.of_curves(curve.rates(), found, scorer.name)
    return found


def compare(
    model: LinearModel,
    scorer: Scorer,
    scored: Iterable[Scored],
    scratch: Path,
    curve: Curve | None = None,
) -> Evaluation:
    """The metrics of some of a scorer's rows. Weights count in the objective alone."""
    settings, confusion = model.objective, np.zeros(4, np.int64)
    loss, w, b = loss_of(settings), model.coef[0], model.intercept[0]
    objective = 0.5 * float(w @ w + (settings.intercept == "penalized") * b * b)
    with PairSorter(scorer.spare_bytes, scratch) as sorter:
        for scores, labels, weights, _ in scored:
            truth = truth_of(model, labels, scorer.labels, scorer.name)
            costs = np.take(settings.costs(scorer.labels), labels) * (
                1 if weights is None else weights
            )
            objective += total_loss(loss, np.where(truth, scores, -scores), costs)
            confusion += np.bincount(2 * truth + (scores > 0), minlength=4)
            sorter.add(-scores, truth)
        auroc, auprc = areas(sorter.chunks(), curve)
    table = confusion.reshape(2, 2)
    right, sizes = table.diagonal(), table.sum(axis=1)
    return Evaluation(
        rows=int(sizes.sum()),
        accuracy=float(right.sum() / sizes.sum()),
        balanced_error=float(1 - np.mean(right[sizes > 0] / sizes[sizes > 0])),
        auroc=auroc,
        auprc=auprc,
        objective=objective,
        classes=model.classes.tolist(),
        confusion=table.tolist(),
    )


def truth_of(model: LinearModel, codes: Array, labels: Sequence[Label | None], name: str) -> Array:
    """1 for each row of the model's second class, and 0 for each of its first."""
    positive, classes = model.objective.positive, model.classes.tolist()
    by_code = np.zeros(int(codes.max()) + 1, np.uint16)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        label = labels[code]
        if label is None:
            raise missing_labels(name, "evaluate")
        if positive and isinstance(label, str) == isinstance(positive[0], str):
            by_code[code] = label in positive
        elif not positive and label in classes:
            by_code[code] = classes.index(label)
        else:
            known = (
                f"{list_labels(positive)} against the rest" if positive else list_labels(classes)
            )
            raise InputError(
                f"{name} has the label {label!r}, but the model knows {known}. "
                "Label the test data as the training data was."
            )
    return by_code[codes]
