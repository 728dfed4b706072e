"""A job's resources are its budget of memory, its threads and a folder for scratch files."""

import math
import os
import resource
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from streamsvm.reporting.errors import BudgetError, UsageError
from streamsvm.system.allocator import share_one_heap
from streamsvm.system.paths import PathLike

MB = 10**6

# This covers Python, numpy, numba, dask and the compiled loops, with room for the allocator's
# slack. It is a constant, not a measurement, so that equal budgets give equal plans and models.
RUNTIME_BYTES = 200 * MB
HDF5_BYTES = 20 * MB  # for h5py and its caches, in a job that needs them


def parse_size(size: int | str) -> int:
    """Return the bytes in a size such as `512MB` (powers of 1000) or `4GiB` (powers of 1024)."""
    if isinstance(size, int):
        return size
    from dask.utils import parse_bytes  # A command that is given no size need not wait for dask.

    try:
        return parse_bytes(str(size).strip())
    except (ValueError, OverflowError):
        raise UsageError(f"{size!r} is not a size. Write it like 512MB, 4GB or 4GiB.") from None


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


@dataclass(frozen=True)
class Resources:
    """These are the resources of one job. Sizes are in bytes."""

    memory: int
    threads: int
    scratch: Path
    reserved: int = 0  # the part of `memory` that is already held, beyond RUNTIME_BYTES
    is_default_memory: bool = False

    @classmethod
    def resolve(
        cls,
        memory: int | str | None,
        threads: int | None,
        scratch: PathLike | None,
        *beside: object,
    ) -> "Resources":
        """Fill in the defaults, at the start of a job.

        The system's temporary folder may be in RAM. So by default scratch files go beside the first
        path of `beside` that is in a writable folder, or else in the current folder.
        """
        if threads is not None and threads < 1:
            raise UsageError(f"--threads must be at least 1, not {threads}.")
        if scratch is not None and not Path(scratch).is_dir():
            raise UsageError(f"The scratch folder {scratch} does not exist. Create it first.")
        share_one_heap()
        return cls(
            memory=usable_memory() // 2 if memory is None else parse_size(memory),
            threads=threads or usable_cores(),
            scratch=_writable_neighbour(beside) if scratch is None else Path(scratch),
            is_default_memory=memory is None,
        )

    def among(self, processes: int) -> "Resources":
        """Return the resources of one among several processes on this machine.

        They divide a default budget between them, but each gets the whole of a budget that was
        given.
        """
        return replace(self, memory=self.memory // processes) if self.is_default_memory else self

    def beside(self, held_bytes: int) -> "Resources":
        """Return these resources with memory set aside, as for more libraries or an open store."""
        return replace(self, reserved=self.reserved + held_bytes)

    def share(self, fixed: int, per_thread: int, job: str) -> tuple[int, int]:
        """Return the number of threads for a job and the bytes left over, or refuse the budget.

        The job needs `fixed` bytes, and `per_thread` more for each thread. Threads after the first
        take at most half of the spare memory, so that a machine with many cores and a small budget
        still has room for data.
        """
        needed = RUNTIME_BYTES + self.reserved + fixed + per_thread
        if needed > self.memory:
            raise BudgetError(
                f"A memory budget of {format_size(self.memory)} is too small to {job}. "
                f"Pass --memory {math.ceil(needed / MB)}MB or more.",
                needed,
            )
        spare = self.memory - needed
        extra_threads = min(self.threads - 1, spare // 2 // max(per_thread, 1))
        return 1 + extra_threads, spare - extra_threads * per_thread


def _writable_neighbour(candidates: Iterable[object]) -> Path:
    paths = [Path(path) for path in candidates if isinstance(path, str | os.PathLike)]
    folders = [path.absolute().parent for path in paths if not path.is_relative_to("/dev")]
    writable = (folder for folder in (*folders, Path.cwd()) if os.access(folder, os.W_OK))
    return next(writable, None) or Path(tempfile.gettempdir())


def usable_cores(root: Path = Path("/")) -> int:
    """Return how many cores the process may use, by its affinity and its control groups' quotas."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for group in _control_groups(root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match " ".join(_read_text(group / name) for name in files).split():
                case quota, period if quota.isdigit():
                    limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def usable_memory(root: Path = Path("/")) -> int:
    """Return the least of the machine's memory, the process's limit and its control groups'."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space)
    for group in _control_groups(root):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (limit := _read_text(group / name).strip()).isdigit():
                limits.append(int(limit))
    return min(limits)


def _control_groups(root: Path) -> Iterator[Path]:
    """Yield the folders of the process's control groups and their ancestors, in cgroup v1 or v2.

    dask's own detection misses a limit on a group between the process's and the root, which is
    where SLURM sets one.
    """
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if {"", "cpu", "memory"} & set(controllers.split(",")):
            group = Path(name.lstrip("/"))
            yield from (
                root / "sys/fs/cgroup" / controllers / level for level in (group, *group.parents)
            )


def _read_text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
