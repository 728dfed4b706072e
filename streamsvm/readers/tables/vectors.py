"""A column of vectors, such as embeddings, gives a feature for each place: `name[0]`, `name[1]`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamsvm.blocks.halves import from_halves
from streamsvm.system.arrays import Array

SAMPLE_ROWS = 32  # The commonest length among this many vectors is taken as the right one.
NULL, UNREADABLE = -1, -2  # the lengths of an empty cell, and of one that holds no numbers


class Vectors(NamedTuple):
    """These are the cells of a column of vectors. A row with the wrong length is all NaN."""

    matrix: Array  # of float32 or float64
    lengths: Array

    @classmethod
    def of(cls, values: Array, lengths: Array, length: int) -> "Vectors":
        """Cut the values of consecutive vectors into rows, which should have this `length`."""
        values = from_halves(values)
        is_single = np.can_cast(values.dtype, np.float32)
        values = np.require(values, np.float32 if is_single else np.float64, ["C", "A", "W"])
        if (fits := lengths == length).all():
            return cls(values.reshape(len(lengths), length), lengths)
        matrix = np.full((len(lengths), length), np.nan, values.dtype)
        matrix[fits] = values[np.repeat(fits, lengths.clip(0))].reshape(-1, length)
        return cls(matrix, lengths)


def commonest_length(parts: Iterable[Array]) -> int:
    """Return the commonest length in the first part of a column that has any vector, or else 0."""
    for lengths in parts:
        if len(found := lengths[lengths > 0]):
            distinct, firsts, counts = np.unique(found, return_index=True, return_counts=True)
            return int(distinct[np.lexsort([firsts, -counts])[0]])
    return 0


def place_names(name: str, length: int) -> list[str]:
    return [f"{name}[{place}]" for place in range(length)]


def known_length(name: str, known: Sequence[str] | None) -> int:
    """Return how many places of a column of vectors are among the known features."""
    prefix = f"{name}["
    return sum(it.startswith(prefix) and it[len(prefix) : -1].isdigit() for it in known or ())


def describe_length(title: str, found: int, length: int) -> str:
    skip = "or convert with --on-error skip to leave the row out"
    if found == NULL:
        return f"{title} has no vector. Give it one, pass --missing zero to read zeros, {skip}"
    if found == UNREADABLE:
        return f"{title} holds something other than a list of numbers. Mend it, {skip}"
    return (
        f"{title} has a vector of {found:,} values, but {length:,} are expected. Give all vectors "
        f"one length, leave the column out with --drop, {skip}"
    )
