"""This module poses the problems that an objective has on some labelled data.

The options name classes as a user types them. `with_classes` finds them in the data, and `pose`
then returns one problem, or one for each class against the rest. Sets of labels and numbers have
files of their own.
"""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.engine.folds import Folds
from streamsvm.models.classes import find_class, spelled_as
from streamsvm.options import MAX_WEIGHT, Label, Objective
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import LinearProblem
from streamsvm.problem.multiclass import MulticlassProblem
from streamsvm.problem.softmax import SoftmaxProblem
from streamsvm.problem.targets import Classes, Costs, Fold, Holdout, OneAgainstRest, RowMask
from streamsvm.readers.companions import WEIGHT_RANGE
from streamsvm.readers.cost_matrix import CostMatrix
from streamsvm.readers.labels import AS_NUMBERS, MANY_FRACTIONS, list_labels, missing_labels
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Vector
from streamsvm.training.label_problems import pose_labels, set_sizes, training_weights, with_labels
from streamsvm.training.number_problems import NumberTotals, require_numbers

logger = logging.getLogger(__name__)

ClassWeight = str | list[tuple[Label, float]] | None

# Classes are mostly numbered one after another. Many whole numbers may be measurements if they span
# this many times their count.
_SCATTERED = 1.5


def pose(
    objective: Objective, labels: Sequence[Label], sizes: Any, fold: int | None = None
) -> list[LinearProblem]:
    """Return the objective's problems, given the `label_sizes` and the fold to hold out, if any."""
    mask: RowMask | None = Holdout(*objective.validate) if objective.validate else None
    mask = mask if fold is None else Fold(fold)
    if isinstance(sizes, NumberTotals):
        return [sizes.pose(objective, mask, fold)]
    by_label = np.array(objective.costs(labels))
    sizes = sizes if fold is None else np.delete(sizes, fold, axis=-1)
    if objective.multilabel:
        return pose_labels(objective, by_label, sizes.sum(axis=-1), mask)
    costs = Costs(by_label, sizes.sum(axis=-1), mask)
    label_classes = np.array(objective.label_classes(labels), np.uint16)
    classes = len(objective.model_classes(labels))
    if objective.is_crammer_singer:
        return [MulticlassProblem.of(objective, Classes(label_classes, costs), classes)]
    if objective.is_softmax and classes > 2:
        return [SoftmaxProblem.of(objective, Classes(label_classes, costs), classes)]
    positives = range(classes) if classes > 2 else [1]
    return [BinaryProblem.of(objective, OneAgainstRest(label_classes, k, costs)) for k in positives]


def label_sizes(store: Store, objective: Objective, folds: Folds | None = None) -> Any:
    """Return the summed weights of the rows by label and fold, without any that are held out.

    This reads no features. Label sets have the `set_sizes` instead, and a regression has its
    `NumberTotals`.
    """
    if objective.is_regression:
        return NumberTotals(store, objective, folds)
    if store.multilabel:
        return set_sizes(store, objective, folds)
    if not (store.weighted or objective.validate or folds):
        return np.array(store.manifest.class_counts, np.float64)[:, None]
    sizes = np.zeros((len(store.classes), folds.count if folds else 1))
    for index, row_weights in enumerate(training_weights(store, objective)):
        cells = labels = store.block_labels(index)
        if folds:
            cells = labels.astype(np.intp) * folds.count + folds.of_block(index, labels)
        sizes += np.bincount(cells, row_weights, sizes.size).reshape(sizes.shape)
    return sizes


def as_labels(positive: Label | Iterable[Label] | None) -> tuple[Label, ...] | None:
    """Return `positive` as a tuple. A string is split later, since a label may hold a comma."""
    if positive is None:
        return None
    if isinstance(positive, str):
        return (positive,)
    return tuple(
        np.atleast_1d(list(positive) if isinstance(positive, Iterable) else positive).tolist()
    )


def as_class_weight(given: str | Mapping[Label, float] | None) -> ClassWeight:
    """Check `class_weight`. A string like LABEL=W,... is split later, as `positive` is."""
    if given is None or given == "balanced":
        return given
    if isinstance(given, str):
        _checked_weights([given], given)  # Its last weight can be checked before the data is read.
        return given
    return _checked_weights(given, given)


def _checked_weights(items: Any, given: object) -> list[tuple[Label, float]]:
    """Return labels and their checked weights, from a mapping or from a list of LABEL=W."""
    with suppress(AttributeError, TypeError, ValueError):
        found = [it.rsplit("=", 1) for it in items] if isinstance(items, list) else items.items()
        pairs = [(label, float(weight)) for label, weight in found]
        if all(0 <= weight <= MAX_WEIGHT for _, weight in pairs):
            return pairs
    raise UsageError(
        f"--class-weight must be balanced, or like 1=5,-1=0.5 with each weight {WEIGHT_RANGE}, "
        f"not {given!r}."
    )


