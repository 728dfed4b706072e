"""This reads the files that `scipy.sparse.save_npz`, `numpy.savez` and `numpy.save` write."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from streamsvm.options import Column
from streamsvm.readers.columns import LABEL, NUMBER, WEIGHT, Columns, Table, find_column
from streamsvm.readers.label_lists import indicated_columns
from streamsvm.readers.labels import LABEL_NAMES, LabelEncoder, spelled
from streamsvm.readers.npy import NpyArray, is_npy, reading_numpy
from streamsvm.readers.reader import Reading
from streamsvm.readers.saved.reader import Saved, SavedMatrix, SavedReader, SideColumn
from streamsvm.readers.tables.cells import DictionaryColumn
from streamsvm.readers.tables.frames import dictionary_encoded
from streamsvm.readers.tables.roles import MAX_COLUMNS, NO_LABEL
from streamsvm.reporting.errors import InputError, UsageError

_SPARSE = {"csr": ("indptr", "indices"), "csc": ("indptr", "indices"), "coo": ("row", "col")}
# The values open the arrays, so that only those that are needed are opened.
_Arrays = dict[str, Callable[[], NpyArray]]


class NpzReader(SavedReader):
    @contextmanager
    def _open(self, path: Path) -> Iterator[Saved]:
        reading, known = self._reading, self.columns
        with ExitStack() as stack:
            arrays = _arrays(path, stack)
            matrix = _matrix(arrays, path)
            width = matrix.shape[1]
            name = _given_or_known(reading.options.label, LABEL, known, width)
            if name is None and reading.labels:
                name = _label_by_name(arrays, path)
            if reading.options.multilabel and name in arrays and arrays[str(name)]().is_matrix:
                indicator = arrays[str(name)]()
                label: SideColumn = _indicator_column(indicator, str(name), matrix, reading)
                self.encoder.declare(range(indicator.saved_shape[1]), str(path))
            else:
                label = None if name == NO_LABEL else _side_column(name, "--label", arrays, matrix)
            name = _given_or_known(reading.options.weight, WEIGHT, known, width)
            weight = _side_column(name, "--weight", arrays, matrix)
            columns = _columns_of(label, weight, width, reading)
            if not (reading.labels or isinstance(label, int)):
                label = None
            yield Saved(matrix, label, weight, columns)


def indicated_rows(path: Path, reading: Reading, encoder: LabelEncoder) -> Iterator[list[int]]:
    """Yield the codes of each row's labels, from a saved indicator matrix."""
    with ExitStack() as stack:
        indicator = _matrix(_arrays(path, stack), path)
        codes = encoder.declare(range(indicator.shape[1]), str(path))
        yield from ([codes[k] for k in columns] for columns in _ones(indicator, 0, reading))


def _ones(indicator: SavedMatrix, done: int, reading: Reading) -> Iterator[tuple[int, ...]]:
    for rows in indicator.slices(done, reading):
        lengths, columns = indicated_columns(rows, indicator.source, done + 1)
        each, done = iter(columns.tolist()), done + len(lengths)
        yield from (tuple(islice(each, length)) for length in lengths.tolist())


def _indicator_column(
    array: NpyArray, name: str, matrix: SavedMatrix, reading: Reading
) -> SideColumn:
    """Return a function that reads the labels of consecutive ranges of rows from an indicator."""
    if array.saved_shape[0] != matrix.shape[0]:
        raise _wrong_shape(matrix, name, array, "one row of labels for each")
    indicator, rows = _as_saved(array, f"{name!r} of {matrix.source}"), None

    def cells(span: slice) -> DictionaryColumn:
        nonlocal rows
        rows, count = rows or _ones(indicator, span.start, reading), span.stop - span.start
        return DictionaryColumn(np.arange(count), list(islice(rows, count)))

    return cells


def _matrix(arrays: _Arrays, path: Path) -> SavedMatrix:
    return _sparse(arrays, path) if "format" in arrays else _dense(arrays, path)


def _given_or_known(given: Column | None, role: str, known: Columns, width: int) -> Column | None:
    """Return the column that an option gives, or else the one that had this role before.

    The latter applies only to a matrix that is as wide as the known one.
    """
    roles = known.table.roles if known.table else ""
    return (
        roles.index(role) + 1 if given is None and len(roles) == width and role in roles else given
    )


