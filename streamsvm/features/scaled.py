"""This feature map divides each column by its largest magnitude, as blocks are loaded."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.layout import Layout
from streamsvm.blocks.rows import Rows
from streamsvm.compiled import jit
from streamsvm.engine.view import Opening, View
from streamsvm.features.decimals import decimals_of
from streamsvm.features.feature_map import Alignment, FeatureMap, Request, Trained
from streamsvm.system.arrays import Array, Vector

_LEAST_DIVISOR = 1e-100  # A smaller column's square, or its weight, would be out of range.


@dataclass(frozen=True, eq=False)
class Scaled(FeatureMap):
    """Its model has coefficients for the raw columns, so scoring knows nothing of the scaling."""

    inner: FeatureMap
    divisors: Vector

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        if request.objective.scale == "none":
            return inner
        largest = request.store.column("max_abs")
        if request.store.manifest.is_rounded:
            largest = decimals_of(largest.astype(np.float32))
        if design := inner.input.columns.design:  # Only its numbers are scaled.
            largest = np.where(np.arange(len(largest)) < len(design.numbers), largest, 1.0)
        return cls(inner, np.where(largest >= _LEAST_DIVISOR, largest, 1.0))

    @property
    def model_map(self) -> FeatureMap:
        return self.inner

    @property
    def hides_penalty(self) -> bool:
        return True

    def view(self, opening: Opening) -> View:
        raw = self.inner.view(opening)
        source = _ScaledSource(raw, self.divisors)
        return replace(
            raw,
            source=source,
            squares=source.squares,
            held_bytes=raw.held_bytes + self.divisors.nbytes,
            thread_bytes=raw.loading_bytes,
        )

    def coef(self, weights: Array) -> Array:
        # The rows of many classes are a copy, and a second one might not fit the budget.
        coef: Array = np.divide(
            weights, self.divisors, out=weights if weights.base is None else None
        )
        return coef

    def weights(self, model: Trained, alignment: Alignment) -> Array:
        weights = self.inner.weights(model, alignment)
        weights[:, :-1] *= self.divisors
        return weights


class _ScaledSource:
    """Its values are doubles, since rounding them would make the bound one of other data."""

    def __init__(self, raw: View, divisors: Vector) -> None:
        store, source, layout = raw.store, raw.source, raw.source.layout
        assert isinstance(layout, Layout)
        assert raw.squares is not None
        self._source, self._divisors = source, divisors
        self.layout = replace(layout, value_dtype=layout.value_dtype and "float64")
        self.blocks, self.weighted = source.blocks, store.weighted
        self.block_labels, self.block_weights = store.block_labels, store.block_weights
        self.squares = squares = raw.squares / divisors**2
        self.mean_sqnorm = float(squares.sum()) / store.rows
        self.largest_column_share = float(squares.max(initial=0) / (squares.sum() or 1))

    def block_rows(self, index: int) -> Rows:
        rows: Any = self._source.block_rows(index)
        if isinstance(rows, DenseRows):
            return DenseRows(rows.values / self._divisors)
        if rows.values is not None:  # Otherwise all are 1, and stay so.
            values = np.empty(len(rows.values))
            _divide(rows.indices, rows.values, self._divisors, values)
            rows = rows._replace(values=values)
        scaled: Rows = rows
        return scaled


@jit
def _divide(indices: Array, values: Array, divisors: Vector, out: Vector) -> None:
    for k in range(np.uint64(len(out))):
        out[k] = values[k] / divisors[indices[k]]
