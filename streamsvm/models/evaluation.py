"""How well a model does on labelled data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from streamsvm.allocator import release_freed_memory
from streamsvm.arrays import Array, Vector
from streamsvm.events import Listener, ignore
from streamsvm.models.linear import LinearModel
from streamsvm.models.loading import as_model
from streamsvm.models.ranking import Curve
from streamsvm.models.scoring import Scorer, open_scorer
from streamsvm.models.sorting import PairSorter
from streamsvm.models.tally import Tally, truth_of
from streamsvm.monitor.plots import Picture
from streamsvm.problem.binary import total_loss
from streamsvm.problem.joint import JointLoss
from streamsvm.problem.losses import loss_of
from streamsvm.resources import PathLike, Resources
from streamsvm.settings import InputFormat, InputOptions, Placement, TableFlags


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

    `plot` names a picture to write: the ROC and precision-recall curves of two classes, or the
    confusion matrix of more.
    """
    resources = Resources.resolve(memory, threads, scratch, model, getattr(data, "path", data))
    options = InputOptions(format, **table)
    placement = Placement(workers, scheduler, client, threads=threads)
    picture = None if plot is None else Picture(Path(plot), model, getattr(data, "path", data))
    model = as_model(model)
    curve = Curve() if picture and model.outputs == 1 else None
    if picture:
        resources = resources.beside(Picture.BYTES)
    with open_scorer(
        model, data, options, resources, placement, listener, read_labels=True
    ) as scorer:
        found = _compare(model, scorer, resources.scratch, curve)
    if picture:
        release_freed_memory()
        if curve:
            picture.of_curves(curve.rates(), found, scorer.name)
        else:
            picture.of_confusion(found, scorer.name)
    return found


def _compare(model: LinearModel, scorer: Scorer, scratch: Path, curve: Curve | None) -> Evaluation:
    """Weights count in the objective alone."""
    settings, objective, summed_loss = model.objective, _penalty(model), _loss_of(model)
    with PairSorter(scorer.spare_bytes, scratch) as sorter:
        tally = Tally(model, sorter)
        for scores, labels, weights, _ in scorer:
            truth = truth_of(model, labels, scorer.labels, scorer.name)
            costs = np.take(settings.costs(scorer.labels), labels)
            objective += summed_loss(scores, truth, costs if weights is None else costs * weights)
            tally.add(scores, truth)
        metrics = tally.metrics(curve)
    return Evaluation(
        rows=int(tally.confusion.sum()),
        **metrics,
        objective=None if model.imported_type else objective,  # Its file does not give C.
        classes=model.classes.tolist(),
        confusion=tally.confusion.tolist(),
    )


def _penalty(model: LinearModel) -> float:
    if "penalty" in model.meta:  # It is on the weights of the scaled features.
        return float(model.meta["penalty"])
    settings = model.objective
    squares = model.sqnorm()
    squares += (settings.intercept == "penalized") * model.intercept @ model.intercept
    return float(squares) / (4 if settings.is_joint and model.outputs == 1 else 2)


def _loss_of(model: LinearModel) -> Callable[[Array, Array, Vector], float]:
    """From some rows' scores, classes and costs."""
    settings = model.objective
    loss = loss_of(settings)
    joint_loss = JointLoss.of(settings, len(model.classes)) if settings.is_joint else None

    def summed(scores: Array, truth: Array, costs: Vector) -> float:
        if joint_loss:  # Two classes each have half of the one score.
            by_class = scores.T if model.outputs > 1 else scores.T * [[-0.5], [0.5]]
            return float(costs @ joint_loss.worst(np.ascontiguousarray(by_class), truth)[0])
        positives = range(model.outputs) if model.outputs > 1 else [1]
        pairs = zip(positives, scores.T, strict=True)
        return sum(total_loss(loss, np.where(truth == k, own, -own), costs) for k, own in pairs)

    return summed
