"""A cost matrix has a row for each true class, and a column for each predicted one.

The classes stand in sorted order, unless a header names them. Rows may then begin with a label too.
"""

import csv
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.options import MAX_WEIGHT, Label
from streamsvm.readers.labels import list_labels, parse_label, spelled
from streamsvm.readers.streams import TextSource
from streamsvm.reporting.errors import InputError, quote

_LONGEST_LINE, _MOST_BYTES = 2**20, 2**24


class CostMatrix:
    """This reads the costs from a file, a data frame or an array, before the classes are known."""

    def __init__(self, source: Any, encoding: str | None = None) -> None:
        self._name = "The cost matrix"
        if isinstance(source, str | os.PathLike):
            self._name, self._rows = f"The cost matrix {source}", _read(Path(source), encoding)
            return
        rows = np.atleast_2d(np.asarray(source, object)).tolist()
        if hasattr(source, "index") and _is_named(getattr(source, "columns", range(0))):
            pairs = zip(source.index, rows, strict=True)
            rows = [list(source.columns), *([label, *row] for label, row in pairs)]
        self._rows = [[spelled(cell) for cell in row] for row in rows]

    def for_classes(self, classes: Sequence[Label]) -> tuple[tuple[float, ...], ...]:
        """Check the costs, and return them in the order of `classes`."""
        rows, count = self._rows, len(classes)
        across = down = list(range(count))
        if len(rows) == count + 1:
            header, *rows = rows
            is_labelled = all(len(row) == count + 1 for row in rows)
            across = down = self._places(header[-count:] if is_labelled else header, classes)
            if is_labelled:
                down, rows = self._places([row[0] for row in rows], classes), [r[1:] for r in rows]
        if len(rows) != count or any(len(row) != count for row in rows):
            widths = " or ".join(map(str, sorted({len(row) for row in rows})[:3]))
            found = f"{len(rows):,} row{'s' * (len(rows) > 1)} of {widths} cells"
            raise InputError(
                f"{self._name} has {found if rows else 'no rows'}, but there are {count:,} "
                f"classes: {list_labels(classes)}. Give each a row and a column."
            )
        return tuple(
            tuple(
                self._cost(rows[i][j], true, taken)
                for j, taken in zip(across, classes, strict=True)
            )
            for i, true in zip(down, classes, strict=True)
        )

    def _places(self, cells: Sequence[str], classes: Sequence[Label]) -> list[int]:
        """Return the place of each class among the cells that name the rows or the columns."""
        places = {}
        for place, cell in enumerate(cells):
            places[cell if isinstance(classes[0], str) else _label(cell)] = place
        if len(cells) != len(classes) or places.keys() != set(classes):
            raise InputError(
                f"{self._name} names {list_labels(places)}, but the classes are "
                f"{list_labels(classes)}. Name each once, or give only a row of costs for each."
            )
        return [places[label] for label in classes]

    def _cost(self, cell: str, true: Label, taken: Label) -> float:
        with suppress(ValueError):
            cost = float(cell)
            if "_" not in cell and (cost == 0 if true == taken else 0 < cost <= MAX_WEIGHT):
                return cost
        expected = "0" if true == taken else f"a number above 0, up to {MAX_WEIGHT:g}"
        raise InputError(
            f"{self._name} has {quote(cell)} for taking the class {true!r} for {taken!r}. "
            f"That must be {expected}."
        )


def _is_named(columns: Any) -> bool:
    """Tell whether a data frame's columns have names. Without any, they are a range."""
    return not hasattr(columns, "step")


def _label(cell: str) -> Label:
    try:
        return parse_label(cell)
    except ValueError:
        return cell


def _read(path: Path, encoding: str | None) -> list[list[str]]:
    lines, size = [], 0
    for _, line in TextSource(path, encoding).lines(_LONGEST_LINE):
        if (size := size + len(line) + 1) > _MOST_BYTES:
            raise _not_costs(path)
        if line.strip() and not line.lstrip().startswith("#"):
            lines.append(line.strip())
    mark = next((mark for mark in "\t;," if lines and mark in lines[-1]), " ")
    # This drops the empty cells that a spreadsheet leaves at the margins.
    lines = list(filter(None, (line.rstrip(f"{mark} ") for line in lines)))
    try:
        rows = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error:
        raise _not_costs(path) from None


def _not_costs(path: Path) -> InputError:
    return InputError(f"{path} is not a cost matrix. Give a line of numbers a class.")
