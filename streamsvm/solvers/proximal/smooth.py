"""The smooth part of the objective is all that the proximal Newton method knows of the loss.

It is the summed loss itself, or for a loss with a corner the rows' part of an augmented Lagrangian.
Its Hessian is a sum over rows, in which each row has a *factor*. For one score that is the row's
curvature. For softmax it is the row's cost, and the probabilities give the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from streamsvm.blocks.selection import Selection
from streamsvm.blocks.stacks import spans
from streamsvm.engine.operations import Block
from streamsvm.problem import softmax
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import DualSums
from streamsvm.problem.softmax import SoftmaxProblem
from streamsvm.solvers.lbfgs.terms import SoftmaxTerms
from streamsvm.solvers.margins import Margins, derivatives, proximal_derivatives
from streamsvm.system.arrays import Array, Vector

MULTIPLIER = "multiplier"  # row state: the α of the augmented Lagrangian


class Point(NamedTuple):
    """This is what a pass has found of the smooth part f, at some weights."""

    loss: float
    value: float  # of f
    parts: list[DualSums]
    gradient: Vector  # of f
    diagonal: Vector  # of its Hessian
    sums: Array  # Xᵀh for the curvatures h, with a row for each output
    omits_rows: bool  # The working set lacks some rows that have curvature.

    def slack(self, w: Vector) -> float:
        """Return the part of the gap that comes from α not being the loss's slopes."""
        return self.loss - sum(part.dual_term for part in self.parts) - float(self.gradient @ w)


def add_moments(block: Block, h: Array, span: slice | None = None) -> None:
    """Add the Hessian's "diagonal" and the "sums" Xᵀh, for the curvatures h of some rows."""
    block.add_squares("diagonal", h, span)
    block.add_rows("sums", h, span)


class Smooth(Protocol):
    """Each method finds the weights under the name "w", and a direction under "vector"."""

    def add_derivatives(self, block: Block) -> tuple[Vector, Vector]:
        """Add the "loss", the "value", the dual sums, and what `add_moments` does.

        Return each row's factor, and the size of its curvature.
        """

    def add_values(self, block: Block, lengths: Vector) -> None:
        """Add the "values" after steps of these lengths along the direction."""

    def factors(self, block: Block) -> Vector: ...

    def for_hessian(self, w: Vector) -> dict[str, Array]:
        """Return the weights that the methods below need beside their factors."""

    def add_diagonal(self, block: Block, factors: Vector) -> None: ...

    def add_product(self, block: Block, factors: Vector) -> None:
        """Add the Hessian times the direction to the total "product"."""

    def add_matrix(self, block: Block, factors: Vector, places: Array, dimension: int) -> None:
        """Add the upper triangle of the Hessian of the weights at these places to the "matrix"."""


