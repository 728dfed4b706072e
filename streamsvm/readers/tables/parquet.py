"""This reads Parquet, holding only a few pages of each column at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute
from pyarrow.parquet import ParquetFile

from streamsvm.readers.reader import Footprint
from streamsvm.readers.tables.arrow import ARROW_BYTES, is_text, is_vector
from streamsvm.readers.tables.diagnostics import SAMPLE_BYTES
from streamsvm.readers.tables.typed import (
    PART_BYTES,
    TypedFile,
    TypedReader,
    joined,
    nonempty,
    reading_as,
)
from streamsvm.reporting.errors import InputError

_BUFFER_BYTES = 2**14  # the read buffer of each column
_BYTES_PER_COLUMN = 2**15  # for a column's decoder, and its cells in a part
_BYTES_PER_FOOTER_BYTE = 12
_MOST_PROBES = 64
_LATER_PAGES = 1.5  # Once a dictionary is full, the pages that follow hold plain values.
# At most this many rows are read at once from a row group with more text than a part holds, since
# the text may be spread unevenly.
_TEXT_ROWS = 1024
_UNKNOWN_ROWS = 32  # This many rows are read at once if nothing tells how long a cell may be.
_MOST_EXPANSION = 1000  # A file that unpacks to more than this many times its size is not probed.
_COPIES = 4  # A long cell has this many copies, between its page and Python.


class ParquetReader(TypedReader):
    @classmethod
    def footprint(cls, data: Sequence[Path]) -> Footprint:
        return Footprint(ARROW_BYTES, bytes_held(nonempty(data)))

    @contextmanager
    def _open(self, path: Path) -> Iterator[TypedFile]:
        with _opened(path) as file:
            yield _RowGroups(file, path)


class _RowGroups:
    """This is the `TypedFile` of Parquet."""

    def __init__(self, file: Any, path: Path) -> None:
        self._file, self._path = file, path
        self.schema, self.rows = file.schema_arrow, file.metadata.num_rows

    def parts(self, places: Sequence[int], height: int, done: int = 0) -> Iterator[Any]:
        file, path, metadata = self._file, self._path, self._file.metadata
        columns, kinds = self.schema.names, self.schema.types  # pyarrow builds these each time.
        names = [columns[place] for place in places]
        # pyarrow picks columns by name.
        if max(map(Counter(columns).__getitem__, names), default=0) > 1:
            raise InputError(f"{path} has two columns of one name. Rename one of them.")
        uneven = {
            columns[place]: kinds[place] for place in places if not _is_of_fixed_size(kinds[place])
        }
        sizes = [metadata.row_group(k).num_rows for k in range(metadata.num_row_groups)]
        for group, stop in enumerate(accumulate(sizes)):
            row = stop - sizes[group]
            if stop > max(done, row):
                step = min(height, _safe_height(file, path, group, uneven)) if uneven else height
                pieces = file.iter_batches(step, [group], names, use_threads=False)
                for part in joined(pieces, height):
                    if row + len(part) > done:
                        yield part.slice(max(done - row, 0)).select(names)
                    row += len(part)


def _is_of_fixed_size(kind: Any) -> bool:
    """Tell whether all cells are equally large. Vectors must be, and `height` allows for them."""
    tests = pa.types.is_primitive, pa.types.is_decimal, pa.types.is_dictionary, is_vector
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
    rows = max(PART_BYTES // (longest + written // about.num_rows + 1), 1)
    return int(min(rows, _TEXT_ROWS) if written > PART_BYTES else rows)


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
    # Given a name, pyarrow would also take it for a URL.
    with reading_as("Parquet", path), pa.OSFile(str(path)) as raw:
        yield ParquetFile(
            raw,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            **options,
        )
