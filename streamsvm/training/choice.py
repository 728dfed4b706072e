"""Which solver serves which settings, and which classes are the positive ones."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.arrays import Array
from streamsvm.errors import InputError, UsageError
from streamsvm.readers.labels import list_labels, missing_labels, parse_label, plain_number
from streamsvm.settings import Label, LossName, Method, Objective, SolverName
from streamsvm.solvers.alm.alternating import Alternating
from streamsvm.solvers.alm.automatic import Automatic
from streamsvm.solvers.alm.newton import Newton
from streamsvm.solvers.dcd.screening import Screening
from streamsvm.solvers.dcd.sweeping import Sweeping
from streamsvm.solvers.solver import Solver

LOSSES: dict[SolverName, tuple[LossName, ...]] = {
    "dcd": ("hinge", "squared-hinge"),
    "alm": ("hinge", "squared-hinge", "lp"),
}

_MANY_FRACTIONS = 50  # More distinct labels than this, some not whole, are measurements.


def choose_solver(method: Method, objective: Objective) -> Solver[Any]:
    if objective.loss not in LOSSES[method.solver]:
        able = [f"--solver {name}" for name, losses in LOSSES.items() if objective.loss in losses]
        raise UsageError(
            f"The solver {method.solver} does not take the {objective.loss} loss. "
            f"Use {' or '.join(able)}."
        )
    if method.solver == "dcd":
        permuted = method.dcd_order == "permuted"
        return (Screening if method.shrinking else Sweeping)(method.seed, permuted)
    if method.alm_step in ("gradient", "exact"):
        return Alternating(exact=method.alm_step == "exact")
    return Newton() if method.alm_step == "newton" else Automatic()


def as_labels(positive: Label | Iterable[Label] | None) -> tuple[Label, ...] | None:
    """`positive` as a tuple. A string is a list with commas, as on the command line."""
    if positive is None:
        return None
    if isinstance(positive, str):
        return tuple(part.strip() for part in positive.split(","))
    return tuple(
        np.atleast_1d(list(positive) if isinstance(positive, Iterable) else positive).tolist()
    )


def split_classes(objective: Objective, classes: list[Label], name: str) -> tuple[Objective, Array]:
    """The objective with its labels spelled as the data has them, and the positive classes."""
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
        return objective, np.array([False, True])
    chosen = {_find(label, classes, name) for label in objective.positive}
    if not 0 < len(chosen) < len(classes):
        raise UsageError(f"--positive must name some classes of {name}, and leave some out.")
    positive = tuple(label for label in classes if label in chosen)
    return replace(objective, positive=positive), np.array([label in chosen for label in classes])


def _find(label: Label, classes: list[Label], name: str) -> Label:
    try:
        number = parse_label(label) if isinstance(label, str) else plain_number(label)
    except (ValueError, OverflowError):
        number = label
    for spelling in (label, number):
        if spelling in classes:
            return spelling
    raise UsageError(
        f"--positive names {number!r}, but the classes of {name} are {list_labels(classes)}."
    )
