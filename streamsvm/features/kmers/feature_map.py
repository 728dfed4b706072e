"""This feature map gives the k-mers of DNA sequences that all have one length."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.blocks.sequences import MIXED, bare, common_length
from streamsvm.engine.view import Opening, View
from streamsvm.features.coefficients import rows_of
from streamsvm.features.feature_map import (
    Alignment,
    BatchScorer,
    FeatureMap,
    InputMap,
    Request,
    Saved,
    SpreadsAt,
    Trained,
)
from streamsvm.features.kmers.folded import KmerOperator
from streamsvm.features.kmers.index import KmerIndex
from streamsvm.features.kmers.shares import KmerSharer
from streamsvm.features.kmers.source import KmerSource
from streamsvm.features.kmers.spectra import measured
from streamsvm.features.shares import Sharer
from streamsvm.options import Kmers, changed_flags, flag, format_ranges
from streamsvm.readers.batch import Batch
from streamsvm.readers.columns import Columns
from streamsvm.reporting.errors import UsageError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array

_KIND = "kmers"


@dataclass(frozen=True)
class KmerMap(InputMap):
    index: KmerIndex

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        objective, name = request.objective, request.name
        if not (length := request.store.manifest.length):
            if given := request.kmers.given:
                raise UsageError(
                    f"{flag(given[0])} is an option for DNA, but {name} has numbers. Leave it out."
                )
            return inner
        if objective.scale != "none" or objective.kernel != "linear":
            option = "--scale" if objective.kernel == "linear" else "--kernel"
            raise UsageError(f"{option} is for columns, but {name} has DNA. Leave it out.")
        kmers = request.kmers
        if length == MIXED and (given := [it for it in kmers.given if it in Kmers.POSITIONAL]):
            raise UsageError(
                f"{flag(given[0])} needs sequences of one length, but those of {name} differ. "
                "Cut them to one length, or pass --gapped 11,7 instead."
            )
        if length == MIXED or kmers.gapped:
            return inner  # `GappedMap` takes these.
        if kmers.strand:
            raise UsageError("--strand is an option of --gapped. Pass that too.")
        return cls(KmerIndex(length, kmers))

    @classmethod
    def restore(cls, inner: FeatureMap, saved: Saved) -> FeatureMap:
        document = saved.header["feature_map"]
        if document["kind"] != _KIND:
            return inner
        return cls(KmerIndex(int(document["length"]), Kmers.from_document(document)))

    def to_document(self) -> dict[str, Any]:
        return {"kind": _KIND, "length": self.index.length} | _document(self.index.settings)

    def changes(self, document: Mapping[str, Any]) -> list[str]:
        if document["kind"] != _KIND:
            return ["--gapped was given, and now is not"] * (document["kind"] == "gapped")
        earlier, now = (
            _document(it) | {"spectrum": format_ranges(it.spectrum)}
            for it in (Kmers.from_document(document), self.index.settings)
        )
        return changed_flags(earlier, now)

    @property
    def dimension(self) -> int:
        return self.index.dimension

    @property
    def columns(self) -> Columns:
        return Columns()

    @property
    def sequence_length(self) -> int:
        return self.index.length

    @property
    def why_not_exportable(self) -> str:
        return "its features are k-mers of DNA"

    def view(self, opening: Opening) -> View:
        store, operator = opening.store, KmerOperator(self.index)
        self.require_rows(store.manifest.length, str(store.path))  # Compiled loops check no bounds.
        source = KmerSource(store, self.index, opening.scratch)
        opening.cleanup.enter_context(closing(source))
        prepared_bytes = 8 * operator.prepared_size
        return View(opening, source, operator, 0, prepared_bytes, source.thread_bytes)

    def align(self, store: Store, name: str) -> Alignment:
        self.require_rows(store.manifest.length, name)
        return Alignment(self)

    def batch_scorer(self, model: Trained, shift: int) -> BatchScorer:
        operator = KmerOperator(self.index)
        outputs = zip(rows_of(model.coef), model.intercept, strict=True)
        prepared = [operator.prepare(np.append(coef, intercept)) for coef, intercept in outputs]

        def score(batch: Batch) -> tuple[Array, int]:
            self.require_rows(common_length(batch.rows), "The data")
            rows = measured(self.index, bare(batch.rows))
            return np.array([operator.dot(rows, w) for w in prepared]).T, 0

        return score

    def scoring_bytes(self, outputs: int, reader_bytes: int) -> tuple[int, int]:
        return 8 * outputs * KmerOperator(self.index).prepared_size, reader_bytes

    def feature_names(self, indices: Iterable[int]) -> list[str]:
        return self.index.names(indices)

    @property
    def expected_spreads(self) -> SpreadsAt:
        return self.index.random_spreads

    def sharer(self, model: Trained) -> Sharer:
        return KmerSharer(self.index, model)


def _document(settings: Kmers) -> dict[str, Any]:
    """Return the options of this map, with their defaults filled in."""
    given, (order, weights) = settings.to_document(), settings.orders
    own = {name: given[name] for name in Kmers.POSITIONAL}
    return own | {"wd_order": order, "wd_weights": weights}
