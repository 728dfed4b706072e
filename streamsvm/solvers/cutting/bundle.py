"""The planes found so far. Their images are on the engine's shelf, which pages them to disk.

A new plane takes the slot of one that has long been idle, or else a new slot. When there is none,
it takes that of any idle plane, or two planes are merged into their average. None of this changes
the present mixture, and an average of planes is a plane, so the bound stays true and never falls.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamsvm.engine.operations import CombinePlanes, Needs, PlaneProducts, Steps, StorePlane
from streamsvm.problem.certificate import Dual, lower_bound
from streamsvm.solvers.breakpoints import HISTOGRAM_BYTES
from streamsvm.solvers.cutting.simplex import best_mixture
from streamsvm.solvers.solver import AnyJob
from streamsvm.system.arrays import Array, Vector

_MOST_PLANES = 500
_LONG_IDLE = 100  # iterations
_ACCURACY = 0.01  # of the reduced problem, as a share of the gap


def needs(dimension: int, outputs: int, row_vectors: int) -> Needs:
    vector, gram = 8 * outputs * (dimension + 1), 8 * _MOST_PLANES**2
    passing = 2 * gram + 2 * min(vector, 2**22)  # with two windows of the shelf
    return Needs(
        8 * vector + gram + passing,
        vector + HISTOGRAM_BYTES,
        row_vectors,
        plane_slots=_MOST_PLANES,
        slot_bytes=vector,
        weight_vectors=outputs,
        visit_row_bytes=8 * outputs,
        passing_bytes=passing,
    )


class Cut(NamedTuple):
    loss: float  # summed, at the best point
    plane: Dual
    base: Dual | None = None  # the plane at the best point, from which the next differs in few rows


@dataclass(frozen=True)
class Bundle:
    """Entry 0 is the zero plane of equation 4, and entry k is in slot k − 1."""

    gram: Array
    gains: Vector
    mixture: Vector
    idle: Array  # iterations since each plane was in the mixture

    @classmethod
    def empty(cls) -> "Bundle":
        return cls(np.zeros((1, 1)), np.zeros(1), np.ones(1), np.zeros(1, np.int64))

    def cut(self, job: AnyJob, plane: Dual, objective: float) -> Steps["Reduced"]:
        """Add a plane and solve the reduced problem. `objective` is the best so far."""
        bundle, entry = yield from self._with_room(job.extent.plane_slots)
        bundle = yield from bundle._with(entry, plane, 0.0)
        gram, gains, mixture = bundle.gram, bundle.gains, bundle.mixture
        gap = objective - float(mixture @ (gains - 0.5 * gram @ mixture))
        mixture = best_mixture(gram, gains, mixture, _ACCURACY * max(gap, job.tol * objective))
        w = yield from CombinePlanes(mixture[1:])
        bundle = replace(bundle, mixture=mixture, idle=np.where(mixture > 0, 0, bundle.idle + 1))
        return Reduced(bundle, w, lower_bound(job.problem, Dual(w, float(mixture @ gains)), []))

    def _with_room(self, slots: int) -> Steps[tuple["Bundle", int]]:
        planes = len(self.gains) - 1
        idlest = 1 + int(np.argmax(self.idle[1:])) if planes else 0
        if planes and self.idle[idlest] >= (_LONG_IDLE if planes < slots else 1):
            return self, idlest
        if planes < slots:
            return Bundle(*(np.pad(array, (0, 1)) for array in vars(self).values())), planes + 1
        pair = 1 + np.argsort(self.mixture[1:], kind="stable")[:2]
        shares, weight = np.zeros(planes + 1), float(self.mixture[pair].sum())
        shares[pair] = self.mixture[pair] / weight
        merged = Dual((yield from CombinePlanes(shares[1:])), float(shares @ self.gains))
        return (yield from self._with(int(pair[0]), merged, weight)), int(pair[1])

    def _with(self, entry: int, plane: Dual, weight: float) -> Steps["Bundle"]:
        yield from StorePlane(entry - 1, plane.image)
        gram, gains, mixture, idle = (array.copy() for array in vars(self).values())
        gram[entry, 1:] = gram[1:, entry] = yield from PlaneProducts(plane.image, len(gains) - 1)
        gains[entry], mixture[entry], idle[entry] = plane.gain, weight, 0
        return Bundle(gram, gains, mixture, idle)


@dataclass(frozen=True)
class Reduced:
    """The reduced problem, solved."""

    bundle: Bundle
    w: Vector
    lower_bound: float
