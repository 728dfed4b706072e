"""This module divides each k-mer's part of a score among its k bases."""

import numpy as np

from streamsvm.blocks.sequences import bare
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit
from streamsvm.features.coefficients import rows_of
from streamsvm.features.feature_map import Trained
from streamsvm.features.kmers.index import KmerIndex, kmers_below
from streamsvm.features.kmers.spectra import measured
from streamsvm.features.shares import Bases
from streamsvm.system.arrays import Array, Vector


class KmerSharer:
    """This is the `Sharer` of k-mers at positions and in spectra."""

    def __init__(self, index: KmerIndex, model: Trained) -> None:
        self._index, self._coefs = index, list(rows_of(model.coef))

    def scales(self, sequences: SparseRows) -> Array:
        """Return a column for each spectrum, and a last one of ones for the weighted degree."""
        scales = measured(self._index, bare(sequences)).scales
        return np.column_stack([scales, np.ones(len(scales))])

    def add_shares(self, bases: Bases, scales: Array, output: int, out: Vector) -> None:
        for part, values in zip(self._index.parts.tolist(), self._index.values, strict=True):
            start, stop, order, offset, stride, number = part
            weights, own = self._coefs[output][offset:], scales[:, number].copy()
            _add_shares(bases, own, start, stop, stride, values[: order + 1], weights, out)


@jit
def _add_shares(
    bases: Bases,
    scales: Vector,
    start: int,
    stop: int,
    stride: int,
    values: Vector,
    weights: Vector,
    out: Vector,
) -> None:
    """Share out one part. The base k − 1 before the last is in the k-mer and all longer ones."""
    code = 0
    for last in range(len(out)):
        code = (code << 2 | int(np.int64(bases.codes[last])) & 3) & 0xFFFFFFFF
        position, share = bases.positions[last], 0.0
        if position < stop:
            for k in range(min(len(values) - 1, bases.runs[last], position - start + 1), 0, -1):
                slot = (position - k + 1) * stride + np.int64(kmers_below(k))
                share += weights[slot + (code & (1 << 2 * k) - 1)] * values[k] / k
                out[last - k + 1] += share * scales[bases.rows[last]]
