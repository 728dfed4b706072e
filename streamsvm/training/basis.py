"""The centres of a kernel run, and the map between coefficients and a solver's weights."""

import functools
import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

import numpy as np
import scipy
import xxhash

from streamsvm.allocator import release_freed_memory
from streamsvm.arrays import Array, Vector
from streamsvm.blocks import centers as forms
from streamsvm.blocks.centers import Centers, Matrix
from streamsvm.blocks.whitened import MATRICES_TO_WHITEN, Whitening
from streamsvm.compiled import kernel, mix
from streamsvm.engine.decimal_source import as_written_rows
from streamsvm.engine.scaled_source import divisors_of
from streamsvm.engine.source import BlockSource, block_starts
from streamsvm.errors import InputError
from streamsvm.resources import Resources
from streamsvm.settings import Objective
from streamsvm.store.reading import Store
from streamsvm.threads import blas_threads

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 2**10
_LARGEST_VALUE = 1e100  # of a kernel, so that sums of its squares stay finite
_LARGEST_REACH = 1e9  # A value of rbf then keeps six digits.


class Basis:
    """All rows for an exact method, whose weights are the coefficients. Otherwise a sample."""

    def __init__(self, objective: Objective, rows: Matrix, store: Store, threads: int) -> None:
        assert objective.kernel_function
        import_module("scipy.linalg")  # A limit on threads holds only for a BLAS that is loaded.
        self._store, self._threads, self.is_exact = store, threads, objective.is_exact_kernel
        divisors = None if objective.scale == "none" else divisors_of(store)
        _require_finite(objective, store.column("max_abs") / (1 if divisors is None else divisors))
        with np.errstate(all="ignore"):
            self.centers = Centers(objective.kernel_function, rows, divisors)
            _require_precise(self.centers)

    def for_objective(self, objective: Objective) -> "Basis":
        if objective.kernel_function == self.centers.function:
            return self
        return Basis(objective, self.centers.rows, self._store, self._threads)

    @property
    def nbytes(self) -> int:
        return self.centers.nbytes + (0 if self.is_exact else 8 * self.centers.count**2)

    @functools.cached_property
    def whitening(self) -> Whitening:
        with blas_threads(self._threads):
            whitening = Whitening.of(self.centers)
        release_freed_memory()
        return whitening

    def coef(self, weights: Array) -> Array:
        with blas_threads(1):
            return weights if self.is_exact else weights @ self.whitening.matrix

    def weights(self, coef: Array, rows: Matrix) -> Array:
        """From the coefficients of some rows, for which `has_all` holds."""
        if rows is not self.centers.rows:
            coef, given = np.zeros((len(coef), self.centers.count)), coef
            np.add.at(coef.T, self._places(rows), given.T)
        with blas_threads(1):
            return coef if self.is_exact else self.whitening.undone(self.centers, coef)

    def warn_of_ridge(self, coef: Array, allowed: float) -> None:
        if not self.is_exact and (term := 0.5 * self.whitening.ridge * np.sum(coef**2)) > allowed:
            logger.warning(
                "The centres' kernel matrix is nearly singular, so the ridge of the reduced "
                "problem is %.3g of its objective. Lower -C or --degree, or raise --gamma.",
                term,
            )

    def has_all(self, rows: Matrix) -> bool:
        return -1 not in self._places(rows)

    def _places(self, rows: Matrix) -> list[int]:
        own = {digest: place for place, digest in enumerate(_digests(self.centers.rows))}
        return [own.get(digest, -1) for digest in _digests(rows)]


