"""Whitening turns a reduced kernel expansion into a linear problem (Chapelle, section 2.6.2).

For f = Σ βⱼ·k(cⱼ, ·), the penalty is ½βᵀKβ, where K is the centres' kernel matrix. With T = K^−½
and β = T·w, the penalty is ½‖w‖², and f(x) = w·T·k(x). So the problem is linear in the features
T·k(x).

T is the symmetric root, which is unique, so weights mean the same on any machine. A tiny ridge is
added to K, because repeated centres make it singular.

Applying T to a row costs far more than computing k(x), so a pass applies T to its weights and its
sums instead. T is applied to rows themselves only if they are kept, swept or squared.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.operator import StoredOperator
from streamsvm.features.kernel.centers import Centers
from streamsvm.system.arrays import Array, Vector

MATRICES_TO_WHITEN = 4  # Computing T holds this many matrices of the size of K.
TILE_ROWS = 96  # T is applied to this many rows at a time.
_RIDGE = 2.0**-44  # times the largest eigenvalue: a few hundred times the eigenvalues' rounding


class KernelValues(DenseRows):
    """These rows are still k(x), to which T has not been applied."""


class Whitening(NamedTuple):
    """This holds T, and the ridge that was added to K."""

    matrix: Array
    ridge: float

    @classmethod
    def of(cls, centers: Centers) -> "Whitening":
        gram = centers.values(centers.rows).T
        values, vectors = scipy.linalg.eigh(
            gram, overwrite_a=True, check_finite=False, driver="evd"
        )
        ridge = _RIDGE * float(values[-1]) or 1.0
        vectors *= (values.clip(0) + ridge) ** -0.25
        return cls(vectors @ vectors.T, ridge)

    def weights_for(self, centers: Centers, coef: Array) -> Array:
        """Return the weights w for each row of coefficients β, by w = T·(K + ridge)·β."""
        weights: Array = (centers.products(centers.rows, coef).T + self.ridge * coef) @ self.matrix
        return weights


@dataclass(frozen=True, eq=False)
class WhitenedOperator:
    """This is the `Operator` of the features T·k(x). It takes them, or plain `KernelValues`.

    So prepared weights and accumulators have two rows: one for whitened features, and one for
    kernel values.
    """

    matrix: Array

    sweep_cost = 1

    @property
    def dimension(self) -> int:
        return len(self.matrix)

    @property
    def _plain(self) -> StoredOperator:
        return StoredOperator(self.dimension)

    def explicit(self, rows: DenseRows, picks: Array | None = None) -> DenseRows:
        if not isinstance(rows, KernelValues):
            return rows
        picks = np.arange(rows.size()) if picks is None else picks
        features, tile = np.empty_like(rows.values), np.zeros((TILE_ROWS, self.dimension))
        for tile_picks in _tiles(picks):
            tile[tile_picks % TILE_ROWS] = rows.values[tile_picks]
            features[tile_picks] = (tile @ self.matrix)[tile_picks % TILE_ROWS]
        return DenseRows(features)

    def prepare(self, w: Vector) -> Array:
        return np.stack([w, self._whitened(w)])

    def dot(self, rows: DenseRows, prepared: Array) -> Vector:
        w = prepared[int(isinstance(rows, KernelValues))]
        products: Vector = rows.values @ w[:-1] + w[-1]
        return products

    def new_sum(self) -> Array:
        return np.zeros((2, self.dimension + 1))

    def add_rows(self, rows: DenseRows, scales: Vector, total: Array) -> None:
        accumulator = total[int(isinstance(rows, KernelValues))]
        self._plain.add_rows(DenseRows(rows.values), scales, accumulator)

    def add_squares(self, rows: DenseRows, scales: Vector, total: Array) -> None:
        self._plain.add_squares(*self._nonzero_explicit(rows, scales), total[0])

    def add_gram(self, rows: DenseRows, scales: Vector, total: Array) -> None:
        self._plain.add_gram(*self._nonzero_explicit(rows, scales), total)

    def finish(self, total: Array) -> Vector:
        finished: Vector = total[0] + self._whitened(total[1])
        return finished

    finish_squares = finish

    def _whitened(self, vector: Vector) -> Vector:
        """Apply T to all entries of a vector but the last, which is the intercept's."""
        return np.append(self.matrix @ vector[:-1], vector[-1])

    def _nonzero_explicit(self, rows: DenseRows, scales: Vector) -> tuple[DenseRows, Vector]:
        """Return whitened rows and their scales. A row whose scale is 0 is not worth whitening."""
        if isinstance(rows, KernelValues) and not scales.all():
            rows, scales = KernelValues(rows.values[scales != 0]), scales[scales != 0]
        return self.explicit(rows), scales


def _tiles(picks: Array) -> list[Array]:
    """Split the picks into tiles, in which row i always has the place i % TILE_ROWS.

    How BLAS rounds a row depends on the row's place and the matrix's shape. A resumed run picks
    other rows, and must still get the same bits for each.
    """
    picks = picks[np.argsort(picks % TILE_ROWS, kind="stable")]
    turns = np.arange(len(picks)) - np.searchsorted(picks % TILE_ROWS, picks % TILE_ROWS)
    return np.split(picks[np.argsort(turns)], np.cumsum(np.bincount(turns))[:-1])
