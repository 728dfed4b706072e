#!/usr/bin/env python3
"""Regression on synthetic rows, whose labels are the planted scores with their noise.

peers   the time until the objective is within 1e-3 of the optimum, beside LIBLINEAR's -s 11 and 13
large   passes, time and peak memory on a store that is many times the budget
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import measure
import numpy as np
import peers_regression
from benchmark_peers import (
    GENERATED,
    PACKAGES,
    Arrival,
    Outcome,
    install_packages,
    lead,
    summarised,
)
from generate import BATCH_ROWS, FEATURES, SHAPES
from peers_regression import SOLVERS, objective
from scipy import sparse

import streamsvm
from streamsvm.system.threads import ordered_map


def batches(shape: str, rows: int) -> Iterator[tuple]:
    """The rows of `generate.py` as batches of (X, y)."""
    draw = SHAPES[shape](np.random.default_rng(list(shape.encode())), ())

    def batch(start: int) -> tuple:
        drawn, scores = draw(np.random.default_rng([0, start]), min(BATCH_ROWS, rows - start))
        return drawn.matrix(FEATURES[shape]), scores

    with ThreadPoolExecutor(2) as pool:
        yield from ordered_map(batch, range(0, rows, BATCH_ROWS), pool, 3)


def runs_of(line: list[object]) -> list[Outcome]:
    """Run a peer that ends by an alarm at its time limit."""
    child = subprocess.run(list(map(str, line)), stdout=subprocess.PIPE, check=False)
    if child.returncode != -signal.SIGALRM:
        child.check_returncode()
    runs = [Outcome(**json.loads(it)) for it in child.stdout.splitlines() if it.startswith(b"{")]
    print(runs, file=sys.stderr, flush=True)
    return runs


def race(shape: str, folder: Path, args: argparse.Namespace) -> Iterator[list[object]]:
    install_packages(args.environment, PACKAGES[:1])
    matrices, labels = zip(*batches(shape, args.rows or GENERATED[shape]), strict=True)
    X, y = sparse.vstack(list(map(sparse.csr_array, matrices))), np.concatenate(labels)
    store, arrays = streamsvm.convert((X, y), folder / "data.zarr").path, folder / "data.npz"
    sparse.save_npz(arrays, X := X.astype(np.float64), compressed=False)
    np.save(arrays.with_suffix(".npy"), y)
    for loss in args.losses:
        options = {"loss": loss, "epsilon": args.epsilon, "threads": args.threads}
        optimum, runs = streamsvm.train(store, tol=1e-4, **options).objective, []
        for _ in range(args.repeats):  # The first run has loaded the kernels.
            began = time.perf_counter()
            arrival = Arrival(optimum)
            result = streamsvm.train(
                store, memory=args.memory or "1GB", listener=arrival, **options
            )
            seconds = time.perf_counter() - began
            print(f"The objective arrived after {arrival.seconds:.3g} s.", file=sys.stderr)
            found = objective(result.model.weights, X, y, args.epsilon, SOLVERS[loss][2])
            runs.append(Outcome(result.solver, seconds, found / optimum - 1))
        ours = summarised(runs)
        words = arrays, loss, args.epsilon, args.threads, optimum, args.repeats
        line = args.environment / "bin/python", peers_regression.__file__, *words
        theirs = summarised(runs_of([*line, args.patience * ours.seconds, args.limit]))
        setting = f" ({theirs.setting})" if theirs.setting else ""
        ratio = lead({"streamsvm": ours, "LIBLINEAR": theirs})
        yield [shape, loss, f"{ours} ({ours.setting})", f"{theirs}{setting}", ratio]


def large(shape: str, folder: Path, args: argparse.Namespace) -> Iterator[list[object]]:
    rows, memory = args.rows or 8_000_000, args.memory or "512MB"
    store = streamsvm.convert(batches(shape, rows), folder / "data.zarr", memory="1GB")
    print(f"{rows:,} rows, {store.bytes / 1e9:.2f} GB, --memory {memory}", file=sys.stderr)
    for loss in args.losses:
        flags = "--loss", loss, "--epsilon", args.epsilon, "--threads", args.threads
        run = measure.streamsvm("train", store.path, *flags, "--memory", memory, "--restart")
        solver, passes, gap = (run.result[key] for key in ("solver", "passes", "gap"))
        costs = f"{passes:.1f}", f"{run.wall_seconds:.1f} s", f"{run.peak_mb:.0f} MB"
        yield [shape, loss, solver, *costs, f"{gap:.1e}"]


JOBS = {
    "peers": (race, ["streamsvm", "LIBLINEAR", "Theirs / ours"], list(GENERATED)),
    "large": (large, ["Solver", "Passes", "Time", "Peak memory", "Gap"], ["text"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--shapes", nargs="+", choices=GENERATED)
    parser.add_argument("--rows", type=int, help="as in benchmark_peers.py, or 8,000,000 if large")
    parser.add_argument("--losses", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--epsilon", type=float, default=0.1, help="LIBLINEAR's default")
    parser.add_argument("--memory", help="1GB, or 512MB if large")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--patience", type=float, default=10, help="the peer stops after a run of so many of ours"
    )
    parser.add_argument("--limit", type=float, default=60, help="seconds for its runs on one loss")
    parser.add_argument("--environment", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--scratch", default=".", help="needs about 1.5 kB a row")
    args = parser.parse_args()
    job, columns, shapes = JOBS[args.job]

    def rows() -> Iterator[list[object]]:
        for shape in args.shapes or shapes:
            with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
                yield from job(shape, Path(folder).absolute(), args)

    print(measure.describe_machine())
    measure.print_table(["Rows", "Loss", *columns], rows())


if __name__ == "__main__":
    main()