def _columns_of(label: SideColumn, weight: SideColumn, width: int, reading: Reading) -> Columns:
    taken = {
        place: role for place, role in ((label, LABEL), (weight, WEIGHT)) if isinstance(place, int)
    }
    roles = "".join(taken.get(place, NUMBER) for place in range(width)) if taken else ""
    is_plain = not roles and reading.missing == "fail"
    return Columns(
        None, reading.hash_bits, None if is_plain else Table(roles, missing=reading.missing)
    )


def _arrays(path: Path, stack: ExitStack) -> _Arrays:
    if is_npy(path):
        return {"X": lambda: NpyArray(stack.enter_context(path.open("rb")), str(path))}
    with reading_numpy(str(path)):
        archive = stack.enter_context(ZipFile(path))

    def opener(member: str) -> Callable[[], NpyArray]:
        def array() -> NpyArray:
            with reading_numpy(str(path)):
                file = stack.enter_context(archive.open(member))
                return NpyArray(file, f"{member} in {path}", archive.getinfo(member).file_size)

        return array

    return {
        member.removesuffix(".npy"): opener(member)
        for member in archive.namelist()
        if member.endswith(".npy")
    }


def _sparse(arrays: _Arrays, path: Path) -> SavedMatrix:
    """Return scipy's matrix, reading `format` and `shape` only if they have the expected size."""

    def items(name: str, count: int) -> list[Any]:
        array = arrays[name]() if name in arrays else None
        return array[:].ravel().tolist() if array is not None and array.size == count else []

    layout, shape = "".join(map(spelled, items("format", 1))), items("shape", 2)
    if layout and layout not in _SPARSE:
        raise InputError(f"{path} holds a matrix in {layout!r} form. Save it after `.tocsr()`.")
    names = "data", *_SPARSE.get(layout, ())
    if not (layout and arrays.keys() >= set(names) and list(map(type, shape)) == [int, int]):
        raise InputError(f"{path} is not a matrix as `scipy.sparse.save_npz` writes one.")
    return SavedMatrix(str(path), layout, tuple(shape), {name: arrays[name]() for name in names})


def _dense(arrays: _Arrays, path: Path) -> SavedMatrix:
    named = [name for name in arrays if name.lower() in ("x", "data", "features")]
    opened = [arrays[name]() for name in named or arrays]
    found = [
        array for array in opened if len(array.saved_shape) == 2 and (named or not array.is_column)
    ]
    if len(found) != 1:
        raise InputError(
            f"{path} holds {len(found) or 'no'} matrices. Save one with `scipy.sparse.save_npz`, "
            "or with `numpy.savez(path, X=X, y=y)`."
        )
    return _as_saved(found[0], str(path))


def _as_saved(array: NpyArray, source: str) -> SavedMatrix:
    layout = "dense-by-columns" if array.is_by_columns else "dense"
    rows, width = array.saved_shape
    return SavedMatrix(source, layout, (rows, width), {"data": array})


def _label_by_name(arrays: _Arrays, path: Path) -> str:
    names = [name for name in arrays if name.lower() in (*LABEL_NAMES, "labels")]
    if len(names) != 1:
        raise InputError(
            f"{path} has no single array named y or labels. Convert it with --label-file (text or "
            f".npy), or pass --label with an array's name, a column's position, or {NO_LABEL}."
        )
    return names[0]


def _side_column(
    given: Column | None, option: str, arrays: _Arrays, matrix: SavedMatrix
) -> SideColumn:
    """Find the labels or the row weights, in an array of their own or in a column of the matrix."""
    rows, width = matrix.shape
    if given is None:
        return None
    if given not in arrays:
        if not str(given).lstrip("-").isdigit() or width > MAX_COLUMNS:
            raise UsageError(
                f"{option} names {given!r}, but {matrix.source} has the arrays {', '.join(arrays)}."
            )
        return find_column(given, [""] * width, option, matrix.source)
    array = arrays[str(given)]()
    if not array.is_column or len(array) != rows:
        has_columns = option == "--label" and not array.is_column
        advice = ", or pass --multilabel for a column to each label" * has_columns
        raise _wrong_shape(matrix, str(given), array, f"one item a row{advice}")
    return lambda span: dictionary_encoded(array[span].ravel())


def _wrong_shape(matrix: SavedMatrix, name: str, array: NpyArray, wanted: str) -> InputError:
    return InputError(
        f"{matrix.source} has {matrix.shape[0]:,} rows, but its array {name!r} has the shape "
        f"{array.saved_shape}. Save {wanted}."
    )
