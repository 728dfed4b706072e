"""`evaluate` measures how well a model does on labelled data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.models.classes import NewClasses, find_class, spelled_as
from streamsvm.models.loading import as_model
from streamsvm.models.measures import Accumulator, measures_of
from streamsvm.models.metrics import Curve
from streamsvm.models.model import Model
from streamsvm.models.regression import ErrorAccumulator
from streamsvm.models.rules import only_for_classes
from streamsvm.models.scoring import Scorer, open_scorer
from streamsvm.models.sorting import PairSorter
from streamsvm.monitor.plots import PlotFile
from streamsvm.options import EvaluateCall, Label, takes
from streamsvm.problem.binary import total_loss
from streamsvm.problem.losses import loss_of
from streamsvm.problem.multiclass import CrammerSinger
from streamsvm.problem.softmax import softmax_losses
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.allocator import release_freed_memory
from streamsvm.system.arrays import Array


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
    the confusion matrix of more, or the errors of a regression.
    """
    parts = call.data if isinstance(call.data, list | tuple) else [call.data]
    inputs = call.model, *(getattr(part, "path", part) for part in parts)
    resources = call.resources(*inputs)
    picture = None if call.plot is None else PlotFile(Path(call.plot), *inputs)
    model = as_model(call.model)
    if model.objective.multilabel and (picture or call.positive is not None):
        raise UsageError(
            f"{'--plot' if picture else '--positive'} is for one class to a row, but the model "
            "gives sets of labels. Leave it out."
        )
    if model.objective.is_regression and call.positive is not None:
        raise only_for_classes("--positive")
    curve = Curve() if picture and model.rule.is_binary else None
    positive = None if call.positive is None else _positive_class(model, call.positive)
    resources = resources.beside(
        measures_of(model).accumulator.report_bytes(len(model.classes))
        + PlotFile.BYTES * bool(picture)
    )
    with open_scorer(model, call, resources, read_labels=True) as scorer:
        found, accumulator = _compare(model, scorer, resources.scratch, positive, curve)
    if picture:
        release_freed_memory()
        if curve:
            picture.draw_curves(curve.rates(), found, scorer.name)
        elif isinstance(accumulator, ErrorAccumulator) and accumulator.pairs:
            predicted, true, _ = accumulator.pairs.kept.T
            picture.draw_errors(predicted, true, found, scorer.name)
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
) -> tuple[Evaluation, Accumulator]:
    """Compare the scores with the labels.

    Row weights count in every metric and in the objective. Class weights count only in the latter.
    """
    objective, summed_loss, measures = _penalty(model), _loss_function(model), measures_of(model)
    encoder = measures.encoder(model, scorer.labels, scorer.name)
    new_classes = NewClasses(model, scorer.labels, scorer.name)
    wanted = ["confusion", "top5_accuracy", "pairs"] + ["log_loss"] * model.has_probabilities
    with PairSorter(scorer.spare_bytes, scratch) as sorter:
        accumulator = measures.accumulator(model, sorter, positive, wanted=wanted)
        for scores, labels, row_weights, *_ in new_classes.others(scorer):
            truth = encoder.encode(labels)
            costs = encoder.costs(labels, truth)
            costs = costs if row_weights is None else costs * row_weights[:, None]
            objective += summed_loss(scores, truth, costs)
            accumulator.add(scores, truth, row_weights)
        encoder.check()
        report = accumulator.report(curve)
    if report.get("accuracy", report.get("rmse")) is None:
        raise InputError(f"Every row of {scorer.name} weighs 0, so there is nothing to measure.")
    found = Evaluation(
        new_classes.counted_in({"rows": accumulator.rows} | report),
        objective=None if model.imported_type else objective,  # LIBLINEAR's file does not give C.
    )
    if len(model.classes):
        found["classes"] = model.classes.tolist()
    return found, accumulator


def _penalty(model: Model) -> float:
    """Return the objective's penalty, summed over the outputs."""
    if "penalty" in model.meta:  # It has an L1 part, or is on the weights of scaled features.
        return float(model.meta["penalty"])
    settings = model.objective
    squares = model.feature_map.sqnorm(model.coef)
    squares += (settings.intercept == "penalized") * model.intercept @ model.intercept
    return float(squares) / (4 if settings.is_crammer_singer and model.outputs == 1 else 2)


def _loss_function(model: Model) -> Callable[[Array, Array, Array], float]:
    """Return a function that sums the loss of some rows, given their scores, truth and costs."""
    settings, rule = model.objective, model.rule

    def crammer_singer(scores: Array, truth: Array, costs: Array) -> float:
        # With two classes, each gets half of the one score, with opposite signs.
        by_class = scores * [-0.5, 0.5] if rule.is_binary else scores
        return float(costs[:, 0] @ joint_loss.worst(np.ascontiguousarray(by_class), truth)[0])

    def softmax(scores: Array, truth: Array, costs: Array) -> float:
        return float(costs[:, 0] @ softmax_losses(scores, truth))

    def each_output(scores: Array, truth: Array, costs: Array) -> float:
        margins = rule.margins(scores, truth).ravel()
        return total_loss(loss_of(settings), margins, (costs * np.ones(model.outputs)).ravel())

    if settings.is_crammer_singer:
        joint_loss = CrammerSinger.of(settings, len(model.classes))
        return crammer_singer
    return softmax if settings.is_softmax and not rule.is_binary else each_output
