"""Peak resident memory, mapped pages included, on data several times the room that is left."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from anndata import AnnData
from scipy import sparse

import streamsvm
from streamsvm.system.resources import MB, RUNTIME_BYTES
from tests.support.commands import command, process
from tests.support.data import synthetic
from tests.support.methods import METHODS, flags
from tests.support.word_tables import table
from tools import generate_dna
from tools.generate import generate, matrices

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs VmHWM")

# A child inherits ru_maxrss from its parent, but not VmHWM.
REPORT_PEAK = """
import atexit, sys
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
"""

REPORT_PEAKS_OF_WORKERS = """
from streamsvm.engine.cluster.local import Node
stop = Node.stop
def report(node):
    if node._role == "worker":
        sys.stderr.write(open(f"/proc/{node._process.pid}/status").read())
    stop(node)
Node.stop = report
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for name, rows in (("small", 3000), ("large", 400_000)):
        with (folder / f"{name}.libsvm").open("wb") as file:
            file.writelines(generate("text", rows))
        paths = folder / f"{name}.libsvm", folder / f"{name}.zarr"
        size = streamsvm.convert(*paths, block_size="4MiB").bytes
    assert size > RUNTIME_BYTES
    assert streamsvm.train(folder / "small.zarr", output=folder / "model.npz").converged
    yield folder
    shutil.rmtree(folder)


def peak(outcome):
    return 1024 * max(map(int, re.findall(r"VmHWM:\s*(\d+) kB", outcome.err)))


def assert_within_least_budget(folder, line, most=350):
    """Run a command with the least budget that it asks for, plus 10 MB."""
    command(*line.format(folder / "small").split())  # Compiling is not part of the budget.
    words = line.format(folder / "large").split()
    prelude = REPORT_PEAK + REPORT_PEAKS_OF_WORKERS * ("--workers" in words)
    outcome = command(*words, "--memory", "1MB")
    for _ in range(3):
        budget = 10 + int(re.search(r"too small .* Pass --memory (\d+)MB or more", outcome.err)[1])
        outcome = process(*words, "--memory", f"{budget}MB", prelude=prelude)
        if outcome.code != 2:
            break
    assert outcome.code in (0, 3)
    assert peak(outcome) <= budget * MB < most * MB


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.mostly_long(but=["auto", "dcd", "lbfgs", "alm"])
def test_training(folder, method):
    options = " ".join(flags(method))
    passes = 14 if "hyperpass" in method else 5  # Hyperpass starts with ten of Pegasos.
    assert_within_least_budget(
        folder, f"train {{}}.zarr -o m --max-passes {passes} --restart {options}"
    )


@pytest.mark.parametrize(
    "line",
    [
        "convert {}.libsvm out.zarr --overwrite",
        "convert {}.libsvm out.h5 --append --allow-repeat",
        pytest.param(
            "train {}.zarr -o m --restart --max-passes 4 --scale standard --normalize l2"
            " --solver dcd",
            marks=pytest.mark.long,
        ),
        pytest.param(
            "train {}.zarr -o m --restart --max-passes 5 --validate 0.5 --warm-start MODEL",
            marks=pytest.mark.long,
        ),
        pytest.param(
            "train {}.zarr -o m --restart --max-passes 2 --solver dcd --workers 1",
            marks=pytest.mark.long,
        ),
        pytest.param(
            "train {}.zarr -o m --restart --max-passes 2 --solver dcd --dashboard 0",
            marks=pytest.mark.long,
        ),
        "train {}.zarr -o m --restart --max-passes 1.5 --loss logistic --l1-ratio 1",
        pytest.param(
            "train {}.zarr -o m --restart --max-passes 1.5 --l1-ratio 1 -C 0.003",
            marks=pytest.mark.long,
        ),
        "evaluate MODEL {}.libsvm",
        pytest.param("evaluate MODEL {}.zarr --plot curves.png", marks=pytest.mark.long),
        "predict MODEL {}.zarr -o /dev/null",
        pytest.param("verify {}.zarr", marks=pytest.mark.long),
        pytest.param("export {}.zarr /dev/null", marks=pytest.mark.long),
    ],
)
def test_other_commands(folder, line):
    assert_within_least_budget(folder, line.replace("MODEL", str(folder / "model.npz")))


