"""A reader turns one input format into batches of rows.

    reader.py            what a reader is asked for, and what all readers share
    batch.py             the batch that a reader yields, and the limits on its values
    formats.py           recognising a format by its content
    folders.py           finding the data files in a folder
    streams.py           decompressing and decoding text, and cutting it into chunks
    text.py              parsing those chunks in parallel
    libsvm.py            LIBSVM text, whose compiled loop is in libsvm_scanner.py
    tables/              CSV, JSON Lines, Parquet, Arrow and data frames
    dna/                 DNA sequences
    saved/               matrices in .npz, .npy and .h5ad files, and AnnData objects
    matrices.py          data from Python
    targets.py           its labels
    matrix_rows.py       converting a numpy or scipy matrix to batches
    columns.py           the record of what an input's columns were
    matching.py          matching an input's columns to known ones
    feature_hashing.py   the hashing trick
    vocabulary.py        the values of categories and the words of texts, as they are met
    tokens.py            splitting text into words, and counting their n-grams
    labels.py            parsing and encoding labels: classes, or measurements
    label_lists.py       the same for several labels to a row
    decimals.py          exact conversion between decimals and floats
    npy.py               reading a .npy array in slices
    companions.py        files of labels and of row weights
    file_labels.py       one label for all rows of each file
    kept.py              copying the columns of `predict --keep`
    cost_matrix.py       files of misclassification costs

To add a format, write a subclass of `TextReader` or `BinaryReader`, give it a line in `_KINDS`, and
add its name to `InputFormat`. It needs --format until `formats.py` can recognise it. A reader is
imported only when its format is met, so a run waits for no library that it does not need.
"""

import pkgutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from streamsvm.options import InputOptions, flag
from streamsvm.readers.batch import BYTES_PER_THREAD
from streamsvm.readers.file_labels import labels_of_files
from streamsvm.readers.folders import data_files
from streamsvm.readers.formats import format_of
from streamsvm.readers.reader import BinaryReader, Reader, Reading
from streamsvm.readers.streams import TextSource, first_nonempty
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.paths import as_paths


class _Kind(NamedTuple):
    title: str  # what messages call it
    reader: str  # its reader, as module:class within this package
    options: tuple[str, ...]  # the options that it takes, beyond those that every kind takes


_COLUMNS = "label", "weight", "missing", "hash_bits"
_TABLE = *_COLUMNS, "drop", "categorical", "text", "ngrams"
_KINDS = {
    "libsvm": _Kind("LIBSVM text", "libsvm:LibsvmReader", ("hash_bits",)),
    "dna": _Kind("DNA", "dna.reader:DnaReader", ("label",)),
    "csv": _Kind("CSV", "tables.csv_reader:CsvReader", (*_TABLE, "header", "decimal")),
    "jsonl": _Kind("JSON Lines", "tables.json_lines:JsonLinesReader", _TABLE),
    "parquet": _Kind("Parquet", "tables.parquet:ParquetReader", _TABLE),
    "arrow": _Kind("Arrow", "tables.ipc:IpcReader", _TABLE),
    "npz": _Kind("a saved matrix", "saved.npz:NpzReader", _COLUMNS),
    "h5ad": _Kind("AnnData", "saved.anndata:AnnDataReader", (*_COLUMNS, "layer")),
    "anndata": _Kind("AnnData", "saved.anndata_objects:AnnDataObjectReader", (*_COLUMNS, "layer")),
    "python": _Kind("data from Python", "matrices:MatrixReader", (*_TABLE, "decimal")),
    "store": _Kind("a store", "", ()),  # The store package brings its own reader.
}


@dataclass(frozen=True)
class Input:
    """An input is data whose format is known, together with the memory that reading it takes."""

    kind: str
    data: Any
    # every file that is read, or none if the input cannot be read again
    files: list[Path] = field(default_factory=list)
    library_bytes: int = 0  # These three are as in `Footprint`.
    fixed_bytes: int = 0
    thread_bytes: int = BYTES_PER_THREAD
    file_labels: tuple[str, ...] = ()  # one for each file, in place of any that its rows have

    @property
    def least_bytes(self) -> int:
        """The memory needed besides that of the threads, including one part that waits its turn."""
        return self.fixed_bytes + self.thread_bytes

    def reader(self, reading: Reading) -> Reader:
        reader = self._reader(replace(reading, labels=reading.labels and not self.file_labels))
        reader.file_labels = self.file_labels
        return reader

    def _reader(self, reading: Reading) -> Reader:
        reader: Reader = _reader_class(self.kind)(self.data, reading)
        return reader


def identify(data: Any, options: InputOptions, expects_table: bool = False) -> Input:
    """Find the format and the footprint of files, of folders of them, or of data from Python."""
    if is_anndata(data):
        return Input("anndata", data, [], *_reader_class("anndata").footprint(data))
    if (paths := as_paths(data)) is None:
        return Input("python", data, file_labels=labels_of_files(options, []))
    shards = [data_files([path]) for path in paths]
    labels = labels_of_files(options, list(map(len, shards)))
    paths = [path for own in shards for path in own]
    sources = [TextSource(path, options.encoding) for path in paths]
    kind = options.format or format_of(first_nonempty(sources), options, expects_table)
    reader = _reader_class(kind)
    is_binary = issubclass(reader, BinaryReader)
    are_regular = all(source.size is not None for source in sources)
    if is_binary and not are_regular:
        title = _KINDS[kind].title.capitalize()
        raise InputError(f"{title} cannot be read from a pipe. Name the file.")
    data = paths if is_binary else sources
    files = [*paths, *reader.companion_files(paths)] if are_regular else []
    return replace(Input(kind, data, files, *reader.footprint(data)), file_labels=labels)


def is_anndata(data: Any) -> bool:
    """Tell whether this is an AnnData object, without importing that library."""
    return isinstance(data, getattr(sys.modules.get("anndata"), "AnnData", ()))


def require_taken(options: InputOptions, kinds: Sequence[str]) -> None:
    """Refuse an option that would do nothing for any of the inputs."""
    # These always apply, since they also describe the model's side of a match, or a file of labels,
    # row weights or costs.
    always: tuple[str, ...] = "absent", "index_base", "encoding", "label_type"
    always += "multilabel", "label_separator", "file_labels"
    always += () if set(kinds) == {"store"} else ("format", "on_error")
    for name in options.given:
        if name not in always and not any(name in _KINDS[kind].options for kind in kinds):
            advice = "Pass it when the store is made" if kinds[0] == "store" else "Check --format"
            title = _KINDS[kinds[0]].title
            raise UsageError(f"{flag(name)} does not apply to {title}. {advice}, or leave it out.")


def _reader_class(kind: str) -> Any:
    return pkgutil.resolve_name(f"{__name__}.{_KINDS[kind].reader}")
