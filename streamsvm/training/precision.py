"""What a view's column totals say about rounding: how far it reaches, and which columns to whiten.

K-mers and kernel values have no such totals, and need neither: they are doubles of moderate size.
"""

import functools
from dataclasses import dataclass
from typing import Self, cast

from streamsvm.arrays import Array
from streamsvm.blocks.rows import StoredRows
from streamsvm.engine.operations import Needs
from streamsvm.engine.view import View
from streamsvm.problem.rounding import DOUBLE, SINGLE, Rounding
from streamsvm.settings import Intercept, Method, Objective
from streamsvm.solvers import large_columns
from streamsvm.solvers.large_columns import LargeColumns
from streamsvm.training.solvers import solves_systems


def rounding_of(view: View) -> Rounding | None:
    if view.squares is None:
        return None
    store = view.store
    if view.lens.keeps_float32 and store.manifest.is_rounded:
        return Rounding(SINGLE, view.squares, store.longest_row, store.heaviest_row)
    return Rounding(DOUBLE, view.squares, store.features, store.heaviest_row)


@dataclass(frozen=True, eq=False)
class WhiteningPlan:
    """The large columns of one method. Their basis is computed only if that method's turn comes."""

    places: Array | None
    view: View
    total_cost: float
    intercept: Intercept

    @classmethod
    def of(cls, method: Method, objective: Objective, total_cost: float, view: View) -> Self:
        places, rows = None, view.store.rows
        if view.squares is not None and solves_systems(method):
            is_last_resort = method.solver == "barrier"
            places = large_columns.choose(view.squares, total_cost / rows, rows, is_last_resort)
        return cls(places, view, total_cost, objective.intercept)

    def with_own(self, needs: Needs) -> Needs:
        if self.places is None:
            return needs
        return large_columns.with_own(needs, len(self.places), self.view.features.dimension)

    def large(self) -> LargeColumns | None:
        return self._large

    @functools.cached_property
    def _large(self) -> LargeColumns | None:
        view = self.view
        if self.places is None or view.squares is None:
            return None
        squares = view.squares * (self.total_cost / view.store.rows)
        sample = cast(StoredRows, view.source.block_rows(0))
        return LargeColumns.of(self.places, squares, sample, self.total_cost, self.intercept)
