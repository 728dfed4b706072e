"""Input formats, each yielding batches of rows.

Each reader imports its own libraries, since a run should wait only for those that it needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamsvm.options import InputOptions, flag
from streamsvm.readers.batch import BYTES_PER_THREAD
from streamsvm.readers.companions import labels_beside
from streamsvm.readers.formats import format_of
from streamsvm.readers.reader import Reader, Reading
from streamsvm.readers.streams import TextSource
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.resources import HDF5_BYTES, MB, as_paths

_ARROW_BYTES = 70 * MB

_COLUMNS = "label", "weight", "missing", "hash_bits"
_TABLE = "drop", "categorical"
# What messages call each kind of input, and the options that it takes.
_KINDS = {
    "libsvm": ("LIBSVM text", ("hash_bits",)),
    "dna": ("DNA", ("label",)),
    "csv": ("CSV", (*_COLUMNS, *_TABLE, "header", "decimal")),
    "parquet": ("Parquet", (*_COLUMNS, *_TABLE)),
    "npz": ("a saved matrix", _COLUMNS),
    "h5ad": ("AnnData", _COLUMNS),
    "python": ("data from Python", (*_COLUMNS, *_TABLE, "decimal")),
    "store": ("a store", ()),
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
        """Beside what each thread holds: one more part waits for the next stage."""
        return self.fixed_bytes + self.thread_bytes

    def reader(self, reading: Reading) -> Reader:
        match self.kind:
            case "libsvm":
                from streamsvm.readers.libsvm import LibsvmReader

                return LibsvmReader(self.data, reading)
            case "dna":
                from streamsvm.readers.dna.reader import DnaReader

                return DnaReader(self.data, reading)
            case "csv":
                from streamsvm.readers.tables.csv_reader import CsvReader

                return CsvReader(self.data, reading)
            case "parquet":
                from streamsvm.readers.tables.parquet import ParquetReader

                return ParquetReader(self.data, reading)
            case "npz" | "h5ad":
                from streamsvm.readers.saved.reader import SavedReader

                return SavedReader(self.data, reading, _opener(self.kind))
        from streamsvm.readers.matrices import MatrixReader

        return MatrixReader(self.data, reading)


def identify(data: Any, options: InputOptions, expects_table: bool = False) -> Input:
    """Look at a path, several paths, or data from Python."""
    if (paths := as_paths(data)) is None:
        return Input("python", data)
    sources = [TextSource(path, options.encoding) for path in paths]
    first = next((source for source in sources if source.size != 0), sources[0])
    kind = options.format or format_of(first, options, expects_table)
    are_regular = all(source.size is not None for source in sources)
    files = paths if are_regular else []
    if kind == "libsvm":
        return Input(kind, sources, files)
    if kind == "dna":
        return Input(kind, sources, [*files, *filter(None, map(labels_beside, files))])
    if kind == "csv":
        from streamsvm.readers.tables.csv_records import outline

        return Input(kind, sources, files, _ARROW_BYTES, *outline(first).bytes_held)
    if not are_regular:
        raise InputError(
            f"{_KINDS[kind][0].capitalize()} cannot be read from a pipe. Name the file."
        )
    if kind == "parquet":
        from streamsvm.readers.tables.parquet import bytes_held

        paths = [source.path for source in sources if source.size] or paths  # as Spark's _SUCCESS
        return Input(kind, paths, files, _ARROW_BYTES, bytes_held(paths))
    return Input(kind, paths, files, HDF5_BYTES * (kind == "h5ad"), BYTES_PER_THREAD)


def require_taken(options: InputOptions, kinds: Sequence[str]) -> None:
    """Refuse an option that would do nothing for any of the inputs."""
    # These also describe the model's side of a match, or a file of labels, weights or costs.
    always: tuple[str, ...] = "absent", "index_base", "encoding", "label_type"
    always += () if set(kinds) == {"store"} else ("format", "on_error")
    for name in options.given:
        if name not in always and not any(name in _KINDS[kind][1] for kind in kinds):
            advice = "Pass it when the store is made" if kinds[0] == "store" else "Check --format"
            raise UsageError(
                f"{flag(name)} does not apply to {_KINDS[kinds[0]][0]}. {advice}, or leave it out."
            )


def _opener(kind: str) -> Any:
    if kind == "npz":
        from streamsvm.readers.saved.npz import open_npz

        return open_npz
    from streamsvm.readers.saved.anndata import open_h5ad

    return open_h5ad
