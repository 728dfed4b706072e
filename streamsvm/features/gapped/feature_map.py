"""These feature maps give the gapped k-mers of DNA sequences of any length.

A model has a coefficient for each gapped k-mer. Solvers work in the Walsh basis, where the same
problem has a ninth of the weights, and the directions that all sequences share are single
coordinates. The change of basis keeps lengths, so it keeps the L2 penalty, though no other.
"""

import logging
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsvm.blocks.sequences import MIXED
from streamsvm.engine.view import Opening, View
from streamsvm.features.coefficients import rows_of
from streamsvm.features.feature_map import (
    Alignment,
    BatchScorer,
    FeatureMap,
    InputMap,
    LmerWeights,
    Request,
    Saved,
    Trained,
)
from streamsvm.features.gapped.index import GappedIndex
from streamsvm.features.gapped.lmers import count_lmers
from streamsvm.features.gapped.products import GappedOperator, WalshOperator
from streamsvm.features.gapped.rows import GappedSource
from streamsvm.features.gapped.shares import GappedSharer
from streamsvm.features.gapped.walsh import WalshBasis
from streamsvm.features.shares import Sharer
from streamsvm.options import Kmers, changed_flags
from streamsvm.readers.batch import Batch
from streamsvm.readers.columns import Columns
from streamsvm.reporting.errors import UsageError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array

logger = logging.getLogger(__name__)

_KIND = "gapped"
_ENTRIES_PER_BASE = 4  # A transform of so many entries of the table costs about one look-up.
_LEAST_PIECE = 2**16  # bases
_BYTES_PER_ROW = 48  # the temporary memory of measuring a block, or of a product


