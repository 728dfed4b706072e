#!/usr/bin/env python3
"""What surrounds the solver, on synthetic text: converting, a pass, and whole processes.

Each job alternates with its yardstick. LIBLINEAR's program comes from Debian, if it is missing.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numba
import numpy as np
import peers
from generate import generate
from measure import describe_machine, evict, print_table, programs_from_debian, streamsvm

from streamsvm import load_model, open_store
from streamsvm.engine.backend import Threads
from streamsvm.engine.operations import Needs, Reduce
from streamsvm.engine.view import ViewSpec, open_view
from streamsvm.features.columns import StoredColumns
from streamsvm.system.resources import Resources

Job = Callable[[], float]  # It returns its seconds.
Row = tuple[str, str, str, str]


def clocked(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> Job:
    def job() -> float:
        before()
        return peers.timed(work)[0]

    return job


def medians(repeats: int, *jobs: Job) -> list[float]:
    rounds = [[job() for job in jobs] for _ in range(repeats)]
    return [median(own) for own in zip(*rounds, strict=True)]


def row(name: str, theirs: float, ours: float, unit: str = "s") -> Row:
    return name, f"{theirs:.4g} {unit}", f"{ours:.4g} {unit}", f"{theirs / ours:.2f}"


def liblinear(*words: object) -> tuple[float, float]:
    """Seconds and peak megabytes. The peak is polled, since a child inherits `ru_maxrss`."""
    began, peak = time.perf_counter(), 0
    line = ["liblinear-train", "-q", *map(str, words)]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2]
            peak = int(status.split()[0]) if status else peak
            time.sleep(0.02)
    return time.perf_counter() - began, peak * 1024 / 1e6


def converting(text: Path, store: Path, args: argparse.Namespace) -> Iterator[Row]:
    """liblinear-train checks its settings after it has read the file, so C = 0 ends it there."""
    convert = clocked(lambda: streamsvm("convert", text, store), lambda: shutil.rmtree(store))
    found = medians(args.repeats, lambda: liblinear("-c", 0, text)[0], convert)
    yield row("`convert`, against LIBLINEAR's loader", *found)


def whole_processes(text: Path, store: Path, args: argparse.Namespace) -> Iterator[Row]:
    """LIBLINEAR gets the loosest tolerance at which its objective is within 1e-3 of the optimum."""
    model, theirs, ours = text.with_name("model"), [], []
    optimum = streamsvm("train", store, "--loss", "hinge", "--tol", 1e-4).result["objective"]

    def arrives(tolerance: float) -> bool:
        theirs[:] = [liblinear("-s", 3, "-B", 1, "-e", tolerance, text, model)]
        return hinge_objective(store, load_model(model).weights) <= optimum * (1 + peers.TOLERANCE)

    loosest = next(filter(arrives, peers.steps_down(args.loosest)))
    for _ in range(args.repeats):
        run = streamsvm(
            "train", text, "--loss", "hinge", "-o", model.with_suffix(".npz"), "--memory", "500MB"
        )
        ours.append((run.wall_seconds, run.peak_mb))
        if len(theirs) < args.repeats:
            theirs.append(liblinear("-s", 3, "-B", 1, "-e", loosest, text, model))
    seconds, peaks = zip(np.median(theirs, axis=0), np.median(ours, axis=0), strict=True)
    yield row(
        f"Text to model in `--memory 500MB`, against `liblinear-train -e {loosest}`", *seconds
    )
    yield row("Their peak memory", *peaks, "MB")


def cutting_planes(text: Path, store: Path, args: argparse.Namespace) -> Iterator[Row]:
    """Both stop at a gap of 1e-3, and report their solver's own time."""
    programs_from_debian(text.with_name("ocas"), "svmocas", "libocas-tools", "libocas0")
    train = "train", store, "--solver", "ocas", "--restart"
    streamsvm(*train, "--max-passes", 4)  # It compiles the kernels.
    found = medians(
        args.repeats,
        lambda: peers.svmocas(text, text.with_name("model"), 2, peers.TOLERANCE),
        lambda: streamsvm(*train).result["seconds"],
    )
    yield row("`ocas`, against LIBOCAS", *found)


def hinge_objective(path: Path, w: np.ndarray) -> float:
    store, total = open_store(path), w @ w / 2
    for k in range(len(store.blocks)):
        scores = store.block_rows(k).matrix(store.features) @ w[:-1] + w[-1]
        total += np.maximum(1 - np.where(store.block_labels(k), scores, -scores), 0).sum()
    return float(total)


