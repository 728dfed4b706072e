"""In the softmax problem, the classes share one probability of 1:

    P(W) = penalty(W) + Σ costᵢ · (log Σ_c exp(sᵢc) − sᵢyᵢ),

where sᵢc is row i's score for class c. A row's *residuals* are its probabilities minus 1 at its own
class. They are the slopes of its loss.

Any probabilities qᵢ are a dual point. Row i's dual term is its cost times the entropy of qᵢ, and
the image is Σ costᵢ·(1 at yᵢ − qᵢ)·xᵢᵀ.

A free intercept also demands that each class's entry for it in the image is 0. Mixing a little of
one distribution into every qᵢ restores that. Since entropy is concave, the sums tell what is left
of the dual term without another look at the rows.

A weight vector has each class's weights and intercept in turn. Scores have a column for each class.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamsvm.blocks.stacks import spans
from streamsvm.compiled import exp_negative, jit, summing
from streamsvm.engine.operations import Block, Reduce, Steps
from streamsvm.options import Objective
from streamsvm.problem.linear import Linear
from streamsvm.problem.penalty import Penalty, penalty_of
from streamsvm.problem.targets import Classes
from streamsvm.system.arrays import Array, Vector

# A lesser probability counts as 0, since subnormal numbers would slow the products down.
_LEAST_EXPONENT = -600.0


def softmax_losses(scores: Array, classes: Array) -> Vector:
    """Return each row's loss, given its scores and the number of its class."""
    return to_residuals(np.array(scores, np.float64, order="C"), classes.astype(np.uint16))[0]


def to_residuals(scores: Array, classes: Array) -> tuple[Vector, Vector]:
    """Overwrite the scores with their residuals. Return each row's loss, and its entropy."""
    losses, entropies = np.empty((2, len(scores)))
    _to_residuals(scores, classes, losses, entropies)
    return losses, entropies


def make_feasible(residuals: Array, classes: Array) -> Vector:
    """Clip any numbers, in place, into the residuals of probabilities. Return their entropies."""
    entropies = np.empty(len(residuals))
    _make_feasible(residuals, classes, entropies)
    return entropies


@dataclass(frozen=True)
class SoftmaxProblem(Linear):
    """A softmax problem trains the weights of all classes together."""

    targets: Classes
    penalty: Penalty
    outputs: int

    @classmethod
    def of(cls, objective: Objective, targets: Classes, classes: int) -> "SoftmaxProblem":
        return cls(targets, penalty_of(objective, classes), classes)

    def objective_at_zero(self) -> float:
        return self.total_cost * math.log(self.outputs)

    def squared_slopes(self, total_loss: float) -> float:
        """Bound Σ cost·‖residuals‖². With p for a row's own class, it has at most 2·(1 − p)²."""
        return 2 * min(self.total_cost, total_loss)

    def by_class(self, w: Vector) -> dict[str, Array]:
        """Return w as the named stack of a reduce that calls `losses_within`."""
        return {"w": w.reshape(self.outputs, -1)}

    def losses_within(self, block: Block, errors: Vector) -> tuple[Vector, float, float]:
        """Return the margins, their loss, and the largest loss if scores are off by `errors`."""
        classes, costs = self.targets.of(block)
        margins, loss, largest_loss = np.empty(len(costs)), 0.0, 0.0
        for span in spans(len(costs), self.outputs):
            scores = block.dot("w", span)
            own = np.arange(len(scores)), classes[span]
            loss += float(costs[span] @ softmax_losses(scores, classes[span]))
            scores[own] -= 2 * errors[span]
            largest_loss += float(costs[span] @ softmax_losses(scores, classes[span]))
            margins[span], scores[own] = scores[own], -np.inf
            margins[span] -= scores.max(axis=1)
        return margins, loss, largest_loss

    def objective(self, w: Vector) -> Steps[float]:
        """Compute P(w) in a pass of its own."""

        def visit(block: Block) -> None:
            classes, costs = self.targets.of(block)
            for span in spans(len(costs), self.outputs):
                losses, _ = to_residuals(block.dot("w", span), classes[span])
                block.add("loss", costs[span] @ losses)

        totals = yield from Reduce(visit, self.by_class(w), name="objective")
        return self.penalty.value(w) + float(totals["loss"])

    def class_sums(self) -> Steps[Array]:
        """Compute Σ cost·x over the rows of each class, in a pass of its own."""

        def visit(block: Block) -> None:
            classes, costs = self.targets.of(block)
            for span in spans(len(costs), self.outputs):
                is_own = classes[span, None] == np.arange(self.outputs)
                block.add_rows("sums", is_own * costs[span, None], span)

        totals = yield from Reduce(visit, name="class sums")
        return np.ascontiguousarray(totals["sums"])

    def lower_bound(self, image: Vector, dual_term: float, class_sums: Array | None) -> float:
        """Return the bound that a dual point's sums prove. A free intercept needs `class_sums`."""
        if self.intercept != "free":
            return self.penalty.bound(dual_term, image)
        assert class_sums is not None
        stack, sizes = image.reshape(self.outputs, -1), class_sums[:, -1]
        excess = stack[:, -1]  # each class's cost, less the cost that is predicted to have it
        # Each q becomes (1 − share)·q + mixed, for the least share that leaves `mixed` ≥ 0.
        share = float((np.maximum(-excess, 0) / np.maximum(sizes - excess, sizes)).max())
        mixed = (share * sizes + (1 - share) * excess) / sizes.sum()
        stack = (1 - share) * stack + share * class_sums - np.outer(mixed, class_sums.sum(axis=0))
        return self.penalty.bound((1 - share) * dual_term, stack.ravel())


