"""This reads AnnData's .h5ad: the matrix `X`, labels and row weights in `obs`, names in `var`."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from streamsvm.options import Column
from streamsvm.readers.columns import Columns, Table, find_column, list_columns
from streamsvm.readers.labels import spelled
from streamsvm.readers.reader import Footprint, Reading
from streamsvm.readers.saved.reader import Saved, SavedMatrix, SavedReader
from streamsvm.readers.tables.cells import DictionaryColumn
from streamsvm.readers.tables.frames import dictionary_encoded
from streamsvm.readers.tables.roles import MAX_COLUMNS, NO_LABEL, Heading, label_by_name
from streamsvm.reporting.errors import InputError, StreamSVMError
from streamsvm.system.resources import HDF5_BYTES

logger = logging.getLogger(__name__)

# HDF5 fills in what was never written, so a small file can declare a huge array. An array may
# declare the first number of bytes, plus the second for each byte that it stores.
_FREE_BYTES, _BYTES_PER_STORED = 2**26, 10**4
_MOST_ITEM_BYTES = 2**10


class AnnDataReader(SavedReader):
    @classmethod
    def footprint(cls, data: Sequence[Path]) -> Footprint:
        return super().footprint(data)._replace(library_bytes=HDF5_BYTES)

    @contextmanager
    def _open(self, path: Path) -> Iterator[Saved]:
        try:
            with h5py.File(path, "r", locking=False) as file:
                if not (isinstance(file.get("obs"), h5py.Group) and "X" in file):
                    raise InputError(
                        f"{path} is HDF5, but has no `X` and `obs` as in AnnData 0.7 and later. "
                        "If it is a store, end its name in .h5."
                    )
                yield _saved(file, str(path), self._reading, self.columns)
        except (OSError, KeyError, IndexError, RuntimeError, TypeError, ValueError) as error:
            if isinstance(error, StreamSVMError) or getattr(error, "errno", None):
                raise
            raise InputError(f"{path} is truncated or damaged ({error}). Save it again.") from error


def _saved(file: Any, source: str, reading: Reading, known: Columns) -> Saved:
    matrix, obs, options = _matrix(file["X"], source), file["obs"], reading.options
    names = [spelled(name) for name in obs.attrs.get("column-order", [])]
    earlier = known.table or Table("")

    def find(given: Column | None, before: str | None, option: str) -> str | None:
        if given is None:
            return before if before in names else None
        if given == NO_LABEL and given not in names:
            return None
        return names[find_column(given, names, option, f"`obs` of {source}")]

    label = find(options.label, earlier.label, "--label")
    weight = find(options.weight, earlier.weight, "--weight")
    if label is None and options.label is None and reading.labels:
        heading = Heading(f"`obs` of {source}", names, lambda _: False)
        (label,) = (names[place] for place in label_by_name(heading, reading, Columns(), {}))
    table = Table("", label, weight, (), reading.missing, None, options.label_separator)
    columns = Columns(None, reading.hash_bits, table)
    if "var" in file and matrix.shape[1] <= MAX_COLUMNS:
        columns = replace(columns, names=_feature_names(file["var"], matrix))
    labels = _column(obs, label, matrix.shape[0]) if label and reading.labels else None
    return Saved(matrix, labels, _column(obs, weight, matrix.shape[0]) if weight else None, columns)


def _matrix(X: Any, source: str) -> SavedMatrix:
    if isinstance(X, h5py.Dataset):
        rows, width = X.shape
        return SavedMatrix(source, "dense", (rows, width), {"data": _checked(X)})
    layout = spelled(X.attrs["encoding-type"]).removesuffix("_matrix")
    if layout not in ("csr", "csc"):
        raise InputError(f"`X` of {source} is in {layout!r} form. Save it as dense, CSR or CSC.")
    rows, width = map(int, X.attrs["shape"])
    return SavedMatrix(
        source,
        layout,
        (rows, width),
        {name: _checked(X[name]) for name in ("data", "indices", "indptr")},
    )


def _checked(array: Any) -> Any:
    """Refuse an array that declares far more than the file holds."""
    if array.dtype.itemsize > _MOST_ITEM_BYTES:
        raise ValueError(f"{array.name} declares items of {array.dtype.itemsize:,} bytes")
    if array.nbytes > _FREE_BYTES + _BYTES_PER_STORED * (held := array.id.get_storage_size()):
        raise ValueError(f"{array.name} declares {array.nbytes:,} bytes, and holds {held:,}")
    return array


def _column(frame: Any, name: str, rows: int) -> Callable[[slice], DictionaryColumn]:
    """Return a function that reads a range of rows from a column of `obs` or `var`.

    The column may be plain, categorical (in the present form or in that of AnnData 0.7), or have a
    mask of missing cells.
    """
    node, categories, mask = frame[name], None, None
    if isinstance(node, h5py.Dataset):
        categories = frame.file[node.attrs["categories"]] if "categories" in node.attrs else None
    elif "codes" in node:
        node, categories = node["codes"], node["categories"]
    else:
        node, mask = node["values"], node["mask"]
    if _checked(node).shape != (rows,):
        raise ValueError(f"{node.name} has the shape {node.shape}, not ({rows},)")
    if isinstance(categories, h5py.Group):
        categories = categories["values"]
    known = None if categories is None else [None, *_checked(categories)[:].tolist()]

    def cells(span: slice) -> DictionaryColumn:
        codes, distinct = dictionary_encoded(node[span])
        if known is not None:
            distinct = [known[max(code + 1, 0)] for code in distinct]
        if mask is not None:
            codes, distinct = np.where(mask[span], len(distinct), codes), [*distinct, None]
        return DictionaryColumn(codes, distinct)

    return cells


def _feature_names(var: Any, matrix: SavedMatrix) -> tuple[str, ...] | None:
    """Return the names of the features, or None if AnnData has merely numbered them."""
    codes, distinct = _column(var, spelled(var.attrs["_index"]), matrix.shape[1])(slice(None))
    names = [spelled(distinct[code]).strip() for code in codes.tolist()]
    if names == [str(place) for place in range(len(names))]:
        return None
    return _made_unique(names, matrix.source)


def _made_unique(names: list[str], source: str) -> tuple[str, ...]:
    """Add -1, -2 and so on to repeated names, as AnnData does."""
    seen, counts, repeated = Counter(names), Counter[str](), list[str]()
    for place, name in enumerate(names):
        if counts[name]:
            while f"{name}-{counts[name]}" in seen:
                counts[name] += 1
            names[place] = f"{name}-{counts[name]}"
            seen[names[place]] = 1
            repeated.append(name)
        counts[name] += 1
    if repeated:
        logger.info(
            "%s has %s more than once. Later ones get -1, -2 and so on, as in AnnData.",
            *(source, list_columns(dict.fromkeys(repeated))),
        )
    return tuple(names)
