#!/usr/bin/env python3
"""Convert, train and predict at sizes that no test can afford, and check the results.

nonzeros  more than 2³¹ non-zeros, from LIBSVM text on standard input
blocks    5,000 blocks that are each mapped, with at most 256 open files

The rows are synthetic. Scores and the objective are recomputed with numpy from the rows as they
were generated, and the exit code is 1 if anything differs.
"""

import argparse
import resource
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import describe_machine, print_table, streamsvm

from streamsvm.blocks.sparse import SparseRows
from streamsvm.store.libsvm_text import format_rows

BATCH_ROWS, FIELDS, FIELD_SIZE = 5000, 500, 16  # A row has one 1 in each field.


class Case(NamedTuple):
    rows: int
    block_size: str
    open_files: int | None
    least: dict[str, int]  # of convert's result


CASES = {
    "nonzeros": Case(4_400_000, "16MiB", None, {"nonzeros": 2**31 + 1}),
    "blocks": Case(400_000, "87kB", 256, {"blocks": 5000}),
}


def batches(rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The columns of each row's ones, and its sign."""
    truth = np.random.default_rng(0).normal(size=FIELDS * FIELD_SIZE) / np.sqrt(FIELDS)
    for start in range(0, rows, BATCH_ROWS):
        rng = np.random.default_rng([1, start])
        choices = rng.integers(FIELD_SIZE, size=(BATCH_ROWS, FIELDS), dtype=np.uint8)
        columns = choices + FIELD_SIZE * np.arange(FIELDS, dtype=np.uint32)
        yield columns, np.sign(truth[columns].sum(axis=1) + rng.normal(0, 0.2, BATCH_ROWS))


def text(rows: int) -> Iterator[bytes]:
    indptr = FIELDS * np.arange(BATCH_ROWS + 1, dtype=np.uint64)
    for columns, signs in batches(rows):
        labels = (signs > 0).astype(np.uint16)
        yield format_rows(
            SparseRows(indptr, columns.ravel(), None), labels, ["-1", "1"], 1
        ).tobytes()


def check(name: str, store: Path, memory: str, cost: float) -> list[object]:
    case, budget = CASES[name], ("--memory", memory)
    model, output = store.with_name("model.npz"), store.with_name("scores")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (case.open_files or limits[0], limits[1]))
    converted = streamsvm(
        "convert", "-", store, "--block-size", case.block_size, *budget, feed=text(case.rows)
    )
    trained = streamsvm(
        "train", store, "-o", model, "-C", cost, "--solver", "dcd", "--loss", "hinge", *budget
    )
    predicted = streamsvm("predict", model, store, "--scores", "-o", output, *budget)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    shutil.rmtree(store) if store.is_dir() else store.unlink()

    arrays = np.load(model)
    w, (b,) = arrays["coef"][0], arrays["intercept"]
    parts = [(w[columns].sum(axis=1) + b, signs) for columns, signs in batches(case.rows)]
    scores, signs = map(np.concatenate, zip(*parts, strict=True))
    objective = (w @ w + b * b) / 2 + cost * np.maximum(1 - signs * scores, 0).sum()
    size, result = converted.result, trained.result
    for what, holds in (
        ("size", all(size[key] >= least for key, least in case.least.items())),
        ("count of non-zeros", size["nonzeros"] == FIELDS * case.rows),
        ("certificate", result["converged"]),
        ("objective", np.isclose(result["objective"], objective, rtol=1e-9, atol=0)),
        ("scores", np.allclose(np.loadtxt(output), scores, rtol=0, atol=1e-9)),
    ):
        if not holds:
            sys.exit(f"{name} in {store.name}: the {what} is wrong.\n{size}\n{result}")
    runs = converted, trained, predicted
    return [
        f"{size['nonzeros']:,} non-zeros, {size['blocks']:,} blocks, {size['bytes'] / 1e9:.2f} GB",
        store.suffix,
        *(f"{run.wall_seconds:.0f} s, {run.peak_mb:.0f} MB" for run in runs),
        f"{result['gap']:.1e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--endings", nargs="+", default=[".zarr", ".h5"])
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("-C", type=float, default=0.001)
    parser.add_argument("--scratch", default=".", help="needs 10 GB")
    args = parser.parse_args()
    print(f"{describe_machine()}\n--memory {args.memory}")
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        print_table(
            ["Store", "Format", "convert", "train", "predict", "Gap"],
            (
                check(name, Path(folder, f"data{ending}"), args.memory, args.C)
                for name in args.cases
                for ending in args.endings
            ),
        )


if __name__ == "__main__":
    main()
