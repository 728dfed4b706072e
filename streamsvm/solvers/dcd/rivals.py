"""This is the sequential dual method of Keerthi et al. (KDD 2008), on rows in memory.

In the dual of Crammer and Singer's problem, a row has an α for each *rival* y of its own class:

    D(α) = Σ αᵢy·δ(yᵢ, y) − ½‖W‖²,    W = Σ αᵢy·ρ(yᵢ, y)·(e_yᵢ − e_y)·xᵢᵀ,
    αᵢy ≥ 0,    Σ_y αᵢy ≤ costᵢ.

The slope of D in αᵢy is that rival's *term* of the loss. What is left of the cost counts as the α
of the own class, whose term is 0. A step computes a row's scores, moves its α towards the highest
terms, and updates the weights of the classes whose α has changed.

As in the paper, most epochs shrink rows and classes. A *wide* epoch scores all rows against all
classes, and lists each row's rivals that have an α or nearly get one. The *narrow* epochs after it
score only those.

Departures from the paper:

- A row keeps its list in a fixed number of *slots*, so α need not take a number for each class. A
  slot is a double: an α, whose lowest 16 bits are the rival's *offset* from the own class. A row
  whose slots are full can only exchange one rival for another.
- A row's subproblem is solved roughly, by exact steps between two classes at a time. Unlike the
  paper's active-set method, these take any ρ. They also give few rivals an α while many terms tie.
- Steps are over-relaxed, and `damping` treats the common columns and the intercept.

Epochs make no pass, and take `bytes_per_row` for each row in memory.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from streamsvm.blocks.rows import Rows, picked
from streamsvm.compiled import inline, jit
from streamsvm.engine.operations import Block
from streamsvm.options import DcdOrder
from streamsvm.problem.multiclass import CrammerSinger, MulticlassProblem
from streamsvm.solvers.dcd.damping import EASING, Damping, stepping
from streamsvm.solvers.dcd.descent import Iterate, in_order
from streamsvm.system.arrays import Array, Vector

_OFFSET_BITS = np.uint64(0xFFFF)
# Slots round α down. So this share of a row's cost may be left over, and still counts as spent.
_CRUMBS = 1e-9

_ROW = np.dtype([("own", "i8"), ("cost", "f8"), ("sqnorm", "f8")])
# This record holds all that a step knows of one class. The row's own class comes first.
_CLASS = np.dtype(
    [("offset", "u8"), ("number", "i8")]
    + [(name, "f8") for name in ("delta", "rho", "score", "term", "alpha", "old_alpha")]
)

_RELAXATION = 1.2
# A subproblem is solved once its violation, the spread of its terms, has shrunk to this share.
_ACCURACY, _MOST_MOVES = 0.1, 12
_SHRINK_AT = 0.1  # times the largest violation of the last epoch
_SPARE_RIVALS = 4  # A row lists at most this many that have no α.
# Narrow epochs go on until they leave this share of the wide epoch's gap, or have cost as much as
# so many wide ones.
_NARROW_REDUCTION, _NARROW_WORK = 0.2, 2


def bytes_per_row(slots: int) -> int:
    """Return the memory of a row during a solve, with its places in the orders and temporaries."""
    return _ROW.itemsize + 8 * slots + 48


class _EpochSettings(NamedTuple):
    is_wide: bool
    bias: float  # the intercept's share of a step, or 0 without an intercept
    shrink_at: float  # A rival whose term is this far from getting an α leaves the list.


class JointDescent:
    """This runs epochs over the working set. `finish` then stores the new α."""

    def __init__(
        self,
        problem: MulticlassProblem,
        block: Block,
        slots: Sequence[str],
        start: Iterate,
        estimate: Vector,
    ) -> None:
        """`slots` names the row state, and `estimate` is where the damping is centred."""
        self._problem, self._block, self._names, self._start = problem, block, slots, start
        classes, costs = problem.targets.of(block)
        self._table = np.zeros(len(costs), _ROW)
        self._table["own"], self._table["cost"] = classes, costs
        self._slots = np.stack([block.read(name) for name in slots], axis=1).view(np.uint64)
        self._listed = np.zeros(len(costs), np.uint16)  # rivals, or 0 for a row that is shrunk
        self._all = np.flatnonzero(costs).astype(np.uint32)
        self._classes = np.zeros(problem.outputs, _CLASS)
        self.w = start.w.copy()
        stack = self.w.reshape(problem.outputs, -1)
        if block.rows.entries() != len(costs) * (stack.shape[1] - 1):
            stack = np.asfortranarray(stack)  # Sparse rows then find a feature's weights together.
        self._stack = stack
        damping = Damping.of(
            block.rows, costs, 1, start.threshold, stack, is_needed=True, bias=problem.bias
        )
        assert damping
        self._damping, self._rows = damping, cast(Any, damping.rows)
        damping.center(stack, estimate.reshape(stack.shape), threads=1)
        self._shrink_at = math.inf
        self._widen()

    def epoch(self, order: DcdOrder, seed: int, observe: Callable[[Vector], None]) -> float:
        """Step on the active rows, and estimate their gap, as `Descent.epoch` does."""
        bias = self._problem.bias * float(self._rows.shares[-1])
        with stepping(self._rows, self._stack) as rows:
            gap, violation = _run_epoch(
                rows,
                self._problem.loss,
                in_order(self._active, order, seed),
                self._table,
                self._slots,
                self._stack,
                _EpochSettings(self._is_wide, bias, self._shrink_at),
                self._classes,
                self._listed,
            )
        observe(self._updated_w())
        self._shrink_at, lag = _SHRINK_AT * violation, self._damping.follow(self._stack)
        has_eased = self._damping.eases(lag, gap)  # Then the rows must be measured again.
        self._damping.center(self._stack, self._stack, threads=1)
        if self._is_wide:
            self._narrow_target = _NARROW_REDUCTION * gap
            self._narrow_work = _NARROW_WORK * self.active
        if gap <= self._narrow_target or self._narrow_work <= 0 or has_eased or order == "online":
            self._widen()
        else:
            self._narrow()
        return gap + lag

    def finish(self) -> Iterate:
        """Write α back to the row state, and ease the damping if the dual has not risen.

        The image is added up anew from the stored α, so that no bound depends on the damping.
        """
        start, block, problem = self._start, self._block, self._problem
        self._stack[:] = start.w.reshape(self._stack.shape)
        dual_term = start.dual_term
        for name, slots in zip(self._names, self._slots.T, strict=True):
            new = np.where(_alpha_in(slots) > 0, slots, np.uint64(0))
            if (new != block.read(name).view(np.uint64)).any():
                stored = block.write(name).view(np.uint64)
                with stepping(block.rows, self._stack) as rows:
                    dual_term += _store(
                        rows, problem.loss, self._table, new, stored, self._stack, problem.bias
                    )
        w = self._updated_w()
        has_risen = dual_term - start.dual_term > 0.5 * (w @ w - start.w @ start.w)
        threshold = self._damping.threshold * (1 if has_risen else EASING)
        # The intercepts are part of the image, so an iterate's imbalance is only the last of them.
        return Iterate(w, dual_term, float(w[-1]), threshold)

    def _updated_w(self) -> Vector:
        """Bring w up to date with the stack. This costs nothing if they share their memory."""
        self.w.reshape(self._stack.shape)[:] = self._stack
        return self.w

    def _widen(self) -> None:
        self._is_wide, self._active = True, self._all
        # A solve counts the next epoch's work in visits, which here are products with one class.
        self.active = len(self._all) * self._problem.outputs

    def _narrow(self) -> None:
        listed = self._listed[self._active]
        self._is_wide, self._active = False, self._active[listed > 0]
        self.active = len(self._active) + int(listed.sum())
        self._narrow_work -= self.active


def priorities(
    loss: CrammerSinger, scores: Array, classes: Array, costs: Vector, first_slots: Array
) -> tuple[float, Vector]:
    """Return the rows' summed loss, and each row's priority for a place in the working set.

    That is above 0 if the row's cost is split between classes, or its α would move. Otherwise it is
    minus the change of terms that would make α move.
    """
    out = np.empty(len(costs))
    return _priorities(loss, scores, classes, costs, first_slots, out), out


@inline
def _to_slot(alpha: float, offset: Any) -> Any:
    return (np.float64(alpha).view(np.uint64) & ~_OFFSET_BITS) | offset


@inline
def _alpha_in(slot: Any) -> Any:
    return np.uint64(slot & ~_OFFSET_BITS).view(np.float64)


@inline
def _rival_in(slot: Any, own: Any, classes: int) -> Any:
    """Return the class that a slot names. An empty slot names the row's own."""
    rival = np.int64(own) + np.int64(slot & _OFFSET_BITS)
    return rival - classes * (rival >= classes)


