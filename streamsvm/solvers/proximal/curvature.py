"""This module supplies the Hessian of a proximal Newton step, from the rows in the working set.

The pass for the gradient gathers every row that has curvature, if they fit. The Hessian is then
exact. Otherwise it gathers a sample, in which a row's chance is in proportion to its curvature,
and divides the row's factor by that chance. Three things make up for the sample's noise:

- Where a column's diagonal falls short of the exact one, which the pass gives, the rest is added.
- The matrix is shrunk towards that diagonal, the more so the fewer rows it has for each weight.
- BFGS updates make it agree with the changes of the exact gradient along the last steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamsvm.compiled import jit, mix
from streamsvm.engine.operations import Block, Over, Reduce, Scope, Steps
from streamsvm.solvers.lbfgs.terms import Terms
from streamsvm.solvers.proximal.quadratic import Product
from streamsvm.solvers.proximal.smooth import Smooth
from streamsvm.system.arrays import Array, Vector

FACTOR = "factor"  # row state: a row's factor in the sample, or 0

_FILL = 0.95  # of a block's room, which leaves some for chance
_MOST_SHRINKAGE, _SHRINKAGE = 0.5, 2.0  # The second multiplies the weights for each row.


def offer_sample(block: Block, factors: Vector, sizes: Vector, share: float, seed: int) -> None:
    """Offer at most this share of a block's rows, and count any that it leaves out as "omitted"."""
    wanted, room = int(np.count_nonzero(sizes)), max(int(_FILL * share * len(sizes)), 1)
    if share >= 1 or wanted <= room:
        block.write(FACTOR)[:] = factors
        block.offer(sizes)
        return
    # This is priority sampling (Duffield, Lund and Thorup, 2007).
    priorities = np.empty(len(sizes))
    _draw_priorities(block.numbers, seed, sizes, priorities)
    threshold = np.partition(priorities, -room - 1)[-room - 1]
    priorities *= (is_chosen := priorities > threshold)
    own = block.write(FACTOR)
    own[:] = 0
    own[is_chosen] = factors[is_chosen] * np.maximum(threshold / sizes[is_chosen], 1)
    block.add("omitted", wanted - room)
    block.offer(priorities)


@jit
def _draw_priorities(numbers: Array, seed: int, sizes: Vector, priorities: Vector) -> None:
    stream = mix(seed, 2)  # The shuffle and the held-out rows have streams 0 and 1.
    for i in range(len(numbers)):
        priorities[i] = sizes[i] * 2.0**64 / (mix(stream, numbers[i]) + 1.0)


@dataclass(frozen=True)
class Hessian:
    """This is the Hessian at w of the weights at some places, with `extra` on its diagonal."""

    smooth: Smooth
    terms: Terms
    w: Vector
    places: Array
    extra: Vector

    def matrix(self, over: Over, dimension: int) -> Steps[Array]:
        """Add the matrix up over stored blocks, or over a working set that omits no row."""
        smooth, places, is_stored = self.smooth, self.places, over is not Scope.WORKING_SET

        def visit(block: Block) -> None:
            factors = smooth.factors(block) if is_stored else block.read(FACTOR)
            smooth.add_matrix(block, factors, places, dimension)

        totals = yield from Reduce(visit, {"w": self.terms.shaped(self.w)}, over, name="hessian")
        matrix: Array = np.triu(totals["matrix"] + np.diag(self.extra))
        matrix += np.triu(matrix, 1).T
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), self.extra))  # despite rounding
        return matrix

    def exact(self, vector: Vector) -> Steps[Vector]:
        """Multiply a vector by the Hessian, given a working set that omits no row."""
        return (yield from self._of_rows(vector)) + self.extra * vector

    def estimated(self, diagonal: Vector, pairs: Sequence[tuple[Vector, Vector]]) -> Steps[Product]:
        """Return products with an estimate, given the exact diagonal and some pairs.

        A pair has a step, and the change of the smooth part's gradient along it.
        """
        smooth = self.smooth

        def visit(block: Block) -> None:
            smooth.add_diagonal(block, factors := block.read(FACTOR))
            block.add("rows", np.count_nonzero(factors))

        totals = yield from Reduce(visit, smooth.for_hessian(self.w), Scope.WORKING_SET)
        sampled = (totals.pop("diagonal", 0.0) + np.zeros(self.terms.shaped(self.w).shape)).ravel()
        shrinkage = min(_SHRINKAGE * len(self.places) / (totals["rows"] + 1), _MOST_SHRINKAGE)
        # Problems that share the working set may have crowded some of the sample out.
        ours, whole = (self.terms.shaped(it)[..., -1].sum() for it in (sampled, diagonal))
        scale = (1 - shrinkage) * whole / ours if ours else 0.0
        diagonal, sampled = diagonal[self.places], sampled[self.places]
        extra = self.extra + np.maximum(diagonal - scale * sampled, shrinkage * diagonal)
        updates: list[tuple[Vector, float]] = []  # each a vector u and the factor of uuᵀ

        def times(vector: Vector) -> Steps[Vector]:
            product: Vector = scale * (yield from self._of_rows(vector)) + extra * vector
            for update, factor in updates:
                product += factor * (update @ vector) * update
            return product

        for step, change in pairs:
            step = step[self.places]
            actual, predicted = change[self.places] + self.extra * step, (yield from times(step))
            wanted, found = float(actual @ step), float(predicted @ step)
            if min(wanted, found) > 0:
                updates += (actual, 1 / wanted), (predicted, -1 / found)
        return times

    def _of_rows(self, vector: Vector) -> Steps[Vector]:
        smooth, whole = self.smooth, np.zeros(len(self.w))
        whole[self.places] = vector
        totals = yield from Reduce(
            lambda block: smooth.add_product(block, block.read(FACTOR)),
            smooth.for_hessian(self.w) | {"vector": self.terms.shaped(whole)},
            Scope.WORKING_SET,
            name="product",
        )
        product: Vector = totals["product"].ravel()[self.places] if totals else 0 * vector
        return product
