"""The terms of a problem are what its rows add to a pass, or to a visit of the sample.

They are all that L-BFGS knows of the loss. A binary problem has a score for each row, and softmax
has a stack of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamsvm.blocks.stacks import spans
from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Totals
from streamsvm.problem import softmax
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import DualSums, add_dual, combined, dual_parts, lower_bound
from streamsvm.problem.losses import Insensitive, Loss
from streamsvm.problem.softmax import SoftmaxProblem
from streamsvm.solvers.lbfgs.estimates import AddMoments
from streamsvm.solvers.margins import Margins, derivatives
from streamsvm.system.arrays import Array, Vector

_ALPHA, _CURVATURE = "sample alpha", "sample curvature"  # These last only through one step.
BYTES_PER_ROW = 16

# A row's curvature is lowered so that its α stays feasible while its margin moves by this much.
_SAFE_MOVE = 0.3


class Terms(Protocol):
    """The methods that take a block find the weights under the name "w"."""

    @property
    def problem(self) -> BinaryProblem | SoftmaxProblem: ...

    def shaped(self, w: Vector) -> Array:
        """Return weights as a reduce takes them, which is as a stack if there are many outputs."""

    def centred(self, shaped: Array) -> Vector:
        """Return a direction as a vector, less any part that no loss sees. This overwrites it."""

    def add_gradient(self, block: Block, add_moments: AddMoments | None, least: float) -> Array:
        """Add the loss and the dual sums, and return whether each row has curvature.

        In the moments, a row's curvature is at least its slope times `least`.
        """

    def dual(self, totals: Totals) -> list[DualSums]:
        """Take the dual sums out of the totals. Their images sum to minus the loss's gradient."""

    def lower_bound(self, parts: Sequence[DualSums]) -> float: ...

    def add_sample(self, block: Block, add_moments: AddMoments) -> Array:
        """Prepare rows of the sample for the methods below, and return which have curvature."""

    def beside_weights(self, w: Vector) -> dict[str, Array]:
        """Return those of the sample's weights that the next two methods still need."""

    def add_product(self, block: Block) -> None:
        """Add the loss's Hessian times the weights "vector" to the total "product"."""

    def add_moved(self, block: Block) -> None:
        """Add the change of the dual sums, if the dual point follows the weights "step"."""


@dataclass(frozen=True)
class BinaryTerms:
    problem: BinaryProblem

    def shaped(self, w: Vector) -> Array:
        return w

    def centred(self, shaped: Array) -> Vector:
        return shaped

    def add_gradient(self, block: Block, add_moments: AddMoments | None, least: float) -> Array:
        margins = Margins.of(self.problem, block)
        alpha, h = derivatives(self.problem.loss, margins.values, margins.costs)
        margins.add_certificate(block, alpha)
        if add_moments:  # The smooth loss of regression is nowhere straight, so it needs no limit.
            is_limited = not isinstance(self.problem.loss, Insensitive)
            add_moments(block, np.maximum(h, least * alpha) if is_limited else h, None)
        return h > 0

    def dual(self, totals: Totals) -> list[DualSums]:
        return dual_parts(totals)

    def lower_bound(self, parts: Sequence[DualSums]) -> float:
        return lower_bound(self.problem, combined(parts), parts)

    def add_sample(self, block: Block, add_moments: AddMoments) -> Array:
        margins = Margins.of(self.problem, block)
        alpha, h = derivatives(self.problem.loss, margins.values, margins.costs)
        _limit_curvature(self.problem.loss, alpha, margins.costs, h)
        block.temporary(_ALPHA)[:], block.temporary(_CURVATURE)[:] = alpha, h
        add_moments(block, h, None)
        return h > 0

    def beside_weights(self, w: Vector) -> dict[str, Array]:
        return {}

    def add_product(self, block: Block) -> None:
        block.add_rows("product", block.temporary(_CURVATURE) * block.dot("vector"))

    def add_moved(self, block: Block) -> None:
        signs, costs = self.problem.targets.of(block)
        alpha, h = block.temporary(_ALPHA), block.temporary(_CURVATURE)
        moved = np.empty(len(alpha))
        _move(self.problem.loss, alpha, h, signs * block.dot("step"), costs, moved)
        add_dual(self.problem, block, moved, signs, costs, before=alpha)


