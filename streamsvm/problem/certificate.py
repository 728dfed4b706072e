"""The lower bound that certifies a model.

Any α between 0 and the loss's ceiling gives one, by weak duality:

    D(α) = Σ gain(αᵢ) − ½‖v‖² ≤ min P,    where v = Σ αᵢyᵢxᵢ is the *image* of α.

A free intercept also demands Σ αᵢyᵢ = 0, which is the image's last entry. Scaling down rows of the
heavier class restores that. The gain is concave and gain(0) = 0, so gain(θα) ≥ θ·gain(α): scaling
the sums, without another look at the rows, can only understate the bound.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsvm.engine.operations import Block, Totals
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.multiclass import MulticlassProblem
from streamsvm.system.arrays import Vector

LinearProblem = BinaryProblem | MulticlassProblem


class Candidate(NamedTuple):
    """Weights, and their objective over all rows."""

    w: Vector
    objective: float
    rounding_error: float = (
        0.0  # by which rounding may have lowered that objective. Solvers leave it at 0.
    )


class Dual(NamedTuple):
    """The two sums over some rows that the bound needs."""

    image: Vector
    gain: float


def add_dual(
    problem: BinaryProblem,
    block: Block,
    alpha: Vector,
    signs: Vector,
    costs: Vector,
    name: str = "dual",
) -> None:
    """Let the sums ride in a reduce. With a free intercept, each class has its own."""
    parts = [alpha]
    if problem.intercept == "free":
        parts = [alpha * (signs > 0), alpha * (signs < 0)]
    for k, part in enumerate(parts):
        block.add_rows(f"{name} image {k}", part * signs)
        block.add(f"{name} gain {k}", problem.total_gain(part, costs))


def dual_parts(totals: Totals, name: str = "dual") -> list[Dual]:
    """What `add_dual` added up."""
    found = [k for k in range(2) if f"{name} image {k}" in totals]
    return [Dual(totals.pop(f"{name} image {k}"), float(totals[f"{name} gain {k}"])) for k in found]


def combined(parts: Sequence[Dual]) -> Dual:
    first, *others = parts
    return Dual(sum((part.image for part in others), first.image), sum(part.gain for part in parts))


def lower_bound(problem: LinearProblem, dual: Dual, parts: Sequence[Dual]) -> float:
    """A bound from the sums over all rows. `parts` are sums over rows that may be scaled down."""
    image, gain = dual
    excess = image[-1]
    if problem.intercept == "free" and excess != 0:
        enough = [part for part in parts if part.image[-1] * np.sign(excess) >= abs(excess)]
        if not enough:
            return 0.0
        cut = excess / enough[0].image[-1]
        image, gain = image - cut * enough[0].image, gain - cut * enough[0].gain
    return problem.penalty.bound(gain, image)
