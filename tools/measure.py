"""What the benchmarks share: timed processes, their peak memory, and a table."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# VmHWM counts mapped pages, and unlike ru_maxrss it is not inherited from this process.
_STREAMSVM = """
import atexit, sys
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
from streamsvm.cli import main
main()
"""


@dataclass(frozen=True)
class Run:
    result: dict[str, Any]
    wall_seconds: float
    peak_mb: float


def streamsvm(*words: object, feed: Iterable[bytes] = ()) -> Run:
    """Run a command in a process of its own, with `feed` on its standard input."""
    began, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen(_line(words), stdin=pipe, stdout=pipe, stderr=pipe) as child:
        with suppress(BrokenPipeError):
            child.stdin.writelines(feed)
        out, err = child.communicate()
    seconds = time.perf_counter() - began
    if child.returncode not in (0, 3):
        sys.exit(err.decode().partition("Name:")[0])
    return Run(json.loads(out), seconds, _peak_mb(err))


def killed(*words: object, once: Path, delay: float) -> Run:
    """Run a command, and SIGKILL it `delay` seconds after the file `once` appears."""
    began = time.perf_counter()
    with subprocess.Popen(_line(words), stdout=subprocess.DEVNULL) as child:
        while child.poll() is None and not once.exists():
            time.sleep(0.05)
        time.sleep(delay)
        if child.poll() is not None:
            sys.exit("The command ended before it could be killed.")
        status = Path(f"/proc/{child.pid}/status").read_bytes()
        child.kill()
    return Run({}, time.perf_counter() - began, _peak_mb(status))


def _line(words: Iterable[object]) -> list[str]:
    return [sys.executable, "-c", _STREAMSVM, *map(str, words), "--json", "--quiet"]


def _peak_mb(status: bytes) -> float:
    return int(re.search(rb"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def evict(files: Iterable[Path]) -> None:
    """Drop files from the page cache."""
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def programs_from_debian(folder: Path, program: str, *packages: str) -> None:
    """Put a program on the path. If it is not installed, its packages are unpacked in a folder."""
    if shutil.which(program):
        return
    if not (folder / "usr/bin" / program).exists():
        folder.mkdir(exist_ok=True)
        subprocess.run(["apt-get", "download", *packages], cwd=folder, check=True)
        for package in folder.glob("*.deb"):
            subprocess.run(["dpkg", "--extract", package, folder], check=True)
    root = folder.absolute()
    os.environ["PATH"] += f":{root}/usr/bin"
    os.environ["LD_LIBRARY_PATH"] = ":".join(map(str, root.glob("usr/lib/*-gnu")))


def print_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown."""
    print(f"\n| {' | '.join(head)} |\n{'|---' * len(head)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = model[1] if model else platform.machine()
    return (
        f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}"
    )
