#!/usr/bin/env python3
"""What sharing passes saves on synthetic data: one-vs-rest and `tune`, beside separate runs.

The separate runs of `tune` train on stores that hold copies of their folds. It needs Linux.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from generate import SHAPES, matrices
from measure import Run, describe_machine, print_table, streamsvm

from streamsvm import convert, evaluate, open_store
from streamsvm.engine.folds import Folds

CLASSES, FOLDS = 10, 5
COSTS = 0.01, 0.03, 0.1, 0.3, 1, 3
HEAD = "Job", "Passes", "Time", "Peak memory"


def figures(job: str, runs: list[Run], share: float = 1.0) -> list[str]:
    passes, seconds = (sum(run.result[key] for run in runs) for key in ("passes", "seconds"))
    peak = max(run.peak_mb for run in runs)
    return [job, f"{share * passes:.1f}", f"{seconds:.0f} s", f"{peak:.0f} MB"]


def generated(path: Path, args: argparse.Namespace, rows: int, classes: int) -> float:
    """Returns its gigabytes."""
    return convert(matrices(args.shape, rows, classes), path, overwrite=True).bytes / 1e9


def one_vs_rest(store: Path, args: argparse.Namespace) -> None:
    train = (
        "train",
        store,
        "--loss",
        "hinge",
        "--restart",
        "--memory",
        "512MB",
        "--threads",
        args.threads,
    )
    for rows in (20_000, args.rows):  # The first round compiles.
        size, together = generated(store, args, rows, CLASSES), streamsvm(*train)
    alone = [streamsvm(*train, "--positive", own["class"]) for own in together.result["per_class"]]
    hardest = max(alone, key=lambda run: run.result["passes"])
    print(f"\n{CLASSES} classes, {size:.2f} GB, --memory 512MB")
    jobs = {"One-vs-rest": [together], "Its hardest class alone": [hardest], "Each alone": alone}
    print_table(HEAD, (figures(*job) for job in jobs.items()))
    print(f"Converged: {all(run.result['converged'] for run in [together, *alone])}")


def rows_of(path: Path, fold: int, is_held: bool) -> Iterator[tuple]:
    store = open_store(path)
    folds = Folds.of(store, FOLDS, seed=0)
    for index in range(len(store.blocks)):
        X, labels = store.block_rows(index).matrix(store.features), store.block_labels(index)
        chosen = (folds.of_block(index, labels) == fold) == is_held
        yield X[chosen], np.array(store.classes)[labels[chosen]]


def cross_validation(store: Path, args: argparse.Namespace) -> None:
    budget = "--loss", "hinge", "--restart", "--memory", "1GB", "--threads", args.threads
    for rows in (20_000, args.rows):
        size = generated(store, args, rows, 2)
        shared = streamsvm(
            "tune", store, "-C", ",".join(map(str, COSTS)), "--metric", "accuracy", *budget
        )
    others, held, model = (store.with_name(it) for it in ("others.zarr", "held.zarr", "m.npz"))
    runs, differences = [], []
    for fold in range(FOLDS):
        for path in (others, held):
            convert(rows_of(store, fold, path == held), path, shuffle=False)
        for entry in shared.result["results"]:
            runs.append(streamsvm("train", others, "-C", entry["C"], "-o", model, *budget))
            score = evaluate(model, held).accuracy
            differences.append(abs(score - entry["fold_scores"][fold]))
        for path in (others, held):
            shutil.rmtree(path)
    print(f"\n{FOLDS} folds by {len(COSTS)} values of C, {size:.2f} GB, --memory 1GB")
    separate = figures(f"{len(runs)} separate runs, without scoring", runs, 1 - 1 / FOLDS)
    print_table(HEAD, [figures("`tune`, with scoring and the winner", [shared]), separate])
    print(f"Of tune's passes, the winner took {shared.result['final']['passes']:.1f}.")
    print(f"Largest difference of a fold's accuracy: {max(differences):.5f}")
    print(f"Converged: {all(it['converged'] for it in shared.result['results'])}")


def main() -> None:
    jobs = {"classes": one_vs_rest, "folds": cross_validation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--shape", choices=SHAPES, default="text")
    parser.add_argument("--rows", type=int, default=3_800_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--scratch", default=".", help="needs about 1.5 kB a row")
    args = parser.parse_args()
    print(f"{describe_machine()}\n{args.rows:,} rows of {args.shape}")
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        for job in args.jobs:
            jobs[job](Path(folder, "data.zarr"), args)


if __name__ == "__main__":
    main()
