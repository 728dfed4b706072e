"""This feature map normalises each row: to unit length, or as single-cell tools do with counts.

A row's length or total is taken over the model's features alone. So a gene that training never saw
counts for nothing here either, and a cell scores the same on any panel that has the model's genes.
"""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit
from streamsvm.compiled.elementary import log1p
from streamsvm.engine.view import Opening, View
from streamsvm.features.changed_values import with_changed_values
from streamsvm.features.columns import StoredColumns
from streamsvm.features.feature_map import (
    Alignment,
    BatchScorer,
    FeatureMap,
    Request,
    Saved,
    Trained,
)
from streamsvm.readers.batch import Batch
from streamsvm.readers.columns import Columns
from streamsvm.reporting.errors import InputError, UsageError, quote
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array, Vector

logger = logging.getLogger(__name__)

_TOTAL_COUNT = 10_000.0
_SAMPLE_VALUES = 2**12


@dataclass(frozen=True, eq=False)
class Normalized(FeatureMap):
    """A row of zeros stays as it is."""

    inner: FeatureMap
    method: str  # l2 or log-counts
    is_counted: Array | None = None  # for each column of a store: whether the model has it

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        if (method := request.objective.normalize) == "none":
            return inner
        if not inner.has_columns:
            raise UsageError(
                f"--normalize is for columns, but {request.name} has DNA. Leave it out."
            )
        if method == "log-counts":
            _warn_unless_counts(request.store, request.name)
        return cls(inner, method)

    @classmethod
    def restore(cls, inner: FeatureMap, saved: Saved) -> FeatureMap:
        if (method := saved.objective.normalize) == "none":
            return inner
        if not inner.has_columns:
            raise ValueError("only columns can be normalised")
        return cls(inner, method)

    @property
    def normalization(self) -> str:
        return self.method

    @property
    def why_not_exportable(self) -> str:
        return f"it applies --normalize {self.method} to each row"

    def view(self, opening: Opening) -> View:
        # No allowance bounds what float32 would do to a whole row, so the decimals are recovered.
        raw = self.inner.view(opening._replace(keeps_float32=False))
        change = partial(self._normalized, opening.store.manifest.columns, self.is_counted)
        return with_changed_values(raw, change, None, raw.dimension)

    def align(self, store: Store, name: str) -> Alignment:
        raw, bits = self.inner.align(store, name), self.input.columns.hash_bits
        if bits and not store.manifest.columns.hash_bits:
            raise InputError(
                f"The model normalises rows after hashing them. Convert {name} with --hash-bits "
                f"{bits}, or give the file itself."
            )
        is_counted = np.zeros(raw.feature_map.dimension, bool)
        is_counted[raw.in_view] = True
        aligned = Normalized(raw.feature_map, self.method, None if is_counted.all() else is_counted)
        return raw._replace(feature_map=aligned)

    def in_own_columns(self, batch: Batch, shift: int) -> tuple[SparseRows, int]:
        rows, unseen = self.inner.in_own_columns(batch, shift)
        values = np.ones(len(rows.indices)) if rows.values is None else rows.values
        rows = rows._replace(values=np.where(rows.indices < self.dimension, values, 0))
        return self._normalized(self.input.columns, None, rows), unseen

    def batch_scorer(self, model: Trained, shift: int) -> BatchScorer:
        score = StoredColumns(self.dimension, Columns()).batch_scorer(model, 0)

        def score_normalized(batch: Batch) -> tuple[Array, int]:
            rows, unseen = self.in_own_columns(batch, shift)
            return score(replace(batch, rows=rows))[0], unseen

        return score_normalized

    def scoring_bytes(self, outputs: int, reader_bytes: int) -> tuple[int, int]:
        own, per_thread = self.inner.scoring_bytes(outputs, reader_bytes)
        return own, per_thread + reader_bytes  # for the copies of a batch's values

    def _normalized(self, columns: Columns, is_counted: Array | None, rows: Any) -> Any:
        """Return the rows in doubles and normalised. `columns` name a value that is refused."""
        given = rows.values
        values: Array = np.ones(len(rows.indices)) if given is None else given.astype(float)
        if is_dense := isinstance(rows, DenseRows):
            indptr = np.arange(len(values) + 1, dtype=np.uint64) * np.uint64(values.shape[1])
            if is_counted is not None:
                values *= is_counted
        else:
            indptr = rows.indptr
            if is_counted is not None:
                _keep_counted(rows.indices, is_counted, values)
        flat = values.reshape(-1)
        if self.method == "l2":
            _to_unit_length(indptr, flat)
        elif flat.min(initial=0) >= 0:
            _to_log_counts(indptr, flat)
        else:
            entry = int(flat.argmin())
            column = entry % values.shape[1] if is_dense else int(rows.indices[entry])
            raise _negative_count(columns, column, flat[entry])
        return rows._replace(values=values)


def _negative_count(columns: Columns, column: int, value: float) -> InputError:
    names = () if columns.hash_bits else columns.names or ()
    first = 1 if columns.index_base is None else columns.index_base
    feature = quote(names[column]) if column < len(names) else column + first
    return InputError(
        f"--normalize log-counts takes counts, but a row has {value:g} for feature {feature}. "
        "Give the raw counts, which AnnData may keep in another --layer."
    )


def _warn_unless_counts(store: Store, name: str) -> None:
    """Warn of fractions, which mostly mean that the matrix is normalised already."""
    first: Any = store.block_rows(0)
    sample = np.ones(1) if first.values is None else first.values.reshape(-1)[:_SAMPLE_VALUES]
    if (sample >= 0).all() and (sample % 1).any():
        logger.warning(
            "--normalize log-counts takes counts, but %s has values that are not whole. If it is "
            "normalised already, leave the flag out, or name the --layer of the counts.",
            name,
        )


@jit
def _keep_counted(indices: Array, is_counted: Array, values: Vector) -> None:
    for k in range(np.uint64(len(values))):
        values[k] *= is_counted[indices[k]]


@jit
def _to_log_counts(indptr: Array, values: Vector) -> None:
    for i in range(len(indptr) - 1):
        row, total = values[indptr[i] : indptr[i + 1]], 0.0
        for k in range(len(row)):
            total += row[k]
        if total > 0:
            for k in range(len(row)):
                row[k] = log1p(row[k] / total * _TOTAL_COUNT)


@jit
def _to_unit_length(indptr: Array, values: Vector) -> None:
    """Measure each row in units of its largest value, whose square might be out of range."""
    for i in range(len(indptr) - 1):
        row, largest, squares = values[indptr[i] : indptr[i + 1]], 0.0, 0.0
        for k in range(len(row)):
            largest = max(largest, abs(row[k]))
        if largest:
            for k in range(len(row)):
                squares += (row[k] / largest) ** 2
            length = largest * math.sqrt(squares)
            for k in range(len(row)):
                row[k] /= length
