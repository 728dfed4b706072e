"""`convert` keeps the input's rows, shuffles them reproducibly, and replaces only a store."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import streamsvm
from streamsvm.store import external_sort
from tests.support.commands import finish, process, start
from tests.support.data import LAYOUTS, contents, libsvm_text, snapshot, stored, synthetic


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_store_holds_its_input(layout):
    X, y = synthetic(layout)
    store = streamsvm.convert((X, y), "data.zarr", block_size=4096)
    found_X, found_y = contents(store)
    assert (store.info()["layout"], len(store.blocks) > 5) == (layout, True)
    assert np.array_equal(found_X, X.toarray())
    assert found_y == y.tolist()
    assert np.array_equal(store.column("nonzeros"), (found_X != 0).sum(axis=0))
    assert np.array_equal(store.column("max_abs"), abs(found_X).max(axis=0))
    assert store.column("sum_squares") == pytest.approx((found_X**2).sum(axis=0))


def test_the_shuffle_spans_the_whole_input(convert_text):
    text = "-1 1:1\n" * 5000 + "1 1:1\n" * 5000
    _, _, positions = stored(convert_text(text, block_size="64KiB"))
    table, *_ = np.histogram2d(np.arange(10_000), positions, bins=10)
    assert sorted(positions) == list(range(10_000))
    assert stats.chi2_contingency(table).pvalue > 0.01

    assert not np.array_equal(stored(convert_text(text, seed=1))[2], positions)
    assert stored(convert_text(text, shuffle=False))[2].tolist() == list(range(10_000))


def test_a_store_depends_on_neither_threads_nor_memory(convert_text, monkeypatch):
    text = libsvm_text(*synthetic(rows=3000)) * 8
    roomy = convert_text(text, threads=2, block_size="100kB").manifest
    # Loads this small make the shuffle split its buckets again.
    monkeypatch.setattr(external_sort, "LOAD_BYTES", 4096)
    monkeypatch.setattr(external_sort, "_BYTES_PER_LOADED_BYTE", 2**40)
    assert convert_text(text, threads=1, block_size="100kB").manifest == roomy


def test_a_store_does_not_depend_on_the_number_of_buckets(convert_text, monkeypatch):
    """Most other tests convert with fewer, and rely on this."""
    X, y = synthetic(rows=3000)
    text = libsvm_text(X / 3, y)
    usual = convert_text(text, block_size="20kB").manifest
    monkeypatch.setattr(external_sort, "_MOST_BITS", 2)
    assert convert_text(text, block_size="20kB").manifest == usual


def test_values_read_early_are_widened_to_what_was_written(convert_text):
    text = "1 1:1\n" * 400_000 + "1 1:0.1\n" * 400_000 + "-1 1:16777217\n"
    X, _ = contents(convert_text(text))
    assert np.array_equal(X[:, 0], [1] * 400_000 + [0.1] * 400_000 + [16777217])


def test_only_a_store_is_replaced_and_only_on_request(convert_text, tmp_path):
    convert_text("1 1:1\n")
    Path("other.zarr").mkdir()
    Path("other.zarr/thesis.tex").write_text("years of work")
    before = snapshot(tmp_path)
    with pytest.raises(streamsvm.UsageError, match="--overwrite"):
        streamsvm.convert("data.libsvm", "data.zarr")
    with pytest.raises(streamsvm.UsageError, match="is not a store"):
        streamsvm.convert("data.libsvm", "other.zarr", overwrite=True)
    with pytest.raises(streamsvm.UsageError, match=r"must end in \.zarr"):
        streamsvm.convert("data.libsvm", "data.libsvm", overwrite=True)
    assert snapshot(tmp_path) == before
    assert convert_text("1 1:1\n1 1:1\n").rows == 2


def test_sigterm_removes_what_is_half_written():
    child = start("convert", "-", "data.zarr", stdin=subprocess.PIPE)
    child.stdin.write("1 1:1\n" * 10**6)  # This overfills the pipe, so the child is at work.
    child.stdin.flush()
    child.terminate()
    assert finish(child).code == 143
    assert not list(Path().iterdir())


def test_a_failing_write_is_a_clear_error(convert_text, tmp_path):
    convert_text(libsvm_text(*synthetic(rows=3000)))
    before = snapshot(tmp_path)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    outcome = process("convert", "data.libsvm", "data.zarr", "--overwrite", prelude=limit)
    assert (outcome.code, "Free some space" in outcome.err) == (2, True)
    assert snapshot(tmp_path) == before
