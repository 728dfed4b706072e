"""Parquet, a few pages of each column at a time."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from streamsvm.errors import InputError
from streamsvm.readers.batch import Batch
from streamsvm.readers.reader import FileReader
from streamsvm.readers.tables.arrow import cells_of, is_text, pa
from streamsvm.readers.tables.cells import Tabulated, Tabulator
from streamsvm.readers.tables.roles import Heading, assign
from streamsvm.readers.tables.spelling import Spelling
from streamsvm.threads import ordered_map

_BUFFER_BYTES = 2**14  # for each column
_BYTES_PER_COLUMN = 2**15  # for its decoder and its cells in a part
_BYTES_PER_FOOTER_BYTE = 12
_MOST_PROBES = 64
_LATER_PAGES = 1.5  # Once a dictionary is full, the pages that follow hold plain values.


class ParquetReader(FileReader):
    def _read(self, path: Path, done: int, pool: Executor) -> Iterator[Batch]:
        with _opened(path) as file:
            schema, metadata = file.schema_arrow, file.metadata
            roles = assign(_heading(schema, path), self._reading, self.columns)
            self.columns = roles.columns
            tabulator = Tabulator(roles, Spelling(), self._reading, self.book)
            columns = schema.names  # pyarrow builds this list anew each time.
            names = [columns[place] for place in tabulator.used]
            if max(map(Counter(columns).__getitem__, names)) > 1:  # pyarrow picks them by name.
                raise InputError(f"{path} has two columns of one name. Rename one of them.")
            height = tabulator.part_height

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
                self._require_one_kind_of_label()
                self._advance(path, is_bad, faults, metadata.num_rows)
                yield batch


def bytes_held(paths: Sequence[Path]) -> int:
    """The most that pyarrow holds to read one of the files, whose writer chose its page size."""
    most = 0
    for path in paths:
        with _opened(path) as file:
            metadata, names = file.metadata, file.schema_arrow.names
            sizes = [metadata.row_group(k).total_byte_size for k in range(metadata.num_row_groups)]
            held = _BYTES_PER_FOOTER_BYTE * metadata.serialized_size + _BYTES_PER_COLUMN * len(
                names
            )
            step = len(names) // _MOST_PROBES + 1
            for start in range(0, len(names) if sizes else 0, step):
                held += _first_pages(file, sizes.index(max(sizes)), names[start : start + step])
            most = max(most, held)
    return most


def _first_pages(file: Any, group: int, names: list[str]) -> int:
    """Measured, since pyarrow aborts the process when asked for a damaged column's metadata."""
    before = pa.total_allocated_bytes()
    parts = file.iter_batches(1, [group], names, use_threads=False)
    with suppress(pa.ArrowException, OSError):  # The column may never be needed.
        next(parts, None)
    return int(_LATER_PAGES * max(pa.total_allocated_bytes() - before, 0))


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
        lambda place: is_text(kinds[place]),
        [place for place, name in enumerate(names) if name in index],
    )