@pytest.mark.long
def test_many_problems(tmp_path):
    """Row state and scores are 160 MB, and so outgrow the room as the rows themselves would."""
    for name, rows in (("small", 3000), ("large", 400_000)):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(rows, 16)).astype(np.float32)
        labels = (X @ rng.normal(size=(16, 50))).argmax(axis=1)
        streamsvm.convert((X, labels), f"{name}.zarr", block_size="1MiB")
    for line in (
        "train {}.zarr -o m --restart --max-passes 3 --multiclass crammer-singer --solver ocas",
        "train {}.zarr -o m --restart --tol 0.9 --multiclass crammer-singer --validate 0.1",
        "predict m {}.zarr -o /dev/null --probabilities",
        "train {}.zarr -o m --restart --max-passes 3 --multiclass softmax",
        "tune {}.zarr -o m --restart --max-passes 3 --positive 1 --metric auroc --scale max-abs",
    ):
        assert_within_least_budget(tmp_path, line)
    shutil.rmtree("large.zarr")


def test_regression(tmp_path):
    """Rows are so short that their measurements are a large part of them."""
    for name, rows in (("small", 3000), ("large", 3_000_000)):
        X = np.random.default_rng(0).standard_normal((rows, 2), np.float32)
        streamsvm.convert((X, np.sin(X.sum(axis=1), dtype=float)), f"{name}.zarr")
    line = "train {}.zarr -o m --restart --max-passes 1 --loss epsilon-insensitive --solver dcd"
    assert_within_least_budget(tmp_path, line)
    shutil.rmtree("large.zarr")


@pytest.mark.long
def test_the_peak_does_not_grow_with_a_model_of_labels():
    """The larger one has 300 MB of weights, of which pruning leaves over 40 MB."""
    peaks, words = [], ("train", "tags.zarr", "-o", "m.npz", "-C", 0.1, "--memory", "330MB")
    for labels in (96, 800):
        streamsvm.convert(
            matrices("tags", 2000, labels), "tags.zarr", multilabel=True, overwrite=True
        )
        if not peaks:
            command(*words)  # Compiling is not part of the budget.
        outcome = process(*words, prelude=REPORT_PEAK)
        assert outcome.code == 0
        peaks.append(peak(outcome))
    assert peaks[1] <= min(peaks[0] + 20 * MB, 330 * MB)
    assert Path("m.npz").stat().st_size > 40 * MB
    assert "too small" in command(*words[:-1], "290MB", "--resume").err


def test_what_threads_have_freed_is_handed_back():
    """Otherwise the run of `tune`'s winner comes on top of what the search has left."""
    prelude = """
import threading
import numpy as np
import streamsvm.cli
from streamsvm.system.allocator import release_freed_memory

def work(together):
    held = [np.ones(2**20) for _ in range(4)]
    together.wait()

def report():
    release_freed_memory()
    print(open("/proc/self/status").read())

def command(**_):
    np.ones(3 * 2**20)  # glibc now serves smaller arrays from its heaps.
    report()
    together = threading.Barrier(4)
    threads = [threading.Thread(target=work, args=[together]) for _ in range(4)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    report()

streamsvm.cli.app = command
"""
    status = process(prelude=prelude).out
    before, after = map(int, re.findall(r"RssAnon:\s*(\d+) kB", status))
    assert 1024 * (after - before) < 10 * MB


@pytest.mark.long
def test_kernels(tmp_path):
    """The kernel values are 512 MB for all rows, and 256 MB for the centres."""
    for name, rows in (("small", 300), ("large", 8000)):
        X, y = synthetic("dense", rows)
        streamsvm.convert((X, y), f"{name}.zarr")
        streamsvm.convert((sparse.vstack([X] * 20), np.tile(y, 20)), f"{name}.many.zarr")
    for line in (
        "train {}.zarr -o m --restart --kernel rbf --max-passes 6",
        "evaluate m {}.zarr",
        "train {}.many.zarr -o m --restart --kernel rbf --centers 200 --max-passes 3",
    ):
        assert_within_least_budget(tmp_path, line)


