"""One run at a time on each output. The system drops a lock when its process dies."""

import fcntl
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streamsvm.atomic import atomic_file, require_writable
from streamsvm.errors import UsageError

logger = logging.getLogger(__name__)


@contextmanager
def exclusive(target: Path) -> Iterator[None]:
    """Hold a hidden lock file beside `target`, or refuse because a live run does."""
    if target.exists() and not (target.is_file() or target.is_dir()):  # a pipe or a device
        yield
        return
    real = target.resolve()
    path = real.parent / f".{real.name}.lock"
    descriptor = _lock(path, target)
    try:
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):
                path.unlink()
            os.close(descriptor)


@contextmanager
def exclusive_file(target: Path) -> Iterator[BinaryIO]:
    """An `atomic_file` that takes long to write."""
    if not target.exists():
        require_writable(target.resolve())
    with exclusive(target), atomic_file(target) as file:
        yield file


def _lock(path: Path, target: Path) -> int | None:
    while True:
        try:
            descriptor = _open(path)
        except OSError as error:
            logger.warning("Cannot lock %s against other runs: %s.", target, error.strerror)
            return None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.pread(descriptor, 200, 0).decode(errors="replace")
            os.close(descriptor)
            raise UsageError(
                f"{target} is in use by another run{f' ({holder})' if holder else ''}. "
                "Wait for it to end, or name another."
            ) from None
        except OSError as error:
            logger.warning("Cannot lock %s against other runs: %s.", target, error.strerror)
        # The last holder may have removed the file between our opening and our locking it.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                with suppress(OSError):
                    os.ftruncate(descriptor, 0)
                    os.write(
                        descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode()
                    )
                return descriptor
        os.close(descriptor)


def _open(path: Path) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except PermissionError:
        if not path.exists():
            raise
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)  # It is another user's.
