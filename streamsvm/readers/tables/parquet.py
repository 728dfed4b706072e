"""This reads Parquet, holding only a few pages of each column at a time."""

import functools
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute
from pyarrow.parquet import ParquetFile

from streamsvm.readers.batch import Batch
from streamsvm.readers.reader import BinaryReader, Footprint, Reading
from streamsvm.readers.tables.arrow import ARROW_BYTES, cells_of, dictionary_encoded, is_text
from streamsvm.readers.tables.cell_parser import CellParser
from streamsvm.readers.tables.cells import BuiltRows, RowBuilder
from streamsvm.readers.tables.diagnostics import SAMPLE_BYTES, sample_height
from streamsvm.readers.tables.partitions import Partitions
from streamsvm.readers.tables.roles import Heading, assign
from streamsvm.reporting.errors import InputError
from streamsvm.system.threads import ordered_map

_BUFFER_BYTES = 2**14  # the read buffer of each column
_BYTES_PER_COLUMN = 2**15  # for a column's decoder, and its cells in a part
_BYTES_PER_FOOTER_BYTE = 12
_MOST_PROBES = 64
_LATER_PAGES = 1.5  # Once a dictionary is full, the pages that follow hold plain values.
_PART_BYTES = 2**22  # the most text that a part should hold
# At most this many rows are read at once from a row group with more text than a part holds, since
# the text may be spread unevenly.
_TEXT_ROWS = 1024
_UNKNOWN_ROWS = 32  # This many rows are read at once if nothing tells how long a cell may be.
_MOST_EXPANSION = 1000  # A file that unpacks to more than this many times its size is not probed.
_COPIES = 4  # A long cell has this many copies, between its page and Python.


class ParquetReader(BinaryReader):
    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        super().__init__(_nonempty(paths), reading)
        self._partitions = Partitions(self._paths, reading)

    @classmethod
    def footprint(cls, data: Sequence[Path]) -> Footprint:
        return Footprint(ARROW_BYTES, bytes_held(_nonempty(data)))

    def _read(self, path: Path, done: int, pool: Executor) -> Iterator[Batch]:
        with _opened(path) as file:
            heading = self._partitions.added_to(_heading(file, path), path)
            roles = assign(heading, self._reading, self.columns)
            self.columns = roles.columns
            cell_parser = CellParser(
                is_typed=roles.label not in heading.constants,
                has_boolean_labels=True,
            )
            builder = RowBuilder(roles, cell_parser, self._reading, self.encoder)
            parts = _parts(file, path, builder.used, builder.part_height, done)

            def build(part: Any) -> BuiltRows:
                return builder.build(cells_of(part, builder.used, builder.encoded))

            for batch, is_bad, faults in ordered_map(build, parts, pool, self._reading.threads):
                self._require_one_kind_of_label()
                self._advance(path, is_bad, faults, file.metadata.num_rows)
                yield batch


def _nonempty(paths: Sequence[Path]) -> Sequence[Path]:
    """Leave out empty files, such as Spark's _SUCCESS, unless all of them are empty."""
    return [path for path in paths if path.stat().st_size] or paths


def _parts(
    file: Any, path: Path, places: Sequence[int], height: int, done: int = 0
) -> Iterator[Any]:
    """Yield some columns after `done` rows, in parts of about `height` rows, or fewer of text."""
    columns, metadata = file.schema_arrow.names, file.metadata  # pyarrow builds these each time.
    names = [columns[place] for place in places]
    if max(map(Counter(columns).__getitem__, names), default=0) > 1:  # pyarrow picks them by name.
        raise InputError(f"{path} has two columns of one name. Rename one of them.")
    kinds = file.schema_arrow.types
    uneven = {
        columns[place]: kinds[place] for place in places if not _is_of_fixed_size(kinds[place])
    }
    sizes = [metadata.row_group(k).num_rows for k in range(metadata.num_row_groups)]
    for group, stop in enumerate(accumulate(sizes)):
        row = stop - sizes[group]
        if stop > max(done, row):
            step = min(height, _safe_height(file, path, group, uneven)) if uneven else height
            pieces = file.iter_batches(step, [group], names, use_threads=False)
            for part in _joined(pieces, height):
                if row + len(part) > done:
                    yield part.slice(max(done - row, 0)).select(names)
                row += len(part)


def _is_of_fixed_size(kind: Any) -> bool:
    tests = pa.types.is_primitive, pa.types.is_decimal, pa.types.is_dictionary
    return any(test(kind) for test in tests)