@dataclass(frozen=True)
class SummedLoss:
    """This is the summed loss of a problem that has one score for each row."""

    problem: BinaryProblem

    def add_derivatives(self, block: Block) -> tuple[Vector, Vector]:
        margins = Margins.of(self.problem, block)
        alpha, h = self._derivatives(block, margins)
        margins.add_certificate(block, alpha)
        block.add("value", self._value(block, margins))
        add_moments(block, h)
        return h, h

    def add_values(self, block: Block, lengths: Vector) -> None:
        margins = Margins.of(self.problem, block)
        changes = margins.signs * block.dot("vector")
        moved = (margins._replace(values=margins.values + length * changes) for length in lengths)
        block.add("values", np.array([self._value(block, it) for it in moved]))

    def factors(self, block: Block) -> Vector:
        return self._derivatives(block, Margins.of(self.problem, block))[1]

    def alpha_and_signs(self, block: Block) -> tuple[Vector, Vector]:
        margins = Margins.of(self.problem, block)
        return self._derivatives(block, margins)[0], margins.signs

    def for_hessian(self, w: Vector) -> dict[str, Array]:
        return {}

    def add_diagonal(self, block: Block, factors: Vector) -> None:
        block.add_squares("diagonal", factors)

    def add_product(self, block: Block, factors: Vector) -> None:
        block.add_rows("product", factors * block.dot("vector"))

    def add_matrix(self, block: Block, factors: Vector, places: Array, dimension: int) -> None:
        columns = Selection(places[places < dimension], dimension)
        matrix = np.zeros((len(columns.places) + 1,) * 2)
        for span in spans(len(factors), block.rows.entries() // len(factors) + 1):
            columns.of(block.rows.slice(span.start, span.stop)).add_gram(factors[span], matrix)
        block.add("matrix", matrix[: len(places), : len(places)])

    def _derivatives(self, block: Block, margins: Margins) -> tuple[Vector, Vector]:
        return derivatives(self.problem.loss, margins.values, margins.costs)

    def _value(self, block: Block, margins: Margins) -> float:
        return self.problem.total_loss(margins.values, margins.costs)


@dataclass(frozen=True)
class Lagrangian(SummedLoss):
    """This is Σ max over a of g(a) − a·m − (a − α)²/(2μ), which is smooth for any loss.

    The best a is the multiplier estimate of `alm`. If `update_at` is given, the pass for the
    derivatives first replaces each α by its estimate at that μ.
    """

    mu: float
    update_at: float | None = None

    def add_derivatives(self, block: Block) -> tuple[Vector, Vector]:
        if self.update_at:
            alpha = block.write(MULTIPLIER)
            alpha[:], _ = proximal_derivatives(
                Margins.of(self.problem, block), alpha, self.update_at
            )
        return super().add_derivatives(block)

    def _derivatives(self, block: Block, margins: Margins) -> tuple[Vector, Vector]:
        return proximal_derivatives(margins, block.read(MULTIPLIER), self.mu)

    def _value(self, block: Block, margins: Margins) -> float:
        estimate, _ = self._derivatives(block, margins)
        moves = estimate - block.read(MULTIPLIER)
        dual_term = self.problem.total_dual_term(estimate, margins.costs, None)
        return dual_term - float(estimate @ margins.values + moves @ moves / (2 * self.mu))


@dataclass(frozen=True)
class SummedSoftmax:
    """A row's Hessian in its scores is its factor times diag(p) − ppᵀ, for the probabilities p."""

    problem: SoftmaxProblem

    def add_derivatives(self, block: Block) -> tuple[Vector, Vector]:
        costs = self.factors(block)
        sizes = np.empty(len(costs))

        def add_and_measure(block: Block, h: Array, span: slice | None) -> None:
            add_moments(block, h, span)
            sizes[span] = h.sum(axis=1)

        SoftmaxTerms(self.problem).add_gradient(block, add_and_measure, 0.0)
        return costs, sizes

    def add_values(self, block: Block, lengths: Vector) -> None:
        classes, costs = self.problem.targets.of(block)
        for span in spans(len(costs), self.problem.outputs):
            scores, changes = block.dot("w", span), block.dot("vector", span)
            losses = (
                softmax.softmax_losses(scores + it * changes, classes[span]) for it in lengths
            )
            block.add("values", np.array([costs[span] @ it for it in losses]))

    def factors(self, block: Block) -> Vector:
        return self.problem.targets.of(block)[1]

    def for_hessian(self, w: Vector) -> dict[str, Array]:
        return self.problem.by_class(w)

    def add_diagonal(self, block: Block, factors: Vector) -> None:
        classes, _ = self.problem.targets.of(block)
        for span in spans(len(factors), self.problem.outputs):
            sizes = np.abs(_residuals(block, classes, span))
            block.add_squares("diagonal", factors[span, None] * sizes * (1 - sizes), span)

    def add_product(self, block: Block, factors: Vector) -> None:
        classes, _ = self.problem.targets.of(block)
        for span in spans(len(factors), self.problem.outputs):
            changes = block.dot("vector", span)
            softmax.to_residual_changes(changes, _residuals(block, classes, span), classes[span])
            changes *= factors[span, None]
            block.add_rows("product", changes, span)

    def add_matrix(self, block: Block, factors: Vector, places: Array, dimension: int) -> None:
        classes, _ = self.problem.targets.of(block)
        outputs, features = np.divmod(places, dimension + 1)
        used, of_place = np.unique(features, return_inverse=True)
        columns, matrix = Selection(used[used < dimension], dimension), np.zeros((len(places),) * 2)
        edges = np.searchsorted(outputs, np.arange(self.problem.outputs + 1))
        width = max(block.rows.entries() // len(factors), len(places), self.problem.outputs)
        for span in spans(len(factors), width):
            p = _residuals(block, classes, span)
            p[np.arange(len(p)), classes[span]] += 1
            cells = columns.cells(block.rows.slice(span.start, span.stop))
            values = cells[:, of_place] * np.sqrt(factors[span, None])
            weighted = values * p[:, outputs]
            matrix -= weighted.T @ weighted
            for own in map(slice, edges, edges[1:]):
                matrix[own, own] += weighted[:, own].T @ values[:, own]
        block.add("matrix", matrix)


def _residuals(block: Block, classes: Array, span: slice) -> Array:
    residuals = block.dot("w", span)
    softmax.to_residuals(residuals, classes[span])
    return residuals
