"""Measure `convert --append` on synthetic rows whose distribution drifts from day to day.

python tools/benchmark_appending.py week FOLDER     seven appends, one killed, of text and tables
python tools/benchmark_appending.py drift FOLDER    the solvers' passes on appended blocks
python tools/benchmark_appending.py time FOLDER     one day's append to stores of several sizes
"""

import argparse
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import streamsvm
from streamsvm.reporting.errors import BudgetError
from streamsvm.store.reading import Store
from streamsvm.training.modelling import Result

DAYS = 7


def day(number: int, rows: int, features: int, per_row: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Each day has other common columns, a turned boundary and another share of positives."""
    rng, width = np.random.default_rng(number), features // per_row
    ranks = (width * rng.random((rows, per_row)) ** 3).astype(np.int32)
    columns = (ranks + number * width // DAYS) % width + width * np.arange(per_row, dtype=np.int32)
    values = rng.integers(1, 9, columns.size) / 16
    indptr = per_row * np.arange(rows + 1, dtype=np.int32)
    X = sparse.csr_array((values, columns.ravel(), indptr), (rows, features))
    first, second = np.random.default_rng(99).normal(size=(2, features))
    scores = X @ (np.cos(number / 4) * first + np.sin(number / 4) * second)
    noisy = (scores - scores.mean()) / scores.std() + rng.normal(0.3 * (number - 3), 0.5, rows)
    return X, np.where(noisy > 0, 1, -1)


def write_libsvm(number: int, rows: int) -> str:
    dump_svmlight_file(*day(number, rows, 2000, 20), path := f"{number}.libsvm", zero_based=False)
    return path


def write_table(number: int, rows: int) -> str:
    """Each day has new shops and new words. Prices are missing from the fourth day on."""
    X, y = day(number, rows, 2000, 20)
    codes, prices = X.indices.reshape(rows, -1), X.data[::20]
    frame = pd.DataFrame({"label": y, "price": np.where(prices > 0.1, prices, 0.1)})
    frame.loc[(prices < 0.1) & (number >= 3), "price"] = np.nan
    frame["shop"] = [f"shop {code + 50 * number}" for code in codes[:, 0]]
    frame["note"] = [" ".join(f"w{code}" for code in row) + f" day{number}" for row in codes[:, 1:]]
    frame.to_csv(path := f"{number}.csv", index=False)
    return path


def week(rows: int) -> None:
    seven_appends("libsvm", [write_libsvm(k, rows) for k in range(DAYS)])
    seven_appends("table", [write_table(k, rows) for k in range(DAYS)], text="note", missing="mean")


def seven_appends(kind: str, paths: list[str], **flags: str) -> None:
    whole = streamsvm.convert(paths, f"whole-{kind}.zarr", block_size="1MiB", **flags)
    store = streamsvm.convert(paths[0], name := f"{kind}.zarr", block_size="1MiB", **flags)
    for k, path in enumerate(paths[1:], 2):
        if k == 5:
            words = sys.executable, "-m", "streamsvm", "convert", path, name, "--append"
            with subprocess.Popen([*words, "--quiet"]) as child:
                while child.poll() is None and not Path(f".{name}.partial/joined").exists():
                    time.sleep(0.001)
                child.kill()
            (left := streamsvm.open_store(name)).verify()
            print(f"Append 5 ended with status {child.returncode}, and left {left.rows:,} rows.")
        for _ in range(1 + (k == 5)):  # The second is as after a success that nobody saw.
            store = streamsvm.convert(path, name, append=True, block_size="1MiB")
    for it in (whole, store):
        result = streamsvm.train(it, tol=1e-9)
        print(f"{it.path}: {it.rows:,} rows, {result.lower_bound:.6f} to {result.objective:.6f}")
    mixed = streamsvm.convert(store, f"mixed-{kind}.zarr", seed=0, block_size="1MiB")
    is_same = mixed.manifest.fingerprint == whole.manifest.fingerprint
    print("Shuffled together, the rows are those of one conversion:", is_same)


def out_of_core(store: Store, **options: object) -> Result:
    """Train with 4 MB more than the least budget, so that few rows stay in memory."""
    memory = 1
    while True:
        try:
            return streamsvm.train(store, memory=memory, **options)
        except BudgetError as refusal:
            memory = refusal.needed + 4 * 10**6


def drift(rows: int) -> None:
    cases = {
        200: [("newton", "squared-hinge"), ("newton", "logistic"), ("lbfgs", "logistic")],
        20_000: [("dcd", "hinge"), ("dcd", "squared-hinge"), ("lbfgs", "logistic")],
    }
    for (features, solvers), is_sorted in product(cases.items(), (False, True)):
        days = [day(k, rows, features, 20) for k in range(DAYS)]
        if is_sorted:  # This is the worst drift: each day has only one class.
            days = [(X[y == (-1) ** k], y[y == (-1) ** k]) for k, (X, y) in enumerate(days)]
        name = f"{features} features{', one class a day' * is_sorted}"
        options = {"block_size": "256KiB"}
        whole = streamsvm.convert(iter(days), f"{name}, whole.zarr", **options)
        for part in days:
            store = streamsvm.convert(part, f"{name}.zarr", append=True, **options)
        for solver, loss in solvers:
            found = [out_of_core(it, solver=solver, loss=loss, C=0.3) for it in (whole, store)]
            passes = " and ".join(f"{it.passes:.1f}{'' if it.converged else '!'}" for it in found)
            print(f"{name}, {solver}, {loss}: {passes} passes, whole and appended")


def timing(rows: int) -> None:
    def seconds(data: object, name: str, **options: object) -> float:
        began = time.perf_counter()
        streamsvm.convert(data, name, **options)
        return time.perf_counter() - began

    old, new = (day(k, rows, 20_000, 50) for k in range(2))
    for ending in ("zarr", "h5"):
        for parts in (1, 4, 32):  # The first only loads the compiled loops.
            name = f"{parts}.{ending}"
            whole = seconds(iter([old] * parts), name)
            size, added = streamsvm.open_store(name).bytes, seconds(new, name, append=True)
            if parts > 1:
                print(f"{name}: {size / 1e6:.0f} MB took {whole:.2f} s, and a day {added:.2f} s")


if __name__ == "__main__":
    jobs = {"week": week, "drift": drift, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("folder", type=Path, help="a new folder for the data")
    parser.add_argument("--rows", type=int, default=50_000, help="of each day")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True)
    os.chdir(arguments.folder)
    jobs[arguments.job](arguments.rows)
