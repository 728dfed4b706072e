"""Where rows have sets of labels, each label has the binary problem of its rows against the rest.

A label's weight multiplies the cost of the rows that have it, in that label's problem alone.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from streamsvm.engine.folds import Folds
from streamsvm.options import MAX_WEIGHT, Label, Objective
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import LinearProblem
from streamsvm.problem.kernel import KernelProblem, Problem
from streamsvm.problem.targets import Costs, HasLabel, Holdout, RowMask
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array, Vector


def require_meaning_for_sets(objective: Objective) -> None:
    """Refuse the options that take a row to have one class."""
    if objective.is_joint:
        raise UsageError(
            f"--multiclass {objective.multiclass} gives each row one class, but these rows have "
            "sets of labels. Leave it out, and each label is trained against the rest."
        )
    if objective.positive is not None:
        raise UsageError(
            "--positive merges classes into two, but these rows have sets of labels. "
            "Leave it out, and each label is trained against the rest."
        )


def with_labels(
    objective: Objective,
    weights: Mapping[Label, float] | Literal["balanced"],
    store: Store,
    name: str,
) -> Objective:
    """Return the objective for a store of label sets, with these weights of its labels.

    Balanced weights make the rows that have a label weigh as much as those that lack it.
    """
    require_meaning_for_sets(objective)
    if not store.classes:
        raise InputError(f"No row of {name} has a label, so there is nothing to train.")
    lacking, having = set_sizes(store, objective)[:, :, 0].T
    if not lacking[0] + having[0]:
        raise InputError(f"Every row of {name} weighs 0 or is held out.")
    if isinstance(weights, str):
        ratios = np.divide(lacking, having, out=np.ones(len(having)), where=lacking * having > 0)
        weights = dict(zip(store.classes, np.minimum(ratios, MAX_WEIGHT).tolist(), strict=True))
    named = tuple((label, weights[label]) for label in store.classes if weights.get(label, 1) != 1)
    return replace(objective, multilabel=True, class_weight=named or None)


def pose_labels(
    objective: Objective, costs: Vector, sizes: Array, mask: RowMask | None
) -> list[LinearProblem]:
    """Return a problem for each label, given its rows' cost and the sizes of its two sides."""
    by_side = np.column_stack([np.full(len(costs), objective.C), costs])
    return [
        BinaryProblem.of(objective, HasLabel(label, Costs(*own, mask)))
        for label, own in enumerate(zip(by_side, sizes, strict=True))
    ]


def set_sizes(store: Store, objective: Objective, folds: Folds | None = None) -> Array:
    """Return the summed weights of the training rows, by label, side and fold.

    A label's first side is the rows that lack it. This reads no features.
    """
    if not (store.weighted or objective.validate or folds):
        having = np.array(store.manifest.class_counts, np.float64)
        return np.column_stack([store.rows - having, having])[:, :, None]
    count = folds.count if folds else 1
    # These have the summed weights, and then the number of rows that weigh anything.
    of_all, of_labels = np.zeros((2, 1, count)), np.zeros((2, len(store.classes), count))
    for index, row_weights in enumerate(training_weights(store, objective)):
        sets, zeros = store.block_label_sets(index), store.block_labels(index)
        row_folds, lengths = folds.of_block(index, zeros) if folds else zeros, sets.lengths()
        cells = sets.codes.astype(np.intp) * count + np.repeat(row_folds, lengths)
        for k, amounts in enumerate((row_weights, np.sign(row_weights))):
            of_all[k] += np.bincount(row_folds, amounts, count)
            sums = np.bincount(cells, np.repeat(amounts, lengths), of_labels[k].size)
            of_labels[k] += sums.reshape(-1, count)
    lacking, rows = of_all - of_labels  # Rounding must not give a weight to a side without rows.
    return np.stack(
        [np.where(rows, np.maximum(lacking, np.spacing(of_all[0])), 0), of_labels[0]], 1
    )


def training_weights(store: Store, objective: Objective) -> Iterator[Vector]:
    """Yield the weights of each block's rows, with 0 for those that --validate holds out."""
    first = held_rows = 0
    for index, block in enumerate(store.blocks):
        stored = store.block_weights(index)
        row_weights = np.ones(block.rows) if stored is None else stored
        if objective.validate:
            held = Holdout(*objective.validate).holds(np.arange(first, first + block.rows))
            row_weights, held_rows = row_weights * ~held, held_rows + int(held.sum())
        yield row_weights
        first += block.rows
    if objective.validate and not held_rows:
        raise UsageError(f"--validate holds out none of the {store.rows:,} rows. Raise it.")


def perfect_intercept(problem: Problem) -> float | None:
    """Return the free intercept that leaves no loss, if every row or no row has the label.

    The optimum is then 0, which no solver could certify to a relative gap. The logistic loss only
    tends to 0, so its intercept is one at which the loss is below the smallest double.
    """
    binary = problem.binary if isinstance(problem, KernelProblem) else problem
    if not isinstance(binary, BinaryProblem):
        return None
    if not isinstance(binary.targets, HasLabel):
        return binary.lossless_intercept
    if binary.intercept != "free":
        return None
    costs = binary.targets.costs
    if (sides := costs.by_label * costs.sizes).all():
        return None
    margin = 1.0
    while binary.total_loss(np.array([margin]), np.ones(1)):
        margin *= 2
    return margin if sides[1] else -margin