def read_basis(objective: Objective, store: Store, name: str, resources: Resources) -> Basis:
    """One pass, for an objective whose γ is a number."""
    count = min(objective.centers or store.rows, store.rows)
    nonzeros = float(store.column("nonzeros").sum()) * count / store.rows
    needed = 2 * forms.bytes_for(count, store.features, nonzeros)
    needed += 0 if objective.is_exact_kernel else MATRICES_TO_WHITEN * 8 * count**2
    resources.share(needed, 6 * store.largest_block_bytes, f"hold {count:,} centres of {name}")
    is_dense, numbers = forms.is_dense(count, store.features, nonzeros), np.empty(count, np.int64)
    _draw(store.rows, objective.centers_seed or 0, numbers)
    parts = [
        (it.toarray() if scipy.sparse.issparse(it) else it)
        if is_dense
        else scipy.sparse.csr_array(it)
        for it in _rows_of(store, numbers)
    ]
    rows = np.vstack(parts, dtype=float) if is_dense else scipy.sparse.vstack(parts, "csr", float)
    return Basis(objective, rows, store, resources.threads)


def with_gamma(objective: Objective, store: Store) -> Objective:
    """As in scikit-learn: `auto` is 1/d. `scale` also divides by all cells' variance, in a pass."""
    if not isinstance(objective.gamma, str):
        return objective
    variance = 1.0
    if objective.gamma == "scale":
        divisors = np.ones(store.features) if objective.scale == "none" else divisors_of(store)
        variance = _variance(store, divisors) or 1 / store.features
    # The last digits vary from machine to machine, and a checkpoint must suit them all.
    return replace(objective, gamma=min(float(f"{1 / (store.features * variance):.10g}"), 1e300))


def _variance(store: Store, divisors: Vector) -> float:
    sums, cells = np.zeros(store.features), store.rows * store.features
    for index in range(len(store.blocks)):
        sums += _matrix(store, index, store.features).sum(axis=0, dtype=np.float64)
    squares = float(store.column("sum_squares") @ divisors**-2.0) / cells
    variance = squares - (float(sums @ (1 / divisors)) / cells) ** 2
    return variance if variance > 1e-14 * squares else 0.0


def _require_finite(objective: Objective, largest: Vector) -> None:
    gamma, degree, coef0 = objective.kernel_function or (0, None, None)
    base = gamma * float(largest @ largest) + (coef0 or 0)
    if degree and base > 1 and degree * math.log(base) > math.log(_LARGEST_VALUE):
        raise InputError(
            f"The kernel's values could pass {_LARGEST_VALUE:g}. "
            "Pass --scale max-abs, or lower --gamma or --degree."
        )


def _require_precise(centers: Centers) -> None:
    if math.isnan(reach := centers.reach):
        raise InputError("The features' squares are beyond the range of float64. Rescale the data.")
    if centers.function.degree is None and reach > _LARGEST_REACH:
        raise InputError(
            f"γ·‖x‖² reaches {reach:.1e}, where rounding would spoil the kernel's distances. "
            "Pass --scale max-abs, or lower --gamma."
        )


def _matrix(source: BlockSource, index: int, features: int) -> Matrix:
    rows: Matrix = source.block_rows(index)
    return rows.matrix(features)


def _rows_of(store: Store, numbers: Array) -> Iterator[Matrix]:
    starts, (source, _) = block_starts(store), as_written_rows(store)
    for index, picks in enumerate(np.split(numbers, np.searchsorted(numbers, starts[1:-1]))):
        if len(picks):
            yield _matrix(source, index, store.features)[picks - starts[index]]


def _digests(rows: Matrix) -> Iterator[int]:
    """Of each row's non-zeros, in whichever form."""
    for start in range(0, rows.shape[0], _ROWS_AT_ONCE):
        some = scipy.sparse.csr_array(rows[start : start + _ROWS_AT_ONCE])
        for entries in np.split(np.column_stack([some.indices, some.data]), some.indptr[1:-1]):
            yield xxhash.xxh3_128_intdigest(entries.tobytes())


@kernel
def _draw(rows: int, seed: int, numbers: Array) -> None:
    """A row from each of so many equal stretches of the store."""
    stream = mix(seed, 3)  # The shuffle, a held-out share and the folds have those before it.
    for k in range(len(numbers)):
        start, stop = rows * k // len(numbers), rows * (k + 1) // len(numbers)
        numbers[k] = start + np.int64(mix(stream, k) % np.uint64(stop - start))
