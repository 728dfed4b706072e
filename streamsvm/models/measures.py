"""Each kind of decision rule has its own parts that compare scores with the true labels.

`evaluate`, `--validate` and `tune` take them from `measures_of`, and never ask which kind they got.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from streamsvm.models.calibration import ScoreSample
from streamsvm.models.classes import ClassEncoder
from streamsvm.models.label_sets import LabelSetAccumulator, LabelSetEncoder, LabelSetSample
from streamsvm.models.metrics import MetricAccumulator
from streamsvm.models.model import Model
from streamsvm.models.regression import ErrorAccumulator, NoSample, NumberEncoder
from streamsvm.options import Label, Metric, flag
from streamsvm.reporting.errors import UsageError
from streamsvm.system.arrays import Array

Accumulator = MetricAccumulator | LabelSetAccumulator | ErrorAccumulator

LOWER_IS_BETTER: tuple[Metric, ...] = "balanced-error", "log-loss", "rmse", "mae"


class Encoder(Protocol):
    """An encoder matches the labels of some data, which may still be growing, to a model's."""

    def encode(self, labels: Any, /) -> Array:
        """Return the truth of some rows, in the form of the rule's predictions."""

    def costs(self, labels: Any, truth: Array, /) -> Array:
        """Return C times the class weights, in one column or in one for each output."""

    def check(self) -> None:
        """Refuse or report the labels so far that the model does not know."""


class Measures(NamedTuple):
    encoder: Callable[[Model, Sequence[Label | None], str], Encoder]
    accumulator: type[Accumulator]
    sample: type[ScoreSample]
    metrics: tuple[Metric, ...]  # that `tune` can compare by, with the default first
    subject: str  # what such data has, for messages


_OF_CLASSES = ClassEncoder, MetricAccumulator, ScoreSample
# Accuracy can hardly tell apart the models of a rare class, so it is not the default for two.
_TWO = Measures(
    *_OF_CLASSES, ("auroc", "auprc", "accuracy", "balanced-error", "log-loss"), "two classes"
)
_MANY = Measures(*_OF_CLASSES, ("accuracy", "balanced-error", "log-loss"), "more than two classes")
_SETS = Measures(
    LabelSetEncoder,
    LabelSetAccumulator,
    LabelSetSample,
    ("precision-at-1", "micro-f1", "macro-f1", "accuracy", "log-loss"),
    "several labels to a row",
)
_NUMBERS = Measures(
    NumberEncoder, ErrorAccumulator, NoSample, ("rmse", "mae", "r2"), "numbers to predict"
)


def measures_of(model: Model) -> Measures:
    if model.objective.is_regression:
        return _NUMBERS
    if model.objective.multilabel:
        return _SETS
    return _TWO if model.rule.is_binary else _MANY


def choose_metric(model: Model, given: Metric | None, name: str) -> Metric:
    """Return the metric that `tune` compares such models by, or refuse the one that was given."""
    measures = measures_of(model)
    if given and given not in measures.metrics:
        suited = next(it for it in (_TWO, _SETS, _NUMBERS) if given in it.metrics)
        raise UsageError(
            f"{flag('metric')} {given} is for {suited.subject}, but {name} has {measures.subject}. "
            f"Choose {' or '.join(measures.metrics)}"
            f"{', or pass --positive' * (suited is _TWO and measures is _MANY)}."
        )
    if given == "log-loss" and model.objective.needs_calibration:
        raise UsageError(
            f"--metric log-loss needs probabilities, which the {model.objective.loss} loss gets "
            "only after the search. Pass --loss logistic, or choose another --metric."
        )
    return given or measures.metrics[0]
