"""This reads an AnnData object from Python, in memory or backed by its file, as a .h5ad is read."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from streamsvm.readers.batch import Batch
from streamsvm.readers.reader import Reader, Reading
from streamsvm.readers.saved.anndata import RAW, Contents, chosen_layer, matrix_in, saved_from
from streamsvm.readers.saved.reader import Saved, SavedMatrix, SavedReader
from streamsvm.readers.tables.cells import DictionaryColumn
from streamsvm.reporting.errors import InputError

_NAME = "the AnnData object"


class AnnDataObjectReader(SavedReader):
    """The object takes the place of a single file, whose size is that of its cells."""

    def __init__(self, data: Any, reading: Reading) -> None:
        Reader.__init__(self, _NAME, reading)
        self._data, self._sizes = data, [8 * data.n_obs * data.n_vars]
        self._place, self._share = {"file": 0, "rows": 0}, 0.0

    def _batches(self, pool: Executor) -> Iterator[Batch]:
        return (batch for batch in self._read(Path(_NAME), 0, pool) if len(batch.labels))

    @contextmanager
    def _open(self, path: Path) -> Iterator[Saved]:
        data, layers = self._data, [name for name in self._data.layers if name is not None]
        if data.isbacked and data.is_view:
            raise InputError(
                "The AnnData object is a view of a backed one, which AnnData would load whole. "
                "Pass its .to_memory() if that fits, or the .h5ad file of its .copy(filename)."
            )
        layer = chosen_layer(self._reading, self.columns, layers, data.raw is not None, _NAME)
        owner = data.raw if layer == RAW and layer not in layers else data
        X = data.layers[layer] if layer in layers else owner.X
        columns = {str(name): place for place, name in enumerate(data.obs.columns)}
        contents = Contents(
            _matrix(X),
            layer,
            list(columns),
            lambda name: _cells(data.obs.iloc[:, columns[name]]),
            owner.var_names.tolist,
            lambda: (str(data.obs_names.name), _cells(data.obs_names.to_series())),
        )
        yield saved_from(contents, self._reading, self.columns)


def _matrix(X: Any) -> SavedMatrix:
    if isinstance(X, np.ndarray):
        return SavedMatrix(_NAME, "dense", X.shape, {"data": np.asarray(X)})
    if sparse.issparse(X):
        X = X if X.format in ("csr", "csc") else X.tocsr()
        arrays = {"data": X.data[: X.nnz], "indices": X.indices[: X.nnz], "indptr": X.indptr}
        return SavedMatrix(_NAME, X.format, X.shape, arrays)
    if isinstance(stored := getattr(X, "group", X), h5py.Group | h5py.Dataset):
        return matrix_in(stored, _NAME)
    if X is None:
        raise InputError("The AnnData object has no `X`. Name the matrix with --layer.")
    raise InputError(
        f"The matrix of the AnnData object is a {type(X).__name__}. Write the object as a .h5ad "
        "file, or pass (matrix, labels)."
    )


def _cells(column: Any) -> Callable[[slice], DictionaryColumn]:
    def cells(span: slice) -> DictionaryColumn:
        codes, distinct = column.iloc[span].factorize()  # A missing cell has the code −1.
        return DictionaryColumn(codes % (len(distinct) + 1), [*distinct.tolist(), None])

    return cells
