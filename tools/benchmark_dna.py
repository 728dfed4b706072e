#!/usr/bin/env python3
"""The splice-site job of Franc and Sonnenburg's section 5.1, on synthetic sequences.

It writes and converts the text, times an output pass beside the row-by-row way, trains with `auto`
through a kill and a resume, evaluates, and then trains with `ocas`. It needs Linux.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
from generate_dna import LENGTH, generate
from measure import Run, describe_machine, killed, print_table, streamsvm

from streamsvm import open_store
from streamsvm.features.kmers.folded import KmerOperator
from streamsvm.features.kmers.index import KmerIndex
from streamsvm.features.kmers.spectra import measured
from streamsvm.options import Kmers
from streamsvm.solvers.few_rows import FewRows

FULL_ROWS, SAMPLE_ROWS = 50_000_000, 1_000_000
SPECTRUM = "1-59,62-141"
PROBLEM = "--spectrum", SPECTRUM, "--loss", "hinge", "-C", 1, "--tol", 0.01
ROUNDS, FOLDED_PASSES = 5, 3  # A short pass is timed more often, since it varies more.


def time_output_passes(sample: Path) -> tuple[float, float]:
    """Seconds for each row on one thread: folded, with the folding, and row by row."""
    store, kmers = open_store(sample), KmerIndex(LENGTH, Kmers(spectrum=SPECTRUM))
    blocks = [measured(kmers, store.block_rows(k)) for k in range(len(store.blocks))]
    features, w = KmerOperator(kmers), np.random.default_rng(0).normal(size=kmers.dimension + 1)

    def folded() -> np.ndarray:
        tables = features.prepare(w)
        return np.concatenate([features.dot(rows, tables) for rows in blocks])

    def row_by_row() -> np.ndarray:
        few = (FewRows(rows, np.arange(rows.size()), np.ones(rows.size()), 1) for rows in blocks)
        return np.concatenate([rows.dot(w) for rows in few])

    def timed(output_pass: Callable[[], np.ndarray]) -> float:
        began = time.perf_counter()
        output_pass()
        return (time.perf_counter() - began) / store.rows

    np.testing.assert_allclose(folded(), row_by_row(), atol=1e-9)
    fast, slow = [], []
    for _ in range(ROUNDS):
        fast += [timed(folded) for _ in range(FOLDED_PASSES)]
        slow.append(timed(row_by_row))
    return median(fast), median(slow)


def support_vectors(checkpoint: Path) -> str:
    """Those of a solver that keeps its dual variables."""
    alpha = json.loads((checkpoint / "checkpoint.json").read_text())["arrays"].get("rows.alpha")
    return f"{np.count_nonzero(np.fromfile(checkpoint / alpha['file'])):,}" if alpha else ""


def trainings(store: Path, test: Path, args: argparse.Namespace) -> Iterator[list[object]]:
    budget = "--memory", args.memory, "--threads", args.threads
    model, checkpoint = store.with_name("model.npz"), store.with_name("model.checkpoint")
    train = "train", store, "-o", model, *PROBLEM, *budget, "--resume", "--keep-checkpoint"

    def row(job: str, *runs: Run) -> list[object]:
        result, size = runs[-1].result, sum(file.stat().st_size for file in checkpoint.iterdir())
        return [
            f"{job} ({result['solver']})" if job != result["solver"] else job,
            " + ".join(f"{run.wall_seconds:.0f} s" for run in runs),
            f"{max(run.peak_mb for run in runs):,.0f} MB",
            f"{result['iterations']} / {result['passes']:.1f}",
            f"{result['objective']:,.0f}",
            f"{result['gap']:.2%}",
            support_vectors(checkpoint),
            f"{size / 1e9:.2f} GB",
            f"{streamsvm('evaluate', model, test).result['auprc']:.3f}",
        ]

    interval = 20 * args.rows / FULL_ROWS  # With the default minute, the run may end first.
    auto = *train, "--checkpoint-every", interval
    first = killed(*auto, once=checkpoint / "checkpoint.json", delay=interval / 2)
    second = streamsvm(*auto)
    assert second.result["resumed_from"], "The second run started afresh."
    yield row("auto", first, second)

    scored = streamsvm("evaluate", model, store, *budget)
    figures = f"{scored.wall_seconds:.0f} s", f"{scored.peak_mb:,.0f} MB"
    yield ["evaluate", *figures, "", f"{scored.result['objective']:,.0f}", *[""] * 4]

    if args.ocas_seconds:
        model.unlink()
        shutil.rmtree(checkpoint)
        yield row("ocas", streamsvm(*train, "--solver", "ocas", "--max-time", args.ocas_seconds))


def run(folder: Path, args: argparse.Namespace) -> None:
    print(f"{describe_machine()}\n{args.rows:,} rows, --memory {args.memory}", flush=True)
    text, store, sample = folder / "acceptors.tsv.gz", folder / "all.zarr", folder / "sample.zarr"
    for name, rows in (folder / "tiny.zarr", 5000), (sample, SAMPLE_ROWS):
        streamsvm("convert", "-", name, feed=generate(rows, seed=1))
    for solver in "auto", "ocas":  # This compiles the kernels.
        streamsvm("train", folder / "tiny.zarr", *PROBLEM, "--solver", solver, "--max-passes", 4,
                  "--restart")  # fmt: skip

    fast, slow = time_output_passes(sample)
    print(
        f"An output pass on one thread: {1e6 * fast:.2f} µs a row folded, {1e6 * slow:.1f} µs row "
        f"by row, a ratio of {slow / fast:.0f}.\n"
        f"Three passes row by row would take {3 * slow * args.rows:,.0f} s.",
        flush=True,
    )

    with text.open("wb") as file:
        file.writelines(generate(args.rows, compress=True))
    converted = streamsvm(
        "convert", text, store, "--memory", args.memory, "--threads", args.threads
    )
    print(
        f"Converted {text.stat().st_size / 1e9:.2f} GB of gzip into "
        f"{converted.result['bytes'] / 1e9:.2f} GB, in {converted.wall_seconds:.0f} s and "
        f"{converted.peak_mb:,.0f} MB. Positive rows: {converted.result['class_counts'][1]:,}."
    )
    text.unlink()
    head = "Job,Time,Peak memory,Iterations / passes,Objective,Gap,Support vectors,Checkpoint"
    print_table([*head.split(","), "Held-out auPRC"], trainings(store, sample, args))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=FULL_ROWS)
    parser.add_argument("--memory", default="4GB")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--ocas-seconds", type=float, default=3600, help="0 leaves ocas out")
    parser.add_argument("--scratch", default=".", help="needs about 20 GB")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        run(Path(folder), args)


if __name__ == "__main__":
    main()
