"""This is the interface of a reader, and the bookkeeping that all readers share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamsvm.options import Column, InputOptions, ValueType
from streamsvm.options.inputs import EmptyCells
from streamsvm.readers.batch import BYTES_PER_THREAD, Batch
from streamsvm.readers.columns import Columns, list_columns
from streamsvm.readers.file_labels import file_codes
from streamsvm.readers.labels import LabelEncoder
from streamsvm.readers.vocabulary import Vocabulary
from streamsvm.reporting.errors import InputError, quote
from streamsvm.system.arrays import Array

logger = logging.getLogger(__name__)

FAULTS_SHOWN = 5


@dataclass(frozen=True)
class Reading:
    """These are the settings and the resources with which a reader reads."""

    threads: int
    spare_bytes: int  # memory beyond the footprint, for example for lines longer than a chunk
    dtype: ValueType = "auto"
    options: InputOptions = field(default_factory=InputOptions)
    labels: bool = True  # If False, labels are skipped unread.
    scratch: Path | None = None
    # Data for a model is read into the model's `known` columns. `features` is their number.
    known: Columns = field(default_factory=Columns)
    features: int | None = None
    # An earlier reading found a word far down each of these columns, which it took for numbers.
    late_words: Mapping[str, str] = field(default_factory=dict)
    keep: Sequence[Column] = ()  # the columns to copy into each batch, as `kept.py` does
    takes_empty: bool = False  # whether a FASTA record may have no bases

    @property
    def is_part(self) -> bool:
        """Whether the rows join earlier ones in a store, and so must have the same columns."""
        return self.known.takes_rows or not self.known

    @property
    def hash_bits(self) -> int | None:
        return self.options.hash_bits or self.known.hash_bits

    @property
    def missing(self) -> EmptyCells:
        return self.options.missing or self.known.missing

    @property
    def has_label_sets(self) -> bool:
        return self.labels and self.options.multilabel

    @property
    def label_separator(self) -> str:
        """This stands between the labels in a cell of a table."""
        known = self.known.table and self.known.table.label_separator
        return self.options.label_separator or known or ","


class LateWords(InputError):
    """A column that was taken for numbers has turned out to be one of categories."""

    def __init__(self, source: str, column: str, word: str) -> None:
        self.found = f"{source} has words such as {quote(word)} in {list_columns([column])}"
        self.column, self.word = column, word
        super().__init__(
            f"{self.found}, but only below its first rows. Name the column with --categorical, or "
            "with --drop."
        )


class Footprint(NamedTuple):
    """This is the memory that a reader takes out of the budget."""

    library_bytes: int = 0  # held by its libraries, until the process ends
    fixed_bytes: int = 0  # held by the reader, however many threads it has
    thread_bytes: int = BYTES_PER_THREAD  # held by each thread


def name_of_files(names: Sequence[str]) -> str:
    """Return what messages call an input of these files, which may be thousands of shards."""
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more files"


class Reader(ABC):
    """A reader yields an input's batches, notes its labels and columns, and can be resumed."""

    indexed = False  # whether columns have written indices, or only positions
    file_labels: Sequence[str] = ()  # the label of all rows of each file, if the user gave those

    def __init__(self, name: str, reading: Reading) -> None:
        self.name, self._reading = name, reading
        self.encoder = LabelEncoder(reading.options.label_type)
        self.columns = reading.known or Columns(hash_bits=reading.hash_bits)
        self.vocabulary = Vocabulary(name, reading.spare_bytes, reading.features is not None)
        self.skipped = self._labels_checked = 0
        self._skipped_at: list[str] = []
        self._place: dict[str, Any] = {}  # where the last batch ended, in values that JSON can hold

    @classmethod
    def footprint(cls, data: Any) -> Footprint:
        """Return the memory that it would take to read this data."""
        return Footprint()

    @classmethod
    def companion_files(cls, paths: Sequence[Path]) -> list[Path]:
        """Return the other files that may be read together with these."""
        return []

    @abstractmethod
    def _batches(self, pool: Executor) -> Iterator[Batch]:
        """Yield the batches from `_place` on. No batch may be empty."""

    @abstractmethod
    def position(self) -> tuple[int, int | None]:
        """Return the bytes of input read so far, and their total if it is known."""

    def batches(self, pool: Any) -> Iterator[Batch]:
        """Yield the batches, parsed on the executor `pool`. Data from Python needs no pool."""
        codes = file_codes(self.file_labels, self.encoder)
        for batch in map(self.vocabulary.numbered, self._batches(pool)):
            size = batch.rows.size()
            yield batch.labelled(np.full(size, codes[self._file])) if len(codes) else batch
        self.columns = self.vocabulary.recorded(self.columns, is_final=True)
        if self.skipped:
            shown = self._skipped_at + ["..."] * (self.skipped > len(self._skipped_at))
            logger.warning("Skipped %s bad rows:\n  %s", f"{self.skipped:,}", "\n  ".join(shown))

    @property
    def _file(self) -> int:
        """This is the number of the file that the last batch came from."""
        return int(self._place["file"])

    def bookmark(self) -> dict[str, Any]:
        """Return JSON from which another reader of the same files resumes after the last batch."""
        return {
            "place": self._place,
            "labels": self.encoder.to_document(),
            "columns": self.vocabulary.recorded(self.columns, is_final=False).to_document(),
            "vocabulary": self.vocabulary.to_document(),
            "skipped": [self.skipped, self._skipped_at],
        }

    def restore(self, bookmark: dict[str, Any]) -> None:
        self._place, self.columns = bookmark["place"], Columns.from_document(bookmark["columns"])
        self.skipped, self._skipped_at = bookmark["skipped"]
        self.encoder.restore(bookmark["labels"])
        self.vocabulary.restore(self.columns, bookmark["vocabulary"])

    def _require_one_kind_of_label(self) -> None:
        new = self.encoder.labels[self._labels_checked :]
        self._labels_checked += len(new)
        kinds = {(it is None, isinstance(it, str)) for it in (*self.encoder.labels[:1], *new)}
        if self._reading.labels and len(kinds) > 1:
            raise InputError(
                f"The labels of {self.name} must be all numbers, all strings or all None."
            )

    def _reject(self, faults: Iterable[str], count: int) -> None:
        """Refuse the input, or count skipped rows. A fault says what is wrong, then the remedy."""
        for fault in faults:
            if self._reading.options.on_error == "fail":
                raise InputError(f"{fault}.")
            self._skipped_at = [*self._skipped_at, fault.rsplit(". ", 1)[0]][:FAULTS_SHOWN]
        self.skipped += int(count)


