"""On dense rows, the vectors of problems that share a pass are multiplied as stacks.

Each problem still asks for its own X·w and adds its own Xᵀ·r. But the first to ask has the scores
of a whole stack of problems computed, and sums wait until a stack of them is full. Each tile of
rows then takes one BLAS product, which is many times faster than a loop for each problem.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.operator import StoredOperator
from streamsvm.blocks.stacks import span_bytes
from streamsvm.engine.operations import Block, Needs
from streamsvm.engine.view import View
from streamsvm.system.arrays import Array, Vector

LEAST_STACK = 4  # Fewer vectors are as fast one by one.

_WIDEST = 64
# A block's scores and scales then take about as much memory as its values.
_FEATURES_PER_VECTOR = 6
_ARRAYS = 3  # of a stack's width for each row: scores, scales, and the scales of squares
_TILES = 3  # of values in doubles, of their squares, and of BLAS's own


def stack_width(view: View) -> int:
    """Return how many vectors a stack should have on this view, or 1 if stacks do not pay."""
    width = min(view.dimension // _FEATURES_PER_VECTOR, _WIDEST)
    is_dense = isinstance(view.source.layout.allocate(0, 0), DenseRows)
    is_stored = isinstance(view.operator, StoredOperator)
    return width if is_dense and is_stored and width >= LEAST_STACK else 1


def with_stacks(needs: Needs, view: View) -> Needs:
    """Add the memory of stacks to the needs of a group."""
    width, vector = stack_width(view), 8 * (view.dimension + 1)
    if min(width, needs.problems) < LEAST_STACK or needs.outputs > 1:
        return needs
    return replace(
        needs,
        fixed_bytes=needs.fixed_bytes + needs.problems * needs.weight_vectors * vector,
        thread_bytes=needs.thread_bytes + 2 * width * vector + _TILES * span_bytes(view.dimension),
        visit_row_bytes=needs.visit_row_bytes + 8 * _ARRAYS * width,
        stack_width=min(width, needs.problems),
    )


class Stacks:
    """These are the named weight vectors of a joint reduce, as the columns of a few matrices."""

    def __init__(self, by_problem: Sequence[Mapping[str, Vector]], width: int) -> None:
        """A problem's vectors go into the same matrix, so that each is needed only once."""
        self.width, self.places, self.matrices = width, dict[str, tuple[int, int]](), list[Array]()
        count = width // max(*map(len, by_problem), 1) or 1
        for first in range(0, len(by_problem), count):
            named = {
                name: w for own in by_problem[first : first + count] for name, w in own.items()
            }
            if named:
                self.places |= {name: (len(self.matrices), k) for k, name in enumerate(named)}
                self.matrices.append(np.stack(list(named.values()), axis=1))


class StackedProducts:
    """This computes one block's products for all problems. `finish` must end its visit."""

    def __init__(self, block: Block, stacks: Stacks) -> None:
        self._block, self._stacks = block, stacks
        self._scores: dict[int, Array] = {}  # of the matrix that was used last
        self._waiting: dict[bool, tuple[list[str], Array]] = {}  # by whether they are squares

    def dot(self, name: str, span: slice | None = None) -> Vector:
        number, column = self._stacks.places[name]
        if number not in self._scores:
            self._scores.clear()
            self._scores[number] = self._rows.dot_stack(self._stacks.matrices[number])
        return self._scores[number][span or slice(None), column].copy()

    def add_rows(self, name: str, scales: Vector, span: slice | None = None) -> None:
        self._add(name, scales, span, is_squared=False)

    def add_squares(self, name: str, scales: Vector, span: slice | None = None) -> None:
        self._add(name, scales, span, is_squared=True)

    def finish(self) -> None:
        for is_squared in list(self._waiting):
            self._flush(is_squared)

    @property
    def _rows(self) -> DenseRows:
        return cast(DenseRows, self._block.rows)

    def _add(self, name: str, scales: Vector, span: slice | None, is_squared: bool) -> None:
        if is_squared not in self._waiting:
            self._waiting[is_squared] = [], np.zeros((self._stacks.width, self._rows.size()))
        names, stack = self._waiting[is_squared]
        stack[len(names), span or slice(None)] = scales
        names.append(name)
        if len(names) == len(stack):
            self._flush(is_squared)

    def _flush(self, is_squared: bool) -> None:
        names, stack = self._waiting.pop(is_squared)
        sums = np.zeros((self._rows.values.shape[1] + 1, len(names)))
        self._rows.add_stack(stack[: len(names)].T, is_squared, sums)
        for name, total in zip(names, sums.T, strict=True):
            self._block.add(name, total)
