"""Sizes are parsed, a container's limits count, and freed memory returns to the system."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from streamsvm import UsageError
from streamsvm.system.resources import parse_size, usable_cores, usable_memory


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("512MB", 512e6),
        ("4GiB", 4 * 2**30),
        ("1.5 gb", 1.5e9),
        ("2k", 2000),
        ("4Gi", 2**32),
        (96, 96),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["lots", "5 gazillion", "1,5GB", "1e999GB"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(UsageError, match="is not a size"):
        parse_size(text)


def join_groups(membership, limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/memory.max": "123000", "job/step/memory.max": "max"}),
        ("0::/job/step", {"job/memory.max": "999000", "job/step/memory.high": "123000"}),
        ("0::/", {"memory.max": "max", "memory.high": "123000"}),
        ("2:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "123000"}),
    ],
)
def test_a_containers_limit_counts(membership, limits):
    join_groups(membership, limits)
    assert usable_memory(Path()) == 123_000


def version_1(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "limits", "cores"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("3:cpu,cpuacct:/docker/abc", version_1(400_000), 4),
        ("3:cpu,cpuacct:/", version_1(-1), 64),
    ],
)
def test_a_containers_share_of_the_processors_counts(membership, limits, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    join_groups(membership, limits)
    assert usable_cores(Path()) == cores


FREED_BY_THREADS = """
import re, sys, threading
import numpy as np
from streamsvm.system.allocator import release_freed_memory
from streamsvm.system.resources import Resources

def crowd(count, size):
    together = threading.Barrier(count)
    def work():
        held = [np.ones(size) for _ in range(8)]
        together.wait()
    threads = [threading.Thread(target=work) for _ in range(count)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()

def resident():
    release_freed_memory()
    return 1024 * int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])

crowd(int(sys.argv[1]), 1)
Resources.resolve(None, None, None)  # Every job starts with this call.
np.ones(3 * 2**20)  # glibc would now serve smaller arrays from its heaps.
before = resident()
crowd(8, 2**18)
print(resident() - before)
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs RssAnon")
@pytest.mark.parametrize("earlier_threads", [0, 4, 12])
def test_in_any_host_what_a_jobs_threads_have_freed_is_handed_back(earlier_threads):
    words = sys.executable, "-c", FREED_BY_THREADS, str(earlier_threads)
    assert int(subprocess.check_output(words)) < 10**7
