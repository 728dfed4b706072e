"""Input formats, each yielding batches of rows.

Each reader imports its own libraries, since a run should wait only for those that it needs.
"""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from streamsvm.options import InputOptions, flag
from streamsvm.readers.batch import BYTES_PER_THREAD
from streamsvm.readers.formats import format_of
from streamsvm.readers.reader import BinaryReader, Reader, Reading
from streamsvm.readers.streams import TextSource, first_nonempty
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.resources import as_paths


class _Kind(NamedTuple):
    title: str  # what messages call it
    reader: str  # its reader, as module:class within this package
    options: tuple[str, ...]  # the options that it takes, beyond those that every kind takes


_COLUMNS = "label", "weight", "missing", "hash_bits"
_TABLE = *_COLUMNS, "drop", "categorical"
_KINDS = {
    "libsvm": _Kind("LIBSVM text", "libsvm:LibsvmReader", ("hash_bits",)),
    "dna": _Kind("DNA", "dna.reader:DnaReader", ("label",)),
    "csv": _Kind("CSV", "tables.csv_reader:CsvReader", (*_TABLE, "header", "decimal")),
    "parquet": _Kind("Parquet", "tables.parquet:ParquetReader", _TABLE),
    "npz": _Kind("a saved matrix", "saved.npz:NpzReader", _COLUMNS),
    "h5ad": _Kind("AnnData", "saved.anndata:AnnDataReader", _COLUMNS),
    "python": _Kind("data from Python", "matrices:MatrixReader", (*_TABLE, "decimal")),
    "store": _Kind("a store", "", ()),  # The store package brings its own reader.
}


@dataclass(frozen=True)
class Input:
    """Data whose format is known, and what it takes of the budget to read it."""

    kind: str
    data: Any
    files: list[Path] = field(default_factory=list)  # all that are read, if they can be read again
    library_bytes: int = 0  # until the process ends
    fixed_bytes: int = 0
    thread_bytes: int = BYTES_PER_THREAD

    @property
    def least_bytes(self) -> int:
        """SideColumn what each thread holds: one more part waits for the next stage."""
        return self.fixed_bytes + self.thread_bytes

    def reader(self, reading: Reading) -> Reader:
        reader: Reader = _reader_class(self.kind)(self.data, reading)
        return reader


def identify(data: Any, options: InputOptions, expects_table: bool = False) -> Input:
    if (paths := as_paths(data)) is None:
        return Input("python", data)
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
    return Input(kind, data, files, *reader.footprint(data))


def require_taken(options: InputOptions, kinds: Sequence[str]) -> None:
    """Refuse an option that would do nothing for any of the inputs."""
    # These also describe the model's side of a match, or a file of labels, weights or costs.
    always: tuple[str, ...] = "absent", "index_base", "encoding", "label_type"
    always += () if set(kinds) == {"store"} else ("format", "on_error")
    for name in options.given:
        if name not in always and not any(name in _KINDS[kind].options for kind in kinds):
            advice = "Pass it when the store is made" if kinds[0] == "store" else "Check --format"
            title = _KINDS[kinds[0]].title
            raise UsageError(f"{flag(name)} does not apply to {title}. {advice}, or leave it out.")


def _reader_class(kind: str) -> Any:
    return pkgutil.resolve_name(f"{__name__}.{_KINDS[kind].reader}")
