"""These functions control what glibc does with freed memory. With another libc, they do nothing."""

import ctypes
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # as in malloc.h


def share_one_heap() -> None:
    """Stop glibc from making more heaps, for the rest of the process.

    A thread's own heap keeps up to 64 MB that other threads cannot use, and that `malloc_trim` does
    not return. Threads lose nothing by sharing a heap, since they allocate under the GIL.
    """
    _call("mallopt", _ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Return freed memory to the system, before the next stage of a job claims the budget."""
    _call("malloc_trim", 0)
    # A host such as a notebook may have had threads before any job could make them share a heap.
    # A host that sets the trim threshold, as dask's nanny does, keeps its own policy.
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
    """Shrink the threads' own heaps, which happens only when something large is freed in them.

    New threads take over the heaps of the threads that ended last. So this starts more threads than
    a job has, and each of them frees something. Afterwards, the thresholds are set to the values
    that glibc's own adjustment would reach.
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
    keep_freed_arrays()


def keep_freed_arrays() -> None:
    """Set glibc's thresholds to the highest that its own adjustment reaches.

    Up to 64 MB that was freed is then kept for the next arrays, whose pages need no faults.
    """
    _call("mallopt", _TRIM_THRESHOLD, 2**26)
    _call("mallopt", _MMAP_THRESHOLD, 2**25)


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Suspend the setting by which dask's nanny makes glibc unmap every freed array at once.

    A pass frees several arrays for each block, and faulting their pages in again would take a fifth
    of its time.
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
