"""This feature map finishes a table's features with what only all training rows can tell.

A store has the counts of a text's n-grams, and 0 for a missing number. As a block is loaded, the
counts become tf-idf weights of unit length, and the 0 becomes its column's mean. So rows can be
added to a store without changing those that it has.

With n rows, of which df have an n-gram, its idf is 1 + log((1 + n) / (1 + df)), as in scikit-learn.
An n-gram that no training row has counts for nothing.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.layout import Layout, index_dtype_for
from streamsvm.blocks.operator import StoredOperator
from streamsvm.blocks.rows import Rows
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit
from streamsvm.engine.source import BlockSource, Piece, block_bytes
from streamsvm.engine.view import Opening, View
from streamsvm.features.changed_values import ChangedSource
from streamsvm.features.columns import StoredColumns
from streamsvm.features.decimals import as_written_rows
from streamsvm.features.feature_map import Alignment, FeatureMap, Request, Saved
from streamsvm.readers.batch import Batch
from streamsvm.readers.columns import Design
from streamsvm.reporting.errors import InputError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array, Vector
from streamsvm.system.threads import ordered_map

_ONE = np.uint64(1)


class _Filling(NamedTuple):
    """These features say that a number is missing, and these are the numbers' own features."""

    indicators: Array
    numbers: Array

    @classmethod
    def of(cls, design: Design) -> "_Filling":
        missing = [k for k, value in enumerate(design.values) if value is None]
        columns = [design.value_columns[k] for k in missing]
        return cls(
            design.first_value + np.array(missing, int), np.searchsorted(design.numbers, columns)
        )


