"""This feature map scales each numeric column, and perhaps centres it, as blocks are loaded.

Centring never fills in a zero. A column that every row stores has its mean subtracted from its
values, which loses no digits however far from 0 they lie. Any other column stays sparse, and the
operator subtracts its mean. Having a zero, such a column has a mean within √rows standard
deviations of 0, so few digits cancel there either.

In both cases the solvers see exactly the standardised matrix and its weights, whatever their
penalty and their intercept.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.rows import Rows
from streamsvm.blocks.shifted_products import ShiftedOperator
from streamsvm.compiled import jit
from streamsvm.engine.view import Opening, View
from streamsvm.features.changed_values import with_changed_values
from streamsvm.features.feature_map import Alignment, FeatureMap, Request, Trained
from streamsvm.features.statistics import is_stored, statistics_of, stored_largest
from streamsvm.readers.columns import NUMBER
from streamsvm.readers.feature_hashing import columns_of, keys_of_texts
from streamsvm.system.arrays import Array, Vector

_LEAST_DIVISOR = 1e-100  # A smaller column's square, or its weight, would be out of range.
_NOISE = 2.0**-50  # A deviation below this share of the mean is only rounding.


def numeric_columns(feature_map: FeatureMap) -> Array:
    """Return a mask of the features that are measured numbers, and not categories or words."""
    columns = feature_map.input.columns
    if columns.design:
        return np.arange(feature_map.dimension) < len(columns.design.numbers)
    if not (columns.has_categories and columns.table and columns.hash_bits):
        return np.ones(feature_map.dimension, bool)
    is_number = np.array([role == NUMBER for role in columns.table.feature_roles])
    places = np.arange(len(is_number), dtype=np.uint64) + np.uint64(columns.first_key)
    keys = keys_of_texts(columns.names) if columns.names else places
    mask = np.zeros(feature_map.dimension, bool)
    mask[columns_of(keys[is_number], columns.hash_bits)] = True
    return mask


@dataclass(frozen=True, eq=False)
class Scaled(FeatureMap):
    """Each column is divided by its divisor.

    Its model has coefficients for the inner map, so scoring knows nothing of the scaling.
    """

    inner: FeatureMap
    divisors: Vector
    squares: Vector  # Σ x² of each feature, once it is scaled
    passes: float  # that fitting took

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        if request.objective.scale != "max-abs":
            return inner
        store, passes = request.store, 0.0
        if is_stored(inner):
            largest, squares = stored_largest(store), store.column("sum_squares")
        else:
            _, largest, means, variances, passes = statistics_of(inner, request)
            squares = store.rows * (variances + means**2)
        is_scaled = largest >= _LEAST_DIVISOR
        if not inner.input.columns.hash_bits:  # Hashed values may add up, even those of categories.
            is_scaled &= numeric_columns(inner)
        divisors = np.where(is_scaled, largest, 1.0)
        return cls(inner, divisors, squares / divisors**2, passes)

    @property
    def fitting_passes(self) -> float:
        return self.inner.fitting_passes + self.passes

    @property
    def model_map(self) -> FeatureMap:
        return self.inner

    @property
    def hides_penalty(self) -> bool:
        return True

    def view(self, opening: Opening) -> View:
        change = partial(_divided, self.divisors)
        raw, own_bytes = self.inner.view(opening), 2 * self.divisors.nbytes
        return with_changed_values(raw, change, self.squares, own_bytes, keeps_ones=True)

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


@dataclass(frozen=True, eq=False)
class Standardized(Scaled):
    """Each numeric column has its mean subtracted, and is divided by its standard deviation."""

    means: Vector  # 0 for a column that is not numeric
    raw_variances: Vector
    is_full: Array  # whether every row stores the column
    has_intercept: bool

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        if request.objective.scale != "standard":
            return inner
        nonzeros, _, raw_means, variances, passes = statistics_of(inner, request)
        rows, is_numeric = request.store.rows, numeric_columns(inner)
        divisors, means = np.sqrt(variances), raw_means * is_numeric
        divisors[~is_numeric | (divisors < np.maximum(_NOISE * np.abs(means), _LEAST_DIVISOR))] = 1
        squares = rows * (variances + (raw_means - means) ** 2) / divisors**2
        has_intercept = request.objective.intercept != "none"
        return cls(
            inner, divisors, squares, passes, means, variances, nonzeros == rows, has_intercept
        )

    @property
    def variances(self) -> Vector:
        return self.raw_variances

    def view(self, opening: Opening) -> View:
        # Centring magnifies the rounding of float32, so the decimals are always recovered.
        raw = self.inner.view(opening._replace(keeps_float32=False))
        is_dense = isinstance(raw.source.layout.allocate(0, 0), DenseRows)
        centres = self.means if is_dense else self.means * self.is_full
        change = partial(_standardized, centres, self.divisors)
        vector = 8 * (self.dimension + 1)
        # The map has four vectors and a mask, the view three, and a sweep makes two more.
        view = with_changed_values(raw, change, self.squares, 10 * vector)
        view = replace(view, means=np.abs(self.means) / self.divisors)
        if not (shifts := (self.means - centres) / self.divisors).any():
            return view
        return replace(
            view,
            operator=ShiftedOperator(shifts),
            prepared_bytes=vector,
            thread_bytes=view.thread_bytes + 2 * vector,
        )

    def intercept(self, coef: Array, intercept: Vector) -> Vector:
        of_means: Vector = np.einsum("ij,j", coef, self.means)
        return intercept - of_means

    def weights(self, model: Trained, alignment: Alignment) -> Array:
        weights = self.inner.weights(model, alignment)
        weights[:, -1] += np.einsum("ij,j", weights[:, :-1], self.means)
        weights[:, -1] *= self.has_intercept  # Otherwise only rounding is left there.
        weights[:, :-1] *= self.divisors
        return weights


def _divided(divisors: Vector, rows: Any) -> Rows:
    if isinstance(rows, DenseRows):
        return DenseRows(rows.values / divisors)
    if rows.values is not None:  # Otherwise all are 1, and stay so.
        values = np.empty(len(rows.values))
        _divide(rows.indices, rows.values, divisors, values)
        rows = rows._replace(values=values)
    scaled: Rows = rows
    return scaled


def _standardized(centres: Vector, divisors: Vector, rows: Any) -> Rows:
    if isinstance(rows, DenseRows):
        cells = rows.values - centres
        return DenseRows(np.divide(cells, divisors, out=cells))
    values = np.ones(len(rows.indices)) if rows.values is None else rows.values.astype(np.float64)
    _standardize(rows.indices, centres, divisors, values)
    scaled: Rows = rows._replace(values=values)
    return scaled


@jit
def _divide(indices: Array, values: Array, divisors: Vector, out: Vector) -> None:
    for k in range(np.uint64(len(out))):
        out[k] = values[k] / divisors[indices[k]]


@jit
def _standardize(indices: Array, centres: Vector, divisors: Vector, values: Vector) -> None:
    for k in range(np.uint64(len(values))):
        values[k] = (values[k] - centres[indices[k]]) / divisors[indices[k]]