def _safe_height(file: Any, path: Path, group: int, uneven: dict[str, Any]) -> int:
    """Return how many rows' text fits in a part, whether it is plain or in a dictionary."""
    if not all(map(is_text, uneven.values())):
        return _UNKNOWN_ROWS
    names, about = list(uneven), file.metadata.row_group(group)
    written = max(about.total_byte_size - 8 * about.num_rows * about.num_columns, 0)
    with _opened(path, metadata=file.metadata, read_dictionary=names) as coded:
        try:
            first = next(coded.iter_batches(1, [group], names, use_threads=False))
            lengths = (compute.binary_length(column.dictionary) for column in first.columns)
            longest = sum(compute.max(sizes).as_py() or 0 for sizes in lengths)
        # Delta coding, for example, has no dictionary.
        except (pa.ArrowException, OSError, AttributeError, StopIteration):
            return _UNKNOWN_ROWS
    rows = max(_PART_BYTES // (longest + written // about.num_rows + 1), 1)
    return int(min(rows, _TEXT_ROWS) if written > _PART_BYTES else rows)


def _joined(pieces: Iterable[Any], height: int) -> Iterator[Any]:
    """Join pieces that were read small as a precaution into parts of the usual size."""
    held, rows, size = [], 0, 0
    for piece in pieces:
        held.append(piece)
        rows += len(piece)
        if rows >= height or (size := size + piece.get_total_buffer_size()) >= _PART_BYTES // 2:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, rows, size = [], 0, 0
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


def _counts(file: Any, path: Path, places: Sequence[int]) -> list[Counter[Any]]:
    """Count the distinct cells of some columns in the first rows."""
    counts, size, height = [Counter[Any]() for _ in places], 0, sample_height(len(places))
    for part in _parts(file, path, places, height):
        for found, column in zip(counts, part.columns, strict=True):
            found.update(dictionary_encoded(column).counts())
        size += part.get_total_buffer_size()
        if counts[0].total() >= height or size >= SAMPLE_BYTES:
            break
    return counts


def bytes_held(paths: Sequence[Path]) -> int:
    """Return the most that pyarrow holds for any of the files, which depends on their page size."""
    most = 0
    for path in paths:
        with _opened(path) as file:
            metadata, names = file.metadata, file.schema_arrow.names
            sizes = [metadata.row_group(k).total_byte_size for k in range(metadata.num_row_groups)]
            held = _BYTES_PER_FOOTER_BYTE * metadata.serialized_size
            held += _BYTES_PER_COLUMN * len(names)
            if sizes and max(sizes) > _MOST_EXPANSION * path.stat().st_size + SAMPLE_BYTES:
                most = max(most, held + _COPIES * max(sizes))  # It may all be one page.
                continue
            step = len(names) // _MOST_PROBES + 1
            for start in range(0, len(names) if sizes else 0, step):
                held += _first_pages(file, sizes.index(max(sizes)), names[start : start + step])
            most = max(most, held)
    return most


def _first_pages(file: Any, group: int, names: list[str]) -> int:
    """Return the memory that the pages of some columns take, by reading their first row.

    The metadata is not asked, since pyarrow aborts the process if that of a column is damaged.
    """
    before = pa.total_allocated_bytes()
    parts = file.iter_batches(1, [group], names, use_threads=False)
    with suppress(pa.ArrowException, OSError):  # The column may never be needed.
        next(parts, None)
    return int(_LATER_PAGES * max(pa.total_allocated_bytes() - before, 0))


@contextmanager
def _opened(path: Path, **options: Any) -> Iterator[Any]:
    try:
        with pa.OSFile(str(path)) as raw:  # Given a name, pyarrow would also take it for a URL.
            yield ParquetFile(
                raw,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                **options,
            )
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} cannot be read as Parquet ({reason}). Save it again.") from error


def _heading(file: Any, path: Path) -> Heading:
    schema = file.schema_arrow
    try:
        index = list(json.loads(schema.metadata[b"pandas"])["index_columns"])
    except (KeyError, TypeError, ValueError):
        index = []
    names, kinds = schema.names, schema.types
    return Heading(
        str(path),
        [name.strip() for name in names],
        lambda place: is_text(kinds[place]),
        [place for place, name in enumerate(names) if name in index],
        sample=functools.partial(_counts, file, path),
    )