@dataclass(frozen=True, eq=False)
class WeightedColumns(StoredColumns):
    ARRAYS = "means", "idf"

    means: Vector  # of each column of numbers
    idf: Vector  # of the buckets of all texts
    squares: Vector | None = None  # Σ x² of each feature in the training data. It is not saved.
    passes: float = 0.0  # that fitting took

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        store, columns = request.store, inner.input.columns
        if not (columns.design and columns.is_weighted):
            return inner
        design, (source, loading_bytes) = columns.design, as_written_rows(store)
        job = f"weigh the features of {request.name}"
        threads, _ = request.resources.share(
            48 * store.features + 3 * loading_bytes, 6 * loading_bytes, job
        )
        filling, texts = _Filling.of(design), slice(len(design.numbers), design.first_hashed)
        sums, counts, total = np.zeros(store.features), store.column("nonzeros"), float(store.rows)
        if needs_totals := store.weighted or columns.missing == "mean":
            sums, counts, total = _weighted_totals(store, source)
        present = np.full(len(design.numbers), total)
        present[filling.numbers] -= counts[filling.indicators]
        means = sums[: len(present)] / np.where(present > 0, present, np.inf)
        idf = (1 + np.log((1 + total) / (1.0 + counts[texts]))) * (counts[texts] > 0)
        fitted = cls(inner.dimension, columns, means, idf)

        squares = store.column("sum_squares").copy()
        squares[filling.numbers] += means[filling.numbers] ** 2 * squares[filling.indicators]
        if design.texts:
            weighted, operator = fitted._source(store, source, None), StoredOperator(store.features)
            of_all = operator.new_sum()
            with ThreadPoolExecutor(threads) as pool:
                blocks: Any = ordered_map(
                    weighted.block_rows, range(len(store.blocks)), pool, threads
                )
                for rows in blocks:
                    operator.add_squares(rows, np.ones(rows.size()), of_all)
            squares[texts] = of_all[texts]
        return replace(fitted, squares=squares, passes=float(needs_totals + bool(design.texts)))

    @classmethod
    def restore(cls, inner: FeatureMap, saved: Saved) -> FeatureMap:
        columns = inner.input.columns
        if not (columns.design and columns.is_weighted):
            return inner
        means, idf, numbers = (
            saved.arrays["means"],
            saved.arrays["idf"],
            len(columns.design.numbers),
        )
        sizes = (means, numbers), (idf, columns.design.first_hashed - numbers)
        if not all(
            it.shape == (size,) and it.dtype == np.float64 and np.isfinite(it).all()
            for it, size in sizes
        ):
            raise ValueError("the means or the idf do not suit the columns")
        return cls(inner.dimension, columns, means, idf)

    def to_document(self) -> dict[str, Any]:
        return {"kind": "weighted"}

    def arrays(self) -> dict[str, Array]:
        return {"means": self.means, "idf": self.idf}

    @property
    def fitting_passes(self) -> float:
        return self.passes

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.means.nbytes + self.idf.nbytes + 12 * self.width

    @property
    def flags(self) -> str:
        return "a table with --text or --missing mean"

    def view(self, opening: Opening) -> View:
        raw, store = super().view(opening._replace(keeps_float32=False)), opening.store
        source = self._source(
            store, raw.source, raw.squares if self.squares is None else self.squares
        )
        becomes_sparse = store.layout.name == "dense" != source.layout.name
        return replace(
            raw,
            source=source,
            squares=self.squares,
            thread_bytes=raw.loading_bytes * (1 + 3 * becomes_sparse),
            loading_bytes=raw.loading_bytes + max(block_bytes(source)),
        )

    def align(self, store: Store, name: str) -> Alignment:
        alignment, found = super().align(store, name), store.manifest.columns
        if self.columns.missing == "mean" and found.missing == "zero":
            raise InputError(
                f"{name} has zeros for its empty cells, but the model takes the mean for them. "
                "Convert it with --missing mean."
            )
        if not (found.design and found.is_weighted):
            return alignment
        ours, theirs = np.zeros(self.width), np.zeros(store.features)
        ours[: self._design.first_hashed] = np.append(self.means, self.idf)
        theirs[alignment.in_view] = ours[alignment.in_model]
        means, idf, _ = np.split(theirs, [len(found.design.numbers), found.design.first_hashed])
        aligned = WeightedColumns(store.features, found, means, idf)
        return alignment._replace(feature_map=aligned)

    def in_own_columns(self, batch: Batch, shift: int) -> tuple[SparseRows, int]:
        unseen = int(np.count_nonzero(batch.rows.indices == self.width))
        weighted = replace(batch, rows=self.weighted(batch.rows))
        return super().in_own_columns(weighted, shift)[0], unseen

    def weighted(self, rows: SparseRows) -> SparseRows:
        """Return the features of rows as a reader gives them. The rows must start at entry 0."""
        indptr, indices, values = rows
        values = np.ones(len(indices)) if values is None else values.astype(np.float64)
        if len(self.idf):
            _weigh(indptr, indices, values, len(self.means), self._design.bits, self.idf)
        if self.columns.missing != "mean":
            return SparseRows(indptr, indices, values)
        size = len(indices) + np.count_nonzero((self._filled_by >= 0)[indices])
        out = SparseRows(np.zeros_like(indptr), np.empty(size, indices.dtype), np.empty(size))
        _fill(indptr, indices, values, self._filled_by, self.means, np.zeros_like(self.means), *out)
        return SparseRows(out.indptr, out.indices[: out.indptr[-1]], out.values[: out.indptr[-1]])

    def _source(self, store: Store, raw: BlockSource, squares: Vector | None) -> ChangedSource:
        """Return a source of the features. Dense rows stay dense unless they have text."""
        filling, is_dense = _Filling.of(self._design), store.layout.name == "dense"
        if is_dense and not len(self.idf):
            layout = Layout(store.features, None, "float64")
            return ChangedSource(raw, partial(self._filled, filling), layout, store.blocks, squares)
        layout = Layout(store.features, index_dtype_for(store.features), "float64")

        def weighted(stored: Any) -> Rows:
            rows = store.layout.to_sparse(stored)
            indices = rows.indices.astype(layout.index_dtype, copy=False)
            return self.weighted(rows._replace(indices=indices))

        # A sparse block gains an entry for each missing number, which is at most so many.
        missing = store.column("nonzeros")[filling.indicators] * (not is_dense)
        blocks = [
            Piece(k, 0, it.rows, it.entries + min(int(missing.clip(0, it.rows).sum()), it.entries))
            for k, it in enumerate(store.blocks)
        ]
        return ChangedSource(raw, weighted, layout, blocks, squares)

    def _filled(self, filling: _Filling, rows: DenseRows) -> Rows:
        values = rows.values.astype(np.float64)
        for indicator, number in zip(*filling, strict=True):
            values[:, number] += values[:, indicator] * self.means[number]
        return DenseRows(values)

    @property
    def _design(self) -> Design:
        assert self.columns.design
        return self.columns.design

    @cached_property
    def _filled_by(self) -> Array:
        """For each index that a reader may give, the number that it says is missing, or −1."""
        design, filling = self._design, _Filling.of(self._design)
        numbers = np.full(self.width + 1 + len(design.kinds), -1, np.int32)
        numbers[filling.indicators] = filling.numbers
        numbers[self.width + 1 + np.array(design.numbers, int)] = np.arange(len(design.numbers))
        return numbers


