"""The lower bound of equation 15, and its minimum by the dual programme of equation 17.

Beside the penalty, the bound is the greatest of

1. the *cut*, a plane at the last bound's minimum (equation 11),
2. the *aggregate*, the one plane that has the same minimum as the last bound, and
3. the *tangent* plane at w, in which the rows on their hyperplanes keep their whole hinge
   (equation 14, which writes w_{t−1} where the variable w is meant).

Departure from the paper: in floating point no row is exactly on its hyperplane, and duplicates tie
by the hundred. Part 3 is a lower bound whichever rows it keeps, so it keeps a fixed number of the
nearest.
"""

from typing import NamedTuple

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.rows import Rows
from streamsvm.compiled import kernel
from streamsvm.engine.operations import Block
from streamsvm.problem.binary import Problem
from streamsvm.problem.certificate import Dual
from streamsvm.solvers.margins import MARGIN

NORM = "norm"  # row state: ‖x‖, with the intercept's 1
KEPT_ROWS = 48


class Parts(NamedTuple):
    cut: Dual
    aggregate: Dual
    tangent: Dual


def distances(block: Block, costs: Vector) -> Vector:
    """From w to each row's hyperplane. A row that costs nothing, or is all zeros, has none."""
    norms, found = block.read(NORM), np.full(len(costs), np.inf)
    np.divide(np.abs(1 - block.read(MARGIN)), norms, out=found, where=(costs > 0) & (norms > 0))
    return found


def norms(problem: Problem, block: Block) -> Vector:
    squares = np.empty(len(block.labels))
    _measure(block.rows, squares)
    return np.sqrt(squares + (problem.intercept != "none"))


def minimise(problem: Problem, block: Block, parts: Parts, scale: float) -> tuple[Dual, int]:
    """The new aggregate, whose image is the bound's minimum, and the dot products that it took.

    `block` has the rows nearest to w, and `scale` is about the size of the objective.
    """
    rows, (signs, costs) = block.rows, problem.targets(block)
    away, count = distances(block, costs), min(KEPT_ROWS, len(costs))
    kept = np.sort(np.argpartition(away, count - 1)[:count])
    signed, bias = signs[kept] * costs[kept], float(problem.intercept != "none")

    def plus_rows(plane: Dual, shares: Vector) -> Dual:
        _add(rows, kept, shares * signed, bias, image := plane.image.copy())
        return Dual(image, plane.gain + float(shares @ costs[kept]))

    planes = [
        *parts[:2],
        plus_rows(parts.tangent, np.where(block.read(MARGIN)[kept] <= 1, -1.0, 0.0)),
    ]
    gram = np.zeros((3 + count, 3 + count))
    for k, plane in enumerate(planes):
        gram[k, k:3] = [plane.image @ other.image for other in planes[k:]]
        _dots(rows, kept, signed, plane.image, gram[k, 3:])
    _gram(rows, kept, signed, bias, np.zeros(len(parts.cut.image)), gram)
    gains = np.append([plane.gain for plane in planes], costs[kept])

    mixture, shares = _solve(gram / scale, gains / scale)
    image = sum((m * plane.image for m, plane in zip(mixture, planes, strict=True)), np.zeros(1))
    aggregate = plus_rows(Dual(image, float(mixture @ gains[:3])), shares)
    return aggregate, 3 * count + count * (count + 1) // 2


def _solve(upper_gram: Array, gains: Vector) -> tuple[Vector, Vector]:
    """The planes' weights γ, with Σγ ≤ 1, and each row's α as a share of its cost, at most γ₃."""
    import clarabel
    from scipy import sparse

    size = len(gains)
    ceilings = np.eye(size)[2:]
    ceilings[0, :3], ceilings[1:, 2] = 1, -1
    limits = np.zeros(2 * size - 2)
    limits[0] = 1
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.direct_solve_method = False, "qdldl"
    constraints = sparse.csc_matrix(np.vstack([ceilings, -np.eye(size)]))
    cones = [clarabel.NonnegativeConeT(len(limits))]
    programme = sparse.csc_matrix(upper_gram), -gains, constraints, limits, cones, settings
    # However the solver ends, its answer is made feasible, so that the bound is true.
    found = np.clip(np.nan_to_num(clarabel.DefaultSolver(*programme).solve().x), 0, 1)
    mixture = found[:3] / max(found[:3].sum(), 1)
    return mixture, np.minimum(found[3:], mixture[2])


@kernel
def _measure(rows: Rows, squares: Vector) -> None:
    for i in range(np.uint64(len(squares))):
        squares[i] = rows.row_sqnorm(i)


@kernel
def _add(rows: Rows, picks: Array, scales: Vector, bias: float, w: Vector) -> None:
    for k in range(len(picks)):
        rows.row_add(np.uint64(picks[k]), scales[k], w)
        w[-1] += bias * scales[k]


@kernel
def _dots(rows: Rows, picks: Array, scales: Vector, w: Vector, out: Vector) -> None:
    for k in range(len(picks)):
        out[k] = scales[k] * (rows.row_dot(np.uint64(picks[k]), w) + w[-1])


@kernel
def _gram(rows: Rows, picks: Array, scales: Vector, bias: float, zeros: Vector, out: Array) -> None:
    """The upper triangle of the scaled rows' products, in the last rows and columns of `out`."""
    first = len(out) - len(picks)
    for k in range(len(picks)):
        rows.row_add(np.uint64(picks[k]), 1.0, zeros)
        for other in range(k, len(picks)):
            product = rows.row_dot(np.uint64(picks[other]), zeros) + bias
            out[first + k, first + other] = scales[k] * scales[other] * product
        rows.row_add(np.uint64(picks[k]), -1.0, zeros)
