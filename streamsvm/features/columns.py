"""The simplest feature map takes the columns of the data as they are."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamsvm.blocks.operator import StoredOperator
from streamsvm.blocks.sparse import SparseRows
from streamsvm.engine.view import Opening, View
from streamsvm.features import coefficients
from streamsvm.features.coefficients import Coefficients
from streamsvm.features.decimals import as_written_rows, is_small
from streamsvm.features.feature_map import (
    Alignment,
    BatchScorer,
    FeatureMap,
    InputMap,
    Request,
    Trained,
)
from streamsvm.features.names import feature_names, features_by_name
from streamsvm.readers.batch import Batch
from streamsvm.readers.columns import ABSENT, Columns
from streamsvm.readers.feature_hashing import columns_of, keys_of_texts
from streamsvm.readers.matching import Match, match, require_same_values
from streamsvm.reporting.errors import InputError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array


@dataclass(frozen=True)
class StoredColumns(InputMap):
    width: int
    described: Columns

    @classmethod
    def of_store(cls, store: Store) -> Self:
        manifest = store.manifest
        document = manifest.columns.to_document() | {"index_base": manifest.index_base}
        return cls.of_model(document, store.features)

    @classmethod
    def of_model(cls, header: Mapping[str, Any], width: int) -> Self:
        return cls(width, Columns.from_document(header, width))

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        return cls.of_store(request.store)

    def to_document(self) -> dict[str, Any]:
        return {"kind": "identity"}

    def to_header(self) -> dict[str, Any]:
        bits = self.columns.hash_bits
        return {"kind": "hashed", "hash_bits": bits} if bits else self.to_document()

    @property
    def dimension(self) -> int:
        return self.width

    @property
    def columns(self) -> Columns:
        return self.described

    @property
    def sequence_length(self) -> None:
        return None

    @property
    def why_not_exportable(self) -> str | None:
        if self.columns.design:
            return "it makes its features from a table's categories, text or missing numbers"
        return "its features are hashed" if self.columns.hash_bits else None

    @property
    def nbytes(self) -> int:
        return self.columns.nbytes

    def feature_names(self, indices: Iterable[int]) -> list[str]:
        return feature_names(self.columns, indices)

    def view(self, opening: Opening) -> View:
        store = opening.store
        self.require_rows(store.manifest.length, str(store.path))  # Compiled loops check no bounds.
        keeps_float32 = opening.keeps_float32 and not is_small(store)
        source, loading_bytes = (
            (store, store.largest_block_bytes) if keeps_float32 else as_written_rows(store)
        )
        squares = store.column("sum_squares")
        return View(
            opening,
            source,
            StoredOperator(store.features),
            held_bytes=squares.nbytes + self.nbytes,
            # The engine counts the block that it is given, but not the one that it is made from.
            thread_bytes=store.largest_block_bytes
            * (source is not store or store.manifest.is_half),
            loading_bytes=loading_bytes,
            squares=squares,
            is_rounded=keeps_float32 and store.manifest.is_rounded,
        )

    def align(self, store: Store, name: str) -> Alignment:
        self.require_rows(store.manifest.length, name)
        known, found = self.columns, store.manifest.columns
        if known.hash_bits and known.has_categories and not found.hash_bits:
            raise InputError(
                f"The model hashes columns of text. Convert {name} with --hash-bits "
                f"{known.hash_bits}."
            )
        require_same_values(known, found, name)
        matched = match(known, found, name)
        in_store: slice | Array = slice(None)
        in_model: slice | Array = slice(None)
        if known.design or found.design:
            in_store, in_model = features_by_name(known, found, matched, name)
        elif not found.hash_bits:
            in_store, in_model = self._places(matched, store.features)

        def count_unseen() -> int:
            nonzeros = store.column("nonzeros")
            return int(nonzeros.sum() - nonzeros[in_store].sum())

        own = StoredColumns(store.features, Columns())
        return Alignment(own, in_store, in_model, matched, count_unseen)

    def batch_scorer(self, model: Trained, shift: int) -> BatchScorer:
        operator = StoredOperator(self.width + 1)
        # After the model's features come one for all unseen columns, and the intercept's.
        weights = coefficients.by_feature(model.coef, self.width + 2, slice(self.width))
        is_vector = len(model.intercept) == 1 and not coefficients.is_sparse(weights)

        def score(batch: Batch) -> tuple[Array, int]:
            rows, unseen = self.in_own_columns(batch, shift)
            if is_vector:
                return operator.dot(rows, weights.ravel())[:, None] + model.intercept, unseen
            products = coefficients.product(rows.matrix(self.width + 2), weights)
            return products + model.intercept, unseen

        return score

    def in_own_columns(self, batch: Batch, shift: int) -> tuple[SparseRows, int]:
        """Renumber a batch's columns. Unseen ones go to one more column, and are counted."""
        unseen = np.uint32(self.width)
        # A column below the first wraps around, and so is unseen too.
        columns = np.minimum(batch.rows.indices - np.uint32(-shift), unseen)
        return batch.rows._replace(indices=columns), int(np.count_nonzero(columns == unseen))

    def products(self, X: Any, coef: Coefficients) -> Array | None:
        matrix = self.as_matrix(X)
        return None if matrix is None else coefficients.dense(matrix @ coef.T)

    def as_matrix(self, X: Any) -> Any:
        """Return X as a matrix, or None if a reader has to match, hash or fill in its columns."""
        # These import scipy.sparse, which is slow.
        from streamsvm.readers.matrix_rows import as_matrix
        from streamsvm.readers.tables.frames import is_frame

        known = self.columns
        is_changed = (
            known.hash_bits or known.design or known.missing == "zero" or known.shift_for(False)
        )
        if is_changed or is_frame(X) or np.ma.isMaskedArray(X):
            return None
        matrix = as_matrix(X)
        return matrix if matrix.shape[1] == self.width else None

    def _places(self, matched: Match, stored_width: int) -> tuple[slice | Array, slice | Array]:
        """Return some columns of a store that is not hashed, and the coefficient of each."""
        known = self.columns
        in_store: slice | Array
        in_model: slice | Array
        if matched.places is not None:
            places = np.array(matched.places)
            in_store, in_model = places[places != ABSENT], np.flatnonzero(places != ABSENT)
        elif known.hash_bits and not known.names:
            first = known.first_key + matched.shift
            keys = np.arange(first, first + stored_width, dtype=np.uint64)
            return slice(None), columns_of(keys, known.hash_bits)
        else:
            shift, start = matched.shift, max(-matched.shift, 0)
            stop = max(min(stored_width, (known.width or 0) - shift), start)
            in_store, in_model = slice(start, stop), slice(start + shift, stop + shift)
        if known.hash_bits and known.names:
            in_model = columns_of(keys_of_texts(known.names)[in_model], known.hash_bits)
        return in_store, in_model