class BinaryReader(Reader):
    """This is the base of the readers of binary files, which can skip to any row.

    Its `_place` holds the number of the current `file`, and how many of its `rows` have been read.
    """

    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        super().__init__(name_of_files(list(map(str, paths))), reading)
        self._paths, self._sizes = paths, [path.stat().st_size for path in paths]
        self._place, self._share = {"file": 0, "rows": 0}, 0.0

    @abstractmethod
    def _read(self, path: Path, done: int, pool: Executor) -> Iterator[Batch]:
        """Yield a file's rows after the first `done`, calling `_advance` before each batch."""

    def position(self) -> tuple[int, int | None]:
        file = self._place["file"]
        current = self._share * sum(self._sizes[file : file + 1])
        return sum(self._sizes[:file]) + int(current), sum(self._sizes)

    def _batches(self, pool: Executor) -> Iterator[Batch]:
        for path in self._paths[self._place["file"] :]:
            yield from (
                batch for batch in self._read(path, self._place["rows"], pool) if len(batch.labels)
            )
            self._place, self._share = {"file": self._place["file"] + 1, "rows": 0}, 0.0

    def _advance(self, path: Path, is_bad: Array, faults: list[tuple[int, str]], rows: int) -> None:
        """Move past a batch of a file that has `rows` rows in all, and reject its bad rows."""
        first = self._place["rows"] + 1
        self._reject((f"{path}, row {first + row}: {fault}" for row, fault in faults), is_bad.sum())
        self._place["rows"] += len(is_bad)
        self._share = self._place["rows"] / max(rows, 1)
