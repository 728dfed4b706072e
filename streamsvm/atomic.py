"""Files and folders that appear whole or not at all."""

import ctypes
import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streamsvm.errors import UsageError


def require_writable(target: Path) -> None:
    """Refuse an output that cannot be written, before any work is spent on it."""
    folder = target.absolute().parent
    if not folder.is_dir():
        raise UsageError(f"Cannot write {target}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write {target}: the folder {folder} is read-only.")


def require_distinct(target: Path, *inputs: object) -> None:
    """Refuse an output that would replace one of the inputs, or land inside it."""
    for source in (it for it in inputs if isinstance(it, str | os.PathLike)):
        if target.resolve().is_relative_to(Path(source).resolve()):
            raise UsageError(f"Writing {target} would change the input {source}. Name another.")


@contextmanager
def workspace(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target`, removed on exit.

    Its owner holds a lock on it, so one that can be locked was left by a killed process, and the
    next job on the same target removes it.
    """
    require_writable(target)
    remove_abandoned(target)
    folder = target.with_name(f".{target.name}.partial-{secrets.token_hex(4)}")
    folder.mkdir()
    with _opened(folder) as descriptor:
        with suppress(OSError):  # A file system without locks only forgoes the clean-up.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(target: Path) -> None:
    for abandoned in target.parent.glob(f".{glob.escape(target.name)}.partial-{'?' * 8}"):
        with suppress(OSError), _opened(abandoned) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(abandoned)


@contextmanager
def atomic_file(target: Path) -> Iterator[BinaryIO]:
    """A file that replaces `target` once it is written and on disk."""
    if target.is_dir():
        raise UsageError(f"Cannot write {target}: it is a folder.")
    if target.exists() and not target.is_file():  # A pipe or a device cannot be replaced.
        with target.open("wb") as stream:
            yield stream
        return
    target = target.resolve()
    with workspace(target) as folder:
        with durable_file(folder / target.name) as file:
            yield file
        (folder / target.name).replace(target)
        sync(target.parent)


@contextmanager
def durable_file(path: Path) -> Iterator[BinaryIO]:
    """A new file whose content is on disk at exit."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def publish(finished: Path, target: Path) -> None:
    """Rename a finished file or folder to `target`. An older one may be left in its place."""
    if not target.exists() or (target.is_file() and finished.is_file()):
        finished.replace(target)
    elif not _exchange(finished, target):
        _replace_in_two_steps(finished, target)
    sync(target.parent)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names at one stroke, if the system and the file system can."""
    current_folder, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = current_folder, bytes(first), current_folder, bytes(second), exchange
    return rename is not None and rename(*arguments) == 0


def _replace_in_two_steps(finished: Path, target: Path) -> None:
    """A kill between them leaves the older one under a name that nothing removes."""
    older = target.with_name(f"{target.name}.replaced-{secrets.token_hex(4)}")
    target.rename(older)
    try:
        finished.rename(target)
    except BaseException:
        if older.exists() and not target.exists():
            older.rename(target)
        raise
    older.rename(finished)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    with _opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