# These loops sum a row's rivals apart from its own class, so that tiny losses keep their digits.


@summing
def _to_residuals(scores: Array, classes: Array, losses: Vector, entropies: Vector) -> None:
    for i in range(len(scores)):
        row, own = scores[i], classes[i]
        top, rivals, mean = row[0], 0.0, 0.0
        for c in range(len(row)):
            top = max(top, row[c])
        shortfall = top - row[own]
        for c in range(len(row)):
            exponent = row[c] - top
            row[c] = exp_negative(exponent) * (exponent >= _LEAST_EXPONENT)
            mean += row[c] * exponent
        total, row[own] = row[own], 0.0
        for c in range(len(row)):
            rivals += row[c]
        total += rivals
        log_total = math.log(total) if shortfall else math.log1p(rivals)
        losses[i], entropies[i] = log_total + shortfall, log_total - mean / total
        row[own], inverse = -rivals, 1 / total
        for c in range(len(row)):
            row[c] *= inverse


@summing
def to_residual_changes(changes: Array, residuals: Array, classes: Array) -> None:
    """Overwrite small changes of the scores with those that they cause in the residuals."""
    for i in range(len(changes)):
        row, own, p = changes[i], classes[i], residuals[i]
        of_own, mean = row[own], 0.0
        for c in range(len(row)):
            row[c] -= of_own
            mean += p[c] * row[c]
        for c in range(len(row)):
            row[c] = p[c] * (row[c] - mean)
        row[own] = -(1 + p[own]) * mean


@jit
def _make_feasible(residuals: Array, classes: Array, entropies: Vector) -> None:
    for i in range(len(residuals)):
        row, own = residuals[i], classes[i]
        row[own] = rivals = entropy = 0.0
        for c in range(len(row)):
            row[c] = max(row[c], 0.0)
            rivals += row[c]
        for c in range(len(row)):
            row[c] /= max(rivals, 1.0)
            entropy -= row[c] * math.log(row[c]) if row[c] else 0.0
        row[own] = -min(rivals, 1.0)
        entropies[i] = entropy - ((1 - rivals) * math.log1p(-rivals) if rivals < 1 else 0.0)
