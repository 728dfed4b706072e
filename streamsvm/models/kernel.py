"""A kernel model: one that is linear in a row's kernel values with its centres."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.centers import Centers, Matrix, in_best_form
from streamsvm.models.linear import LinearModel, Scoring
from streamsvm.readers.batch import Batch
from streamsvm.settings import Objective

_FEW_CELLS = 2**22  # Such centres are saved as a plain matrix, however sparse.


@dataclass(frozen=True, eq=False)
class KernelModel(LinearModel):
    """`coef` has a column for each centre."""

    expansion: Centers = field(repr=False)

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Array], meta: dict[str, Any]) -> "KernelModel":
        """Raises ValueError if they do not fit together."""
        objective = Objective.from_document(meta["settings"])
        function, is_scaled = objective.kernel_function, objective.scale != "none"
        rows, divisors = arrays["centers"], arrays["divisors"] if is_scaled else None
        shape = arrays["coef"].shape[-1], meta["data"]["features"]
        if not (function and rows.dtype == np.float64 and np.isfinite(rows).all()):
            raise ValueError
        if rows.ndim == 1:
            parts = rows, arrays["centers_indices"], arrays["centers_indptr"]
            (rows := scipy.sparse.csr_array(parts, shape)).check_format()
        if rows.shape != shape or 0 in shape:
            raise ValueError
        if divisors is not None and not (divisors.shape == shape[1:] and _are_positive(divisors)):
            raise ValueError
        expansion = Centers(function, in_best_form(rows), divisors)
        return cls(arrays["classes"], arrays["coef"], arrays["intercept"], meta, expansion)

    @property
    def centers(self) -> Matrix:
        """Rows of the training data, unscaled. Many sparse ones are a scipy CSR array."""
        rows = self.expansion.rows
        is_small = rows.shape[0] * rows.shape[1] <= _FEW_CELLS
        return rows.toarray() if scipy.sparse.issparse(rows) and is_small else rows

    @property
    def features(self) -> int:
        return self.expansion.features

    @property
    def nbytes(self) -> int:
        return self.coef.nbytes + self.expansion.nbytes

    def sqnorm(self) -> float:
        images = self.expansion.products(self.expansion.rows, self.coef)
        return float((images.T * self.coef).sum())

    def pruned(self) -> "KernelModel":
        """Without the centres that have no weight, though with one at least."""
        kept = np.flatnonzero(self.coef.any(axis=0)) if self.coef.any() else np.arange(1)
        return replace(self, coef=self.coef[:, kept], expansion=self.expansion.take(kept))

    def scoring(self, shift: int) -> Scoring:
        def score(batch: Batch) -> tuple[Array, int]:
            rows, unseen = self.in_own_columns(batch, shift)
            return self._products(rows.matrix(self.features + 1)[:, :-1]) + self.intercept, unseen

        return score

    def info(self) -> dict[str, Any]:
        return super().info() | {"centers": self.expansion.count}

    def _products(self, matrix: Matrix) -> Array:
        with np.errstate(all="ignore"):
            products = self.expansion.products(matrix, self.coef)
            sums: Vector = np.ravel(matrix.sum(axis=1, dtype=np.float64))
        products[~np.isfinite(sums)] = np.nan  # A kernel can turn such a row into a plain 0.
        return products

    def _arrays(self) -> dict[str, Any]:
        rows, arrays = self.centers, super()._arrays()
        if scipy.sparse.issparse(rows):
            arrays |= {"centers_indices": rows.indices, "centers_indptr": rows.indptr}
            rows = rows.data
        if self.expansion.divisors is not None:
            arrays["divisors"] = self.expansion.divisors
        return arrays | {"centers": rows}


def _are_positive(numbers: Vector) -> bool:
    return bool(numbers.min() > 0 and numbers.max() < np.inf)
