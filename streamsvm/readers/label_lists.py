"""This finds the labels in cells, each of which has one or, with --multilabel, any number.

Several labels are a list, a text to split, or a row of an indicator matrix. An empty cell, like an
empty list, is then a row without labels.
"""

import csv
import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.readers.labels import measurement
from streamsvm.reporting.errors import InputError, quote
from streamsvm.system.arrays import Array

LISTS = list, tuple, set, frozenset, np.ndarray

# Python, numpy and JSON print a list's items like this, as pandas does when it writes them to CSV.
_ITEM = r"""'[^'\\]*+'|"[^"\\]*+"|[-+]?\d[-+.\deE]*+"""
_PRINTED_LIST = re.compile(rf"[\[({{]\s*+(?:(?:{_ITEM})\s*+,?\s*+)*+[\])}}]")
# Splitting any other list in brackets, such as PostgreSQL's {a,b}, would leave them on its labels.
_BRACKETED = re.compile(r"\[(?:.*\]|[^\]]*)|\{.*\}|\([^(),]*,[^()]*\)", re.DOTALL)


def split_labels(text: str, separator: str) -> list[str]:
    """Return the labels that a text lists, or raise ValueError."""
    if _PRINTED_LIST.fullmatch(text) or text == "set()":
        return [item[1:-1] if item[0] in "'\"" else item for item in re.findall(_ITEM, text)]
    if _BRACKETED.fullmatch(text):
        raise ValueError(
            f"{quote(text)} is not a list of labels. Join them with {separator!r}, without brackets"
        )
    items = [item.strip() for item in text.split(separator)]
    if '"' in text and any(item.startswith('"') for item in items):  # `predict` quotes commas so.
        try:
            items = next(
                csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            raise ValueError(f"{quote(text)} has a stray quote. Quote whole labels") from None
    if not text or separator.isspace():
        return list(filter(None, items))
    if not all(items):
        raise ValueError(f"{quote(text)} has an empty label. Remove the {separator!r} beside it")
    return items


class ListCoder:
    """This finds the codes of the labels in a cell. `code_of` finds one, or raises ValueError."""

    def __init__(self, code_of: Callable[[Any], int], separator: str) -> None:
        self._code_of, self._separator = code_of, separator
        self._known: dict[Any, int] = {}

    def codes(self, cell: Any) -> list[int]:
        """Return the distinct codes of a cell's labels, or raise ValueError with its fault."""
        items = self._items(cell)
        try:
            codes = {self._known[item] for item in items}
        except (KeyError, TypeError):
            codes = set(map(self._code, items))
        if len(codes) < len(items) and {str(item) for item in items} <= _BITS:
            raise ValueError(
                f"{quote(str(cell))} looks like a 0 or a 1 for each label. "
                "List only the labels that the row has"
            )
        return list(codes)

    def _items(self, cell: Any) -> Sequence[Any]:
        cell = cell.decode() if isinstance(cell, bytes) else cell
        if isinstance(cell, str):
            return split_labels(cell.strip(), self._separator)
        if isinstance(cell, LISTS):
            return np.atleast_1d(cell).tolist() if isinstance(cell, np.ndarray) else list(cell)
        return [] if cell is None or cell != cell else [cell]

    def _code(self, item: Any) -> int:
        if isinstance(item, (*LISTS, dict)):
            raise ValueError(f"{quote(str(item))} is no label. List numbers or strings")
        if item is None or item != item or item == "":
            raise ValueError("the list has an empty label. Remove it")
        self._known[item] = code = self._code_of(item.item() if hasattr(item, "item") else item)
        return code


_BITS = {"0", "1", "0.0", "1.0", "False", "True"}


def sets_of(lists: Iterable[Sequence[int]]) -> LabelSets:
    """Pack lists of codes, without holding more than one of them at a time."""
    lengths, codes = array("q"), array("H")
    for some in lists:
        lengths.append(len(some))
        codes.extend(some)
    return LabelSets.of(np.array(lengths), np.array(codes))


class Coded(NamedTuple):
    """These are the labels of some rows, of which the bad ones have none."""

    labels: Array | LabelSets
    is_bad: Array
    describe: Callable[[int], str]  # what is wrong with a bad row


def coded_cells(
    cells: Sequence[Any], of_rows: Array, code_of: Callable[[Any], int], separator: str | None
) -> Coded:
    """Find the labels of rows, where row i has `cells[of_rows[i]]`.

    With a `separator`, each cell lists a set of labels. `code_of` is as for `ListCoder`.
    """
    read = ListCoder(code_of, separator).codes if separator else code_of
    found: list[Any] = [[] if separator else 0] * len(cells)
    refusals = dict[int, str]()

    def read_cells(places: Iterable[int], read: Callable[[Any], Any]) -> None:
        for k in places:
            try:
                found[k] = read(cells[k])
            except InputError:
                raise
            except ValueError as error:
                refusals[k] = str(error)

    read_cells(used := np.flatnonzero(np.bincount(of_rows)).tolist(), read)
    # The first cells may have been read before the labels turned out to be measurements.
    if is_measured := any(isinstance(code, float) for code in found):
        early = [k for k in used if not isinstance(found[k], float)]
        read_cells(early, lambda cell: measurement(cell if cell is None else read(cell)))
    dtype = np.float64 if is_measured else np.uint16
    labels = sets_of(found).take(of_rows) if separator else np.array(found, dtype)[of_rows]
    return Coded(labels, np.isin(of_rows, list(refusals)), lambda row: refusals[of_rows[row]])


def indicated_columns(indicator: Any, source: str, first_row: int) -> tuple[Array, Array]:
    """Return how many ones each row of an indicator matrix has, and their columns."""
    if indicator.dtype.kind not in "biuf":
        raise InputError(f"{source} is a matrix of {indicator.dtype}. Fill it with 0 and 1.")
    rows, columns, values = _entries(indicator)
    if len(bad := np.flatnonzero(values != 1)):
        raise InputError(
            f"{source}, row {first_row + rows[bad[0]]}: {values[bad[0]]} is neither 0 nor 1. A "
            "matrix of labels has a column for each label, with a 1 in the rows that have it."
        )
    return np.bincount(rows, minlength=indicator.shape[0]), columns


def _entries(matrix: Any) -> tuple[Array, Array, Array]:
    """Return the rows, the columns and the values of a matrix's non-zeros, row by row."""
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(matrix)
        return rows, columns, np.asarray(matrix)[rows, columns]
    entries = matrix.tocsr(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    return entries.tocoo().row, entries.indices, entries.data
