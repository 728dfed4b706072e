"""What glibc's allocator does with freed memory. With another C library, these do nothing."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # of malloc.h


def share_one_heap() -> None:
    """Have glibc make no more heaps, for the rest of the process.

    A thread's own heap keeps up to 64 MB that the others cannot use, and that no trim hands back.
    Threads lose nothing by sharing, since they allocate under the GIL.
    """
    _call("mallopt", _ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Hand back what one stage of a job freed, before the next claims the budget."""
    _call("malloc_trim", 0)


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Undo, for a while, the setting by which dask's nanny has glibc unmap every array at once.

    A visit frees several arrays for each block, and faulting them in again takes a fifth of a pass.
    """
    trim_at = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim_at.isdigit():
        yield
        return
    _call("mallopt", _TRIM_THRESHOLD, 2**24)
    _call("mallopt", _MMAP_THRESHOLD, 2**22)
    try:
        yield
    finally:
        _call("mallopt", _TRIM_THRESHOLD, int(trim_at))
        _call("mallopt", _MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 2**17)))
        release_freed_memory()


def _call(name: str, *arguments: int) -> None:
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
