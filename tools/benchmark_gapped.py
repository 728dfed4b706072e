#!/usr/bin/env python3
"""Measure gapped k-mer SVMs, with --gapped 11,7.

real    trains on two FASTA files and tests on two more, and can race gkmsvm-lite
scale   trains on synthetic sequences of 300 bases, in several numbers
score   scores such sequences from FASTA to a file, and shows where the time goes
"""

import argparse
import lzma
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import Run, describe_machine, print_table, streamsvm

from streamsvm import load_model, open_store
from streamsvm.features.gapped.products import GappedOperator
from streamsvm.system.resources import usable_cores

LENGTH, MOTIF = 300, np.frombuffer(b"TGACTCAGC", np.uint8)
PROBLEM = "--file-labels", "1,-1", "--gapped", "11,7"
PEER_PATIENCE = 20  # times our time


def synthetic(folder: Path, rows: int) -> list[Path]:
    """Write peaks and background. Most peaks have the motif, with a tenth of its bases left out."""
    paths, rng = [folder / f"{rows}.{kind}.fa" for kind in ("pos", "neg")], np.random.default_rng(0)
    for path, share in zip(paths, (0.8, 0.0), strict=True):
        with path.open("wb") as file:
            for start in range(0, rows // 2, 10_000):
                count = min(10_000, rows // 2 - start)
                is_strong = rng.random((count, LENGTH)) < rng.uniform(0.35, 0.55, (count, 1))
                codes = 2 * is_strong + rng.integers(2, size=(count, LENGTH))
                bases = np.frombuffer(b"ATCG", np.uint8)[codes]
                planted = np.flatnonzero(rng.random(count) < share)[:, None]
                places = rng.integers(LENGTH - len(MOTIF), size=planted.shape) + range(len(MOTIF))
                is_kept = rng.random(places.shape) < 0.9
                bases[planted, places] = np.where(is_kept, MOTIF, bases[planted, places])
                file.writelines(b">s%d\n%b\n" % it for it in enumerate(map(bytes, bases), start))
    return paths


def timed(*words: object) -> tuple[Run, float]:
    """Run a command, and also return the processor time of all its threads."""
    before, run, after = os.times(), streamsvm(*words), os.times()
    return run, sum(after[2:4]) - sum(before[2:4])


def figures(run: Run, busy: float) -> list[str]:
    solver, objective, bound, passes = map(
        run.result.get, ("solver", "objective", "lower_bound", "passes")
    )
    costs = f"{passes:.0f}", f"{run.wall_seconds:.1f}", f"{busy:.1f}", f"{run.peak_mb:.0f}"
    return [solver, f"{objective:.5f}", f"{bound:.5f}", *costs]


HEAD = "Solver", "Objective", "Bound", "Passes", "Seconds", "CPU seconds", "Peak MB"


def real(arguments: argparse.Namespace, flags: list[str]) -> None:
    folder, model = arguments.folder, arguments.folder / "real.npz"
    files = arguments.files[:2]
    if arguments.peer:
        files = [without_ambiguous(path, folder / f"{k}.fa") for k, path in enumerate(files)]
    run, busy = timed(
        "train", *files, *PROBLEM, "--loss", "hinge", "-o", model, "--restart", *flags
    )
    test = streamsvm("evaluate", model, *arguments.files[2:], *PROBLEM[:2]).result
    print_table([*HEAD, "Test auROC"], [[*figures(run, busy), f"{test['auroc']:.4f}"]])
    if arguments.peer:
        race(arguments.peer, files, folder, run.wall_seconds)


def without_ambiguous(source: Path, target: Path) -> Path:
    """Copy the records that have only A, C, G and T, so that both programs solve one problem."""
    text = lzma.decompress(source.read_bytes()) if source.suffix == ".xz" else source.read_bytes()
    records = (it.partition(b"\n") for it in text.split(b">")[1:])
    kept = (it for it in records if not it[2].upper().translate(None, b"ACGT\r\n"))
    target.write_bytes(b"".join(b">%b\n%b" % (name, bases.upper()) for name, _, bases in kept))
    return target


def race(peer: Path, files: list[Path], folder: Path, ours: float) -> None:
    words = "train", "-p", files[0], "-n", files[1], "-o", folder / "peer.npz"
    line = [peer, *words, "-t", "direct", "-l", "11", "-k", "7", "-d", "4"]
    began = time.perf_counter()
    try:
        subprocess.run(line, check=True, timeout=PEER_PATIENCE * ours)
        ending = "finished"
    except subprocess.TimeoutExpired:
        ending = "was stopped unfinished"
    seconds = time.perf_counter() - began
    print(f"\ngkmsvm-lite {ending} after {seconds:.0f} s, {seconds / ours:.1f} times our time.")


def scale(arguments: argparse.Namespace, flags: list[str]) -> None:
    def row(rows: int) -> list[str]:
        files, model = synthetic(arguments.folder, rows), arguments.folder / f"{rows}.npz"
        options = "--memory", "2GB", "-o", model, "--restart", *flags
        return [f"{rows:,}", *figures(*timed("train", *files, *PROBLEM, *options))]

    print_table(["Sequences", *HEAD], map(row, arguments.rows))


def score(arguments: argparse.Namespace, _: list[str]) -> None:
    folder, rows = arguments.folder, arguments.rows
    model, store, data = folder / "small.npz", folder / "small.zarr", synthetic(folder, 2 * rows)[0]
    streamsvm("convert", *synthetic(folder, 20_000), store, *PROBLEM[:2], "--overwrite")
    streamsvm("train", store, *PROBLEM[2:], "-o", model, "--tol", 0.5, "--restart")

    def row(threads: int) -> list[object]:
        output = "-o", folder / "scores.txt", "--overwrite", "--threads", threads
        run, busy = timed("predict", model, data, "--scores", *output)
        speed = rows * LENGTH / run.wall_seconds / 1e6
        return [threads, f"{run.wall_seconds:.2f}", f"{busy:.2f}", f"{speed:.0f}"]

    print_table(
        ["Threads", "Seconds", "CPU seconds", "Million bases a second"],
        map(row, (1, usable_cores())),
    )
    profile(model, store)


def profile(model_path: Path, store_path: Path) -> None:
    model, store = load_model(model_path), open_store(store_path)
    basis, sequences = model.feature_map.basis, store.layout.to_sparse(store.block_rows(0))
    operator = GappedOperator(basis)
    rows = operator.rows_of(sequences, operator.measure(sequences))
    table = operator.prepare(model.weights)
    steps = {
        "The length of a row": lambda: operator.measure(sequences),
        "Its look-ups in the table": lambda: operator.dot(rows, table),
    }
    times = ([name, f"{1e6 * least_seconds(it) / rows.size():.1f}"] for name, it in steps.items())
    print_table(["Step", "Microseconds a sequence"], times)


def least_seconds(work: Callable[[], object]) -> float:
    marks = [time.thread_time()]
    for _ in range(3):
        work()
        marks.append(time.thread_time())
    return float(np.diff(marks).min())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other flags go to streamsvm train.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", type=Path, help="for the files that it writes")
    jobs = parser.add_subparsers(required=True)
    parsers = {job: jobs.add_parser(job.__name__) for job in (real, scale, score)}
    for job, own in parsers.items():
        own.set_defaults(job=job)
    parsers[real].add_argument("files", type=Path, nargs=4, help="pos, neg, test pos and test neg")
    parsers[real].add_argument("--peer", type=Path, help="the program gkmsvm of gkmsvm-lite")
    parsers[scale].add_argument("--rows", type=int, nargs="+", default=[10**5, 10**6])
    parsers[score].add_argument("--rows", type=int, default=500_000)
    arguments, flags = parser.parse_known_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(describe_machine())
    arguments.job(arguments, flags)


if __name__ == "__main__":
    main()
