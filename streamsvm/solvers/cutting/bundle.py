"""A bundle holds the planes found so far, and solves the reduced problem on them.

The planes' images are in the engine's numbered slots, which it pages to disk. The solution is a
*mixture*: the share of each plane in the average that has the best bound.

The paper keeps every plane, but here they must fit a budget. A new plane takes the slot of one that
has long been idle, or else a new slot. If there is no new slot, it takes that of any idle plane, or
two planes are merged into their average. None of this changes the present mixture, and an average
of planes is a plane, so the bound stays true and never falls.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from streamsvm.blocks.stacks import span_bytes
from streamsvm.compiled import jit
from streamsvm.engine.operations import CombinePlanes, Needs, PlaneProducts, Steps, StorePlane
from streamsvm.problem.certificate import DualSums, lower_bound
from streamsvm.solvers.line_search import HISTOGRAM_BYTES
from streamsvm.solvers.solver import LinearContext
from streamsvm.system.arrays import Array, Vector

_MOST_PLANES = 500
_LONG_IDLE = 100  # iterations
_ACCURACY = 0.01  # of the reduced problem, as a share of the gap

_MOST_WORK = 10**8  # steps times planes


def needs(dimension: int, outputs: int, row_vectors: int) -> Needs:
    """Return the memory of a cutting-plane method that has `row_vectors` of its own."""
    vector, gram = 8 * outputs * (dimension + 1), 8 * _MOST_PLANES**2
    passing = 2 * gram + 2 * min(vector, 2**22)  # with two windows onto the slots
    return Needs(
        8 * vector + gram + passing,
        vector + HISTOGRAM_BYTES + 3 * span_bytes(outputs) * (outputs > 1),
        row_vectors,
        plane_slots=_MOST_PLANES,
        slot_bytes=vector,
        weight_vectors=outputs,
        visit_row_bytes=8 * outputs,
        passing_bytes=passing,
    )


@dataclass(frozen=True)
class Bundle:
    """Entry 0 of a bundle is the zero plane of equation 4, and entry k is in slot k − 1."""

    gram: Array
    offsets: Vector
    mixture: Vector
    idle: Array  # iterations since each plane was in the mixture

    @classmethod
    def empty(cls) -> "Bundle":
        return cls(np.zeros((1, 1)), np.zeros(1), np.ones(1), np.zeros(1, np.int64))

    def cut(
        self, context: LinearContext, plane: DualSums, objective: float
    ) -> Steps["ReducedSolution"]:
        """Add a plane and solve the reduced problem. `objective` is the best so far."""
        bundle, entry = yield from self._with_room(context.extent.plane_slots)
        bundle = yield from bundle._with_plane(entry, plane, 0.0)
        gram, offsets, mixture = bundle.gram, bundle.offsets, bundle.mixture
        gap = objective - float(mixture @ (offsets - 0.5 * gram @ mixture))
        mixture = best_mixture(
            gram, offsets, mixture, _ACCURACY * max(gap, context.tol * objective)
        )
        w = yield from CombinePlanes(mixture[1:])
        bundle = replace(bundle, mixture=mixture, idle=np.where(mixture > 0, 0, bundle.idle + 1))
        return ReducedSolution(
            bundle, w, lower_bound(context.problem, DualSums(w, float(mixture @ offsets)), [])
        )

    def _with_room(self, slots: int) -> Steps[tuple["Bundle", int]]:
        """Return the entry for a new plane, with the bundle in which that entry is free."""
        planes = len(self.offsets) - 1
        longest_idle = 1 + int(np.argmax(self.idle[1:])) if planes else 0
        if planes and self.idle[longest_idle] >= (_LONG_IDLE if planes < slots else 1):
            return self, longest_idle
        if planes < slots:
            return Bundle(*(np.pad(array, (0, 1)) for array in vars(self).values())), planes + 1
        pair = 1 + np.argsort(self.mixture[1:], kind="stable")[:2]
        shares, weight = np.zeros(planes + 1), float(self.mixture[pair].sum())
        shares[pair] = self.mixture[pair] / weight
        merged = DualSums((yield from CombinePlanes(shares[1:])), float(shares @ self.offsets))
        return (yield from self._with_plane(int(pair[0]), merged, weight)), int(pair[1])

    def _with_plane(self, entry: int, plane: DualSums, weight: float) -> Steps["Bundle"]:
        """Put a plane into an entry, with this share of the mixture."""
        yield from StorePlane(entry - 1, plane.image)
        gram, offsets, mixture, idle = (array.copy() for array in vars(self).values())
        gram[entry, 1:] = gram[1:, entry] = yield from PlaneProducts(plane.image, len(offsets) - 1)
        offsets[entry], mixture[entry], idle[entry] = plane.dual_term, weight, 0
        return Bundle(gram, offsets, mixture, idle)


@dataclass(frozen=True)
class ReducedSolution:
    """This is the solution of the reduced problem: its minimum w, and the bound that it proves."""

    bundle: Bundle
    w: Vector
    lower_bound: float


def best_mixture(gram: Array, offsets: Vector, start: Vector, accuracy: float) -> Vector:
    """Solve equation 6: maximise offsets·β − ½βᵀ·gram·β, over β ≥ 0 with Σβ = 1.

    From the feasible `start`, it goes on until the value is surely within `accuracy` of the best,
    or a limit on the work is reached.
    """
    mixture = start.copy()
    slopes = offsets - gram @ mixture
    _smo(gram, gram.diagonal().copy(), slopes, mixture, accuracy)
    total: float = mixture.sum()
    return mixture / total


@jit
def _smo(gram: Array, diagonal: Vector, slopes: Vector, mixture: Vector, accuracy: float) -> None:
    """Improve the mixture in place by sequential minimal optimisation.

    A step moves weight to the plane of the highest slope, from the one where that gains most.
    """
    for _ in range(_MOST_WORK // (len(mixture) + 100)):
        target, mean = 0, 0.0
        for k in range(len(mixture)):
            mean += mixture[k] * slopes[k]
            if slopes[k] > slopes[target]:
                target = k
        if slopes[target] - mean <= accuracy:
            return
        source, moved, best = target, 0.0, 0.0
        for k in range(len(mixture)):
            rise = slopes[target] - slopes[k]
            if mixture[k] > 0 and rise > 0:
                curvature = diagonal[target] + diagonal[k] - 2 * gram[target, k]
                amount = min(mixture[k], rise / curvature if curvature > 0 else math.inf)
                increase = amount * (rise - 0.5 * curvature * amount)
                if increase > best:
                    source, moved, best = k, amount, increase
        if moved == 0:
            return
        mixture[target] += moved
        mixture[source] -= moved
        for k in range(len(mixture)):
            slopes[k] -= moved * (gram[target, k] - gram[source, k])
