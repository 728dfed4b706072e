#!/usr/bin/env python3
"""One table as LIBSVM text, CSV and Parquet, into each kind of store: time, size and the optimum.

Each store is read back with zarr or h5py alone and compared with scikit-learn's reading of the
text. The exit code is 1 if the rows or the objectives differ. It needs the `test` extra.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
from measure import describe_machine, print_table, streamsvm
from sklearn.datasets import load_svmlight_file

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.stores import read_by_the_book


def measure(args: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    X, y = load_svmlight_file(args.libsvm)
    parquet, label = folder / "data.parquet", ("--label", args.label)
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(args.csv), parquet)
    inputs = {"LIBSVM": [args.libsvm], "CSV": [args.csv, *label], "Parquet": [parquet, *label]}
    problem = (
        "--restart",
        "--loss",
        "hinge",
        *(["--positive", args.positive] if args.positive else []),
    )
    objectives = set()
    for name, *flags in (["a.zarr"], ["a.zarr", "--compress"], ["a.h5"], ["a.h5", "--compress"]):
        store, times, trainings = folder / name, [], []
        for kind, (source, *options) in inputs.items():
            words = "convert", source, store, *options, *flags, "--overwrite"
            runs = [streamsvm(*words) for _ in range(args.repeats)]
            times.append(f"{statistics.median(run.wall_seconds for run in runs):.1f} s")
            _, found_X, found_y = read_by_the_book(store)
            if (found_X != X.astype(found_X.dtype)).nnz or not np.array_equal(found_y, y):
                sys.exit(f"{kind} into {name} {flags} gives other rows.")
            trainings.append(streamsvm("train", store, *problem).result)
        objectives |= {result["objective"] for result in trainings}
        if len(objectives) > 1:
            sys.exit(f"The objectives differ: {objectives}")
        # Within a small budget, most blocks are loaded again for each pass.
        passes = "--solver", "cpa", "--max-passes", 20, "--memory", args.memory
        streamed = streamsvm("train", store, *problem, *passes).result
        yield [
            " ".join([store.suffix, *flags]),
            f"{runs[0].result['bytes'] / 1e6:.1f} MB",
            *times,
            f"{statistics.median(result['seconds'] for result in trainings):.1f} s",
            f"{1000 * streamed['seconds'] / streamed['passes']:.0f} ms",
            f"{trainings[0]['objective']:,.2f}, bound {trainings[0]['lower_bound']:,.2f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libsvm")
    parser.add_argument("csv")
    parser.add_argument("--label", required=True)
    parser.add_argument("--positive")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", default="270MB", help="for timing a pass")
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory(dir=".") as folder:
        head = "Store", "Size", "From LIBSVM", "CSV", "Parquet", "Training", "A pass", "Objective"
        print_table(head, measure(args, Path(folder)))


if __name__ == "__main__":
    main()
