#!/usr/bin/env python3
"""The time left that a run shows, beside the time that it really had left.

Five different runs on synthetic data are each looked at after a quarter, a half and three quarters
of their time. Each is first run briefly, so that its loops are compiled.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from generate import matrices
from measure import describe_machine, print_table

import streamsvm
from streamsvm.monitor import words
from streamsvm.monitor.status import Status
from streamsvm.monitor.watching import Monitor

STORES = {
    "text": ("text", 4_000_000, 2),
    "classes": ("text", 600_000, 20),
    "tall": ("tall", 4_000_000, 2),
    "embeddings": ("embeddings", 300_000, 100),
}
RUNS = [
    ("Hinge, on a store four times the budget", "text", {"loss": "hinge", "memory": "512MB"}),
    ("20 classes, one against the rest", "classes", {"memory": "512MB"}),
    ("Softmax", "embeddings", {"multiclass": "softmax", "C": 10}),
    ("`tune`, 6 values of C by 5 folds", "tall", {"C": "1e-4,1e-3,0.01,0.1,1,10", "folds": 5}),
    ("`cpa` until `--max-time 20`", "text", {"solver": "cpa", "max_time": 20}),
]


def watch(store: Path, options: dict) -> list[tuple[float, Status]]:
    """Return each status of a run, with its time."""
    function = streamsvm.tune if "folds" in options else streamsvm.train
    function(store, **options | {"max_passes": 2})
    monitor, seen = Monitor(), []
    with monitor.showing(lambda status: seen.append((time.monotonic(), status))):
        function(store, listener=monitor, **options)
    return seen


def cells(seen: list[tuple[float, Status]]) -> Iterator[str]:
    began, ended = seen[0][0], seen[-1][0]
    yield words.duration(ended - began)
    for share in (0.25, 0.5, 0.75):
        when, status = min(seen, key=lambda it: abs(it[0] - began - share * (ended - began)))
        shown = words.time_left(status.time_left) if status.time_left else "not known"
        yield f"{shown} ({words.duration(ended - when)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, help="where 4 GB of stores go")
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        paths = {name: Path(folder, f"{name}.zarr") for name in STORES}
        for name, data in STORES.items():
            streamsvm.convert(matrices(*data), paths[name], shuffle=False)
        rows = ([name, *cells(watch(paths[store], options))] for name, store, options in RUNS)
        print_table(["Run", "Time", "At a quarter (truth)", "At a half", "At three quarters"], rows)


if __name__ == "__main__":
    main()
