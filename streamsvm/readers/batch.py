"""A reader yields its rows in batches, whose indices and values stay within the limits here."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.sequences import Names, ambiguous_of
from streamsvm.blocks.sparse import SparseRows
from streamsvm.options import ValueType
from streamsvm.readers.decimals import all_survive_float32
from streamsvm.reporting.errors import InputError
from streamsvm.system.arrays import Array, Vector

logger = logging.getLogger(__name__)

MAX_INDEX = 2**28  # A weight vector of this length already takes 2 GB.
FLOAT32_MAX = float(np.finfo(np.float32).max)
MOST_HASHED_DIGITS = 40  # Hashed indices may have this many digits, which holds any 128-bit number.
MAX_LINE_BYTES = 2**30
MAX_VALUE = 1e100  # Squares of larger values, summed, could overflow.

CHUNK_BYTES = 2 * 2**20
# A thread holds the most when a chunk is all rows of a few bytes. This covers the text, the
# parsed rows, and the copies that wait for the next stage.
BYTES_PER_THREAD = 16 * CHUNK_BYTES

# Single-precision values stand either for themselves, as in a float32 array, or for the decimals
# that were rounded to them. Some, such as small whole numbers, can be taken either way.
Singles = Literal["binary", "decimal", "either"]


@dataclass(frozen=True)
class Batch:
    """A batch holds consecutive rows, with their indices as written and no stored zeros."""

    rows: SparseRows
    labels: Array  # codes from the reader's `LabelEncoder`, or measurements as float64
    lowest_index: int = 0  # This and `highest_index` include the indices of explicit zeros.
    highest_index: int = -1
    weights: Vector | None = None
    # the length of DNA sequences or MIXED. Their rows are framed, as in `blocks/sequences.py`
    length: int | None = None
    singles: Singles = "either"
    # With --multilabel, these have the encoder's codes, and `labels` are all 0.
    label_sets: LabelSets | None = None
    is_half: bool = False  # whether the input had the values as float16
    least_columns: int = 0  # the width that the input declares, whatever indices it uses
    kept: Any = None  # the columns of --keep, as a pyarrow table. No row is skipped with those.

    @property
    def has_measurements(self) -> bool:
        return self.labels.dtype.kind == "f"

    @property
    def ambiguous_bases(self) -> int:
        return int(ambiguous_of(self.rows).sum()) if self.length else 0

    def names(self) -> list[str]:
        """Return each row's FASTA name, which is empty if it has none."""
        return Names.of(self.rows).tolist() if self.length else [""] * self.rows.size()

    def parts(self, most: int) -> Iterator["Batch"]:
        """Split the batch into parts of at most `most` rows, which keep its range of indices."""
        indptr, indices, values = self.rows
        for start in range(0, self.rows.size(), most):
            span, edges = slice(start, start + most), indptr[start : start + most + 1]
            entries = slice(edges[0], edges[-1])
            own = None if values is None else values[entries]
            yield replace(
                self,
                rows=SparseRows(edges - edges[0], indices[entries], own),
                labels=self.labels[span],
                weights=None if self.weights is None else self.weights[span],
                label_sets=self.label_sets and self.label_sets.slice(start, start + most),
                kept=self.kept and self.kept.slice(start, most),
            )

    def select(self, keep: Array) -> "Batch":
        """Return the rows that the mask `keep` selects, with the same range of indices."""
        lengths = self.rows.lengths()
        entries = np.repeat(keep, lengths)
        indptr = np.concatenate([[0], np.cumsum(lengths[keep])]).astype(np.uint64)
        values = None if self.rows.values is None else self.rows.values[entries]
        return replace(
            self,
            rows=SparseRows(indptr, self.rows.indices[entries], values),
            labels=self.labels[keep],
            weights=None if self.weights is None else self.weights[keep],
            label_sets=self.label_sets and self.label_sets.take(keep),
        )

    def labelled(self, labels: Array | LabelSets) -> "Batch":
        """Return the same rows with a label each, or with a set of labels each."""
        if isinstance(labels, LabelSets):
            return replace(self, labels=np.zeros(labels.size(), np.uint16), label_sets=labels)
        return replace(self, labels=labels, label_sets=None)

    def narrowed(self, dtype: ValueType, known_short: bool = False) -> "Batch":
        """Copy the values into the narrowest form that `dtype` allows, or drop them if all are 1.

        `known_short` says that each value was written with six digits at most.
        """
        values, singles = self.rows.values, self.singles
        if (values[:64] == 1).all() and (values == 1).all():
            narrow = None
        elif values.dtype == np.float32 and dtype != "float64":
            narrow, singles = values.copy(), "binary" if dtype == "auto" else singles
        elif dtype == "float32" or (
            dtype == "auto" and (known_short or all_survive_float32(values))
        ):
            narrow = values.astype(np.float32)
            is_exact = (narrow[:64] == values[:64]).all() and (narrow == values).all()
            singles = "either" if is_exact else "decimal"
        else:
            narrow = values.astype(np.float64)
        return replace(self, rows=self.rows._replace(values=narrow), singles=singles)


def largest_value(dtype: ValueType) -> float:
    return FLOAT32_MAX if dtype == "float32" else MAX_VALUE


def beyond(largest: float) -> str:
    """Return the end of a message about a value that exceeds `largest_value`."""
    remedy = "Pass --dtype float64" if largest == FLOAT32_MAX else "Scale the feature"
    return f"is beyond ±{largest:.2g}. {remedy}"


def note_ambiguous(count: int) -> None:
    if count:
        found = "1 base is" if count == 1 else f"{count:,} bases are"
        logger.info("%s ambiguous, such as N. No k-mer that touches one counts.", found)


def no_rows(name: str) -> InputError:
    return InputError(f"There are no rows in {name}. Check that it is the right input.")
