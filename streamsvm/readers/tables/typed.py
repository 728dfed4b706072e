"""Parquet and Arrow files are both read as pyarrow's record batches, whose columns have types."""

import functools
import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from streamsvm.readers.batch import Batch
from streamsvm.readers.kept import Keeper
from streamsvm.readers.reader import BinaryReader, Reading
from streamsvm.readers.tables.arrow import cells_of, dictionary_encoded, is_text, is_vector, lengths
from streamsvm.readers.tables.cells import BuiltRows, RowBuilder
from streamsvm.readers.tables.diagnostics import SAMPLE_BYTES, sample_height
from streamsvm.readers.tables.heading import Heading
from streamsvm.readers.tables.partitions import Partitions
from streamsvm.readers.tables.roles import assign
from streamsvm.readers.tables.vectors import SAMPLE_ROWS, commonest_length
from streamsvm.reporting.errors import InputError
from streamsvm.system.threads import ordered_map

PART_BYTES = 2**22  # the most text that a part should hold


class TypedFile(Protocol):
    """This is an open file of record batches."""

    schema: Any
    rows: int  # If the format does not count them, this is an estimate that improves with reading.

    def parts(self, places: Sequence[int], height: int, done: int = 0) -> Iterator[Any]:
        """Yield some columns after `done` rows, in parts of about `height` rows, or fewer."""


class TypedReader(BinaryReader):
    """This is the base of the readers of Parquet and Arrow. A subclass only has to open a file."""

    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        super().__init__(nonempty(paths), reading)
        self._partitions = Partitions(self._paths, reading)

    @abstractmethod
    def _open(self, path: Path) -> AbstractContextManager[TypedFile]: ...

    def _read(self, path: Path, done: int, pool: Executor) -> Iterator[Batch]:
        with self._open(path) as file:
            if not file.rows:
                return
            heading = self._partitions.added_to(_heading(file, path), path)
            roles = assign(heading, self._reading, self.columns)
            self.columns = roles.columns
            builder = RowBuilder.of_typed(roles, self._reading, self.encoder, self.vocabulary)
            keeper = Keeper(heading, self._reading.keep)
            places = list(dict.fromkeys(builder.used + keeper.places))
            parts = file.parts(places, builder.part_height, done)

            def build(part: Any) -> BuiltRows:
                used = part.select(range(len(builder.used))) if keeper.places else part
                built = builder.build(cells_of(used, builder.used, builder.encoded, roles.vectors))
                if not self._reading.keep:
                    return built
                kept = keeper.of_arrays(dict(zip(places, part.columns, strict=True)), len(part))
                return built._replace(batch=replace(built.batch, kept=kept))

            for batch, is_bad, faults in ordered_map(build, parts, pool, self._reading.threads):
                self._require_one_kind_of_label()
                self._advance(path, is_bad, faults, file.rows)
                yield batch


def nonempty(paths: Sequence[Path]) -> Sequence[Path]:
    """Leave out empty files, such as Spark's _SUCCESS, unless all of them are empty."""
    return [path for path in paths if path.stat().st_size] or paths


@contextmanager
def reading_as(kind: str, path: Path) -> Iterator[None]:
    """Turn the errors that a damaged file causes in pyarrow into an InputError."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} cannot be read as {kind} ({reason}). Save it again.") from error


def joined(pieces: Iterable[Any], height: int) -> Iterator[Any]:
    """Join small record batches into parts of the usual size."""
    held, rows, size = [], 0, 0
    for piece in pieces:
        held.append(piece)
        rows += len(piece)
        if rows >= height or (size := size + piece.get_total_buffer_size()) >= PART_BYTES // 2:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, rows, size = [], 0, 0
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


def _heading(file: TypedFile, path: Path) -> Heading:
    try:
        pandas = json.loads(file.schema.metadata[b"pandas"])
        index = list(pandas["index_columns"])
        # Parquet itself keeps the type of a category only if its values are text.
        listed = [it["name"] for it in pandas["columns"] if it["pandas_type"] == "categorical"]
    except (KeyError, TypeError, ValueError):
        index, listed = [], []
    names, kinds = file.schema.names, file.schema.types

    def vector_length(place: int) -> int | None:
        if not is_vector(kinds[place]):
            return None
        parts = file.parts([place], SAMPLE_ROWS)
        return commonest_length(lengths(part.column(0)) for part in parts)

    return Heading(
        str(path),
        [name.strip() for name in names],
        lambda place: is_text(kinds[place]),
        [place for place, name in enumerate(names) if name in index],
        sample=functools.partial(_counts, file),
        vector_length=vector_length,
        categories={
            place
            for place, kind in enumerate(kinds)
            if (pa.types.is_dictionary(kind) or names[place] in listed)
            and not pa.types.is_temporal(getattr(kind, "value_type", kind))
        },
    )


def _counts(file: TypedFile, places: Sequence[int]) -> list[Counter[Any]]:
    """Count the distinct cells of some columns in the first rows."""
    counts, size, height = [Counter[Any]() for _ in places], 0, sample_height(len(places))
    for part in file.parts(places, height):
        for found, column in zip(counts, part.columns, strict=True):
            found.update(dictionary_encoded(column).counts())
        size += part.get_total_buffer_size()
        if counts[0].total() >= height or size >= SAMPLE_BYTES:
            break
    return counts
