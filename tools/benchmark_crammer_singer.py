#!/usr/bin/env python3
"""Crammer and Singer's problem at C = 1 without an intercept, beside LIBLINEAR's -s 4.

Each LIBSVM file has its test rows beside it, under the same name with `.t`. LIBLINEAR has no bound,
so it gets the loosest tolerance at which its objective is within --tol of the bound of `dcd`.
"""

import argparse
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import describe_machine, print_table
from peers import steps_down, timed
from scipy import sparse
from sklearn.datasets import load_svmlight_files
from sklearn.svm import LinearSVC

import streamsvm


def rows_of(text: Path, store: Path, args: argparse.Namespace) -> Iterator[list[str]]:
    X, y, test_X, test_y = load_svmlight_files([text, f"{text}.t"], zero_based=False)
    X = sparse.csr_array((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)
    classes, truth = np.unique(y, return_inverse=True)
    streamsvm.convert(text, store, overwrite=True)

    def figures(coef: np.ndarray) -> tuple[float, str]:
        """The objective and the test accuracy, from the weights alone."""
        coef = np.pad(coef, ((0, 0), (0, X.shape[1] - coef.shape[1])))
        scores = X @ coef.T
        terms = scores - scores[range(len(y)), truth, None] + (classes != y[:, None])
        is_right = classes[(test_X @ coef.T).argmax(axis=1)] == test_y
        return np.square(coef).sum() / 2 + terms.max(axis=1).sum(), f"{is_right.mean():.2%}"

    def row(name: str, passes: str, bound: str, seconds: float, coef: np.ndarray) -> list[str]:
        objective, accuracy = figures(coef)
        return [text.name, name, passes, f"{seconds:.2f} s", f"{objective:,.3f}", bound, accuracy]

    bounds = []
    for solver in args.solvers:
        options = {"multiclass": "crammer-singer", "intercept": "none", "solver": solver}
        train = functools.partial(streamsvm.train, store, tol=args.tol, **options)
        train(max_passes=3)  # It loads the kernels.
        seconds, result = timed(train)
        assert result.converged
        bounds.append(result.lower_bound)
        passes, bound = f"{result.passes:.0f}", f"{result.lower_bound:,.3f}"
        yield row(f"`{solver}`", passes, bound, seconds, result.model.coef)
    for tol in steps_down(args.loosest):
        peer = LinearSVC(multi_class="crammer_singer", fit_intercept=False, tol=tol, random_state=0)
        seconds, _ = timed(functools.partial(peer.fit, X, y))
        if figures(peer.coef_)[0] * (1 - args.tol) <= bounds[0]:
            yield row(f"LIBLINEAR `-e {tol:g}`", "", "", seconds, peer.coef_)
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--tol", type=float, default=0.01)
    parser.add_argument("--solvers", nargs="+", default=["dcd", "ocas"])
    parser.add_argument("--loosest", type=float, default=1.0, help="LIBLINEAR's first tolerance")
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        rows = (row for it in args.files for row in rows_of(it, Path(folder, "data.zarr"), args))
        print_table(["Set", "Solver", "Passes", "Time", "Objective", "Bound", "Accuracy"], rows)


if __name__ == "__main__":
    main()