@jit
def _run_epoch(
    rows: Rows,
    loss: CrammerSinger,
    order: Array,
    table: Array,
    slots: Array,
    stack: Array,
    settings: _EpochSettings,
    classes: Array,
    listed: Array,
) -> tuple[float, float]:
    """Step on each row of `order`. Return the rows' gap and their largest violation."""
    is_wide, bias, shrink_at = settings
    gap = largest = 0.0
    for position in range(len(order)):
        i = picked(rows, order, position)
        row = table[i]
        if is_wide:
            row.sqnorm = rows.row_sqnorm(i) + bias
        visited = classes[: _unpack(loss, row, slots[i], is_wide, classes)]
        for k in range(len(visited)):
            w = stack[visited[k].number]
            visited[k].score = rows.row_dot(i, w) + w[-1]
        row_gap, violation = _solve_row(visited, row.sqnorm / _RELAXATION, slots.shape[1])
        gap, largest = gap + row_gap, max(largest, violation)
        count, is_settled = _pack(visited, shrink_at, slots[i])
        listed[i] = 0 if is_settled and violation == 0 else count
        total = 0.0
        for k in range(len(visited) - 1, -1, -1):  # The own class gains what its rivals lose.
            one, w = visited[k], stack[visited[k].number]
            change = one.rho * (one.old_alpha - one.alpha) if k else -total
            if change != 0:
                rows.row_add(i, change, w)
                w[-1] += bias * change
                total += change
    return gap, largest


