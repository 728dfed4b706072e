"""This packs DNA sequences that are given as a list or an array of Python strings."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamsvm.blocks.sparse import SparseRows
from streamsvm.readers.dna import scanner
from streamsvm.readers.dna.dialect import LETTERS, Dialect, is_dna
from streamsvm.readers.labels import spelled
from streamsvm.reporting.errors import InputError, quote

_SAMPLE = 200
_ROW_BASES = 32  # What a row takes beside its bases is counted as so many.


def as_strings(X: Any) -> Sequence[Any] | None:
    """Return X as a sequence of strings, or None if it is something else, such as a matrix."""
    is_list = isinstance(X, list | tuple)
    if getattr(X, "ndim", None) == 1:
        X = np.asarray(X)
        is_list = X.ndim == 1  # numpy makes a sparse vector into an array of no dimensions.
    return X if is_list and len(X) and isinstance(X[0], str | bytes) else None


def require_dna(strings: Sequence[Any]) -> None:
    if not is_dna(map(spelled, strings[:_SAMPLE])):
        raise InputError(
            f"X holds text such as {quote(spelled(strings[0]))}, which is not overwhelmingly A, C, "
            "G, T and N. Pass format='dna' if it is DNA, or give words in a data frame."
        )


def spans(strings: Sequence[Any], bases: int) -> Iterator[slice]:
    """Cut the sequences into runs of about so many bases."""
    start = size = 0
    for stop, string in enumerate(strings, 1):
        size += _ROW_BASES + (len(string) if isinstance(string, str | bytes) else 0)
        if size >= bases or stop == len(strings):
            yield slice(start, stop)
            start, size = stop, 0


def packed(strings: Sequence[Any], first_row: int) -> SparseRows:
    """Pack the sequences into framed rows. Messages number them from `first_row`."""
    texts = []
    for row, string in enumerate(strings, first_row):
        if not isinstance(string, str | bytes) or not string:
            raise InputError(
                f"Row {row} of X is {quote(str(string))}, which is no sequence of bases."
            )
        text = string.encode("ascii", "replace") if isinstance(string, str) else string
        texts.append(text if text.isalpha() else b"?")
    joined = np.frombuffer(bytearray(b"\n".join([*texts, b""])), np.uint8)
    out = scanner.ScanBuffers.for_text(len(joined), faults=1)
    rows, faults, _ = scanner.scan(joined, Dialect(is_fasta=False), out)
    if faults:
        row = first_row + int(out.faults[0]["line"])
        raise InputError(f"Row {row} of X has a letter that is not a base. {LETTERS}.")
    return SparseRows(out.indptr[: rows + 1].copy(), out.words[: out.indptr[rows]].copy(), None)
