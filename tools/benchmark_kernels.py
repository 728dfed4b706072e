#!/usr/bin/env python3
"""The exact methods with the rbf kernel and a free intercept, beside scikit-learn's SVC."""

import argparse
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from measure import describe_machine, print_table
from peers import timed
from sklearn.datasets import load_svmlight_files
from sklearn.svm import SVC

import streamsvm

HARD_MARGIN = 5e7


def rows_of(store: Path, args: argparse.Namespace) -> Iterator[list[str]]:
    X, y, test_X, test_y = load_svmlight_files([args.train, args.test])
    X, test_X = X.toarray(), test_X.toarray()
    y, test_y = (np.where(np.isin(it, args.positive), 1, -1) for it in (y, test_y))
    streamsvm.convert((X, y), store)
    train = functools.partial(
        streamsvm.train, store, kernel="rbf", gamma=args.gamma, intercept="free"
    )
    train(max_time=0)  # It loads the kernels.

    def cell(model, seconds: float, more: str = "") -> str:
        return f"{more}{np.count_nonzero(model.predict(test_X) != test_y)} errors, {seconds:.2f} s"

    def ours(runs: list) -> str:
        result = runs[0][1]
        assert result.converged
        return cell(result.model, median(it[0] for it in runs), f"{result.objective:.2f}, ")

    for C in (*args.C, HARD_MARGIN):
        for loss in ("squared-hinge", "hinge"):
            solve, peer = functools.partial(train, C=C, loss=loss), SVC(C=C, gamma=args.gamma)
            repeats = args.repeats if loss == "squared-hinge" and C != HARD_MARGIN else 1
            fit = functools.partial(peer.fit, X, y)
            runs, seconds = zip(
                *((timed(solve), timed(fit)[0]) for _ in range(repeats)), strict=True
            )
            by_cg = (
                ""
                if C == HARD_MARGIN
                else ours([timed(functools.partial(solve, kernel_method="cg"))])
            )
            yield [f"{C:g}", loss, ours(runs), by_cg, cell(peer, median(seconds))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", help="LIBSVM text")
    parser.add_argument("test")
    parser.add_argument("--positive", type=float, nargs="+", default=[1])
    parser.add_argument("--gamma", type=float, required=True)
    parser.add_argument("-C", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory(dir=".") as folder:
        rows = rows_of(Path(folder, "data.zarr"), args)
        print_table(["C", "Loss", "`newton`", "`cg`", "`SVC`, on the hinge"], rows)


if __name__ == "__main__":
    main()