@jit
def _unpack(loss: CrammerSinger, row: Any, slots: Array, is_wide: bool, classes: Array) -> int:
    """Describe the classes that a step visits, apart from their scores. Return their number."""
    count, left = len(classes) if is_wide else 1, row.cost
    for k in range(count):
        classes[k].offset, classes[k].alpha = k, 0.0
    for slot in slots:
        if slot == 0:
            break
        one = classes[np.int64(slot & _OFFSET_BITS) if is_wide else count]
        one.offset, one.alpha = slot & _OFFSET_BITS, _alpha_in(slot)
        count, left = count + (not is_wide), left - one.alpha
    classes[0].alpha = left if left > _CRUMBS * row.cost else 0.0
    for k in range(count):
        one = classes[k]
        one.number, one.old_alpha = _rival_in(one.offset, row.own, len(classes)), one.alpha
        one.delta, one.rho = loss.deltas[row.own, one.number], loss.rhos[row.own, one.number]
    classes[0].rho = 0.0
    return count


@jit
def _solve_row(classes: Array, sqnorm: float, room: int) -> tuple[float, float]:
    """Move α from the lowest term that has some to the highest, several times over.

    `sqnorm` is already divided by the relaxation, and at most `room` rivals may have an α. Return
    the gap and the violation that the row had before.
    """
    own, is_closed = classes[0], False
    rising, falling = _extremes(classes, is_closed)
    violation, gap = rising.term - falling.term, 0.0
    for k in range(len(classes)):
        gap += classes[k].alpha * (rising.term - classes[k].term)
        room -= _takes_slot(classes[k])
    for _ in range(_MOST_MOVES):
        if rising.term - falling.term <= _ACCURACY * violation:
            break
        amount = min(falling.alpha, _best_amount(rising, falling, sqnorm))
        if room == 0 and rising.offset and rising.alpha == 0:
            # A new rival must take the whole α of an old one. Up to twice the best move gains.
            falling = _smallest(classes)
            is_closed = falling.alpha >= 2 * _best_amount(rising, falling, _RELAXATION * sqnorm)
            amount = 0.0 if is_closed else falling.alpha
        room += _takes_slot(rising) + _takes_slot(falling)
        rising.alpha, falling.alpha = rising.alpha + amount, falling.alpha - amount
        room -= _takes_slot(rising) + _takes_slot(falling)
        rising.score -= sqnorm * amount * rising.rho
        falling.score += sqnorm * amount * falling.rho
        own.score += sqnorm * amount * (rising.rho - falling.rho)
        rising, falling = _extremes(classes, is_closed)
    return gap, violation


