"""Input formats, one a file, each yielding batches of rows."""

from typing import Any

from streamsvm.readers.batch import Reader, Reading
from streamsvm.resources import as_paths


def open_reader(data: Any, reading: Reading) -> Reader:
    """The reader of a path, several paths, (X, y), or an iterator of (X, y) batches."""
    # Each reader imports its own libraries, and a run should wait only for those it needs.
    if (paths := as_paths(data)) is not None:
        from streamsvm.readers.libsvm import LibsvmReader

        return LibsvmReader(paths, reading)
    from streamsvm.readers.matrices import MatrixReader

    return MatrixReader(data, reading)
