"""A model keeps each feature's *spread*, its standard deviation in training, to rank its weights.

That is not worth a pass. A store's totals tell a column's mean square q, and the share p of the
rows in which it is not 0. Its variance is q·(1 − p + p·v), where v is the variance of the non-zeros
over their mean square. Only v, which is 0 for a 0/1 feature, comes from a sample of the rows. A map
that changes the values has no totals, so there the sample tells all.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.layout import rows_from_cells
from streamsvm.engine.view import ViewSpec, open_view
from streamsvm.features.feature_map import FeatureMap
from streamsvm.features.statistics import Totals, is_stored
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array, Vector

ARRAYS = "spreads", "spread_indices"  # their names in a model's file

_SAMPLE_BLOCKS, _SAMPLE_ENTRIES = 4, 2**19


class Spreads(NamedTuple):
    """Features that never vary are left out, as most are in a large hashed model."""

    indices: Array  # ascending
    values: Vector

    @classmethod
    def of(cls, indices: Array, variances: Vector) -> Self:
        values = variances[varies := variances > 0]
        return cls(indices.astype(np.uint32)[varies], np.sqrt(values, out=values))

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes + self.values.nbytes

    def at(self, features: Array) -> Vector:
        """Return the spreads of the features with these indices."""
        if not len(self.indices):
            return np.zeros(len(features))
        places = np.searchsorted(self.indices[:-1], np.asarray(features, self.indices.dtype))
        return np.where(self.indices[places] == features, self.values[places], 0)

    def to_arrays(self) -> dict[str, Array]:
        return dict(zip(ARRAYS, (self.values, self.indices), strict=True))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], dimension: int) -> Self | None:
        """Undo `to_arrays`, if a model has spreads. Raise ValueError or LookupError at a fault."""
        if not any(name in arrays for name in ARRAYS):
            return None
        values, indices = (arrays[name] for name in ARRAYS)
        if not (
            (values.dtype.name, indices.dtype.name) == ("float64", "uint32")
            and values.shape == indices.shape == (values.size,)
            and ((values > 0) & (values < np.inf)).all()
            and (indices[1:] > indices[:-1]).all()
            and (indices[-1:] < dimension).all()
        ):
            raise ValueError("the spreads do not suit the features")
        return cls(indices, values)


def spreads_of(feature_map: FeatureMap, store: Store, scratch: Path) -> Spreads | None:
    """Return the spreads of the features of a run's `model_map`, if those are columns."""
    columns = feature_map.model_map
    if not columns.has_columns:
        return None
    if (known := feature_map.variances) is not None:
        return Spreads.of(used := np.flatnonzero(known), known[used])
    if not is_stored(columns):
        seen, totals, rows = _sampled(columns, store, scratch)
        return Spreads.of(seen, totals.statistics(rows).variances)
    used = np.flatnonzero(store.column("nonzeros"))
    factors = 1 - store.column("nonzeros")[used] / store.rows
    if store.layout.value_dtype:
        seen, totals, _ = _sampled(columns, store, scratch)
        (means, variances), places = totals.of_nonzeros(), np.searchsorted(used, seen)
        shares = store.column("nonzeros")[seen] / store.rows
        factors[places] += shares * variances / np.maximum(variances + means**2, 1e-300)
    factors *= store.column("sum_squares")[used]
    return Spreads.of(used, np.divide(factors, store.rows, out=factors))


def _sampled(columns: FeatureMap, store: Store, scratch: Path) -> tuple[Array, Totals, int]:
    """Return the columns that occur in a sample of the rows, their totals, and the sample's size.

    The sample is the start of a few blocks from all over the store, whose parts may differ.
    """
    indices, values, rows = [], [], 0
    with open_view(store, ViewSpec(columns, keeps_float32=True), scratch) as view:
        blocks = view.source.blocks
        count = min(len(blocks), _SAMPLE_BLOCKS)
        for index in np.linspace(0, len(blocks) - 1, count).astype(int).tolist():
            size = blocks[index]
            height = min(_SAMPLE_ENTRIES // count * size.rows // (size.entries + 1) + 1, size.rows)
            some: Any = view.source.block_rows(index).slice(0, height)
            some = rows_from_cells(some.values) if isinstance(some, DenseRows) else some
            stop, rows = some.entries(), rows + height
            indices.append(some.indices[:stop].astype(np.uint32))
            values.append(
                np.ones(stop) if some.values is None else some.values[:stop].astype(float)
            )
            del some
    slots = np.zeros(columns.dimension, np.uint32)
    for own in indices:
        slots[own] = 1
    seen = np.flatnonzero(slots)
    slots[seen], totals = np.arange(len(seen)), Totals(len(seen))
    for own, entries in zip(indices, values, strict=True):
        totals.add_entries(slots[own], entries)
    return seen, totals, rows
