"""This module computes the lower bound that certifies a model.

Any α within the loss's limits gives a bound, by weak duality:

    D(α) = Σ g(αᵢ) − ½‖v‖² ≤ min P,    where v = Σ αᵢyᵢxᵢ is the *image* of α,

and g is the loss's *dual term*, which `losses` defines, plus αᵢ times the row's offset.

A free intercept also demands Σ αᵢyᵢ = 0, which is the image's last entry. Scaling down the rows
whose αᵢyᵢ has the sign of that sum restores it. Since g is concave and g(0) = 0, g(θα) ≥ θ·g(α). So
scaling the sums, without another look at the rows, can only understate the bound.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsvm.engine.operations import Block, Totals
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.multiclass import MulticlassProblem
from streamsvm.problem.softmax import SoftmaxProblem
from streamsvm.system.arrays import Vector

LinearProblem = BinaryProblem | SoftmaxProblem | MulticlassProblem


class Candidate(NamedTuple):
    """A candidate is a weight vector together with its objective over all rows."""

    w: Vector
    objective: float
    # Rounding may have lowered the objective by this much. Solvers leave it at 0.
    rounding_error: float = 0.0

    @property
    def upper_bound(self) -> float:
        """The most that the objective can be for the numbers as they were written."""
        return self.objective + self.rounding_error


class DualSums(NamedTuple):
    """These are the two sums over some rows that the bound needs from a dual point α."""

    image: Vector  # Σ αᵢyᵢxᵢ
    dual_term: float  # Σ g(αᵢ)


def add_dual(
    problem: BinaryProblem,
    block: Block,
    alpha: Vector,
    signs: Vector,
    costs: Vector,
    name: str = "dual",
    before: Vector | None = None,
) -> None:
    """Add a block's dual sums to the totals of a reduce, or their change since α was `before`.

    With a free intercept each sign of αy has sums of its own, so that either can be scaled down.
    """
    offsets = problem.targets.offsets(block)
    for k, side in enumerate([signs, -signs] if problem.intercept == "free" else [None]):
        part = alpha if side is None else alpha * (side * alpha > 0)
        dual_term = problem.total_dual_term(part, costs, offsets)
        if before is not None:
            old = before if side is None else before * (side * before > 0)
            part, dual_term = part - old, dual_term - problem.total_dual_term(old, costs, offsets)
        block.add_rows(f"{name} image {k}", part * signs)
        block.add(f"{name} dual term {k}", dual_term)


def dual_parts(totals: Totals, name: str = "dual") -> list[DualSums]:
    """Return the sums that `add_dual` added up, and remove their images from the totals."""
    found = [k for k in range(2) if f"{name} image {k}" in totals]
    return [
        DualSums(totals.pop(f"{name} image {k}"), float(totals[f"{name} dual term {k}"]))
        for k in found
    ]


def combined(parts: Sequence[DualSums]) -> DualSums:
    """Add up the sums of several sets of rows."""
    first, *others = parts
    return DualSums(
        sum((part.image for part in others), first.image), sum(part.dual_term for part in parts)
    )


def lower_bound(problem: LinearProblem, dual: DualSums, parts: Sequence[DualSums]) -> float:
    """Return the bound that the sums over all rows prove.

    `parts` are sums over subsets of the rows, of which one is scaled down if a free intercept needs
    that. If none of them is large enough, the bound is 0.
    """
    image, dual_term = dual
    excess = image[-1]
    if problem.intercept == "free" and excess != 0:
        enough = [part for part in parts if part.image[-1] * np.sign(excess) >= abs(excess)]
        if not enough:
            return 0.0
        cut = excess / enough[0].image[-1]
        image, dual_term = image - cut * enough[0].image, dual_term - cut * enough[0].dual_term
    return problem.penalty.bound(dual_term, image)
