"""A two-class problem with a kernel, whose centres are all rows (Chapelle, equation 2.13):

    P(β, b) = ½βᵀKβ + [½b²] + Σ costᵢ·loss(yᵢ(Kᵢ·β + b)).

A weight vector is β and then b. Its *image* is Kβ and then b, which is all that P needs of K. The
dual is that of a linear problem, with ‖Σ αᵢyᵢxᵢ‖² = (αy)ᵀK(αy).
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
    binary: BinaryProblem  # for the loss, the intercept, the signs and the costs
    centers: Centers

    outputs = 1

    def objective_at_zero(self) -> float:
        return self.binary.objective_at_zero()

    @property
    def penalty(self) -> Penalty:
        return self.binary.penalty

    def terms(self) -> Steps["Terms"]:
        signs, costs = np.empty((2, self.centers.count))

        def visit(block: Block) -> None:
            signs[block.numbers], costs[block.numbers] = self.binary.targets.of(block)

        yield from Reduce(visit, name="labels", reads_features=False)
        return Terms(self.binary, signs, costs, np.sqrt(self.centers.diagonal))

    def objective(self, w: Vector) -> Steps[float]:
        """P(w), in a pass of its own."""
        terms = yield from self.terms()
        wanted = (terms.costs > 0) | (w[:-1] != 0)
        (image,) = yield from KernelMatrix(self.centers).images([w], wanted)
        return terms.objective(w, image)


@dataclass(frozen=True)
class Terms:
    """Every row's sign and cost, and the objective and its bound from them."""

    binary: BinaryProblem
    signs: Vector
    costs: Vector
    lengths: Vector  # of the rows, in the kernel's space

    def sampled(self, stride: int) -> "Terms":
        """Only every so many rows keep their cost."""
        return replace(self, costs=self.costs * (np.arange(len(self.costs)) % stride == 0))

    def margins(self, image: Vector) -> Vector:
        margins: Vector = self.signs * (image[:-1] + image[-1])
        return margins

    def inner(self, w: Vector, image: Vector) -> float:
        """The penalty's inner product of w and the vector that has this image."""
        return float(self.binary.penalty.gradient(w) @ image)

    def objective(self, w: Vector, image: Vector) -> float:
        return self._penalty(w, image) + self.binary.total_loss(self.margins(image), self.costs)

    def weights_of(self, alpha: Vector) -> Vector:
        """αy, and its sum in the place of b."""
        beta = self.signs * alpha
        return self.binary.penalty.project(np.append(beta, beta.sum()))

    def feasible(self, alpha: Vector) -> Vector:
        """Within the dual's limits. For a free intercept, the heavier class is scaled down."""
        steepest = self.binary.loss.descent(-np.inf)
        alpha = alpha.clip(0, steepest * self.costs if np.isfinite(steepest) else None)
        alpha[self.costs == 0] = 0
        if self.binary.intercept == "free":
            sums = np.bincount(self.signs > 0, alpha, 2)
            alpha[(self.signs > 0) == sums.argmax()] *= sums.min() / (sums.max() or 1)
        return alpha

    def lower_bound(self, alpha: Vector, image: Vector) -> float:
        """From a feasible α, and the image of its weights."""
        gain = self.binary.total_gain(alpha, self.costs)
        return quadratic_bound(gain, self._penalty(self.weights_of(alpha), image))

    def rounding(self, w: Vector) -> float:
        """By which the penalty may be off, as a small difference of large terms."""
        return _ROUNDING * float(np.abs(w[:-1]) @ self.lengths) ** 2

    def _penalty(self, w: Vector, image: Vector) -> float:
        return 0.5 * self.inner(w, image) + self.rounding(w)


Problem = LinearProblem | KernelProblem
