"""A lock keeps each output to one run at a time. The system drops it if its process dies."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from streamsvm.files.atomic import atomic_file, require_writable
from streamsvm.files.outputs import Kind
from streamsvm.reporting.errors import UsageError

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 0.1  # The holder may be just about to release the lock.


@contextmanager
def exclusive(target: Path) -> Iterator[None]:
    """Hold a hidden lock file beside `target`, or refuse if a live run holds it."""
    if target.exists() and not (target.is_file() or target.is_dir()):  # a pipe or a device
        yield
        return
    real = target.resolve()
    path = real.parent / f".{real.name}.lock"
    with ExitStack() as stack:
        try:
            # Whoever may replace the output must be able to take over from a dead run.
            lock = FileLock(path, mode=0o666, thread_local=False, on_acquired=_sign)
            stack.enter_context(lock.acquire(_PATIENCE_SECONDS))
            stack.callback(_remove, path)
        except Timeout:
            raise UsageError(
                f"{target} is in use by another run{_holder(path)}. "
                "Wait for it to end, or name another."
            ) from None
        except OSError as error:
            logger.warning("Cannot lock %s against other runs: %s.", target, error.strerror)
        yield


@contextmanager
def exclusive_file(target: Path, kind: Kind, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Provide an `atomic_file` under a lock, for an output that takes long to write."""
    if not target.exists():
        require_writable(target.resolve())
    with exclusive(target), atomic_file(target, kind, overwrite=overwrite) as file:
        yield file


def _sign(descriptor: int) -> None:
    """Write who holds the lock into its file, for the message that another run will give."""
    with suppress(OSError):
        os.ftruncate(descriptor, 0)
        os.write(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode())


def _holder(path: Path) -> str:
    with suppress(OSError), path.open(errors="replace") as file:
        if signature := file.read(200):
            return f" ({signature})"
    return ""


def _remove(path: Path) -> None:
    """Remove the lock file before its release, so filelock knows not to lock the removed file."""
    with suppress(OSError):
        path.unlink()
