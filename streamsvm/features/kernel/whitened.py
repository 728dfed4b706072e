"""The features of a reduced expansion (Chapelle, section 2.6.2).

For f = Σ βⱼ·k(cⱼ, ·), the penalty is ½βᵀKβ, where K is the centres' kernel matrix. With T = K^−½
and β = T·w it is ½‖w‖², and f(x) = w·T·k(x). So this is a linear problem on the features T·k(x).

T is symmetric, and so unique: weights mean the same on any machine. A tiny ridge is added
to K, which repeated centres make singular.

Applying T costs far more than k(x) does, so a pass applies it to its weights and its sums instead.
Only rows that are kept, swept or squared get it themselves.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.operator import StoredOperator
from streamsvm.features.kernel.centers import Centers
from streamsvm.system.arrays import Array, Vector

MATRICES_TO_WHITEN = 4  # as large as K, while T is computed
TILE_ROWS = 96
_RIDGE = 2.0**-44  # times the largest eigenvalue, and so some hundred times their rounding


class KernelValues(DenseRows):
    """Rows that are still k(x)."""


class Whitening(NamedTuple):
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

    def undone(self, centers: Centers, coef: Array) -> Array:
        """The w of each β."""
        weights: Array = (centers.products(centers.rows, coef).T + self.ridge * coef) @ self.matrix
        return weights


@dataclass(frozen=True, eq=False)
class WhitenedOperator:
    """Prepared weights and sums have a row for features, and one for kernel values."""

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
        for some in _tiles(picks):
            tile[some % TILE_ROWS] = rows.values[some]
            features[some] = (tile @ self.matrix)[some % TILE_ROWS]
        return DenseRows(features)

    def prepare(self, w: Vector) -> Array:
        return np.stack([w, self._applied(w)])

    def dot(self, rows: DenseRows, prepared: Array) -> Vector:
        w = prepared[int(isinstance(rows, KernelValues))]
        products: Vector = rows.values @ w[:-1] + w[-1]
        return products

    def new_sum(self) -> Array:
        return np.zeros((2, self.dimension + 1))

    def add_rows(self, rows: DenseRows, scales: Vector, total: Array) -> None:
        own = total[int(isinstance(rows, KernelValues))]
        self._plain.add_rows(DenseRows(rows.values), scales, own)

    def add_squares(self, rows: DenseRows, scales: Vector, total: Array) -> None:
        self._plain.add_squares(*self._that_count(rows, scales), total[0])

    def add_gram(self, rows: DenseRows, scales: Vector, total: Array) -> None:
        self._plain.add_gram(*self._that_count(rows, scales), total)

    def finish(self, total: Array) -> Vector:
        finished: Vector = total[0] + self._applied(total[1])
        return finished

    finish_squares = finish

    def _applied(self, vector: Vector) -> Vector:
        return np.append(self.matrix @ vector[:-1], vector[-1])

    def _that_count(self, rows: DenseRows, scales: Vector) -> tuple[DenseRows, Vector]:
        if isinstance(rows, KernelValues) and not scales.all():
            rows, scales = KernelValues(rows.values[scales != 0]), scales[scales != 0]
        return self.explicit(rows), scales


def _tiles(picks: Array) -> list[Array]:
    """Groups in which no two rows have the same remainder, which is their place in a tile.

    BLAS rounds a row by its place and its matrix's shape, and a resumed run picks other rows.
    """
    picks = picks[np.argsort(picks % TILE_ROWS, kind="stable")]
    turns = np.arange(len(picks)) - np.searchsorted(picks % TILE_ROWS, picks % TILE_ROWS)
    return np.split(picks[np.argsort(turns)], np.cumsum(np.bincount(turns))[:-1])
