#!/usr/bin/env python3
"""From a synthetic CSV file to a model: streamsvm against pandas with scikit-learn.

`race` runs both on the same file. `scale` runs streamsvm alone under a budget, on the race's rows
and on ten times as many. All solve the same problem: the squared hinge with a penalized intercept.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from generate import zipf_ranks
from measure import describe_machine, print_table, streamsvm
from pyarrow import compute, csv

# The numbers of values in the columns of a click log. The first ones are words, the rest codes.
WORDS = 4000, 6000, 25, 7000, 400, 30, 50_000, 90_000, 7000
CODES = 24, 7, 7, 5, 4, 2000, 8, 9, 400, 4, 60, 160, 60
VOCABULARY, MEAN_WORDS = 100_000, 150
CODED = [f"code{k}" for k in range(len(CODES))]


def clicks(world: np.random.Generator, rng: np.random.Generator, rows: int) -> pa.Table:
    columns, scores = {}, np.full(rows, -1.5)
    for k, count in enumerate(WORDS + CODES):
        ranks, values = zipf_ranks(rng, rows, count, 2), world.choice(2**32, count, replace=False)
        scores += world.normal(0, 0.3, count)[ranks]
        if k < len(WORDS):
            columns[f"word{k}"] = pa.array([f"x{value:07x}" for value in values.tolist()]).take(
                ranks
            )
        else:
            columns[CODED[k - len(WORDS)]] = world.permutation(count)[ranks]
    return pa.table({"label": (scores > rng.logistic(size=rows)).astype(np.int8)} | columns)


def documents(world: np.random.Generator, rng: np.random.Generator, rows: int) -> pa.Table:
    letters = world.integers(ord("a"), ord("z") + 1, (VOCABULARY, 12), np.uint8)
    lengths = 2 + np.log(np.arange(VOCABULARY) + 1) * world.uniform(0.2, 0.8, VOCABULARY)
    words = [
        bytes(word[: int(length)]).decode() for word, length in zip(letters, lengths, strict=True)
    ]
    forms = pa.array([*words, *(f"{it}," for it in words), *(it.title() for it in words)])
    edges = np.append(0, np.cumsum(5 + rng.geometric(1 / (MEAN_WORDS - 5), rows)))
    ranks = zipf_ranks(rng, edges[-1], VOCABULARY, 2)
    form = rng.choice(3, len(ranks), p=[0.85, 0.08, 0.07])
    texts = compute.binary_join(
        pa.ListArray.from_arrays(edges, forms.take(ranks + VOCABULARY * form)), " "
    )
    leaning = world.normal(size=VOCABULARY) * (np.arange(VOCABULARY) > 50)
    scores = np.add.reduceat(leaning[ranks], edges[:-1]) / np.sqrt(np.diff(edges))
    return pa.table(
        {"text": texts, "label": (5 * scores > rng.logistic(size=rows)).astype(np.int8)}
    )


class Job(NamedTuple):
    draw: Callable[[np.random.Generator, np.random.Generator, int], pa.Table]
    rows: int
    flags: tuple[str, ...]
    quoting: str


JOBS = {
    "clicks": Job(clicks, 2_000_000, ("--categorical", ",".join(CODED)), "none"),
    "documents": Job(documents, 200_000, ("--text", "text"), "needed"),
}


def write(folder: Path, name: str, rows: int) -> Path:
    """Write the file unless it is there. Every part is drawn from the same world."""
    job, path, rng = JOBS[name], folder / f"{name}-{rows}.csv", np.random.default_rng(1)
    if path.exists():
        return path
    with path.with_suffix(".part").open("wb") as file:
        for start in range(0, rows, step := job.rows // 4):
            table = job.draw(np.random.default_rng(0), rng, min(step, rows - start))
            csv.write_csv(
                table, file, csv.WriteOptions(include_header=not start, quoting_style=job.quoting)
            )
    return path.with_suffix(".part").rename(path)


def peer(name: str, path: str, C: float, tol: float) -> None:
    """Run the usual pipeline in this process, and print its times and its objective."""
    began = time.perf_counter()
    import pandas as pd
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.preprocessing import OneHotEncoder
    from sklearn.svm import LinearSVC

    frame = pd.read_csv(path)
    y = 2 * frame.pop("label").to_numpy() - 1
    if name == "clicks":
        X = OneHotEncoder(handle_unknown="ignore").fit_transform(frame)
    else:
        counter = HashingVectorizer(ngram_range=(1, 2), alternate_sign=False, norm=None)
        X = TfidfTransformer().fit_transform(counter.transform(frame["text"]))
    prepared = time.perf_counter()
    model = LinearSVC(C=C, tol=tol).fit(X, y)
    seconds = time.perf_counter() - began
    w, losses = (
        np.append(model.coef_, model.intercept_),
        (1 - y * model.decision_function(X)).clip(0),
    )
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    found = {"preparing": prepared - began, "seconds": seconds, "peak_mb": peak}
    print(json.dumps(found | {"objective": w @ w / 2 + C * losses @ losses}))


def ours(path: Path, name: str, C: float, *flags: str) -> tuple[float, list[str]]:
    model = path.with_suffix(".npz")
    run = streamsvm("train", path, *JOBS[name].flags, "-C", C, "-o", model, *flags)
    model.unlink()
    found, seconds = run.result, run.wall_seconds
    times = f"{seconds - found['seconds']:.1f} s", f"{seconds:.1f} s"
    return seconds, [
        *times,
        f"{run.peak_mb:,.0f} MB",
        f"{found['objective']:.6g}, gap {found['gap']:.1e}",
    ]


def race(folder: Path, name: str, args: argparse.Namespace) -> Iterator[list[str]]:
    path = write(folder, name, rows := int(JOBS[name].rows * args.share))
    ours(write(folder, name, rows // 4), name, args.C)  # This compiles the loops.
    seconds, cells = ours(path, name, args.C)
    yield [f"{rows:,} {name}", "streamsvm", *cells, ""]
    arguments = name, str(path), args.C, args.peer_tol
    call = f"import benchmark_tables; benchmark_tables.peer{arguments!r}"
    line, limit = [sys.executable, "-c", call], args.patience * seconds
    try:
        found = json.loads(subprocess.check_output(line, cwd=Path(__file__).parent, timeout=limit))
    except subprocess.TimeoutExpired:
        yield ["", "scikit-learn", "", f"Stopped at {limit:.0f} s", "", "", f"Over {args.patience}"]
        return
    times = f"{found['preparing']:.1f} s", f"{found['seconds']:.1f} s"
    rest = f"{found['peak_mb']:,.0f} MB", f"{found['objective']:.6g}"
    yield ["", "scikit-learn", *times, *rest, f"{found['seconds'] / seconds:.1f}"]


def scale(folder: Path, name: str, args: argparse.Namespace) -> Iterator[list[str]]:
    rows, times, budget = int(JOBS[name].rows * args.share), [], ("--memory", args.memory)
    ours(write(folder, name, rows // 4), name, args.C, *budget)
    for count in (rows, 10 * rows):
        seconds, cells = ours(write(folder, name, count), name, args.C, *budget)
        times.append(seconds)
        yield [
            f"{count:,} {name}",
            f"`--memory {args.memory}`",
            *cells,
            f"{seconds / times[0]:.1f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["race", "scale"])
    parser.add_argument("--data", choices=JOBS, nargs="+", default=list(JOBS))
    parser.add_argument("--share", type=float, default=1.0, help="of the usual rows")
    parser.add_argument("-C", type=float, default=1.0)
    parser.add_argument("--peer-tol", type=float, default=1e-4, help="LinearSVC's tol")
    parser.add_argument("--patience", type=int, default=10, help="times our time, for the peer")
    parser.add_argument("--memory", default="1GB", help="for scale")
    parser.add_argument("--folder", type=Path, help="where the files are kept for the next run")
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory(dir=".") as temporary:
        folder, job = (
            Path(args.folder or temporary).absolute(),
            race if args.job == "race" else scale,
        )
        head = "Data", "Run", "Before training", "In all", "Peak", "Objective", "Times as long"
        print_table(head, (row for name in args.data for row in job(folder, name, args)))


if __name__ == "__main__":
    main()
