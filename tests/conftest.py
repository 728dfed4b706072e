import gc
import os
from collections import Counter
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

import streamsvm

pytest.register_assert_rewrite("tests.support")


_LONGEST = (
    "test_memory.py",
    "test_optima.py",
    "test_kills.py",
    "test_interruptions.py",
    "test_jobs.py",
)


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    """Long files go first, so that no core idles at the end."""
    cases = Counter()
    for item in items:
        if every := item.get_closest_marker("every"):
            if cases[item.function] % every.args[0]:
                item.add_marker("long")
            cases[item.function] += 1
    items.sort(key=lambda item: item.path.name not in _LONGEST)
    # The collector would keep walking the libraries' objects, and above all the compiler's.
    gc.freeze()
    gc.set_threshold(50_000)
    threadpool_limits(1)  # BLAS's idle threads would spin on the cores that other tests need.


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Only a power cut could tell the difference. The processes that tests start do sync.
    monkeypatch.setattr(os, "fsync", os.fstat)


@pytest.fixture
def convert_text():
    """Converts the given text, as the file data.libsvm, into data.zarr."""

    def convert(text, **options):
        Path("data.libsvm").write_bytes(text if isinstance(text, bytes) else text.encode())
        return streamsvm.convert("data.libsvm", "data.zarr", overwrite=True, **options)

    return convert
