from pathlib import Path

import pytest

from streamsvm.resources import parse_size, usable_memory


@pytest.mark.parametrize(
    ("text", "size"),
    [("512MB", 512e6), ("4GiB", 4 * 2**30), ("1.5 gb", 1.5e9), ("2k", 2000), (4096, 4096)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/memory.max": "123000", "job/step/memory.max": "max"}),
        ("2:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "123000"}),
    ],
)
def test_a_containers_limit_counts(membership, limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    assert usable_memory(Path()) == 123_000
