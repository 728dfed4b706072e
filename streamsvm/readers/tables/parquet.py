"""Parquet, a few pages of each column at a time."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

from streamsvm.errors import InputError
from streamsvm.readers.batch import Batch
from streamsvm.readers.reader import FileReader
from streamsvm.readers.tables.arrow import cells_of, is_number, pa
from streamsvm.readers.tables.cells import CELLS_PER_PART, Tabulated, Tabulator
from streamsvm.readers.tables.roles import Heading, assign
from streamsvm.readers.tables.spelling import Spelling
from streamsvm.threads import ordered_map

_BUFFER_BYTES = 2**14  # for each column
_BYTES_PER_COLUMN = 3 * _BUFFER_BYTES  # with its decoder
_LEAST_ROWS, _MOST_ROWS = 256, 2**15  # of a part
_BYTES_PER_FOOTER_BYTE = 12
_WHOLE_NUMBER = 0x15  # the start of the next field of a page's header, in Thrift's compact form


class ParquetReader(FileReader):
    def _read(self, path: Path, done: int, pool: Executor) -> Iterator[Batch]:
        with _opened(path) as file:
            schema, metadata = file.schema_arrow, file.metadata
            roles = assign(_heading(schema, path), self._reading, self.columns)
            self.columns = roles.columns
            tabulator = Tabulator(roles, Spelling(), self._reading, self.book)
            names = [schema.names[place] for place in tabulator.used]
            if len({name for name in schema.names if name in set(names)}) < len(names):
                raise InputError(f"{path} has two columns of one name. Rename one of them.")
            height = min(max(CELLS_PER_PART // len(names), _LEAST_ROWS), _MOST_ROWS)

            def parts() -> Iterator[Any]:
                sizes = [metadata.row_group(k).num_rows for k in range(metadata.num_row_groups)]
                for group, stop in enumerate(accumulate(sizes)):
                    row = stop - sizes[group]
                    if stop > done:
                        for part in file.iter_batches(height, [group], names, use_threads=False):
                            if row + len(part) > done:
                                yield part.slice(max(done - row, 0)).select(names)
                            row += len(part)

            def tabulate(part: Any) -> Tabulated:
                return tabulator.tabulate(cells_of(part, tabulator.used, tabulator.worded))

            for batch, is_bad, faults in ordered_map(
                tabulate, parts(), pool, self._reading.threads
            ):
                self.book.require_one_kind(self.name)
                self._advance(path, is_bad, faults, metadata.num_rows)
                yield batch


def bytes_held(paths: Sequence[Path]) -> int:
    """The most that pyarrow holds to read one of the files, whose writer chose its page size."""
    most = 0
    for path in paths:
        with _opened(path) as file, path.open("rb") as raw:
            metadata = file.metadata
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            if group := max(groups, key=lambda it: it.total_byte_size, default=None):
                pages = sum(_page_bytes(raw, group.column(k)) for k in range(group.num_columns))
                most = max(most, pages + _BYTES_PER_FOOTER_BYTE * metadata.serialized_size)
    return most


def _page_bytes(raw: BinaryIO, column: Any) -> int:
    """A page is held as stored and as unpacked, and a dictionary also as decoded."""
    whole = column.total_compressed_size + column.total_uncompressed_size
    page = _header_sizes(raw, column.data_page_offset)
    dictionary = _header_sizes(raw, column.dictionary_page_offset or column.data_page_offset)
    # Once a dictionary is full, the pages that follow hold plain values, and are about as large.
    held = min(whole, max(page, dictionary)) + dictionary * bool(column.has_dictionary_page)
    return int(held) + _BYTES_PER_COLUMN


def _header_sizes(raw: BinaryIO, offset: int) -> int:
    """A page's bytes, unpacked plus stored. They follow its type, as zigzag varints."""
    raw.seek(max(offset, 0))
    header, numbers = iter(raw.read(20)), list[int]()
    while len(numbers) < 3 and next(header, None) == _WHOLE_NUMBER:
        number = 0
        for shift, byte in enumerate(header):
            number |= (byte & 0x7F) << 7 * shift
            if byte < 0x80:
                break
        numbers.append(number >> 1)
    return sum(numbers[1:])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    try:
        with pa.OSFile(str(path)) as raw:  # Given a name, pyarrow would also take it for a URL.
            yield ParquetFile(
                raw, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} cannot be read as Parquet ({reason}). Save it again.") from error


def _heading(schema: Any, path: Path) -> Heading:
    try:
        index = list(json.loads(schema.metadata[b"pandas"])["index_columns"])
    except (KeyError, TypeError, ValueError):
        index = []
    names, kinds = schema.names, schema.types
    return Heading(
        str(path),
        [name.strip() for name in names],
        lambda place: not (is_number(kinds[place]) or pa.types.is_decimal(kinds[place])),
        [place for place, name in enumerate(names) if name in index],
    )