@inline
def _extremes(classes: Array, is_closed: bool) -> tuple[Any, Any]:
    """Update the terms. Return the class with the highest, and the lowest that has an α.

    A row that is closed takes no new rival.
    """
    highest, lowest, rising, falling = 0.0, math.inf, 0, 0
    for k in range(len(classes)):
        one = classes[k]
        one.term = one.delta + one.rho * (one.score - classes[0].score)
        if one.term > highest and (one.alpha > 0 or not is_closed):
            highest, rising = one.term, k
        if one.term < lowest and one.alpha > 0:
            lowest, falling = one.term, k
    return classes[rising], classes[falling]


@inline
def _best_amount(rising: Any, falling: Any, sqnorm: float) -> Any:
    """Return how much α should move from one class to another, if it had no limits."""
    curvature = (rising.rho - falling.rho) ** 2 + rising.rho**2 + falling.rho**2
    return (rising.term - falling.term) / (sqnorm * curvature)


@inline
def _takes_slot(one: Any) -> int:
    return int(one.offset != 0 and one.alpha > 0)


@inline
def _smallest(classes: Array) -> Any:
    """Return the rival with the smallest α above 0."""
    least, smallest = math.inf, 0
    for k in range(1, len(classes)):
        if 0 < classes[k].alpha < least:
            least, smallest = classes[k].alpha, k
    return classes[smallest]


@jit
def _pack(classes: Array, shrink_at: float, slots: Array) -> tuple[int, bool]:
    """List the rivals that have an α, and then those that nearly get one. This rounds α down.

    Return their number, and whether the row is far from any move.
    """
    count, level = 0, 0.0 if classes[0].alpha > 0 else math.inf  # the lowest term that has an α
    for k in range(1, len(classes)):
        if classes[k].alpha > 0:
            slots[count] = _to_slot(classes[k].alpha, classes[k].offset)
            classes[k].alpha, level = _alpha_in(slots[count]), min(level, classes[k].term)
            count += 1
    for _ in range(min(_SPARE_RIVALS, len(slots) - count)):
        highest, nearest = level - shrink_at, 0
        for k in range(1, len(classes)):
            if classes[k].alpha == 0 and classes[k].term > highest:
                highest, nearest = classes[k].term, k
        if nearest == 0:
            break
        slots[count], classes[nearest].term = classes[nearest].offset, -math.inf
        count += 1
    for k in range(count, min(len(classes) - 1, len(slots))):
        slots[k] = 0
    return count, count == 0 or (count == 1 and level > shrink_at)


@jit
def _store(
    rows: Rows,
    loss: CrammerSinger,
    table: Array,
    slots: Array,
    stored: Array,
    image: Array,
    bias: float,
) -> float:
    """Replace one stored slot of each row, and update α's image. Return the dual term's change."""
    increase = 0.0
    for i in range(np.uint64(len(table))):
        if slots[i] == stored[i]:
            continue
        own = table[i].own
        old, new = _rival_in(stored[i], own, len(image)), _rival_in(slots[i], own, len(image))
        gone, come = _alpha_in(stored[i]), _alpha_in(slots[i])
        if old == new:
            gone, come = 0.0, come - gone
        increase += come * loss.deltas[own, new] - gone * loss.deltas[own, old]
        gone, come = gone * loss.rhos[own, old], come * loss.rhos[own, new]
        for number, change in ((old, gone), (new, -come), (own, come - gone)):
            if change != 0:
                rows.row_add(i, change, image[number])
                image[number, -1] += bias * change
        stored[i] = slots[i]
    return increase


@jit
def _priorities(
    loss: CrammerSinger,
    scores: Array,
    classes: Array,
    costs: Vector,
    first_slots: Array,
    out: Vector,
) -> float:
    total = 0.0
    for i, own in enumerate(classes):
        holder, alpha = _rival_in(first_slots[i], own, scores.shape[1]), _alpha_in(first_slots[i])
        held, highest = loss.term(scores, i, own, holder), -math.inf
        for other in range(scores.shape[1]):
            if other != holder:
                highest = max(highest, loss.term(scores, i, own, other))
        total += costs[i] * max(held, highest)
        is_split = 0 < alpha < (1 - _CRUMBS) * costs[i]
        out[i] = 1 + abs(highest - held) if is_split else highest - held
        if costs[i] == 0:
            out[i] = -math.inf
    return total
