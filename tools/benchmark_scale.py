#!/usr/bin/env python3
"""Convert and train on synthetic data many times the memory budget: passes, time and peak memory.

It runs a tenth of the rows, all of them, and all of them sorted by label. It needs Linux.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from generate import SHAPES, generate
from measure import describe_machine, print_table, streamsvm


def measure(
    store: Path, args: argparse.Namespace, rows: int, is_sorted: bool
) -> Iterator[list[str]]:
    budget = "--memory", args.memory, "--threads", args.threads
    feed = generate(args.shape, rows, sort_by_label=is_sorted)
    converted = streamsvm("convert", "-", store, *budget, feed=feed)
    data = f"{rows:,} rows{', sorted' * is_sorted}, {converted.result['bytes'] / 1e9:.2f} GB"
    yield [data, "convert", f"{converted.peak_mb:.0f} MB", "", "", "", ""]
    for solver in args.solvers:
        trained = streamsvm(
            "train", store, "--solver", solver, "--loss", "hinge", "--restart", *budget
        )
        passes, seconds, gap = (trained.result[key] for key in ("passes", "seconds", "gap"))
        figures = f"{passes:.1f}", f"{seconds:.1f} s", f"{seconds / passes:.2f} s", f"{gap:.1e}"
        yield ["", solver, f"{trained.peak_mb:.0f} MB", *figures]
    shutil.rmtree(store)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="text")
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--memory", default="512MB")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--solvers", nargs="+", default=["dcd", "alm"])
    parser.add_argument("--scratch", default=".", help="needs about 1.5 kB a row")
    args = parser.parse_args()
    print(f"{describe_machine()}\n{args.shape}, --memory {args.memory}")
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        store = Path(folder, "data.zarr")
        list(measure(store, args, 200_000, False))  # This compiles the kernels.
        cases = (args.rows // 10, False), (args.rows, False), (args.rows, True)
        print_table(
            ["Data", "Job", "Peak memory", "Passes", "Time", "Time a pass", "Gap"],
            (row for case in cases for row in measure(store, args, *case)),
        )


if __name__ == "__main__":
    main()
