#!/usr/bin/env python3
"""Synthetic embeddings from each kind of file into a store: rows a second, and the store's size."""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from generate import write_parquet
from measure import describe_machine, print_table, streamsvm
from pyarrow import feather, parquet


def files(folder: Path, rows: int, dtype: str) -> Iterator[tuple[str, Path]]:
    """The same rows in each format."""
    write_parquet(folder / "a.parquet", rows, 100, dtype=dtype)
    table = parquet.read_table(folder / "a.parquet")
    feather.write_feather(table, folder / "a.arrow", "uncompressed")
    X = table["embedding"].combine_chunks().flatten().to_numpy().reshape(rows, -1)
    np.savez(folder / "a.npz", X=X, y=table["label"].to_numpy())
    for name, ending in (("Parquet", "parquet"), ("Arrow, uncompressed", "arrow"), (".npz", "npz")):
        yield name, folder / f"a.{ending}"


def measure(folder: Path, rows: int, repeats: int) -> Iterator[list[str]]:
    store = folder / "a.zarr"
    for dtype in ("float32", "float16"):
        for name, path in files(folder, rows, dtype):
            runs = []
            for _ in range(repeats):
                runs.append(streamsvm("convert", path, store))
                shutil.rmtree(store)
            seconds = statistics.median(run.wall_seconds for run in runs)
            size = f"{runs[0].result['bytes'] / 1e6:.0f} MB"
            yield [name, dtype, f"{seconds:.1f} s", f"{round(rows / seconds, -3):,.0f}", size]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory(dir=".") as folder:
        head = "File", "Values", "`convert`", "Rows a second", "Store"
        print_table(head, measure(Path(folder), args.rows, args.repeats))


if __name__ == "__main__":
    main()
