#!/usr/bin/env python3
"""Softmax beside scikit-learn, beyond the memory budget, and in `tune`, on synthetic embeddings.

The race can also take LIBSVM files, each as FILE:C. scikit-learn gets the stored values with a
column of ones, which is the problem of a penalized intercept. The job `large` needs Linux.
"""

import argparse
import math
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import measure
import numpy as np
from generate import matrices
from measure import describe_machine, print_table
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import streamsvm

CLASSES, C, TOLERANCE = 100, 10.0, 1e-3
COSTS = 0.03, 0.1, 0.3, 1, 3, 10, 30, 100


def embeddings(rows: int, args: argparse.Namespace) -> Path:
    path = args.folder / f"embeddings-{rows}.zarr"
    if not path.exists():
        streamsvm.convert(matrices("embeddings", rows, CLASSES), path, shuffle=False)
    return path


def timed(function, store: Path, args: argparse.Namespace, **options) -> tuple:
    """The seconds include opening the store and checking its sums."""
    options = {"multiclass": "softmax", "threads": args.threads, "memory": args.memory} | options
    began = time.perf_counter()
    result = function(store, **options)
    assert result.converged
    return time.perf_counter() - began, result


def load_kernels(store: Path, args: argparse.Namespace, **options) -> None:
    options = {"multiclass": "softmax", "memory": args.memory} | options
    streamsvm.train(store, max_passes=2, **options)


def peer_trace(path: Path, cost: float, goal: float, args: argparse.Namespace) -> list[tuple]:
    """The seconds and the objective after each iteration of one run, which stops at the goal."""
    store, trace, minimize = streamsvm.open_store(path), [], optimize.minimize
    blocks = range(len(store.blocks))
    parts = [store.block_rows(k).matrix(store.features) for k in blocks]
    ones = np.ones((store.rows, 1), parts[0].dtype)
    if sparse.issparse(parts[0]):
        X = sparse.csr_matrix(sparse.hstack([sparse.vstack(parts), ones]))
    else:
        X = np.hstack([np.vstack(parts), ones])
    y = np.concatenate([store.block_labels(k) for k in blocks])

    def note(intermediate_result):  # scikit-learn divides the objective by C·n.
        trace.append((time.perf_counter() - began, intermediate_result.fun * cost * len(y)))
        if trace[-1][1] <= goal or trace[-1][0] > args.limit:
            raise StopIteration

    def watched(*arguments, **options):
        return minimize(*arguments, **options | {"callback": note})

    with mock.patch.object(optimize, "minimize", watched), threadpool_limits(args.threads):
        began = time.perf_counter()
        LogisticRegression(C=cost, fit_intercept=False, tol=0, max_iter=10**5).fit(X, y)
    return trace


def arrival(trace: list[tuple], goal: float, ours: float) -> str:
    seconds = next((seconds for seconds, objective in trace if objective <= goal), math.inf)
    if seconds == math.inf:
        seconds, objective = trace[-1]
        return f"{objective / goal - 1:.1e} above after {seconds:.3g} s ({seconds / ours:.1f}×)"
    return f"{seconds:.3g} s ({seconds / ours:.1f}×)"


def race(args: argparse.Namespace) -> None:
    sets = [(embeddings(args.rows, args), C)] if args.rows else []
    for text, cost in (it.rsplit(":", 1) for it in args.files):
        path = args.folder / f"{Path(text).name}.zarr"
        sets.append((path if path.exists() else streamsvm.convert(text, path).path, float(cost)))
    rows = []
    for path, cost in sets:
        load_kernels(path, args)
        seconds, ours = timed(streamsvm.train, path, args, C=cost)
        rows.append([path.stem, f"{ours.objective:.7g}", f"{ours.passes:.0f}", f"{seconds:.3g} s"])
        if args.limit:
            trace = peer_trace(path, cost, ours.objective, args)
            goals = ours.objective, (1 + TOLERANCE) * ours.objective
            rows[-1] += [arrival(trace, goal, seconds) for goal in goals]
    peer = ["scikit-learn to that objective", "To within 1e-3 of it"] if args.limit else []
    print_table(["Set", "Objective", "Passes", "Certified in", *peer], rows)


def large(args: argparse.Namespace) -> None:
    store, model = embeddings(args.large_rows, args), args.folder / "model.npz"
    flags = "--multiclass", "softmax", "-C", C, "--threads", args.threads, "--restart", "-o", model
    run = measure.streamsvm("train", store, *flags, "--memory", "1GB")
    size, found = streamsvm.open_store(store).bytes / 1e9, run.result
    figures = f"{found['passes']:.1f}", f"{found['gap']:.1e}", f"{run.wall_seconds:.0f} s"
    row = [f"{args.large_rows:,}", f"{size:.1f} GB", *figures, f"{run.peak_mb:.0f} MB"]
    print_table(["Rows", "Store", "Passes", "Gap", "Time", "Peak memory of 1GB"], [row])


def search(args: argparse.Namespace) -> None:
    """The largest C is the slowest alone. It trains on all rows there, with nothing to score."""
    load_kernels(store := embeddings(args.rows, args), args)
    jobs = {
        f"`tune` over {len(COSTS)} values of C": (streamsvm.tune, {"C": COSTS, "validate": 0.1}),
        f"`train -C {COSTS[-1]}`": (streamsvm.train, {"C": COSTS[-1]}),
    }
    runs = {name: timed(job, store, args, **options) for name, (job, options) in jobs.items()}
    rows = ([name, f"{it.passes:.0f}", f"{seconds:.1f} s"] for name, (seconds, it) in runs.items())
    print_table(["Job", "Passes", "Time"], rows)


def one_vs_rest(args: argparse.Namespace) -> None:
    store, rows = embeddings(args.rows, args), []
    for loss in ("logistic", "squared-hinge"):
        load_kernels(store, args, multiclass="ovr", loss=loss)
        seconds, found = timed(streamsvm.train, store, args, multiclass="ovr", loss=loss, C=C)
        rows.append([loss, found.solver, f"{found.passes:.0f}", f"{seconds:.1f} s"])
    print_table(["One-vs-rest", "Solver", "Passes", "Certified in"], rows)


def main() -> None:
    jobs = {"race": race, "large": large, "tune": search, "ovr": one_vs_rest}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="FILE:C")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--rows", type=int, default=200_000, help="0 races only on the files")
    parser.add_argument("--large-rows", type=int, default=4_000_000)
    parser.add_argument("--limit", type=float, default=300, help="the peer's seconds, or 0")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--memory", default="2GB", help="of all jobs but `large`")
    parser.add_argument("--scratch", default=".", help="needs about 7 GB")
    parser.add_argument("--keep", action="store_true", help="leave the stores there, for reuse")
    args = parser.parse_args()
    print(describe_machine())
    scratch = (
        nullcontext(args.scratch) if args.keep else tempfile.TemporaryDirectory(dir=args.scratch)
    )
    with scratch as folder:
        args.folder = Path(folder)
        for job in args.jobs:
            jobs[job](args)


if __name__ == "__main__":
    main()
