"""A kernel model is trained on one of these two maps, and then keeps the `KernelMap` inside it."""

import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy
import xxhash

from streamsvm.blocks.operator import StoredOperator
from streamsvm.engine.source import CutSource
from streamsvm.engine.view import Opening, View
from streamsvm.features.coefficients import dense
from streamsvm.features.feature_map import Alignment, FeatureMap, Request, Trained
from streamsvm.features.kernel.centers import Matrix
from streamsvm.features.kernel.values import KernelMap
from streamsvm.features.kernel.whitened import Whitening
from streamsvm.reporting.errors import InputError
from streamsvm.system.allocator import release_freed_memory
from streamsvm.system.arrays import Array
from streamsvm.system.threads import blas_threads

logger = logging.getLogger(__name__)

_PIECE_ROWS = 512  # so that even one block is work for all threads
_ROWS_AT_ONCE = 2**10


@dataclass(frozen=True, eq=False)
class _Expansion(FeatureMap):
    inner: KernelMap

    @property
    def model_map(self) -> KernelMap:
        return self.inner

    def require_start(self, other: FeatureMap) -> None:
        super().require_start(other)
        if -1 in self._places(other):
            raise InputError(
                "The model of --warm-start has centres that this run lacks. "
                "Name one of the same rows, --centers and --seed."
            )

    def weights(self, model: Trained, alignment: Alignment) -> Array:
        coef = dense(model.coef)
        if _centers_of(model.feature_map) is not self.inner.kernel.rows:
            coef = np.zeros((len(coef), self.dimension))
            np.add.at(coef.T, self._places(model.feature_map), dense(model.coef).T)
        return np.column_stack([self._weights_of(coef), model.intercept])

    def _weights_of(self, coef: Array) -> Array:
        return coef

    def _places(self, other: FeatureMap) -> list[int]:
        """Return the place among our centres of each centre of another map, or −1."""
        own = {digest: place for place, digest in enumerate(_digests(self.inner.kernel.rows))}
        return [own.get(digest, -1) for digest in _digests(_centers_of(other))]


@dataclass(frozen=True, eq=False)
class ExactExpansion(_Expansion):
    """Every row is a centre, and the weights are the coefficients.

    The penalty is then not ½‖w‖², so this map needs a `KernelProblem` and its own solvers. They
    compute the kernel themselves, and so its view has the raw rows.
    """

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        if isinstance(inner, KernelMap) and request.objective.is_exact_kernel:
            return cls(inner)
        return inner

    def view(self, opening: Opening) -> View:
        raw, centers = self.inner.raw_view(opening), self.inner.kernel
        cut = CutSource(raw.source, _PIECE_ROWS)
        return View(
            opening,
            cut,
            StoredOperator(centers.count),
            # A product copies the centres that it uses.
            held_bytes=cut.held_bytes + 2 * centers.nbytes + raw.loading_bytes,
            thread_bytes=centers.working_bytes + raw.loading_bytes + cut.thread_bytes,
            cut=cut,
        )

    def finish(self, coef: Array, allowed_error: float) -> tuple[FeatureMap, Array]:
        """Keep only the centres that have a coefficient, though one at least."""
        kept = np.flatnonzero(coef.any(axis=0)) if coef.any() else np.arange(1)
        return replace(self.inner, kernel=self.inner.kernel.take(kept)), coef[:, kept]


@dataclass(frozen=True, eq=False)
class ReducedExpansion(_Expansion):
    """The centres are a sample. Whitening their kernel values makes the problem a linear one."""

    threads: int

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        if not isinstance(inner, KernelMap) or request.objective.is_exact_kernel:
            return inner
        if request.previous and request.previous.model_map is inner:
            return request.previous  # It may have its whitening already.
        return cls(inner, request.resources.threads)

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes + 8 * self.dimension**2

    @functools.cached_property
    def _whitening(self) -> Whitening:
        with blas_threads(self.threads):
            whitening = Whitening.of(self.inner.kernel)
        release_freed_memory()
        return whitening

    def view(self, opening: Opening) -> View:
        return self.inner.view(opening, self._whitening.matrix)

    def coef(self, weights: Array) -> Array:
        with blas_threads(1):
            coef: Array = weights @ self._whitening.matrix
        return coef

    def finish(self, coef: Array, allowed_error: float) -> tuple[FeatureMap, Array]:
        if (term := 0.5 * self._whitening.ridge * np.sum(coef**2)) > allowed_error:
            logger.warning(
                "The centres' kernel matrix is nearly singular, so the ridge of the reduced "
                "problem is %.3g of its objective. Lower -C or --degree, or raise --gamma.",
                term,
            )
        return self.inner, coef

    def _weights_of(self, coef: Array) -> Array:
        with blas_threads(1):
            return self._whitening.weights_for(self.inner.kernel, coef)


def _centers_of(feature_map: FeatureMap) -> Matrix:
    assert isinstance(feature_map, KernelMap)
    return feature_map.kernel.rows


def _digests(rows: Matrix) -> Iterator[int]:
    """Yield a hash of each row's non-zeros, which is the same in a dense and a sparse matrix."""
    for start in range(0, rows.shape[0], _ROWS_AT_ONCE):
        some = scipy.sparse.csr_array(rows[start : start + _ROWS_AT_ONCE])
        for entries in np.split(np.column_stack([some.indices, some.data]), some.indptr[1:-1]):
            yield xxhash.xxh3_128_intdigest(entries.tobytes())
