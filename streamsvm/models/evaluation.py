"""How well a model does on labelled data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.models.classes import Truth, find_class, spelled_as
from streamsvm.models.confusion import Confusion
from streamsvm.models.loading import as_model
from streamsvm.models.model import Model
from streamsvm.models.ranking import Curve
from streamsvm.models.scoring import Scorer, open_scorer
from streamsvm.models.sorting import PairSorter
from streamsvm.models.tally import Tally
from streamsvm.monitor.plots import Picture
from streamsvm.options import EvaluateCall, Label, takes
from streamsvm.problem.binary import total_loss
from streamsvm.problem.losses import loss_of
from streamsvm.problem.multiclass import CrammerSinger
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.allocator import release_freed_memory
from streamsvm.system.arrays import Array, Vector


class Evaluation(dict[str, Any]):
    """The keys of `streamsvm evaluate --json`, which are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


@takes(EvaluateCall)
def evaluate(call: EvaluateCall) -> Evaluation:
    """Score a store, or anything that `convert` reads, and compare with its labels.

    `positive` is the one of two classes that auPRC is of, if not the model's own. `plot` names a
    picture to write: the ROC and precision-recall curves of two classes, or the confusions of more.
    """
    inputs = call.model, getattr(call.data, "path", call.data)
    resources = call.resources(*inputs)
    picture = None if call.plot is None else Picture(Path(call.plot), *inputs)
    model = as_model(call.model)
    curve = Curve() if picture and model.outputs == 1 else None
    positive = None if call.positive is None else _positive_class(model, call.positive)
    resources = resources.beside(
        Confusion.bytes_for(len(model.classes)) + Picture.BYTES * bool(picture)
    )
    with open_scorer(model, call, resources, read_labels=True) as scorer:
        found = _compare(model, scorer, resources.scratch, positive, curve)
    if picture:
        release_freed_memory()
        if curve:
            picture.of_curves(curve.rates(), found, scorer.name)
        else:
            picture.of_confusion(found, scorer.name)
    return found


def _positive_class(model: Model, given: Label) -> Label:
    if model.outputs > 1:
        raise UsageError(
            f"--positive chooses one of two classes, but the model has {model.outputs:,}. "
            "Leave it out."
        )
    classes: list[Label] = model.classes.tolist()
    is_grouped = spelled_as(given, model.objective.positive or ()) is not None
    if is_grouped and spelled_as(given, classes) is None:  # `train --positive` made it the class 1.
        return classes[1]
    return find_class(given, classes, "the model", "--positive")


def _compare(
    model: Model, scorer: Scorer, scratch: Path, positive: Label | None, curve: Curve | None
) -> Evaluation:
    """Rows' weights count in every figure, and those of the classes in the objective alone."""
    settings, objective, summed_loss = model.objective, _penalty(model), _loss_of(model)
    truth, classes, by_label = Truth(model, scorer.labels, scorer.name), model.classes, np.zeros(0)
    with PairSorter(scorer.spare_bytes, scratch) as sorter:
        tally, confusion = Tally(model, sorter, positive), Confusion(classes.tolist(), sorter)
        for scores, labels, weights, *_ in scorer:
            if len(by_label) < len(scorer.labels):
                by_label = np.array(settings.costs(scorer.labels))
            true, costs = truth.of(labels), by_label[labels]
            objective += summed_loss(scores, true, costs if weights is None else costs * weights)
            confusion.add(true, tally.add(scores, true, weights), weights)
        metrics, confusions = tally.metrics(curve), confusion.result()
    if metrics["accuracy"] is None:
        raise InputError(f"Every row of {scorer.name} weighs 0, so there is nothing to measure.")
    return Evaluation(
        rows=tally.rows,
        **metrics,
        positive=tally.positive,
        objective=None if model.imported_type else objective,  # Its file does not give C.
        classes=classes.tolist(),
        **confusions,
    )


def _penalty(model: Model) -> float:
    if "penalty" in model.meta:  # It is on the weights of the scaled features.
        return float(model.meta["penalty"])
    settings = model.objective
    squares = model.feature_map.sqnorm(model.coef)
    squares += (settings.intercept == "penalized") * model.intercept @ model.intercept
    return float(squares) / (4 if settings.is_joint and model.outputs == 1 else 2)


def _loss_of(model: Model) -> Callable[[Array, Array, Vector], float]:
    """From some rows' scores, classes and costs."""
    settings = model.objective
    loss = loss_of(settings)
    joint_loss = CrammerSinger.of(settings, len(model.classes)) if settings.is_joint else None

    def summed(scores: Array, truth: Array, costs: Vector) -> float:
        if joint_loss:  # Two classes each have half of the one score.
            by_class = scores.T if model.outputs > 1 else scores.T * [[-0.5], [0.5]]
            return float(costs @ joint_loss.worst(np.ascontiguousarray(by_class), truth)[0])
        is_own = truth[:, None] == (np.arange(model.outputs) if model.outputs > 1 else 1)
        margins = np.where(is_own, scores, -scores).ravel()
        return total_loss(loss, margins, np.repeat(costs, model.outputs))

    return summed
