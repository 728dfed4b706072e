"""The operations of several problems are joined, so that each block is read once for all of them.

Each problem has a *prefix*, which keeps the names of its weights, totals and row state apart from
those of the others. The joint operation is an ordinary one, so it runs wherever any other does.

The working set is shared too. It holds the rows that any problem asks for, with the row state of
all problems. Different folds and values of C want much the same rows, which then take up room only
once.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.rows import Rows
from streamsvm.engine.operations import Block, Gather, Reduce, Scope, Sweep, Totals
from streamsvm.engine.stacking import LEAST_STACK, StackedProducts, Stacks
from streamsvm.system.arrays import Array, Vector, best_of

StoredOperation = Reduce | Sweep[Any]  # an operation on stored blocks


def next_served(waiting: Mapping[str, StoredOperation]) -> list[str]:
    """Return the prefixes of the waiting operations that should be joined and served next.

    Reduces that read no features go first. Line searches vary in length, and the problems would
    otherwise reach their next pass one by one.
    """
    reduces = {prefix: asked for prefix, asked in waiting.items() if isinstance(asked, Reduce)}
    if reduces:
        cheap = [prefix for prefix, reduce in reduces.items() if not reduce.reads_features]
        return cheap or list(reduces)
    order = next(iter(waiting.values())).over
    return [prefix for prefix, sweep in waiting.items() if sweep.over == order]


def joint_sweep(sweeps: Mapping[str, Sweep[Any]]) -> Sweep[dict[str, Any]]:
    """Join sweeps that visit blocks in the same order. The carry is a dict of theirs, by prefix."""
    visits = {prefix: sweep.visit for prefix, sweep in sweeps.items()}

    def visit(block: Block, carries: dict[str, Any]) -> dict[str, Any]:
        shared = _SharedBlock(block)
        for prefix, own in visits.items():
            carries[prefix] = own(_PrefixedBlock(shared, prefix), carries[prefix])
        return carries

    first = next(iter(sweeps.values()))
    initial = {prefix: sweep.carry for prefix, sweep in sweeps.items()}
    return Sweep(visit, initial, first.over, first.name)


def joint_reduce(
    reduces: Mapping[str, Reduce], held: Sequence[str], blocks: int, stack_width: int = 1
) -> Reduce:
    """Join reduces into one that visits every block that any of them does.

    If any of them gathers, the rows bring the row state that `held` names. With a `stack_width`,
    their vectors are multiplied as stacks.
    """
    overs = {
        prefix: range(blocks) if isinstance(reduce.over, Scope) else reduce.over
        for prefix, reduce in reduces.items()
    }
    visits = [(prefix, reduces[prefix].visit, frozenset(over)) for prefix, over in overs.items()]
    by_problem = [
        {prefix + name: w for name, w in reduce.weights.items()}
        for prefix, reduce in reduces.items()
    ]
    weights, stacks = {name: w for own in by_problem for name, w in own.items()}, None
    fewest = min(stack_width, len(reduces) // len({over for *_, over in visits}))
    if fewest >= LEAST_STACK and weights and all(w.ndim == 1 for w in weights.values()):
        weights, stacks = {}, Stacks(by_problem, stack_width)

    def visit(block: Block) -> None:
        stacked = StackedProducts(block, stacks) if stacks else None
        shared = _SharedBlock(block, stacked)
        for prefix, own, over in visits:
            if block.index in over:
                own(_PrefixedBlock(shared, prefix))
        if stacked:
            stacked.finish()
        shared.pass_on_offers()

    keeps = [reduce.gather.keep for reduce in reduces.values() if reduce.gather]
    return Reduce(
        visit,
        weights,
        list(dict.fromkeys(index for over in overs.values() for index in over)),
        Gather(tuple(held), any(keeps)) if keeps else None,
        next(iter(reduces.values())).name,
    )


def totals_of(prefix: str, joint: Totals) -> Totals:
    """Remove one problem's totals from the joint totals, and return them without their prefix."""
    names = [name for name in joint if name.startswith(prefix)]
    totals = Totals({name.removeprefix(prefix): joint.pop(name) for name in names})
    totals.gathered_all, totals.wanted_share = joint.gathered_all, joint.wanted_share
    return totals


class _SharedBlock:
    """This loads each part of a block once for all problems, and joins their offers."""

    def __init__(self, block: Block, stacked: StackedProducts | None = None) -> None:
        self.block, self.products = block, stacked or block
        # This has each row's best score, and whether any problem has asked for the row.
        self._offered: tuple[Vector, Array] | None = None

    @cached_property
    def labels(self) -> Array:
        return self.block.labels

    @cached_property
    def label_sets(self) -> LabelSets | None:
        return self.block.label_sets

    @cached_property
    def row_weights(self) -> Vector | None:
        return self.block.row_weights

    @cached_property
    def folds(self) -> Array | None:
        return self.block.folds

    def offer(self, scores: Vector, spares: int) -> None:
        if self._offered is None:
            self._offered = np.full(len(scores), -np.inf), np.zeros(len(scores), bool)
        best, is_asked = self._offered
        np.maximum(best, scores, out=best)
        is_asked[best_of(scores, int(np.count_nonzero(scores > 0)) + spares)] = True

    def pass_on_offers(self) -> None:
        """Offer every row that some problem asked for, at the best score that any gave it."""
        if self._offered is not None:
            best, is_asked = self._offered
            best[~is_asked] = -np.inf
            self.block.offer(best, int(np.count_nonzero(is_asked) - np.count_nonzero(best > 0)))


class _PrefixedBlock:
    """This is a shared block as one problem sees it, with its prefix added to every name."""

    def __init__(self, shared: _SharedBlock, prefix: str) -> None:
        self._shared, self._block, self._prefix = shared, shared.block, prefix
        self.index = self._block.index

    @property
    def labels(self) -> Array:
        return self._shared.labels

    @property
    def label_sets(self) -> LabelSets | None:
        return self._shared.label_sets

    @property
    def row_weights(self) -> Vector | None:
        return self._shared.row_weights

    @property
    def folds(self) -> Array | None:
        return self._shared.folds

    @property
    def numbers(self) -> Array:
        return self._block.numbers

    @property
    def rows(self) -> Rows:
        return self._block.rows

    def read(self, name: str) -> Vector:
        return self._block.read(self._prefix + name)

    def write(self, name: str) -> Vector:
        return self._block.write(self._prefix + name)

    def carried(self, name: str, initial: Any) -> Any:
        return self._block.carried(self._prefix + name, initial)

    def temporary(self, name: str) -> Vector:
        return self._block.temporary(self._prefix + name)

    def dot(self, name: str, span: slice | None = None) -> Array:
        return self._shared.products.dot(self._prefix + name, span)

    def add(self, name: str, value: Any) -> None:
        self._block.add(self._prefix + name, value)

    def add_rows(self, name: str, scales: Array, span: slice | None = None) -> None:
        self._shared.products.add_rows(self._prefix + name, scales, span)

    def add_squares(self, name: str, scales: Array, span: slice | None = None) -> None:
        self._shared.products.add_squares(self._prefix + name, scales, span)

    def add_gram(self, name: str, scales: Array, span: slice | None = None) -> None:
        self._block.add_gram(self._prefix + name, scales, span)

    def offer(self, scores: Vector, spares: int = 0) -> None:
        self._shared.offer(scores, spares)
