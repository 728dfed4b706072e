"""Input formats, one a file, each yielding batches of rows."""

import os
from pathlib import Path
from typing import Any

from streamsvm.readers.batch import Reader, Reading


def as_paths(data: Any) -> list[Path] | None:
    """The files that `data` names, or None if it is data itself."""
    items = data if isinstance(data, list | tuple) else [data]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return [Path(item) for item in items]
    return None


def open_reader(data: Any, reading: Reading) -> Reader:
    """The reader of a path, several paths, (X, y), or an iterator of (X, y) batches."""
    # Each reader imports its own libraries, and a run should wait only for those it needs.
    if (paths := as_paths(data)) is not None:
        from streamsvm.readers.libsvm import LibsvmReader

        return LibsvmReader(paths, reading)
    from streamsvm.readers.matrices import MatrixReader

    return MatrixReader(data, reading)