@dataclass(frozen=True)
class GappedMap(InputMap):
    index: GappedIndex
    passes: float = 0.0  # that fitting took

    @classmethod
    def of(cls, kmers: Kmers) -> "GappedMap":
        span, kept = kmers.gapped or Kmers.GAPPED
        return cls(GappedIndex(span, kept, 1 if kmers.strand == "forward" else 2))

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        store, kmers = request.store, request.kmers
        if not (kmers.gapped or store.manifest.length == MIXED):
            return inner
        fitted = cls.of(kmers)
        if request.previous is not None:  # The user has been told of the data already.
            return fitted
        if not kmers.gapped:
            logger.info("The features are those of %s, which take any length.", fitted.flags)
        fitted.report_unseen(fitted._count_short(store))
        return replace(fitted, passes=1.0)

    @classmethod
    def restore(cls, inner: FeatureMap, saved: Saved) -> FeatureMap:
        document = saved.header["feature_map"]
        return cls.of(Kmers.from_document(document)) if document["kind"] == _KIND else inner

    def to_document(self) -> dict[str, Any]:
        strand = "both" if self.has_both_strands else "forward"
        return {"kind": _KIND, "gapped": [self.index.span, self.index.kept], "strand": strand}

    def changes(self, document: Mapping[str, Any]) -> list[str]:
        earlier, now = (
            {"gapped": ",".join(map(str, it.get("gapped", ()))) or None, "strand": it.get("strand")}
            for it in (document, self.to_document())
        )
        return changed_flags(earlier, now)

    @property
    def fitting_passes(self) -> float:
        return self.passes

    @property
    def flags(self) -> str:
        return f"--gapped {self.index.span},{self.index.kept}"

    @property
    def basis(self) -> WalshBasis:
        return WalshBasis(self.index)

    @property
    def dimension(self) -> int:
        return self.index.dimension

    @property
    def columns(self) -> Columns:
        return Columns()

    @property
    def sequence_length(self) -> int:
        return MIXED

    @property
    def why_not_exportable(self) -> str:
        return "its features are gapped k-mers, whose table is written to a name that ends in .tsv"

    def view(self, opening: Opening) -> View:
        return self.view_with(opening, GappedOperator(self.basis))

    def view_with(self, opening: Opening, operator: WalshOperator) -> View:
        store, basis = opening.store, self.basis
        self.require_rows(store.manifest.length, str(store.path))  # Compiled loops check no bounds.
        least = max(basis.table_bytes // 8 // _ENTRIES_PER_BASE, _LEAST_PIECE)
        source = GappedSource(store, operator.rows_of, operator.measure, least, opening.scratch)
        opening.cleanup.enter_context(closing(source))
        loading = store.largest_block_bytes + _BYTES_PER_ROW * max(it.rows for it in source.blocks)
        held, of_thread = basis.nbytes + source.cut.held_bytes, self._working_bytes + loading
        return View(opening, source, operator, held, basis.table_bytes, of_thread, cut=source.cut)

    def align(self, store: Store, name: str) -> Alignment:
        self.require_rows(store.manifest.length, name)
        return Alignment(self, count_unseen=lambda: self._count_short(store))

    def batch_scorer(self, model: Trained, shift: int) -> BatchScorer:
        operator = GappedOperator(self.basis)
        basis, outputs = self.basis, zip(rows_of(model.coef), model.intercept, strict=True)
        prepared = [basis.table_of(basis.from_features(coef), b) for coef, b in outputs]

        def score(batch: Batch) -> tuple[Array, int]:
            rows = operator.rows_of(batch.rows, operator.measure(batch.rows))
            scores = np.array([operator.dot(rows, it) for it in prepared]).T
            return scores, int(np.count_nonzero(rows.scales == 0))

        return score

    def report_unseen(self, count: int) -> None:
        if count:
            logger.info(
                "%s no %d unambiguous bases in a row, and so only the intercept for a score.",
                "1 sequence has" if count == 1 else f"{count:,} sequences have",
                self.index.span,
            )

    def scoring_bytes(self, outputs: int, reader_bytes: int) -> tuple[int, int]:
        tables = outputs * self.basis.table_bytes
        return tables + self.basis.nbytes, reader_bytes + self._working_bytes

    # What a model has learnt.

    def feature_names(self, indices: Iterable[int]) -> list[str]:
        """Return the gapped k-mers of these coefficients, such as `TGA.TCA..G.`."""
        return self.index.names(indices)

    @property
    def has_both_strands(self) -> bool:
        return self.index.strands == 2

    def lmer_weights(self, model: Trained) -> LmerWeights:
        basis, span = self.basis, self.index.span
        tables = (basis.table_of(basis.from_features(coef)) for coef in rows_of(model.coef))
        return LmerWeights(span, (table[: 4**span] for table in tables))

    def sharer(self, model: Trained) -> Sharer:
        return GappedSharer(self.basis, model)

    @property
    def _working_bytes(self) -> int:
        """A thread takes this to transform one table into coordinates."""
        return self.basis.table_bytes + 8 * self.basis.dimension

    def _count_short(self, store: Store) -> int:
        """Count the sequences that have no whole L-mer."""
        blocks = map(store.layout.to_sparse, map(store.block_rows, range(len(store.blocks))))
        return sum(int((count_lmers(rows, self.index.span) == 0).sum()) for rows in blocks)


@dataclass(frozen=True)
class WalshMap(FeatureMap):
    """This gives gapped k-mers in the Walsh basis."""

    inner: GappedMap

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        if not isinstance(inner, GappedMap):
            return inner
        if request.objective.l1_ratio:  # Only the L2 norm is the same in both bases.
            raise UsageError("Gapped k-mers do not take --l1-ratio. Leave it out.")
        return cls(inner)

    @property
    def dimension(self) -> int:
        return self.inner.basis.dimension

    @property
    def model_map(self) -> FeatureMap:
        return self.inner

    def view(self, opening: Opening) -> View:
        view = self.inner.view_with(opening, WalshOperator(self.inner.basis))
        # A plan allows only for a model as large as the weights. This one may meet an older one.
        classes = len(opening.store.classes)
        outputs = classes if classes > 2 or opening.store.multilabel else 1
        return replace(view, held_bytes=view.held_bytes + 17 * outputs * self.inner.dimension)

    def coef(self, weights: Array) -> Array:
        coef = np.empty((len(weights), self.inner.dimension))
        for w, out in zip(weights, coef, strict=True):
            self.inner.basis.to_features(w, out)
        return coef

    def weights(self, model: Trained, alignment: Alignment) -> Array:
        slopes = np.array([self.inner.basis.from_features(coef) for coef in rows_of(model.coef)])
        return np.column_stack([slopes, model.intercept])