@pytest.mark.long
def test_hdf5_and_compression(folder):
    for line in (
        "convert {0}.zarr {0}.h5",
        "convert {0}.h5 {0}.small.zarr --seed 1 --block-size 4MiB --compress",
        "train {0}.small.zarr -o m --restart --max-passes 1 --solver dcd --validate {0}.h5",
    ):
        assert_within_least_budget(folder, line)


@pytest.mark.long
def test_tables_and_saved_matrices(tmp_path):
    """Each is 160 MB as numbers, where the budgets leave some 100 MB beside the libraries."""
    for name, rows in (("small", 300), ("large", 500_000)):
        cells = np.random.default_rng(0).integers(10, size=(rows, 40), dtype=np.uint8)
        names = [*map(str, range(39)), "y"]
        table = pa.table(list(cells.T.astype(float)), names)
        pyarrow.csv.write_csv(table, f"{name}.csv")
        pyarrow.parquet.write_table(table, f"{name}.parquet", use_dictionary=False)
        obs = pd.DataFrame({"y": cells[:, -1]}).rename(index=str)
        AnnData(sparse.csc_matrix(cells, dtype=float), obs).write_h5ad(f"{name}.h5ad")
        np.savez(f"{name}.npz", X=cells.astype(float), y=cells[:, -1])
    for line in (
        "train {}.csv -o m --restart --positive 1 --max-passes 1",
        "evaluate m {}.parquet",
        "convert {}.h5ad out.zarr --overwrite",
        "convert {}.npz out.zarr --overwrite --hash-bits 10",
    ):
        assert_within_least_budget(tmp_path, line, most=430)
    for path in Path().glob("large.*"):
        path.unlink()


@pytest.mark.long
def test_categories_text_and_means(tmp_path):
    """The weighted rows are 60 MB, and the categories have 10,000 long values."""
    for name, rows in (("small", 300), ("large", 50_000)):
        notes = [" ".join(f"w{k * j}" for j in range(50)) for k in range(1, 101)]
        frame = pd.concat([table(100, 0).assign(note=notes)] * (rows // 100), ignore_index=True)
        for column in "ab":
            frame[column] = [f"{column * 100}{k // 10}" for k in range(rows)]
        frame.to_csv(f"{name}.csv", index=False)
    for line in (
        "convert {0}.csv {0}.zarr --overwrite --text note --missing mean --block-size 4MiB",
        "train {0}.zarr -o {0}.npz --restart --max-passes 1 --solver dcd",
        "evaluate {0}.npz {0}.csv",
    ):
        assert_within_least_budget(tmp_path, line, most=500)


@pytest.mark.long
def test_sequences(tmp_path):
    gaps = bytes.maketrans(b"ACG", b"NNN")  # Ambiguous bases take the most memory.
    for name, rows in (("small", 3000), ("large", 300_000)):
        with Path(f"{name}.tsv").open("wb") as file:
            file.writelines(text.translate(gaps) for text in generate_dna.generate(rows))
    for line in (
        "convert {0}.tsv {0}.zarr --overwrite",
        "train {}.zarr -o m --restart --max-passes 1 --wd-order 4 --spectrum 40-59",
        "evaluate m {}.zarr",
        "evaluate m {}.tsv",
        "export {}.zarr /dev/null",
    ):
        assert_within_least_budget(tmp_path, line)
    Path("large.tsv").unlink()
    shutil.rmtree("large.zarr")


@pytest.mark.long
def test_planes_of_millions_of_features_stay_within_the_budget():
    X, y = synthetic(rows=2000, features=500)
    wide = sparse.csr_array((X.data, X.indices * 6000, X.indptr), (len(y), 3_000_000))
    streamsvm.convert((wide, y), "wide.zarr")
    words = "train", "wide.zarr", "--solver", "ocas", "--threads", 1, "--restart", "--json"
    command(*words, "--max-passes", 3)
    outcome = process(*words, "--max-passes", 41, "--memory", "480MB", prelude=REPORT_PEAK)
    assert outcome.json["iterations"] * 8 * wide.shape[1] > 480 * MB >= peak(outcome)
    narrow = streamsvm.train((X, y), solver="ocas", max_passes=41)
    assert outcome.json["lower_bound"] == pytest.approx(narrow.lower_bound)
    shutil.rmtree("wide.model.checkpoint")