@numba.njit(parallel=True, fastmath={"contract"})
def bare_pass(indptr, indices, values, w):
    total, one = 0.0, np.uint64(1)
    for i in numba.prange(len(indptr) - 1):
        k, stop, even, odd = indptr[i], indptr[i + 1], w[-1], 0.0
        while k + one < stop:
            even += values[k] * w[indices[k]]
            odd += values[k + one] * w[indices[k + one]]
            k += one + one
        if k < stop:
            even += values[k] * w[indices[k]]
        total += even + odd
    return total


def passes(_: Path, path: Path, args: argparse.Namespace) -> Iterator[Row]:
    """X·w, with each block mapped for its visit, as in a store that is larger than the budget."""
    store, files = open_store(path), [it for it in path.rglob("*") if it.is_file()]
    w = np.random.default_rng(0).normal(size=store.features + 1)
    product = Reduce(lambda block: block.add("sum", block.dot("w").sum()), {"w": w})
    blocks = [store.block_rows(k) for k in range(len(store.blocks))]
    lengths, *entries = (
        np.concatenate(parts)
        for parts in zip(*((it.lengths(), it.indices, it.values) for it in blocks), strict=True)
    )
    arrays = np.append(0, np.cumsum(lengths)).astype(np.uint64), *entries, w
    del blocks

    @contextmanager
    def engine_on(threads: int, revisits: bool) -> Iterator[Callable[[], float]]:
        backend = Threads(Resources.resolve("1GB", threads, None))
        with (
            open_view(
                store, ViewSpec(StoredColumns.of_store(store), keeps_float32=True), path.parent
            ) as view,
            backend.plan(view, Needs(), "pass", revisits=revisits).open() as engine,
        ):
            yield lambda: float(engine.run(iter(product))["sum"])

    def through_engine(threads: int) -> float:
        with engine_on(threads, revisits=False) as run:
            return run()

    def read_plainly(buffer: bytearray = bytearray(2**20)) -> None:  # noqa: B008
        for file in files:
            with file.open("rb", buffering=0) as opened:
                while opened.readinto(buffer):
                    pass

    numba.set_num_threads(2)
    assert np.isclose(through_engine(2), bare_pass(*arrays))
    one, two = (clocked(lambda count=count: through_engine(count)) for count in (1, 2))
    bare, single, warm = medians(5 * args.repeats, clocked(lambda: bare_pass(*arrays)), one, two)
    evicted = (
        clocked(job, lambda: evict(files)) for job in (read_plainly, lambda: through_engine(2))
    )
    plain, cold = medians(2 * args.repeats, *evicted)
    yield row("A pass, against a bare numba loop in RAM", bare, warm)
    yield row("A pass on 2 threads, against 1", single, warm)
    with engine_on(1, revisits=True) as on_one, engine_on(2, revisits=True) as on_two:
        mapped = medians(5 * args.repeats, clocked(on_one), clocked(on_two))
    yield row("The same, where the blocks stay mapped", *mapped)
    yield row(
        "An evicted pass, against the slower of a plain read and a warm pass",
        max(plain, warm),
        cold,
    )


def start_up(text: Path, _: Path, args: argparse.Namespace) -> Iterator[Row]:
    small = args.small or text.with_name("small.libsvm")
    if not args.small:
        small.write_bytes(b"".join(generate("tall", 270)))
    train = clocked(
        lambda: streamsvm("train", small, "--loss", "hinge", "-o", text.with_name("small.npz"))
    )
    imports = clocked(
        lambda: subprocess.check_call([sys.executable, "-c", "import numba, dask, zarr"])
    )
    train()
    found = medians(3 * args.repeats, imports, train)
    yield row(f"`train` on {small.name}, against importing numba, dask and zarr", *found)


def main() -> None:
    jobs = {"convert": converting, "whole": whole_processes, "ocas": cutting_planes}
    jobs |= {"pass": passes, "start": start_up}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--text", type=Path, help="700,000 generated rows, if they are at hand")
    parser.add_argument("--small", type=Path, help="a file in place of 270 generated rows")
    parser.add_argument("--loosest", type=float, default=1, help="LIBLINEAR's first tolerance")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", default=".", help="needs about 2 GB")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.scratch) as name:
        folder = Path(name)
        programs_from_debian(folder / "debian", "liblinear-train", "liblinear-tools", "liblinear4")
        text, store = folder / "text.libsvm", folder / "text.zarr"
        if args.text:
            text.symlink_to(args.text.resolve())
        else:
            with text.open("wb") as file:
                file.writelines(generate("text", 700_000))
        streamsvm("convert", text, store)
        print(describe_machine())
        rows = (it for job in args.jobs for it in jobs[job](text, store, args))
        print_table(["Job", "Yardstick", "streamsvm", "Ratio"], rows)


if __name__ == "__main__":
    main()
