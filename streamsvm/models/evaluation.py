"""`evaluate` measures how well a model does on labelled data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.models.classes import ClassEncoder, find_class, spelled_as
from streamsvm.models.loading import as_model
from streamsvm.models.metrics import ConfusionCounter, Curve, MetricAccumulator
from streamsvm.models.model import Model
from streamsvm.models.scoring import Scorer, open_scorer
from streamsvm.models.sorting import PairSorter
from streamsvm.monitor.plots import PlotFile
from streamsvm.options import EvaluateCall, Label, takes
from streamsvm.problem.binary import total_loss
from streamsvm.problem.losses import loss_of
from streamsvm.problem.multiclass import CrammerSinger
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.allocator import release_freed_memory
from streamsvm.system.arrays import Array, Vector


class Evaluation(dict[str, Any]):
    """This dict has the keys of `streamsvm evaluate --json`, which are also its attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


@takes(EvaluateCall)
def evaluate(call: EvaluateCall) -> Evaluation:
    """Score a store, or anything that `convert` reads, and compare with its labels.

    `positive` names the one of two classes that auPRC is computed for, if not the model's own.
    `plot` names a picture to write. It shows the ROC and precision-recall curves of two classes,
    or the confusion matrix of more.
    """
    inputs = call.model, getattr(call.data, "path", call.data)
    resources = call.resources(*inputs)
    picture = None if call.plot is None else PlotFile(Path(call.plot), *inputs)
    model = as_model(call.model)
    curve = Curve() if picture and model.outputs == 1 else None
    positive = None if call.positive is None else _positive_class(model, call.positive)
    resources = resources.beside(
        ConfusionCounter.bytes_for(len(model.classes)) + PlotFile.BYTES * bool(picture)
    )
    with open_scorer(model, call, resources, read_labels=True) as scorer:
        found = _compare(model, scorer, resources.scratch, positive, curve)
    if picture:
        release_freed_memory()
        if curve:
            picture.draw_curves(curve.rates(), found, scorer.name)
        else:
            picture.draw_confusion(found, scorer.name)
    return found


def _positive_class(model: Model, given: Label) -> Label:
    """Return the model's class that the user's --positive names."""
    if model.outputs > 1:
        raise UsageError(
            f"--positive chooses one of two classes, but the model has {model.outputs:,}. "
            "Leave it out."
        )
    classes: list[Label] = model.classes.tolist()
    is_grouped = spelled_as(given, model.objective.positive or ()) is not None
    if is_grouped and spelled_as(given, classes) is None:  # `train --positive` put it in class 1.
        return classes[1]
    return find_class(given, classes, "the model", "--positive")


def _compare(
    model: Model, scorer: Scorer, scratch: Path, positive: Label | None, curve: Curve | None
) -> Evaluation:
    """Compare the scores with the labels.

    Row weights count in every metric and in the objective. Class weights count only in the latter.
    """
    settings, objective, summed_loss = model.objective, _penalty(model), _loss_function(model)
    encoder, classes = ClassEncoder(model, scorer.labels, scorer.name), model.classes
    label_costs = np.zeros(0)
    with PairSorter(scorer.spare_bytes, scratch) as sorter:
        accumulator = MetricAccumulator(model, sorter, positive)
        confusion = ConfusionCounter(classes.tolist(), sorter)
        for scores, labels, row_weights, *_ in scorer:
            if len(label_costs) < len(scorer.labels):
                label_costs = np.array(settings.costs(scorer.labels))
            true, costs = encoder.encode(labels), label_costs[labels]
            objective += summed_loss(
                scores, true, costs if row_weights is None else costs * row_weights
            )
            confusion.add(true, accumulator.add(scores, true, row_weights), row_weights)
        metrics, confusions = accumulator.metrics(curve), confusion.result()
    if metrics["accuracy"] is None:
        raise InputError(f"Every row of {scorer.name} weighs 0, so there is nothing to measure.")
    return Evaluation(
        rows=accumulator.rows,
        **metrics,
        positive=accumulator.positive,
        objective=None if model.imported_type else objective,  # LIBLINEAR's file does not give C.
        classes=classes.tolist(),
        **confusions,
    )


def _penalty(model: Model) -> float:
    """Return the objective's penalty, ½‖w‖², summed over the outputs."""
    if "penalty" in model.meta:  # It is on the weights of scaled features, which the model lacks.
        return float(model.meta["penalty"])
    settings = model.objective
    squares = model.feature_map.sqnorm(model.coef)
    squares += (settings.intercept == "penalized") * model.intercept @ model.intercept
    return float(squares) / (4 if settings.is_crammer_singer and model.outputs == 1 else 2)


def _loss_function(model: Model) -> Callable[[Array, Array, Vector], float]:
    """Return a function that sums the loss of some rows, given their scores, classes and costs."""
    settings = model.objective
    loss = loss_of(settings)
    joint_loss = (
        CrammerSinger.of(settings, len(model.classes)) if settings.is_crammer_singer else None
    )

    def summed(scores: Array, truth: Array, costs: Vector) -> float:
        if joint_loss:  # With two classes, each gets half of the one score, with opposite signs.
            by_class = scores.T if model.outputs > 1 else scores.T * [[-0.5], [0.5]]
            return float(costs @ joint_loss.worst(np.ascontiguousarray(by_class), truth)[0])
        is_own = truth[:, None] == (np.arange(model.outputs) if model.outputs > 1 else 1)
        margins = np.where(is_own, scores, -scores).ravel()
        return total_loss(loss, margins, np.repeat(costs, model.outputs))

    return summed
