"""This module scores held-out rows with sparse models that may be larger than memory.

A model is cut into *strips* of consecutive labels, each ordered by feature and kept in a spool. A
tile of rows is multiplied by one strip after another. Tiles are large, since each reads all strips.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from streamsvm.engine.operations import Needs
from streamsvm.engine.source import block_bytes, block_starts
from streamsvm.engine.view import View
from streamsvm.features.coefficients import product
from streamsvm.features.feature_map import Alignment
from streamsvm.files.spool import Spool, release
from streamsvm.models.model import Model
from streamsvm.models.store_scores import SCORES_AT_ONCE, Scored, row_attributes
from streamsvm.problem.targets import Holdout
from streamsvm.system.arrays import Array

_TILE_SCORES = 2**22
_STRIP_WEIGHTS, _STRIP_LABELS = 2**19, 256
_BYTES_PER_WEIGHT = 5 * 12  # with the copies that reorder a strip
_BYTES_PER_PRODUCT = 20  # first sparse, and then dense
_BLOCK_COPIES = 5  # as a matrix of doubles, and in a tile


def sparse_needs(view: View, model: Model, beside: int) -> Needs:
    """Return the needs of `sparse_scores`, with `beside` bytes for the consumer."""
    products = _TILE_SCORES * min(_STRIP_LABELS, model.outputs) // model.outputs
    strip = _BYTES_PER_WEIGHT * (_STRIP_WEIGHTS + max(view.dimension, model.features))
    fixed = 8 * _TILE_SCORES + _BYTES_PER_PRODUCT * products + strip + beside
    return view.with_own(Needs(fixed, _BLOCK_COPIES * max(block_bytes(view.source))))


def sparse_scores(
    view: View, alignment: Alignment, models: Iterable[Model], share: Holdout | None, scratch: Path
) -> Iterator[Scored]:
    """Score each row with the model of its fold, or only the rows of a share. Yield any order."""
    spool = Spool(scratch)
    by_fold = [_Strips(model, alignment, spool) for model in models]
    for index, first in enumerate(block_starts(view.source)[:-1]):
        rows: Any = view.source.block_rows(index)
        X, attributes = rows.matrix(view.dimension), row_attributes(view, index)
        folds, places = view.block_folds(index), np.arange(X.shape[0])
        places = places[share.holds(first + places)] if share else places
        for fold, strips in enumerate(by_fold):
            own = places if folds is None else places[folds[places] == fold]
            for tile in _parts(own, _TILE_SCORES // strips.labels):
                scores, most = strips.scores(X[tile]), SCORES_AT_ONCE // strips.labels
                for part, picks in zip(_parts(scores, most), _parts(tile, most), strict=True):
                    yield Scored(part.copy(), *attributes(picks))
                del scores, part


class _Strips:
    def __init__(self, model: Model, alignment: Alignment, spool: Spool) -> None:
        self.labels, self._intercept = model.outputs, model.intercept
        self._strips, coef, start = [], model.coef, 0
        while start < self.labels:
            fitting = np.searchsorted(
                coef.indptr, int(coef.indptr[start]) + _STRIP_WEIGHTS, "right"
            )
            span = slice(start, min(max(int(fitting) - 1, start + 1), start + _STRIP_LABELS))
            matrix = alignment.matrix(replace(model, coef=coef[span]))
            arrays = [spool.put(it) for it in (matrix.data, matrix.indices, matrix.indptr)]
            self._strips.append((span, arrays, matrix.shape))
            release(coef.data)
            release(coef.indices)
            start = span.stop

    def scores(self, X: Any) -> Array:
        scores = np.empty((X.shape[0], self.labels))
        for span, arrays, shape in self._strips:
            matrix = scipy.sparse.csr_array(tuple(map(np.asarray, arrays)), shape)
            np.add(product(X, matrix), self._intercept[span], out=scores[:, span])
        return scores


def _parts(rows: Array, most: int) -> Sequence[Array]:
    return [rows[start : start + max(most, 1)] for start in range(0, len(rows), max(most, 1))]
