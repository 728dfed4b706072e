"""A folder stands for the data files in it and below it, such as the shards that Spark writes."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamsvm.readers.companions import LABEL_ENDINGS
from streamsvm.reporting.errors import InputError
from streamsvm.system.paths import STORE_ENDINGS, without_archive_ending

logger = logging.getLogger(__name__)

# These describe a data set, or hold the labels of the sequences beside them.
_OTHER_ENDINGS = ".crc", ".md", ".yaml", ".yml", *LABEL_ENDINGS
_OTHER_NAMES = "readme", "license", "licence"
_TRANSACTION_LOGS = "_delta_log", ".hoodie"


def data_files(paths: Sequence[Path]) -> list[Path]:
    """Return the paths, with each folder's data files in its place."""
    return [file for path in paths for file in (_shards(path) if path.is_dir() else [path])]


def _shards(folder: Path) -> list[Path]:
    files = list(_files_below(folder, {}))
    # Spark names its JSON Lines .json, but beside other data such a file only describes it.
    files = [it for it in files if without_archive_ending(it).suffix.lower() != ".json"] or files
    if not files:
        raise InputError(f"{folder} is a folder with no data files in it. Check the path.")
    names = [str(file.relative_to(folder)) for file in files]
    shown = names[0] if len(files) == 1 else f"{len(files):,} files, {names[0]} to {names[-1]}"
    logger.info("Reading %s in %s.", shown, folder)
    words = {word for name in names for word in re.findall("[a-z]+", name.lower())}
    if "train" in words and not words.isdisjoint(("test", "val", "valid", "validation")):
        logger.warning(
            "%s seems to hold both training and test data, and all of it is read. Name the files "
            "to keep them apart.",
            folder,
        )
    return files


def _files_below(folder: Path, seen: dict[Path, Path]) -> Iterator[Path]:
    if (first := seen.setdefault(folder.resolve(), folder)) != folder:
        raise InputError(
            f"{first} and {folder} are one folder, so its rows would count twice. Remove the link, "
            "or name the folders to read."
        )
    for path in sorted(folder.iterdir(), key=_natural_order):
        if path.name in _TRANSACTION_LOGS:
            raise InputError(
                f"{folder} is a table with a log of changes, {path.name}, so its files may hold "
                "rows that were deleted. Export it as plain Parquet."
            )
        if _is_marker(path):
            continue
        if not path.is_dir():
            yield path
        elif path.suffix in STORE_ENDINGS:
            raise InputError(f"{folder} has the store {path.name} in it. Name the data files.")
        elif not folder.resolve().is_relative_to(path.resolve()):  # A link may lead back up.
            yield from _files_below(path, seen)


def _is_marker(path: Path) -> bool:
    """Tell whether a file or a folder is hidden, or is about the data, as _SUCCESS is."""
    if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
        return True
    plain = without_archive_ending(path)
    return not path.is_dir() and (
        plain.suffix.lower() in _OTHER_ENDINGS or plain.stem.lower() in _OTHER_NAMES
    )


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Return a key that puts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if k % 2 else part for k, part in enumerate(parts)], path.name
