"""A kernel problem has two classes, and a centre for every row (Chapelle, equation 2.13):

    P(β, b) = ½βᵀKβ + [½b²] + Σ costᵢ·loss(yᵢ(Kᵢ·β + b)).

A weight vector is β followed by b. Its *image* is Kβ followed by b, which is all that P needs of K.
The dual is that of a linear problem, with ‖Σ αᵢyᵢxᵢ‖² = (αy)ᵀK(αy).
"""

from dataclasses import dataclass, replace

import numpy as np

from streamsvm.engine.operations import Block, Reduce, Steps
from streamsvm.features.kernel.centers import Centers
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import LinearProblem
from streamsvm.problem.kernel_matrix import KernelMatrix
from streamsvm.problem.penalty import Penalty, quadratic_bound
from streamsvm.system.arrays import Vector

_ROUNDING = 2.0**-52


@dataclass(frozen=True)
class KernelProblem:
    """A kernel problem is a binary problem in the space of a kernel."""

    binary: BinaryProblem  # for the loss, the intercept, the signs and the costs
    centers: Centers

    outputs = 1

    def objective_at_zero(self) -> float:
        return self.binary.objective_at_zero()

    @property
    def penalty(self) -> Penalty:
        return self.binary.penalty

    def load_objective(self) -> Steps["KernelObjective"]:
        """Read every row's sign and cost into memory. This reads no features."""
        signs, costs = np.empty((2, self.centers.count))

        def visit(block: Block) -> None:
            signs[block.numbers], costs[block.numbers] = self.binary.targets.of(block)

        yield from Reduce(visit, name="labels", reads_features=False)
        return KernelObjective(self.binary, signs, costs, np.sqrt(self.centers.diagonal))

    def objective(self, w: Vector) -> Steps[float]:
        """Compute P(w) in a pass of its own."""
        objective = yield from self.load_objective()
        wanted = (objective.costs > 0) | (w[:-1] != 0)
        (image,) = yield from KernelMatrix(self.centers).images([w], wanted)
        return objective.value(w, image)


@dataclass(frozen=True)
class KernelObjective:
    """This computes the objective and its bound from images, with no pass over the data."""

    binary: BinaryProblem
    signs: Vector
    costs: Vector
    lengths: Vector  # of the rows, in the kernel's space

    def sampled(self, stride: int) -> "KernelObjective":
        """Return the objective of every `stride`-th row. The other rows get a cost of 0."""
        return replace(self, costs=self.costs * (np.arange(len(self.costs)) % stride == 0))

    def margins(self, image: Vector) -> Vector:
        margins: Vector = self.signs * (image[:-1] + image[-1])
        return margins

    def inner(self, w: Vector, image: Vector) -> float:
        """Return the penalty's inner product of w with the vector that has this image."""
        return float(self.binary.penalty.gradient(w) @ image)

    def value(self, w: Vector, image: Vector) -> float:
        """Return P(w), including the most that rounding may have taken from the penalty."""
        return self._penalty(w, image) + self.binary.total_loss(self.margins(image), self.costs)

    def weights_of(self, alpha: Vector) -> Vector:
        """Return the weight vector of a dual point: β = αy, with Σβ in the place of b."""
        beta = self.signs * alpha
        return self.binary.penalty.project(np.append(beta, beta.sum()))

    def feasible(self, alpha: Vector) -> Vector:
        """Clip α to the dual's limits, and for a free intercept scale the heavier class down."""
        largest_slope = self.binary.loss.negative_slope(-np.inf)
        alpha = alpha.clip(0, largest_slope * self.costs if np.isfinite(largest_slope) else None)
        alpha[self.costs == 0] = 0
        if self.binary.intercept == "free":
            sums = np.bincount(self.signs > 0, alpha, 2)
            alpha[(self.signs > 0) == sums.argmax()] *= sums.min() / (sums.max() or 1)
        return alpha

    def lower_bound(self, alpha: Vector, image: Vector) -> float:
        """Return the bound that a feasible α proves, given the image of `weights_of(alpha)`."""
        dual_term = self.binary.total_dual_term(alpha, self.costs, None)
        return quadratic_bound(dual_term, self._penalty(self.weights_of(alpha), image))

    def rounding_error(self, w: Vector) -> float:
        """Return how far the penalty may be off, since it is a small difference of large terms."""
        return _ROUNDING * float(np.abs(w[:-1]) @ self.lengths) ** 2

    def _penalty(self, w: Vector, image: Vector) -> float:
        return 0.5 * self.inner(w, image) + self.rounding_error(w)


Problem = LinearProblem | KernelProblem
