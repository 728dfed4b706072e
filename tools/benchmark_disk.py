#!/usr/bin/env python3
"""Training on a synthetic store that is larger than RAM, beside the time that reading it takes.

The store is built from batches of arrays, and is kept for the next run. Every job starts with none
of it in the page cache. It needs Linux.
"""

import argparse
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from generate import SHAPES, matrices
from measure import describe_machine, evict, print_table, streamsvm

from streamsvm import convert


def files_of(store: Path) -> list[Path]:
    return sorted(path for path in store.rglob("*") if path.is_file())


def read_plainly(store: Path, threads: int) -> None:
    def read(paths: list[Path]) -> None:
        buffer = bytearray(2**22)
        for path in paths:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    paths = files_of(store)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, (paths[k::threads] for k in range(threads))))


def measure(store: Path, args: argparse.Namespace) -> Iterator[list[str]]:
    options = "--memory", args.memory, "--threads", args.threads, "--restart"

    def train(*words: object):
        evict(files_of(store))
        return streamsvm("train", store, *options, *words)

    evict(files_of(store))
    began = time.perf_counter()
    read_plainly(store, args.threads)
    read = time.perf_counter() - began
    yield ["A plain read", "", "", f"{read:.0f} s", "", "", ""]
    # The first step of `cpa` is one pass for X·w and Xᵀ·r, and has next to no other work.
    bare = train("--solver", "cpa", "--max-passes", 1).result
    bare_pass = bare["seconds"] / bare["passes"]
    yield ["A bare pass", "", "1", f"{bare_pass:.0f} s", "", "", ""]
    for loss in args.losses:
        run = train("--loss", loss)
        solver, passes, gap = (run.result[key] for key in ("solver", "passes", "gap"))
        times = f"{run.wall_seconds:.0f} s", f"{run.wall_seconds / max(read, bare_pass):.1f}"
        yield [loss, solver, f"{passes:.1f}", *times, f"{gap:.1e}", f"{run.peak_mb:,.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="60 million rows of text need 32 GB")
    parser.add_argument("--shape", choices=SHAPES, default="text")
    parser.add_argument("--rows", type=int, default=60_000_000)
    parser.add_argument("--losses", nargs="+", default=["hinge", "squared-hinge", "logistic"])
    parser.add_argument("--memory", default="4GB")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    print(describe_machine())
    if not args.store.exists():
        began = time.perf_counter()
        built = convert(matrices(args.shape, args.rows), args.store, shuffle=False)
        print(f"Built {built.bytes / 1e9:.1f} GB in {time.perf_counter() - began:.0f} s.")
    head = "Job", "Solver", "Passes", "Time", "Times the slower of the first two", "Gap", "Peak"
    print_table(head, measure(args.store, args))


if __name__ == "__main__":
    main()
