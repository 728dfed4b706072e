"""The data's classes: which of them are positive, and how much each one weighs."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.errors import InputError, UsageError
from streamsvm.readers.companions import WEIGHT_RANGE
from streamsvm.readers.cost_matrix import CostMatrix
from streamsvm.readers.labels import list_labels, missing_labels, parse_label, plain_number
from streamsvm.settings import MAX_WEIGHT, Label, Objective
from streamsvm.store.reading import Store
from streamsvm.training.posing import label_sizes

ClassWeight = Literal["balanced"] | list[tuple[Label, float]] | None

_MANY_FRACTIONS = 50  # More distinct labels than this, some not whole, are measurements.


def as_labels(positive: Label | Iterable[Label] | None) -> tuple[Label, ...] | None:
    """`positive` as a tuple. A string is a list with commas, as on the command line."""
    if positive is None:
        return None
    if isinstance(positive, str):
        return tuple(part.strip() for part in positive.split(","))
    return tuple(
        np.atleast_1d(list(positive) if isinstance(positive, Iterable) else positive).tolist()
    )


def as_class_weight(given: str | Mapping[Label, float] | None) -> ClassWeight:
    """A string is `balanced` or LABEL=W,..., as on the command line."""
    if given is None:
        return None
    if given == "balanced":
        return "balanced"
    try:
        pairs: list[tuple[Label, float]] = []
        if isinstance(given, str):
            for label, weight in (part.rsplit("=", 1) for part in given.split(",")):
                pairs.append((label.strip(), float(weight)))
        else:
            pairs = [(label, float(weight)) for label, weight in given.items()]
        if all(0 <= weight <= MAX_WEIGHT for _, weight in pairs):
            return pairs
    except (AttributeError, TypeError, ValueError):
        pass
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
        weights = {_find(label, classes, name, "--class-weight"): w for label, w in weighing}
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
    chosen = {_find(label, classes, name, "--positive") for label in objective.positive}
    if not 0 < len(chosen) < len(classes):
        raise UsageError(f"--positive must name some classes of {name}, and leave some out.")
    return replace(objective, positive=tuple(label for label in classes if label in chosen))


def _find(label: Label, classes: list[Label], name: str, option: str) -> Label:
    try:
        number = parse_label(label) if isinstance(label, str) else plain_number(label)
    except (ValueError, OverflowError):
        number = label
    for spelling in (label, number):
        if spelling in classes:
            return classes[classes.index(spelling)]
    raise UsageError(
        f"{option} names {number!r}, but the classes of {name} are {list_labels(classes)}."
    )
