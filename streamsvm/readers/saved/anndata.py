"""This reads AnnData's .h5ad: `X` or a layer, labels and row weights in `obs`, names in `var`."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from streamsvm.options import Column
from streamsvm.readers.columns import MAIN_LAYER, Columns, Table, find_column, list_columns
from streamsvm.readers.labels import spelled
from streamsvm.readers.reader import Footprint, Reading
from streamsvm.readers.saved.reader import Saved, SavedMatrix, SavedReader
from streamsvm.readers.tables.cells import DictionaryColumn
from streamsvm.readers.tables.frames import dictionary_encoded
from streamsvm.readers.tables.heading import Heading
from streamsvm.readers.tables.roles import MAX_COLUMNS, NO_LABEL, label_by_name
from streamsvm.reporting.errors import InputError, StreamSVMError, quote
from streamsvm.system.resources import HDF5_BYTES

logger = logging.getLogger(__name__)

# HDF5 fills in what was never written, so a small file can declare a huge array. An array may
# declare the first number of bytes, plus the second for each byte that it stores.
_FREE_BYTES, _BYTES_PER_STORED = 2**26, 10**4
_MOST_ITEM_BYTES = 2**10

RAW = "raw"  # --layer takes this and X too, unless a layer has the same name.


class AnnDataReader(SavedReader):
    @classmethod
    def footprint(cls, data: Sequence[Path]) -> Footprint:
        return super().footprint(data)._replace(library_bytes=HDF5_BYTES)

    @contextmanager
    def _open(self, path: Path) -> Iterator[Saved]:
        try:
            # HDF5's default driver refuses a file that a backed AnnData has open with a lock.
            with h5py.File(path, "r", driver="stdio", locking=False) as file:
                if not (isinstance(file.get("obs"), h5py.Group) and {"X", "layers"} & {*file}):
                    raise InputError(
                        f"{path} is HDF5, but has no `X` and `obs` as in AnnData 0.7 and later. "
                        "If it is a store, end its name in .h5."
                    )
                contents = _contents(file, str(path), self._reading, self.columns)
                yield saved_from(contents, self._reading, self.columns)
        except (OSError, KeyError, IndexError, RuntimeError, TypeError, ValueError) as error:
            if isinstance(error, StreamSVMError) or getattr(error, "errno", None):
                raise
            raise InputError(f"{path} is truncated or damaged ({error}). Save it again.") from error


class Contents(NamedTuple):
    """This is what is needed of an AnnData, from a file or from Python."""

    matrix: SavedMatrix
    layer: str | None  # which matrix that is, unless it is X
    obs_names: list[str]
    obs_column: Callable[[str], Callable[[slice], DictionaryColumn]]
    var_names: Callable[[], list[Any]] | None
    obs_index: Callable[[], tuple[str, Callable[[slice], DictionaryColumn]]]  # its name and cells


def chosen_layer(
    reading: Reading, known: Columns, layers: Sequence[str], has_raw: bool, source: str
) -> str | None:
    """Return the layer that --layer names, or else the one of the known columns. None is X."""
    layer = reading.options.layer or (known.table.layer if known.table else None)
    if layer in layers or (layer == RAW and has_raw):
        return layer
    if layer is None or layer == MAIN_LAYER:
        return None
    choices = ", ".join(map(quote, [MAIN_LAYER, *layers, *[RAW] * has_raw]))
    who = "--layer names" if reading.options.layer else "The earlier data came from"
    raise InputError(
        f"{who} the layer {quote(layer)}, but {source} has only {choices}. "
        "Name the one that has the same kind of values with --layer."
    )


def saved_from(contents: Contents, reading: Reading, known: Columns) -> Saved:
    """Find the labels, the row weights and the names of the features."""
    matrix, layer, names, obs_column, var_names, obs_index = contents
    obs, options, earlier = f"`obs` of {matrix.source}", reading.options, known.table or Table("")

    def find(given: Column | None, before: str | None, option: str) -> str | None:
        if given is None:
            return before if before in names else None
        if given == NO_LABEL and given not in names:
            return None
        return names[find_column(given, names, option, obs)]

    label = find(options.label, earlier.label, "--label")
    weight = find(options.weight, earlier.weight, "--weight")
    if label is None and options.label is None and reading.labels:
        heading = Heading(obs, names, lambda _: False)
        (label,) = (names[place] for place in label_by_name(heading, reading, Columns(), {}))
    table = Table("", label, weight, (), reading.missing, None, options.label_separator)
    columns = Columns(None, reading.hash_bits, replace(table, layer=layer or options.layer))
    if var_names and matrix.shape[1] <= MAX_COLUMNS:
        columns = replace(columns, names=_feature_names(var_names(), matrix.source))
    labels = obs_column(label) if label and reading.labels else None
    saved = Saved(matrix, labels, obs_column(weight) if weight else None, columns)
    if not reading.keep:
        return saved
    from streamsvm.readers.kept import of_obs  # Only this needs pyarrow.

    return replace(saved, kept=of_obs(reading.keep, names, obs_column, obs_index(), obs))


def _contents(file: Any, source: str, reading: Reading, known: Columns) -> Contents:
    layers, obs = list(file.get("layers", ())), file["obs"]
    has_raw = isinstance(file.get(RAW), h5py.Group)
    layer = chosen_layer(reading, known, layers, has_raw, source)
    owner = file[RAW] if layer == RAW and layer not in layers else file
    if layer not in layers and "X" not in owner:
        raise InputError(f"{source} has no `X`. Name its matrix with --layer.")
    matrix = matrix_in(file["layers"][layer] if layer in layers else owner["X"], source)

    def var_names() -> list[Any]:
        index = spelled(owner["var"].attrs["_index"])
        codes, distinct = _column(owner["var"], index, matrix.shape[1])(slice(None))
        return [distinct[code] for code in codes.tolist()]

    return Contents(
        matrix,
        layer,
        [spelled(name) for name in obs.attrs.get("column-order", [])],
        lambda name: _column(obs, name, matrix.shape[0]),
        var_names if "var" in owner else None,
        lambda: (index := spelled(obs.attrs["_index"]), _column(obs, index, matrix.shape[0])),
    )


def matrix_in(X: Any, source: str) -> SavedMatrix:
    """Return the matrix in a dataset or a group of a .h5ad file."""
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


def _feature_names(index: list[Any], source: str) -> tuple[str, ...] | None:
    """Return the names of the features, or None if AnnData has merely numbered them."""
    names = [spelled(name).strip() for name in index]
    if names == [str(place) for place in range(len(names))]:
        return None
    return _made_unique(names, source)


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
