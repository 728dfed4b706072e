"""This module matches the labels of data, and those that a user names, to a model's classes."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamsvm.models.model import Model
from streamsvm.models.store_scores import Scored
from streamsvm.options import Label
from streamsvm.readers.labels import (
    MAX_CLASSES,
    list_labels,
    missing_labels,
    parse_label,
    plain_number,
    plain_spelling,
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
        """Refuse any label that training never saw, unless rows have already been encoded.

        By then the labels also include those that no row has, such as those of skipped rows.
        """
        if (self._by_code == _UNSEEN).all():
            for label in self._labels:
                if label not in self._indices and not self._lacks_record:
                    raise _unknown(label, self._name, self._known)
            self.encode(np.arange(len(self._labels)))

    def _index_of(self, label: Label | None) -> int:
        if label in self._indices:
            return self._indices[label]
        if not (self._objective.positive and _is_like(label, self._known)):
            raise _unknown(label, self._name, self._known, self._lacks_record)
        if self._lacks_record:
            logger.warning(
                "The label %r counts as negative. The model is too old to tell whether training "
                "saw it.",
                label,
            )
        return 0


class NewClasses:
    """This finds the rows to evaluate whose class came after training, as by `convert --append`.

    A label is a new class only in data that has all of the model's classes too. Any other data may
    just be labelled in another way, such as 0 and 1 for −1 and 1, and is refused.
    """

    def __init__(self, model: Model, labels: Sequence[Label | None], name: str) -> None:
        self._labels, self._name, self._known = labels, name, model.training_classes
        objective = model.objective
        self._has_rest = bool(objective.positive)  # A new class then belongs to that rest.
        self._applies = not (objective.multilabel or objective.is_regression) and (
            "training_classes" in model.meta or not self._has_rest
        )
        self._rows, self._weights = np.zeros(MAX_CLASSES, np.int64), np.zeros(MAX_CLASSES)
        self._is_new, self._known_set = np.zeros(MAX_CLASSES, bool), set(self._known)

    def others(self, parts: Iterable[Scored]) -> Iterator[Scored]:
        """Count all rows, and yield those whose class the model can predict."""
        for part in parts:
            if self._applies:
                self._count(part.labels, part.row_weights)
            if not self._applies or self._has_rest or (kept := ~self._is_new[part.labels]).all():
                yield part
            elif kept.any():
                yield Scored(*(None if array is None else array[kept] for array in part))  # type: ignore[arg-type]
        if new := self._new_labels():
            present = {self._labels[code] for code in np.flatnonzero(self._rows).tolist()}
            if not present >= self._known_set:
                raise _unknown(new[0], self._name, self._known)
            logger.warning(
                "Training never saw the class%s %s of %s. Such rows count as %s, %s in all.",
                *("es" * (len(new) > 1), list_labels(new), self._name),
                *("negative" if self._has_rest else "wrong", f"{self._rows[self._is_new].sum():,}"),
            )

    def counted_in(self, report: dict[str, Any]) -> dict[str, Any]:
        """Return the report of the other rows, with those of new classes as mistakes."""
        if not (new := self._new_labels()):
            return report
        report = report | {"new_classes": new}
        if self._has_rest:
            return report
        weights = self._weights[~self._is_new]
        report["rows"] += int(self._rows[self._is_new].sum())
        for key in report.keys() & {"accuracy", "top5_accuracy"}:
            report[key] *= float(weights.sum() / self._weights.sum())
        share = np.count_nonzero(weights) / np.count_nonzero(self._weights)
        return report | {"balanced_error": float(1 - share * (1 - report["balanced_error"]))}

    def _count(self, codes: Array, row_weights: Array | None) -> None:
        for code in np.unique(codes[self._rows[codes] == 0]).tolist():
            if (label := self._labels[code]) not in self._known_set:
                if (
                    not _is_like(label, self._known)
                    or plain_spelling(str(label)) in self._spellings
                ):
                    raise _unknown(label, self._name, self._known)
                self._is_new[code] = True
        np.add.at(self._rows, codes, 1)
        np.add.at(self._weights, codes, 1.0 if row_weights is None else row_weights)

    @cached_property
    def _spellings(self) -> set[str]:
        return {plain_spelling(str(label)) for label in self._known}

    def _new_labels(self) -> list[Any]:
        labels: Any = (self._labels[code] for code in np.flatnonzero(self._is_new).tolist())
        return sorted(labels)


def _is_like(label: Label | None, known: Sequence[Label]) -> bool:
    return label is not None and isinstance(label, str) == isinstance(known[0], str)


def _unknown(
    label: Label | None, name: str, known: Sequence[Label], has_rest: bool = False
) -> InputError:
    if label is None:
        return missing_labels(name, "evaluate")
    return InputError(
        f"{name} has the label {label!r}, but the model knows {list_labels(known)}"
        f"{' against the rest' * has_rest}. Label the test data as the training data was."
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
