"""This feature map gives each row's kernel values with the centres."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import scipy

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.layout import Layout
from streamsvm.blocks.operator import Operator, StoredOperator
from streamsvm.compiled import jit, mix
from streamsvm.engine.source import BlockSource, CutSource, Piece, block_starts
from streamsvm.engine.view import Opening, View, ViewSpec, open_view
from streamsvm.features.coefficients import Coefficients, dense
from streamsvm.features.feature_map import (
    Alignment,
    BatchScorer,
    FeatureMap,
    Request,
    Saved,
    Trained,
)
from streamsvm.features.kernel import centers as forms
from streamsvm.features.kernel.centers import Centers, Matrix, in_best_form, renumbered
from streamsvm.features.kernel.whitened import (
    MATRICES_TO_WHITEN,
    TILE_ROWS,
    KernelValues,
    WhitenedOperator,
)
from streamsvm.features.scaled import Scaled, Standardized
from streamsvm.features.statistics import is_stored, statistics_of
from streamsvm.options import Objective
from streamsvm.readers.batch import Batch
from streamsvm.reporting.errors import BudgetError, InputError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array, Vector

logger = logging.getLogger(__name__)

USE_CENTERS = "--centers 1000, for a reduced expansion"

_BLOCK_CELLS = 2**20
_FEW_CELLS = 2**22  # Centres of so few cells are saved as a plain matrix, however sparse.
_LARGEST_VALUE = 1e100  # of a kernel, so that sums of its squares stay finite
_LARGEST_REACH = 1e9  # A value of rbf then keeps six digits.


@dataclass(frozen=True, eq=False)
class KernelMap(FeatureMap):
    """The centres apply any scaling themselves, so `inner` is always the unscaled columns."""

    ARRAYS = "centers", "centers_indices", "centers_indptr", "divisors", "kernel_means"

    inner: FeatureMap
    kernel: Centers
    passes: float = 0.0  # that fitting took
    store_columns: Array | None = None  # for each column of a store that differs: ours, or −1

    @classmethod
    def fit(cls, inner: FeatureMap, request: Request) -> FeatureMap:
        store, given = request.store, request.objective
        if given.kernel == "linear":
            return inner
        if not store.features:
            raise InputError(
                f"{request.name} has no features for a kernel to compare. Check the file."
            )
        divisors = inner.divisors if isinstance(inner, Scaled) else None
        means, columns = inner.means if isinstance(inner, Standardized) else None, inner.model_map
        cells = _cells_of(columns, request, divisors, means)
        objective = _with_gamma(given, columns.dimension, cells.variance)
        function, previous = objective.kernel_function, request.previous
        assert function
        if previous and isinstance(earlier := previous.model_map, cls):
            if earlier.kernel.function == function:
                return earlier
            rows = earlier.kernel.rows
        else:
            rows = _read_centers(request, columns, cells.nonzeros)
        import_module("scipy.linalg")  # A limit on threads holds only for a BLAS that is loaded.
        _require_finite(objective, cells.largest)
        with np.errstate(all="ignore"):
            centers = Centers(function, rows, divisors, means)
            _require_precise(centers)
        return cls(columns, centers, inner.fitting_passes + 1.0 + cells.passes)

    @classmethod
    def restore(cls, inner: FeatureMap, saved: Saved) -> FeatureMap:
        function, arrays = saved.objective.kernel_function, saved.arrays
        if not (function or "centers" in arrays):
            return inner
        rows, shape = arrays["centers"], (saved.dimension, inner.dimension)
        if not (function and rows.dtype == np.float64 and np.isfinite(rows).all()):
            raise ValueError("the centres are not those of a kernel")
        if rows.ndim == 1:
            parts = rows, arrays["centers_indices"], arrays["centers_indptr"]
            (rows := scipy.sparse.csr_array(parts, shape)).check_format()
        if rows.shape != shape or 0 in shape:
            raise ValueError("the centres have the wrong shape")
        divisors = None if saved.objective.scale == "none" else arrays["divisors"]
        if divisors is not None and not (
            divisors.shape == shape[1:] and divisors.min() > 0 and divisors.max() < np.inf
        ):
            raise ValueError("the divisors do not suit the centres")
        means = arrays["kernel_means"] if saved.objective.scale == "standard" else None
        if means is not None and not (means.shape == shape[1:] and np.isfinite(means).all()):
            raise ValueError("the means do not suit the centres")
        return cls(inner, Centers(function, in_best_form(rows), divisors, means))

    def arrays(self) -> dict[str, Array]:
        rows, arrays = self.centers, dict(self.inner.arrays())
        if scipy.sparse.issparse(rows):
            arrays |= {"centers_indices": rows.indices, "centers_indptr": rows.indptr}
            rows = rows.data
        if self.kernel.divisors is not None:
            arrays["divisors"] = self.kernel.divisors
        if self.kernel.means is not None:
            arrays["kernel_means"] = self.kernel.means
        return arrays | {"centers": rows}

    def settled(self, objective: Objective) -> Objective:
        return replace(objective, gamma=self.kernel.function.gamma)

    @property
    def centers(self) -> Matrix:
        """These are rows of the training data, unscaled. Many sparse ones are a scipy CSR array."""
        rows = self.kernel.rows
        is_small = rows.shape[0] * rows.shape[1] <= _FEW_CELLS
        return rows.toarray() if scipy.sparse.issparse(rows) and is_small else rows

    @property
    def fitting_passes(self) -> float:
        return self.passes

    @property
    def dimension(self) -> int:
        return self.kernel.count

    @property
    def nbytes(self) -> int:
        return self.kernel.nbytes

    @property
    def has_columns(self) -> bool:
        return False

    @property
    def flags(self) -> str:
        return "--kernel " + ("rbf" if self.kernel.function.degree is None else "poly")

    @property
    def why_not_exportable(self) -> str:
        return "it has a kernel"

    def feature_names(self, indices: Iterable[int]) -> list[str]:
        return [f"centre {index + 1}" for index in indices]

    def result_keys(self, objective: Objective) -> dict[str, Any]:
        which = "exact" if objective.is_exact_kernel else "reduced"
        return {"centers": self.dimension, "gap_of": f"the {which} problem"}

    def view(self, opening: Opening, whitening: Array | None = None) -> View:
        """With a `whitening` matrix, the features are the kernel values times that matrix."""
        raw = self.raw_view(opening)
        source = _KernelSource(raw, self, whitening)
        operator: Operator[Any] = (
            StoredOperator(self.dimension) if whitening is None else WhitenedOperator(whitening)
        )
        return View(
            opening,
            source,
            operator,
            held_bytes=source.held_bytes + raw.loading_bytes,
            prepared_bytes=32 * (self.dimension + 1),
            thread_bytes=source.thread_bytes + raw.loading_bytes,
            cut=source.cut,
        )

    def raw_view(self, opening: Opening) -> View:
        """Return the rows that the kernel is computed from, always as they were written."""
        return self.inner.view(opening._replace(keeps_float32=False))

    def align(self, store: Store, name: str) -> Alignment:
        raw, own = self.inner.align(store, name), np.arange(self.inner.dimension)
        columns = np.full(raw.feature_map.dimension, -1)
        columns[raw.in_view] = own[raw.in_model]
        moved = None if np.array_equal(columns, own) else columns
        aligned = replace(self, inner=raw.feature_map, store_columns=moved)
        return Alignment(aligned, match=raw.match, count_unseen=raw.count_unseen)

    def batch_scorer(self, model: Trained, shift: int) -> BatchScorer:
        coef = dense(model.coef)

        def score(batch: Batch) -> tuple[Array, int]:
            rows, unseen = self.inner.in_own_columns(batch, shift)
            matrix = rows.matrix(self.inner.dimension + 1)[:, :-1]
            return self._products(matrix, coef) + model.intercept, unseen

        return score

    def scoring_bytes(self, outputs: int, reader_bytes: int) -> tuple[int, int]:
        own = self.nbytes + 8 * outputs * self.dimension
        return own, 2 * reader_bytes + self.kernel.working_bytes

    def products(self, X: Any, coef: Coefficients) -> Array | None:
        matrix = self.inner.as_matrix(X)
        return None if matrix is None else self._products(matrix, dense(coef))

    def sqnorm(self, coef: Coefficients) -> float:
        coef = dense(coef)
        return float((self.kernel.products(self.kernel.rows, coef).T * coef).sum())

    def _products(self, matrix: Matrix, coef: Array) -> Array:
        with np.errstate(all="ignore"):
            products = self.kernel.products(matrix, coef)
            sums: Vector = np.ravel(matrix.sum(axis=1, dtype=np.float64))
        products[~np.isfinite(sums)] = np.nan  # A kernel can turn such a row into a plain 0.
        return products


class _KernelSource:
    """This source computes the kernel values of a piece of a block as it is loaded."""

    largest_column_share = 0.0  # Whitening spreads a row over all columns.

    def __init__(self, raw: View, kernel_map: KernelMap, whitening: Array | None) -> None:
        source, centers, count = raw.source, kernel_map.kernel, kernel_map.dimension
        self._parts = centers, kernel_map.store_columns, whitening
        self._features = raw.dimension
        self.cut = cut = CutSource(source, max(_BLOCK_CELLS // count, 1))
        self.layout, self.weighted = Layout(count, None, "float64"), source.weighted
        self.blocks = [Piece(*it[:-1], entries=it.rows * count) for it in cut.blocks]
        self.block_labels, self.block_weights = cut.block_labels, cut.block_weights
        self.mean_sqnorm = float(centers.diagonal.mean())
        beside = sum(it.nbytes for it in self._parts if it is not None)
        self.held_bytes = cut.held_bytes + beside
        # Beside a block's values: those that count in a sum of squares, and their features.
        copies = 0 if whitening is None else 2
        values = 8 * (max(it.entries for it in self.blocks) + TILE_ROWS * count)
        self.thread_bytes = cut.thread_bytes + centers.working_bytes + copies * values

    def block_rows(self, index: int) -> Any:
        centers, columns, whitening = self._parts
        stored: Any = self.cut.block_rows(index)
        X = stored.matrix(self._features)
        values = centers.values(X if columns is None else renumbered(X, columns, centers.features))
        return DenseRows(values) if whitening is None else KernelValues(values)


def advising(refusal: BudgetError, objective: Objective) -> BudgetError:
    """Return the refusal with the way in which a kernel run can do with less memory."""
    advice = f"Or pass {USE_CENTERS}." if objective.is_exact_kernel else "Or lower --centers."
    return BudgetError(f"{refusal} {advice}", refusal.needed)


class _Cells(NamedTuple):
    """This describes the cells of the training data, as the kernel sees them."""

    nonzeros: float  # before any centring
    largest: Vector  # No magnitude in a column is above this.
    variance: float | None  # of all cells, if γ needs it
    passes: float


def _cells_of(
    columns: FeatureMap, request: Request, divisors: Vector | None, means: Vector | None
) -> _Cells:
    store, needs_variance = request.store, request.objective.gamma == "scale"
    divisors = np.ones(columns.dimension) if divisors is None else divisors
    if is_stored(columns) and means is None:
        variance = _variance(store, divisors) if needs_variance else None
        largest = store.column("max_abs") / divisors
        return _Cells(float(store.column("nonzeros").sum()), largest, variance, needs_variance)
    found = statistics_of(columns, request)
    centred = (found.means - (0 if means is None else means)) / divisors
    variances = found.variances / divisors**2
    reach = (found.largest + (0 if means is None else np.abs(means))) / divisors
    largest = np.minimum(reach, np.abs(centred) + np.sqrt(store.rows * variances))
    variance = float(variances.mean() + centred.var()) if needs_variance else None
    return _Cells(float(found.nonzeros.sum()), largest, variance, found.passes)


def _read_centers(request: Request, columns: FeatureMap, all_nonzeros: float) -> Matrix:
    """Read all rows, or a seeded sample of `centers` rows, in one pass."""
    store, objective = request.store, request.objective
    count = min(objective.centers or store.rows, store.rows)
    if objective.centers:
        logger.info("The gap is that of the reduced problem, on %s centres.", f"{count:,}")
    nonzeros, copies = all_nonzeros * count / store.rows, 2 + (objective.scale == "standard")
    needed = copies * forms.bytes_for(count, columns.dimension, nonzeros)
    needed += 0 if objective.is_exact_kernel else MATRICES_TO_WHITEN * 8 * count**2
    try:
        job = f"hold {count:,} centres of {request.name}"
        blocks = 6 if is_stored(columns) else 9
        request.resources.share(needed, blocks * store.largest_block_bytes, job)
    except BudgetError as refusal:
        raise advising(refusal, objective) from None
    numbers = np.empty(count, np.int64)
    _draw(store.rows, objective.centers_seed or 0, numbers)
    parts = _rows_of(request, columns, numbers)
    if forms.is_dense(count, columns.dimension, nonzeros):
        dense = [it.toarray() if scipy.sparse.issparse(it) else it for it in parts]
        return np.vstack(dense, dtype=float)
    return scipy.sparse.vstack(list(map(scipy.sparse.csr_array, parts)), "csr", float)


def _with_gamma(objective: Objective, features: int, variance: float | None) -> Objective:
    """Turn a rule for γ into a number, as scikit-learn does.

    `auto` is 1/d for d features. `scale` also divides by the variance of all cells, in a pass.
    """
    if not isinstance(objective.gamma, str):
        return objective
    variance = 1.0 if variance is None else variance or 1 / features
    # The last digits vary from machine to machine, and a checkpoint must suit them all.
    return replace(objective, gamma=min(float(f"{1 / (features * variance):.10g}"), 1e300))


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


def _rows_of(request: Request, columns: FeatureMap, numbers: Array) -> Iterator[Matrix]:
    starts = block_starts(request.store)
    with open_view(request.store, ViewSpec(columns), request.resources.scratch) as view:
        for index, picks in enumerate(np.split(numbers, np.searchsorted(numbers, starts[1:-1]))):
            if len(picks):
                yield _matrix(view.source, index, view.dimension)[picks - starts[index]]


@jit
def _draw(rows: int, seed: int, numbers: Array) -> None:
    """Draw one row from each of so many equal stretches of the store."""
    stream = mix(seed, 3)  # The shuffle, a held-out share and the folds have those before it.
    for k in range(len(numbers)):
        start, stop = rows * k // len(numbers), rows * (k + 1) // len(numbers)
        numbers[k] = start + np.int64(mix(stream, k) % np.uint64(stop - start))
