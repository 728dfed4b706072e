import gc
import os
from collections import Counter
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

import streamsvm
from streamsvm.engine.shard import Shard
from streamsvm.store import external_sort
from streamsvm.system import allocator

pytest.register_assert_rewrite("tests.support")


_LONGEST = (
    "test_memory.py",
    "test_optima.py",
    "test_kills.py",
    "test_interruptions.py",
    "test_jobs.py",
    "test_browser.py",
    "test_docs.py",
)
_ABOUT_SORTING = "test_conversion.py", "test_formats.py", "test_interruptions.py", "test_memory.py"


def pytest_configure():
    gc.disable()  # `_tidy_heap` collects instead.


def _is_usual(item, number, but=(), but_every=None):
    return number % but_every == 0 if but_every else item.callspec.id in but


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    """Long files go first, so that no core idles at the end."""
    cases = Counter()
    for item in items:
        if marker := item.get_closest_marker("mostly_long"):
            if not _is_usual(item, cases[item.function], **marker.kwargs):
                item.add_marker("long")
            cases[item.function] += 1
    items.sort(key=lambda item: item.path.name not in _LONGEST)
    threadpool_limits(1)  # BLAS's idle threads would spin on the cores that other tests need.


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Only a power cut could tell the difference. Fresh processes do sync.
    monkeypatch.setattr(os, "fsync", os.fstat)


@pytest.fixture(autouse=True)
def _tidy_heap(monkeypatch):
    """Collect each test's garbage, without walking the libraries' and the compiler's objects."""
    gc.freeze()
    gc.set_threshold(1_000_000)
    gc.enable()
    monkeypatch.setattr(gc, "unfreeze", lambda: None)  # The command line would thaw them all.
    # Trimming starts 20 threads, several times in each job. Real processes test it.
    monkeypatch.setattr(allocator, "_has_several_heaps", lambda: False)
    yield
    gc.collect()


@pytest.fixture(autouse=True)
def _few_buckets(request, monkeypatch):
    """Shuffle through 4 files. The usual 64 give the same store, and cost a small one the most."""
    if request.path.name not in _ABOUT_SORTING:
        monkeypatch.setattr(external_sort, "_MOST_BITS", 2)


@pytest.fixture(autouse=True)
def _no_reading_ahead(request, monkeypatch):
    """The hint costs more than a tiny block's pass. Fresh processes do give it."""
    if request.path.name != "test_coordinator.py":
        monkeypatch.setattr(Shard, "read_ahead", lambda shard, index: None)


@pytest.fixture
def convert_text():
    """Converts the given text, as the file data.libsvm, into data.zarr."""

    def convert(text, **options):
        Path("data.libsvm").write_bytes(text if isinstance(text, bytes) else text.encode())
        return streamsvm.convert("data.libsvm", "data.zarr", overwrite=True, **options)

    return convert
