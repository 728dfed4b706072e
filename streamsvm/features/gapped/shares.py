"""This module divides each L-mer's weight among its L positions, without visiting its patterns.

Position p gets 1/K of the coefficients of the patterns that contain it. Take a Walsh index of order
j. If its digit p is not 0, all patterns that contain the index contain p. Otherwise the share
(L − K) / (L − j) of them do not. Averaging a table over the four bases at p keeps just the indices
whose digit p is 0. So let m(p) be that average of the table whose coordinates are divided by L − j.
Then the L-mer's weight is W = Σ m(p), and position p gets (W − (L − K)·m(p)) / K.

That takes 3L + 1 look-ups in one table, where the patterns would take 2·C(L, K).
"""

import numpy as np

from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit
from streamsvm.features.coefficients import rows_of
from streamsvm.features.feature_map import Trained
from streamsvm.features.gapped.products import WalshOperator
from streamsvm.features.gapped.walsh import WalshBasis
from streamsvm.features.shares import Bases
from streamsvm.system.arrays import Array, Vector


class GappedSharer:
    """This is the `Sharer` of gapped k-mers."""

    def __init__(self, basis: WalshBasis, model: Trained) -> None:
        self._index, self._operator = basis.index, WalshOperator(basis)
        span, indices = basis.index.span, basis.coordinates.indices
        zeros = sum((indices >> 2 * digit & 3 == 0).view(np.uint8) for digit in range(span))
        divisors = zeros if span > basis.index.kept else 1
        coordinates = (basis.from_features(coef) / divisors for coef in rows_of(model.coef))
        self._tables = list(map(basis.table_of, coordinates))

    def scales(self, sequences: SparseRows) -> Array:
        return self._operator.measure(sequences)

    def add_shares(self, bases: Bases, scales: Array, output: int, out: Vector) -> None:
        span, kept = self._index.span, self._index.kept
        _add_shares(bases, scales, self._tables[output], kept, np.empty(span), out)


@jit
def _add_shares(
    bases: Bases, scales: Vector, table: Vector, kept: int, means: Vector, out: Vector
) -> None:
    span, code = len(means), 0
    mask = (1 << 2 * span) - 1
    for last in range(len(out)):
        code = (code << 2 | int(np.int64(bases.codes[last])) & 3) & mask
        if bases.runs[last] < span:
            continue
        own, weight = table[code], 0.0
        for back in range(span):
            total = own
            for change in range(1, 4):
                total += table[code ^ change << 2 * back]
            means[back] = total / 4
            weight += means[back]
        weight = own if span == kept else weight  # Without gaps, the table was not divided.
        scale = scales[bases.rows[last]] / kept
        for back in range(span):
            out[last - back] += scale * (weight - (span - kept) * means[back])
