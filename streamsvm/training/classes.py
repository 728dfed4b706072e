"""The data's classes: which of them are positive, and how much each one weighs."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.errors import InputError, UsageError
from streamsvm.problem.binary import Problem
from streamsvm.problem.holdout import Holdout
from streamsvm.readers.companions import WEIGHT_RANGE
from streamsvm.readers.labels import list_labels, missing_labels, parse_label, plain_number
from streamsvm.settings import MAX_WEIGHT, Label, Objective
from streamsvm.store.reading import Store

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


def pose(
    objective: Objective, class_weight: ClassWeight, store: Store, name: str
) -> tuple[Objective, Problem]:
    """The objective, with labels spelled as the data has them, and its problem on this store."""
    classes = store.classes
    objective = _with_positive(objective, classes, name)
    sizes, sides = _class_sizes(store, objective), np.array(objective.sides(classes), np.intp)
    _require_both_sides(sizes, sides, classes, name)
    weights: dict[Label, float] = {}
    if class_weight == "balanced":
        balancing = sizes.sum() / (2 * np.bincount(sides, sizes))
        weights = dict(zip(classes, balancing[sides].tolist(), strict=True))
    elif class_weight:
        weights = {_find(label, classes, name, "--class-weight"): w for label, w in class_weight}
        if len(weights) < len(class_weight):
            raise UsageError("--class-weight names a class twice. Give each one weight.")
    named = tuple((label, weights[label]) for label in classes if weights.get(label, 1) != 1)
    objective = replace(objective, class_weight=named or None)
    problem = Problem.of(objective, classes, sizes)
    _require_both_sides(sizes * problem.class_costs, sides, classes, name)
    return objective, problem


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
        if len(classes) > 2:
            raise InputError(
                f"{name} has {len(classes):,} classes: {list_labels(classes)}. "
                "Pass --positive LABEL to train one or more of them against the rest."
            )
        return objective
    chosen = {_find(label, classes, name, "--positive") for label in objective.positive}
    if not 0 < len(chosen) < len(classes):
        raise UsageError(f"--positive must name some classes of {name}, and leave some out.")
    return replace(objective, positive=tuple(label for label in classes if label in chosen))


def _class_sizes(store: Store, objective: Objective) -> Vector:
    """The summed weights of each class's rows, without those held out. No features are read."""
    if not (store.weighted or objective.validate):
        return np.array(store.manifest.class_counts, np.float64)
    sizes, first, held_rows = np.zeros(len(store.classes)), 0, 0
    for index, block in enumerate(store.blocks):
        stored = store.block_weights(index)
        weights = np.ones(block.rows) if stored is None else stored
        if objective.validate:
            held = Holdout(*objective.validate).holds(np.arange(first, first + block.rows))
            weights, held_rows = weights * ~held, held_rows + int(held.sum())
        sizes += np.bincount(store.block_labels(index), weights, len(sizes))
        first += block.rows
    if objective.validate and not held_rows:
        raise UsageError(f"--validate holds out none of the {store.rows:,} rows. Raise it.")
    return sizes


def _require_both_sides(sizes: Vector, sides: Array, classes: list[Label], name: str) -> None:
    for side in np.flatnonzero(np.bincount(sides, sizes) == 0):
        labels = list_labels(
            label for label, own in zip(classes, sides, strict=True) if own == side
        )
        raise InputError(
            f"Every row of {name} with the label {labels} weighs 0 or is held out. "
            "Training needs two classes."
        )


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
