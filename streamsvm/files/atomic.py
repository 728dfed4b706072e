"""Files and folders appear whole or not at all, and keep the permissions of what they replace."""

import ctypes
import glob
import logging
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from streamsvm.files.outputs import (
    Kind,
    compressing,
    is_worth_keeping,
    mark,
    previous_path,
    require_suitable,
)
from streamsvm.reporting.errors import UsageError

logger = logging.getLogger(__name__)

PRIVATE = 0o700  # the mode of a folder of unfinished work

_ACL = "system.posix_acl_access"


def require_writable(target: Path) -> None:
    """Refuse an output that cannot be written, before any work is spent on it."""
    folder = target.absolute().parent
    if not folder.is_dir():
        raise UsageError(f"Cannot write {target}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write {target}: the folder {folder} is read-only.")


def require_distinct(target: Path, *inputs: object) -> None:
    """Refuse an output that would replace one of the inputs, or land inside it."""
    for source in (item for item in inputs if isinstance(item, str | os.PathLike)):
        if target.resolve().is_relative_to(Path(source).resolve()):
            raise UsageError(f"Writing {target} would change the input {source}. Name another.")


@contextmanager
def workspace(target: Path) -> Iterator[Path]:
    """Provide a hidden, private folder beside `target`, which is removed on exit.

    The owner takes a lock file before it makes the folder. So a folder whose lock is free was left
    by a killed process, and the next job on the same target removes it. The lock is a separate
    file, because other clients of an NFS server would not see a lock on the folder itself.
    """
    require_writable(target)
    remove_abandoned(target)
    folder = target.with_name(f".{target.name}.partial-{secrets.token_hex(4)}")
    with ExitStack() as stack:
        with suppress(OSError):  # Without locks, only the clean-up after a kill is lost.
            stack.enter_context(_lock_of(folder))
        stack.callback(_remove_workspace, folder)
        folder.mkdir(PRIVATE)
        yield folder


def remove_abandoned(target: Path) -> None:
    """Remove the workspaces that killed processes have left beside `target`."""
    for lock_file in target.parent.glob(f".{glob.escape(target.name)}.partial-{'?' * 8}.lock"):
        folder = lock_file.with_suffix("")
        with suppress(OSError), _lock_of(folder).acquire(timeout=0):
            _remove_workspace(folder)


def _lock_of(folder: Path) -> FileLock:
    return FileLock(f"{folder}.lock", mode=0o600, thread_local=False, fallback_to_soft=False)


def _remove_workspace(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        Path(f"{folder}.lock").unlink()


@contextmanager
def atomic_file(
    target: Path, kind: Kind, *, overwrite: bool = False, like: Path | None = None
) -> Iterator[BinaryIO]:
    """Provide a file that replaces `target` once it is written and on disk.

    A target of another kind is refused. `overwrite` is as for `require_suitable`, and `like` as for
    `publish`.
    """
    require_suitable(target, kind, overwrite)
    if target.exists() and not target.is_file():  # A pipe or a device cannot be replaced.
        with target.open("wb") as device, compressing(device, target) as stream:
            yield stream
        return
    real = target.resolve()
    with workspace(real) as folder:
        finished = folder / real.name
        with durable_file(finished) as file, compressing(file, target) as stream:
            yield stream
        require_suitable(target, kind, overwrite)  # A file may have appeared meanwhile.
        if kind.is_text:
            mark(finished, kind)
        if not overwrite and is_worth_keeping(real, kind):
            like = real.replace(previous_path(target))
            logger.warning("The text that was in %s is kept as %s.", target, like)
        publish(finished, real, like)


@contextmanager
def durable_file(path: Path) -> Iterator[BinaryIO]:
    """Provide a new file, and wait on exit until its content is on disk."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def publish(finished: Path, target: Path, like: Path | None = None) -> None:
    """Rename a finished file or folder to `target`.

    It gets the permissions of `like`, or else those of what it replaces. The older target may be
    left at the path `finished`.
    """
    if (like := like or target).exists():
        _copy_permissions_throughout(like, finished)
    if not target.exists() or (target.is_file() and finished.is_file()):
        finished.replace(target)
    elif not _exchange(finished, target):
        _replace_in_two_steps(finished, target)
    sync(target.parent)


def _copy_permissions_throughout(older: Path, newer: Path) -> None:
    """Copy permissions to a whole tree. Its files get those of a file at the top of `older`."""
    a_file = next(filter(Path.is_file, older.iterdir()), older) if older.is_dir() else older
    for path in (*newer.rglob("*"), newer):
        copy_permissions(older if path.is_dir() else a_file, path)


def copy_permissions(older: Path, newer: Path) -> None:
    """Give `newer` the owner, group, access list and mode of `older`, as far as the user may."""
    status = older.stat()
    mode = stat.S_IMODE(status.st_mode)
    if newer.is_dir() != older.is_dir():  # Whoever may read a folder must be able to enter it.
        mode = mode | (mode & 0o444) >> 2 if newer.is_dir() else mode & 0o666
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(newer, owner, group)
    if newer.stat().st_gid != status.st_gid:
        # The members of this group counted as "others" before, so they get no more than those.
        mode &= ~0o070 | (mode & 0o007) << 3
    with suppress(AttributeError, OSError):
        os.removexattr(newer, _ACL)
    with suppress(AttributeError, OSError):
        os.setxattr(newer, _ACL, os.getxattr(older, _ACL))
    if stat.S_IMODE(newer.stat().st_mode) != mode:  # A disk with one mode for all refuses chmod.
        newer.chmod(mode)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names atomically, and tell whether the system and the file system could."""
    current_folder, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = current_folder, bytes(first), current_folder, bytes(second), exchange
    return rename is not None and rename(*arguments) == 0


def _replace_in_two_steps(finished: Path, target: Path) -> None:
    """Move the older target aside, and then rename the finished one.

    A kill between the two steps leaves the older one under a name that nothing removes.
    """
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
