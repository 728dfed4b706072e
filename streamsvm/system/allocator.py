"""What glibc's allocator does with freed memory. With another C library, these do nothing."""

import ctypes
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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
    # A host such as a notebook had threads before any job could have them share a heap. One that
    # sets the threshold, as dask's nanny does, has its heaps trimmed as it wants.
    if _has_several_heaps() and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        _trim_heaps_of_threads()


def _has_several_heaps() -> bool:
    libc, report = ctypes.CDLL(None), ctypes.create_string_buffer(2**16)
    if not hasattr(libc, "malloc_info"):
        return False
    libc.fmemopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fmemopen(report, ctypes.c_size_t(len(report)), b"w"))
    libc.malloc_info(0, stream)
    libc.fclose(stream)
    return b'<heap nr="1">' in report.value


def _trim_heaps_of_threads() -> None:
    """Such a heap shrinks only when something large is freed in it.

    New threads take over the heaps of those that ended last, so more of them than a job has each
    free something. The thresholds are then left where glibc's own adjustment takes them.
    """
    count = 16 + 2 * (os.cpu_count() or 1)
    together = threading.Barrier(count, timeout=1)

    def free_something() -> None:
        bytearray(2**16)
        together.wait()

    _call("mallopt", _TRIM_THRESHOLD, 0)
    with ThreadPoolExecutor(count) as pool:
        for _ in range(count):
            pool.submit(free_something)
    _call("mallopt", _TRIM_THRESHOLD, 2**26)
    _call("mallopt", _MMAP_THRESHOLD, 2**25)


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
