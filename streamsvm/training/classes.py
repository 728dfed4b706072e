"""The data's classes: which of them are positive, and how much each one weighs."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.errors import InputError, UsageError
from streamsvm.models.classes import find_class, spelled_as
from streamsvm.readers.companions import WEIGHT_RANGE
from streamsvm.readers.cost_matrix import CostMatrix
from streamsvm.readers.labels import list_labels, missing_labels
from streamsvm.settings import MAX_WEIGHT, Label, Objective
from streamsvm.store.reading import Store
from streamsvm.training.posing import label_sizes

ClassWeight = str | list[tuple[Label, float]] | None

_MANY_FRACTIONS = 50  # More distinct labels than this, some not whole, are measurements.


def as_labels(positive: Label | Iterable[Label] | None) -> tuple[Label, ...] | None:
    """`positive` as a tuple. Only the classes tell which commas of a string part its labels."""
    if positive is None:
        return None
    if isinstance(positive, str):
        return (positive,)
    return tuple(
        np.atleast_1d(list(positive) if isinstance(positive, Iterable) else positive).tolist()
    )


def as_class_weight(given: str | Mapping[Label, float] | None) -> ClassWeight:
    """A string is `balanced` or LABEL=W,..., whose commas only the classes can tell apart."""
    if given is None or given == "balanced":
        return given
    if isinstance(given, str):
        _weighed([given], given)  # Its last weight can be checked before the data is read.
        return given
    return _weighed(given, given)


def _weighed(items: Any, given: object) -> list[tuple[Label, float]]:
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


def resolved(
    objective: Objective, weighing: ClassWeight, costs: CostMatrix | None, store: Store, name: str
) -> Objective:
    """With labels spelled as the data has them, and the weights and costs of its classes."""
    classes = store.classes
    objective = _with_positive(objective, classes, name)
    sizes, sides = label_sizes(store, objective)[:, 0], np.array(objective.sides(classes), np.intp)
    weights: dict[Label, float] = {}
    if weighing == "balanced":
        require_rivals(objective, sizes, classes, name)
        of_sides = np.bincount(sides, sizes)
        shares = np.count_nonzero(of_sides) * of_sides
        balancing = np.divide(sizes.sum(), shares, out=np.ones(len(shares)), where=shares > 0)
        weights = dict(zip(classes, balancing[sides].tolist(), strict=True))
    elif weighing:
        if isinstance(weighing, str):
            items = _items(weighing, classes, lambda item: item.rpartition("=")[0])
            weighing = _weighed(list(items), weighing)
        weights = {find_class(label, classes, name, "--class-weight"): w for label, w in weighing}
        if len(weights) < len(weighing):
            raise UsageError("--class-weight names a class twice. Give each one weight.")
    named = tuple((label, weights[label]) for label in classes if weights.get(label, 1) != 1)
    matrix = costs.for_classes(objective.modelled(classes)) if costs else None
    objective = replace(objective, class_weight=named or None, cost_matrix=matrix)
    require_rivals(objective, sizes, classes, name)
    return objective


def require_rivals(objective: Objective, sizes: Vector, classes: list[Label], name: str) -> None:
    """Two classes must have weight. A free intercept has no optimum for any class that has none."""
    sides = np.array(objective.sides(classes), np.intp)
    is_empty = np.bincount(sides, sizes * objective.costs(classes)) == 0
    has_two = np.count_nonzero(~is_empty) >= 2
    if is_empty.any() and (not has_two or objective.intercept == "free"):
        labels = list_labels(itertools.compress(classes, is_empty[sides]))
        need = "A free intercept needs every class" if has_two else "Training needs two classes"
        raise InputError(
            f"Every row of {name} with the label {labels} weighs 0 or is held out. {need}."
        )


def _with_positive(objective: Objective, classes: list[Label], name: str) -> Objective:
    if not classes:
        raise missing_labels(name, "train")
    if len(classes) == 1:
        raise InputError(f"{name} has only one class, {classes[0]!r}. Training needs two.")
    if len(classes) > _MANY_FRACTIONS and any(isinstance(label, float) for label in classes):
        raise InputError(
            f"{name} has {len(classes):,} distinct labels, such as {list_labels(classes, 3)}, so "
            "it looks like regression data. streamsvm classifies: give each row a class."
        )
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


def _items(text: str, classes: list[Label], label_of: Callable[[str], str]) -> Iterator[str]:
    """Part a list at its commas, but for those within the longest item that names a class."""
    parts, most = text.split(","), 1 + max(str(label).count(",") for label in classes)
    while parts:
        items = [",".join(parts[:count]) for count in range(most, 0, -1)]
        named = (it for it in items if spelled_as(label_of(it), classes) is not None)
        yield (item := next(named, items[-1]))
        parts = parts[item.count(",") + 1 :]
