"""This tells paths from data in memory, and names the endings of stores and compressed files."""

import os
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]

ARCHIVE_ENDINGS = ".gz", ".bz2", ".xz", ".zst"
HDF5_ENDINGS = ".h5", ".hdf5"
STORE_ENDINGS = ".zarr", *HDF5_ENDINGS


def without_archive_ending(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in ARCHIVE_ENDINGS else path


def as_paths(data: Any) -> list[Path] | None:
    """Return the paths that `data` names, or None if it is data in memory."""
    items = data if isinstance(data, list | tuple) else [data]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return [Path(item) for item in items]
    return None
