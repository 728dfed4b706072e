"""Algorithm 1 on rows in memory, with the permutation of section 3.1 and the shrinking of 3.2.

In the online order of Algorithm 2, each step draws its row anew, and no row is shrunk.

Departures from the paper, each of which saves epochs:

- Steps are over-relaxed, and rows are shrunk at a fraction of the paper's thresholds, as its
  section 3.2 allows.
- The intercept is not the constant feature of equation 3, which would be as long as a whole row
  of unit length and so halve every step. The dual's term −½(Σαy)², or a free intercept's constraint
  Σαy = 0, goes to the method of multipliers, with b as the multiplier. Within an epoch that acts
  like a short constant feature √ρ, and after it b moves by ρ times the residual.
- Instead of testing the projected gradients (equation 17), an epoch adds up its rows' shares of
  the duality gap, which is what the run is judged by.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.rows import Rows
from streamsvm.compiled import kernel, prefetch
from streamsvm.engine.operations import Block, Gather, Reduce, Steps
from streamsvm.problem.binary import Problem
from streamsvm.problem.certificate import Dual, add_dual, combined, dual_parts
from streamsvm.problem.losses import ProximalLoss
from streamsvm.settings import DcdOrder
from streamsvm.solvers.few_rows import sqnorms
from streamsvm.solvers.order import permute
from streamsvm.solvers.solver import Job

ALPHA = "alpha"

# All that a step needs to know of its row, in half a cache line.
_ROW = np.dtype([("alpha", "f8"), ("sign", "f8"), ("cost", "f8"), ("sqnorm", "f8")])
BYTES_PER_ROW = _ROW.itemsize + 4  # with its place in the order

_RELAXATION = 1.4  # Any value below 2 still raises the dual.
_SHRINK_AT = 0.2  # times M and m of equation 16
_NO_SHRINKING = math.inf, -math.inf
_RHO = 0.1  # times the rows' mean ‖x‖²
_MOST_EXCESS = 1000  # of ‖w‖² over the gain, in a start. At the optimum it is at most 1.
_AHEAD = 4  # steps, by which a row is prefetched


@dataclass(frozen=True)
class Iterate:
    w: Vector
    gain: float = 0.0  # Σ gain(αᵢ)
    imbalance: float = 0.0  # Σ αᵢyᵢ

    def dual(self) -> Dual:
        return Dual(np.append(self.w[:-1], self.imbalance), self.gain)


def start_from(job: Job, start: Vector | None, gather: Gather | None = None) -> Steps[Iterate]:
    """α = 0, or the α that saved weights call for. A gather takes the rows nearest the margin."""
    problem = job.problem
    if start is None:
        return Iterate(np.zeros(job.extent.dimension + 1))

    def visit(scale: float, block: Block) -> None:
        signs, costs = problem.targets(block)
        margins = signs * block.dot("w")
        block.write(ALPHA)[:] = alpha = scale * problem.alpha_for(np.maximum(margins, 0), costs)
        add_dual(problem, block, alpha, signs, costs)
        if gather:
            block.offer(-np.abs(margins - 1), spares=len(margins) // 3 + 1)

    def dual_at(scale: float) -> Steps[Dual]:
        totals = yield from Reduce(
            functools.partial(visit, scale), {"w": start}, gather=gather, name="warm start"
        )
        return combined(dual_parts(totals))

    image, gain = yield from dual_at(1.0)
    # Steps only add to the sums, so rounding in sums far above the optimum's would spoil the bound.
    if (size := float(problem.movable(image) @ image)) > _MOST_EXCESS * gain:
        image, gain = yield from dual_at(gain / size)
        return Iterate(np.append(image[:-1], 0.0), gain, float(image[-1]))
    return Iterate(np.append(image[:-1], start[-1]), gain, float(image[-1]))


class Descent:
    """Epochs over the rows of one block, or of the working set. `finish` stores their α."""

    def __init__(self, problem: Problem, block: Block, start: Iterate) -> None:
        self._problem, self._block, self._start = problem, block, start
        self.w, self._imbalance = start.w.copy(), start.imbalance
        self._table = np.empty(len(block.labels), _ROW)
        self._table["alpha"] = block.read(ALPHA)
        self._table["sign"], self._table["cost"] = problem.targets(block)
        self._table["sqnorm"] = sqnorms(block.rows)
        rho = _RHO * float(self._table["sqnorm"].mean()) or 1.0
        self._rho = {"none": 0.0, "penalized": rho / (1 + rho), "free": rho}[problem.intercept]
        self._order = np.arange(len(self._table), dtype=np.uint32)
        self._band = _NO_SHRINKING  # Rows held at a bound outside it are shrunk.

    @property
    def active(self) -> int:
        return len(self._order)

    def epoch(self, order: DcdOrder, seed: int) -> float:
        """Take as many steps as there are active rows, and estimate their gap."""
        if order == "permuted":
            permute(self._order, seed)
        elif order == "online":
            count = len(self._table)
            self._order = np.random.default_rng(seed).integers(count, size=count, dtype=np.uint32)
            self._band = _NO_SHRINKING
        rows, loss, w = self._block.rows, self._problem.proximal_loss, self.w
        active, highest, lowest, gap, imbalance = _descend(
            rows, loss, self._order, self._table, w, self._rho, self._band
        )
        self._order, self._band = self._order[:active], (_SHRINK_AT * highest, _SHRINK_AT * lowest)
        self._imbalance += imbalance
        if self._problem.intercept == "free":
            w[-1] += self._rho * self._imbalance
            # Restoring the balance costs the bound about one margin for each unit of α.
            return gap + abs(self._imbalance) * (1 + abs(float(w[-1])))
        if self._problem.intercept == "penalized":
            residual = self._imbalance - float(w[-1])
            w[-1] += self._rho * residual
            return gap + 0.5 * residual**2
        return gap

    def finish(self) -> Iterate:
        gained = _store(self._problem.proximal_loss, self._table, self._block.write(ALPHA))
        return Iterate(self.w, self._start.gain + gained, self._imbalance)


def urgencies(loss: ProximalLoss, margins: Vector, alpha: Vector, costs: Vector) -> Vector:
    """Above 0 for a row whose α is free or would move; otherwise minus its distance from that."""
    out = np.empty(len(margins))
    _urgencies(loss, margins, alpha, costs, out)
    return out


@kernel
def _descend(
    rows: Rows,
    loss: ProximalLoss,
    order: Array,
    table: Array,
    w: Vector,
    rho: float,
    band: tuple[float, float],
) -> tuple[int, float, float, float, float]:
    """One epoch. Rows that stay active move to the front of `order`, in the order they had."""
    shrink_above, shrink_below = band
    active, last = 0, len(order) - 1
    highest = lowest = gap = imbalance = 0.0
    for position in range(len(order)):
        later, soon = order[min(position + 2 * _AHEAD, last)], order[min(position + _AHEAD, last)]
        prefetch(table, later)
        rows.row_locate(np.uint64(later))
        rows.row_prefetch(np.uint64(soon))

        i = np.uint64(order[position])
        row = table[i]
        margin = row.sign * (rows.row_dot(i, w) + w[-1])
        gradient = margin - loss.balance(row.alpha, row.cost)  # equation 12
        is_held = (row.alpha == 0 and gradient >= 0) or (
            row.alpha == loss.ceiling(row.cost) and gradient <= 0
        )
        if is_held and not shrink_below <= gradient <= shrink_above:  # equation 16
            continue
        order[active] = i
        active += 1
        if is_held:  # equation 7
            continue
        highest, lowest = max(highest, gradient), min(lowest, gradient)
        gap += row.cost * loss.value(margin) - loss.gain(row.alpha, row.cost) + row.alpha * margin
        give = (row.sqnorm + rho) / _RELAXATION
        alpha, _ = loss.prox(margin, row.alpha, row.cost, give)  # equation 9
        change, row.alpha = row.sign * (alpha - row.alpha), alpha
        rows.row_add(i, change, w)  # equation 13
        w[-1] += rho * change
        imbalance += change
    return active, highest or math.inf, lowest or -math.inf, gap, imbalance


@kernel
def _store(loss: ProximalLoss, table: Array, stored: Vector) -> float:
    """Write α back, and return the change in its gain."""
    gained = 0.0
    for i in range(len(table)):
        row = table[i]
        gained += loss.gain(row.alpha, row.cost) - loss.gain(stored[i], row.cost)
        stored[i] = row.alpha
    return gained


@kernel
def _urgencies(
    loss: ProximalLoss, margins: Vector, alpha: Vector, costs: Vector, out: Vector
) -> None:
    for i in range(len(out)):
        gradient = margins[i] - loss.balance(alpha[i], costs[i])
        if costs[i] == 0:
            out[i] = -math.inf
        elif alpha[i] == 0:
            out[i] = -gradient
        else:
            out[i] = gradient if alpha[i] == loss.ceiling(costs[i]) else 1.0 + abs(gradient)