@dataclass(frozen=True)
class SoftmaxTerms:
    """The sample's residuals are computed anew for each product, since they are many to a row."""

    problem: SoftmaxProblem
    class_sums: Array | None = None  # which a free intercept needs for its bound

    def shaped(self, w: Vector) -> Array:
        return w.reshape(self.problem.outputs, -1)

    def centred(self, shaped: Array) -> Vector:
        shaped -= shaped.mean(axis=0)
        return shaped.ravel()

    def add_gradient(self, block: Block, add_moments: AddMoments | None, least: float) -> Array:
        classes, costs = self.problem.targets.of(block)
        for span in spans(len(costs), self.problem.outputs):
            residuals = block.dot("w", span)
            losses, entropies = softmax.to_residuals(residuals, classes[span])
            block.add("loss", costs[span] @ losses)
            if add_moments:
                add_moments(block, _curvatures(residuals, costs[span], least), span)
            _add_dual(block, span, residuals, entropies, costs[span])
        return costs > 0

    def dual(self, totals: Totals) -> list[DualSums]:
        return [DualSums(totals.pop("image").ravel(), float(totals["dual term"]))]

    def lower_bound(self, parts: Sequence[DualSums]) -> float:
        return self.problem.lower_bound(*parts[0], self.class_sums)

    def add_sample(self, block: Block, add_moments: AddMoments) -> Array:
        classes, costs = self.problem.targets.of(block)
        for span in spans(len(costs), self.problem.outputs):
            residuals = block.dot("w", span)
            softmax.to_residuals(residuals, classes[span])
            add_moments(block, _curvatures(residuals, costs[span], 0.0), span)
        return costs > 0

    def beside_weights(self, w: Vector) -> dict[str, Array]:
        return self.problem.by_class(w)

    def add_product(self, block: Block) -> None:
        classes, costs = self.problem.targets.of(block)
        for span in spans(len(costs), self.problem.outputs):
            residuals, changes = block.dot("w", span), block.dot("vector", span)
            softmax.to_residuals(residuals, classes[span])
            softmax.to_residual_changes(changes, residuals, classes[span])
            changes *= costs[span, None]
            block.add_rows("product", changes, span)

    def add_moved(self, block: Block) -> None:
        classes, costs = self.problem.targets.of(block)
        for span in spans(len(costs), self.problem.outputs):
            residuals, moved = block.dot("w", span), block.dot("step", span)
            _, before = softmax.to_residuals(residuals, classes[span])
            softmax.to_residual_changes(moved, residuals, classes[span])
            moved += residuals
            after = softmax.make_feasible(moved, classes[span])
            moved -= residuals
            _add_dual(block, span, moved, after - before, costs[span])


def _add_dual(
    block: Block, span: slice, residuals: Array, entropies: Vector, costs: Vector
) -> None:
    residuals *= -costs[:, None]
    block.add_rows("image", residuals, span)
    block.add("dual term", costs @ entropies)


def _curvatures(residuals: Array, costs: Vector, least: float) -> Array:
    """Return cost·p·(1 − p) for each class, but at least the slope's size times `least`."""
    h = np.empty(residuals.shape)
    _fill_curvatures(residuals, costs, least, h)
    return h


@jit
def _fill_curvatures(residuals: Array, costs: Vector, least: float, h: Array) -> None:
    for i in range(len(h)):
        for c in range(h.shape[1]):
            size = abs(residuals[i, c])
            h[i, c] = costs[i] * size * max(1 - size, least)


@jit
def _limit_curvature(loss: Loss, alpha: Vector, costs: Vector, h: Vector) -> None:
    least, largest = loss.negative_slope(math.inf), loss.negative_slope(-math.inf)
    for i in range(len(h)):
        if h[i]:
            room = min(alpha[i] - costs[i] * least, costs[i] * largest - alpha[i])
            h[i] = min(h[i], room / _SAFE_MOVE)


@jit
def _move(
    loss: Loss, alpha: Vector, h: Vector, changes: Vector, costs: Vector, moved: Vector
) -> None:
    least, largest = loss.negative_slope(math.inf), loss.negative_slope(-math.inf)
    for i in range(len(h)):
        moved[i] = alpha[i]
        if h[i]:
            moved[i] = min(max(alpha[i] - h[i] * changes[i], costs[i] * least), costs[i] * largest)