def with_classes(
    objective: Objective,
    class_weight: ClassWeight,
    costs: CostMatrix | None,
    store: Store,
    name: str,
) -> Objective:
    """Return the objective with the data's spelling of its labels, and its classes' costs."""
    classes = store.classes
    if objective.is_regression:
        require_numbers(store, objective, name)
        return objective
    if store.measurements:
        raise InputError(
            f"The labels of {name} are measurements, so it looks like regression data. "
            f"To predict them, {AS_NUMBERS}. If they are codes, convert with --label-type text."
        )
    if store.multilabel:
        if class_weight == "balanced":
            return with_labels(objective, "balanced", store, name)
        return with_labels(objective, _named_weights(class_weight, classes, name), store, name)
    objective = _with_positive(objective, classes, name)
    sizes, label_classes = (
        label_sizes(store, objective)[:, 0],
        np.array(objective.label_classes(classes), np.intp),
    )
    if class_weight == "balanced":
        require_two_classes(objective, sizes, classes, name)
        class_sizes = np.bincount(label_classes, sizes)
        shares = np.count_nonzero(class_sizes) * class_sizes
        balancing = np.divide(sizes.sum(), shares, out=np.ones(len(shares)), where=shares > 0)
        weights = dict(zip(classes, balancing[label_classes].tolist(), strict=True))
    else:
        weights = _named_weights(class_weight, classes, name)
    named = tuple((label, weights[label]) for label in classes if weights.get(label, 1) != 1)
    matrix = costs.for_classes(objective.model_classes(classes)) if costs else None
    objective = replace(objective, class_weight=named or None, cost_matrix=matrix)
    require_two_classes(objective, sizes, classes, name)
    return objective


def _named_weights(given: ClassWeight, classes: list[Label], name: str) -> dict[Label, float]:
    """Find the classes that --class-weight names."""
    if not (given and classes):
        return {}
    if isinstance(given, str):
        items = _items(given, classes, lambda item: item.rpartition("=")[0])
        given = _checked_weights(list(items), given)
    weights = {find_class(label, classes, name, "--class-weight"): w for label, w in given}
    if len(weights) < len(given):
        raise UsageError("--class-weight names a class twice. Give each one weight.")
    return weights


def require_two_classes(
    objective: Objective, sizes: Vector, classes: list[Label], name: str
) -> None:
    """Refuse rows unless two classes have weight. A free intercept needs weight in every class."""
    label_classes = np.array(objective.label_classes(classes), np.intp)
    is_empty = np.bincount(label_classes, sizes * objective.costs(classes)) == 0
    has_two = np.count_nonzero(~is_empty) >= 2
    if is_empty.any() and (not has_two or objective.intercept == "free"):
        labels = list_labels(itertools.compress(classes, is_empty[label_classes]))
        need = "A free intercept needs every class" if has_two else "Training needs two classes"
        raise InputError(
            f"Every row of {name} with the label {labels} weighs 0 or is held out. {need}."
        )


def _with_positive(objective: Objective, classes: list[Label], name: str) -> Objective:
    if not classes:
        raise missing_labels(name, "train")
    if len(classes) == 1:
        raise InputError(f"{name} has only one class, {classes[0]!r}. Training needs two.")
    if len(classes) > MANY_FRACTIONS:
        _check_for_measurements(objective, classes, name)
    if objective.positive is None:
        return objective
    chosen = {
        find_class(label, classes, name, "--positive")
        for given in objective.positive
        for label in (_items(given, classes, str) if isinstance(given, str) else [given])
    }
    if not 0 < len(chosen) < len(classes):
        raise UsageError(f"--positive must name some classes of {name}, and leave some out.")
    return replace(objective, positive=tuple(label for label in classes if label in chosen))


def _check_for_measurements(objective: Objective, classes: list[Label], name: str) -> None:
    """Refuse many classes if some are fractions. Whole numbers may be ids, so only warn of them."""
    found = f"{name} has {len(classes):,} distinct labels"
    if any(isinstance(label, float) for label in classes):
        raise InputError(
            f"{found}, such as {list_labels(classes, 3)}, so it looks like regression data. "
            f"To predict them as numbers, {AS_NUMBERS}. If they are codes, pass --label-type text."
        )
    first, last = classes[0], classes[-1]
    are_whole = isinstance(first, int) and isinstance(last, int) and objective.positive is None
    if are_whole and int(last) - int(first) > _SCATTERED * len(classes):
        logger.warning(
            "%s from %s to %s, and each becomes a class. If they are measurements, %s.",
            *(found, first, last, AS_NUMBERS),
        )


def _items(text: str, classes: list[Label], label_of: Callable[[str], str]) -> Iterator[str]:
    """Split a list at its commas, except for those inside the longest item that names a class."""
    parts, most = text.split(","), 1 + max(str(label).count(",") for label in classes)
    while parts:
        items = [",".join(parts[:count]) for count in range(most, 0, -1)]
        named = (it for it in items if spelled_as(label_of(it), classes) is not None)
        yield (item := next(named, items[-1]))
        parts = parts[item.count(",") + 1 :]
