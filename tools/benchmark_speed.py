#!/usr/bin/env python3
"""Time streamsvm beside LIBLINEAR on synthetic text: reading the file, and training to 1e-3.

It needs Linux, `liblinear-train` (Debian's liblinear-tools), and the `benchmark` extra.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from generate import generate
from liblinear import liblinearutil
from measure import describe_machine, print_table, streamsvm
from scipy import sparse
from sklearn.datasets import load_svmlight_file

TOLERANCE = 1e-3
LIBLINEAR_TOLERANCES = (1, 0.7, 0.5, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02, 0.01)


def time_loader(text: Path) -> float:
    """liblinear-train checks its settings after it has read the file, so C = 0 ends it there."""
    began = time.perf_counter()
    done = subprocess.run(["liblinear-train", "-c", "0", text], capture_output=True, check=False)
    assert b"C <= 0" in done.stderr, done.stderr
    return time.perf_counter() - began


def objective(X: sparse.csr_matrix, y: np.ndarray, w: np.ndarray, b: float) -> float:
    return 0.5 * (w @ w + b * b) + np.maximum(1 - y * (X @ w + b), 0).sum()


class Liblinear:
    """The multi-core build, with the data loaded beforehand."""

    def __init__(self, X: sparse.csr_matrix, y: np.ndarray, threads: int) -> None:
        self._X, self._y, self._threads = X, y, threads
        self._problem = liblinearutil.problem(y, X)

    def train(self, tolerance: float) -> tuple[float, float]:
        """Seconds, and the objective."""
        settings = liblinearutil.parameter(f"-s 3 -B 1 -m {self._threads} -e {tolerance} -q")
        began = time.perf_counter()
        model = liblinearutil.train(self._problem, settings)
        seconds = time.perf_counter() - began
        w, b = model.get_decfun(model.get_labels().index(1))
        return seconds, objective(self._X, self._y, np.array(w), b)


def summary(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def run(folder: Path, rows: int, threads: int, repeats: int) -> None:
    text, store, model = folder / "text.libsvm", folder / "text.zarr", folder / "text.model.npz"
    with text.open("wb") as file:
        file.writelines(generate("text", rows))
    convert = "convert", text, store, "--threads", threads
    train = "train", store, "--solver", "dcd", "--threads", threads
    streamsvm(*convert)  # These first runs also compile the kernels.
    optimum = streamsvm(*train, "--tol", 1e-6).result["objective"]

    loading, converting = [], []
    for _ in range(repeats):
        loading.append(time_loader(text))
        shutil.rmtree(store)
        converting.append(streamsvm(*convert).wall_seconds)

    X, y = load_svmlight_file(str(text))
    peer = Liblinear(X, y, threads)
    loosest = next(e for e in LIBLINEAR_TOLERANCES if peer.train(e)[1] <= optimum * (1 + TOLERANCE))
    theirs, ours = [], []
    for _ in range(repeats):
        theirs.append(peer.train(loosest))
        seconds = streamsvm(*train, "--tol", TOLERANCE).result["seconds"]
        with np.load(model) as arrays:
            ours.append((seconds, objective(X, y, arrays["coef"][0], arrays["intercept"][0])))
    (their_seconds, their_values), (our_seconds, our_values) = (
        zip(*runs, strict=True) for runs in (theirs, ours)
    )

    print(f"{describe_machine()}\n{rows:,} rows, {text.stat().st_size / 1e6:.0f} MB of text")
    print(
        f"Above the optimum: LIBLINEAR at -e {loosest} {median(their_values) / optimum - 1:.1e}, "
        f"streamsvm {median(our_values) / optimum - 1:.1e}"
    )
    print_table(
        ["Job", "LIBLINEAR", "streamsvm", "Ratio"],
        [
            (job, summary(slow), summary(fast), f"{median(slow) / median(fast):.1f}")
            for job, slow, fast in (
                ("Read the text", loading, converting),
                ("Train to 1e-3", their_seconds, our_seconds),
            )
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=700_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--scratch", default=".", help="needs about 3 kB a row")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        run(Path(folder), args.rows, args.threads, args.repeats)


if __name__ == "__main__":
    main()