def _weighted_totals(store: Store, source: BlockSource) -> tuple[Vector, Vector, float]:
    """Return each feature's sum, the weight of the rows that have it, and that of all rows."""
    sums, counts, total = np.zeros(store.features), np.zeros(store.features), 0.0
    for index, block in enumerate(store.blocks):
        indptr, indices, values = store.layout.to_sparse(source.block_rows(index))
        weights = store.block_weights(index)
        weights = np.ones(block.rows) if weights is None else np.array(weights)
        values = np.ones(len(indices)) if values is None else values.astype(np.float64)
        _add_totals(indptr, indices, values, weights, sums, counts)
        total = float(np.cumsum(np.append(total, weights))[-1])  # It is rounded as `counts` are.
    return sums, counts, total


@jit
def _add_totals(
    indptr: Array, indices: Array, values: Vector, weights: Vector, sums: Vector, counts: Vector
) -> None:
    for i in range(len(weights)):
        for k in range(indptr[i], indptr[i + 1]):
            sums[indices[k]] += weights[i] * values[k]
            counts[indices[k]] += weights[i]


@jit
def _weigh(
    indptr: Array, indices: Array, values: Vector, first: int, bits: int, idf: Vector
) -> None:
    """Turn the counts of each text into tf-idf weights of unit length, in place."""
    for i in range(len(indptr) - 1):
        k, stop = indptr[i], indptr[i + 1]
        while k < stop:
            if not first <= indices[k] < first + len(idf):
                k += _ONE
                continue
            start, end, total = k, first + ((indices[k] - first >> bits) + 1 << bits), 0.0
            while k < stop and indices[k] < end:
                values[k] *= idf[np.uint64(indices[k] - first)]
                total += values[k] * values[k]
                k += _ONE
            scale = 1 / math.sqrt(total) if total else 0.0
            for own in range(start, k):
                values[own] *= scale


@jit
def _fill(
    indptr: Array,
    indices: Array,
    values: Vector,
    filled_by: Array,
    means: Vector,
    numbers: Vector,
    out_indptr: Array,
    out_indices: Array,
    out_values: Vector,
) -> None:
    """Copy rows with the means of their missing numbers. `numbers` is scratch space of zeros."""
    to = np.uint64(0)
    for i in range(len(indptr) - 1):
        rest, stop = indptr[i], indptr[i + 1]
        while rest < stop and indices[rest] < len(means):
            numbers[indices[rest]] = values[rest]
            rest += _ONE
        for k in range(rest, stop):
            number = filled_by[indices[k]]
            if number >= 0:
                numbers[number] = means[number]
        for j in range(len(numbers)):
            if numbers[j] != 0:
                out_indices[to], out_values[to] = j, numbers[j]
                numbers[j] = 0
                to += _ONE
        for k in range(rest, stop):
            out_indices[to], out_values[to] = indices[k], values[k]
            to += _ONE
        out_indptr[i + 1] = to
