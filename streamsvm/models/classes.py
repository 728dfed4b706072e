"""This module matches the labels of data, and those that a user names, to a model's classes."""

import logging
from collections.abc import Sequence

import numpy as np

from streamsvm.models.model import Model
from streamsvm.options import Label
from streamsvm.readers.labels import (
    MAX_CLASSES,
    list_labels,
    missing_labels,
    parse_label,
    plain_number,
)
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.arrays import Array

logger = logging.getLogger(__name__)

_UNSEEN = -1


class ClassEncoder:
    """This turns the label codes of some data into the indices of a model's classes.

    A code is an index into `labels`, which may still grow while the data is read.
    """

    def __init__(self, model: Model, labels: Sequence[Label | None], name: str) -> None:
        self._labels, self._name, self._known = labels, name, model.training_classes
        self._indices = dict(
            zip(self._known, model.objective.label_classes(self._known), strict=True)
        )
        self._lacks_record = bool(model.objective.positive) and "training_classes" not in model.meta
        self._objective, self._costs = model.objective, np.zeros(0)
        self._by_code = np.full(MAX_CLASSES, _UNSEEN, np.int32)

    def encode(self, codes: Array) -> Array:
        """Return the class index for each code. Refuse a label that the model does not know."""
        for code in np.unique(codes[self._by_code[codes] == _UNSEEN]).tolist():
            self._by_code[code] = self._index_of(self._labels[code])
        return self._by_code[codes].astype(np.uint16)

    def costs(self, codes: Array, truth: Array) -> Array:
        if len(self._costs) < len(self._labels):
            self._costs = np.array(self._objective.costs(self._labels))
        return self._costs[codes, None]

    def check(self) -> None:
        self.encode(np.arange(len(self._labels)))

    def _index_of(self, label: Label | None) -> int:
        if label is None:
            raise missing_labels(self._name, "evaluate")
        if label in self._indices:
            return self._indices[label]
        if self._lacks_record and isinstance(label, str) == isinstance(self._known[0], str):
            logger.warning(
                "The label %r counts as negative. The model is too old to tell whether training "
                "saw it.",
                label,
            )
            return 0
        raise InputError(
            f"{self._name} has the label {label!r}, but the model knows {list_labels(self._known)}"
            f"{' against the rest' * self._lacks_record}. "
            "Label the test data as the training data was."
        )


def spelled_as(label: Label, classes: Sequence[Label]) -> Label | None:
    """Return the class that a user's label names, if it names one."""
    return next(
        (classes[classes.index(form)] for form in _spellings(label) if form in classes), None
    )


def find_class(label: Label, classes: Sequence[Label], name: str, option: str) -> Label:
    """Return the class that the label of a user's `option` names, or refuse the label."""
    if (found := spelled_as(label, classes)) is None:
        raise UsageError(
            f"{option} names {_spellings(label)[-1]!r}, but the classes of {name} are "
            f"{list_labels(classes)}."
        )
    return found


def _spellings(label: Label) -> list[Label]:
    """Return the label as it was given, and then as it would be read from a file."""
    try:
        if isinstance(label, str):
            return [label, label.strip(), parse_label(label.strip())]
        return [label, plain_number(label)]
    except (ValueError, OverflowError):
        return [label]
