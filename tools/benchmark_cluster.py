#!/usr/bin/env python3
"""Passes on one and two dask workers beside the cost model, their memory, and the dashboard's cost.

It needs Linux, and 6 GB for synthetic stores.
"""

import argparse
import itertools
import re
import socket
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import median

import measure
import numpy as np
import psutil
from browser import CHROMIUM, open_browser
from generate import matrices
from loopback import Loopback, wait_for
from measure import describe_machine, print_table
from scipy import sparse

import streamsvm
from streamsvm.store.reading import Store

SHAPES = "text", "clicks"
PROBE_FEATURES = {"narrow": 100, "wide": 4_000_000}  # Passes over these are all overhead.
INLINE_BYTES = 2**22  # A smaller request goes through the scheduler, and so is sent twice.


def make_stores(folder: Path, rows: int) -> None:
    for shape in SHAPES:
        if not (store := folder / f"{shape}.zarr").exists():
            streamsvm.convert(matrices(shape, rows), store, shuffle=False)
    rng = np.random.default_rng(0)
    for name, features in PROBE_FEATURES.items():
        X = sparse.random_array((2000, 100), density=0.1, format="csr", rng=rng)
        X = sparse.csr_array((X.data, X.indices * (features // 100), X.indptr), (2000, features))
        data = X, rng.integers(2, size=2000)
        streamsvm.convert(data, folder / f"{name}.zarr", block_size="64KiB", overwrite=True)


def passes(store: Path, count: int, **where: object) -> list[tuple[float, int]]:
    """The seconds and the loopback bytes of some steps of cpa, which are one pass each."""
    marks = []

    def listen(event: object) -> None:
        marks.append((event.seconds, psutil.net_io_counters(pernic=True)["lo"].bytes_sent))

    # The first step also checks the blocks, and the last mark is of the closing pass.
    streamsvm.train(store, solver="cpa", tol=1e-9, max_passes=count + 2, listener=listen, **where)
    return [(b[0] - a[0], b[1] - a[1]) for a, b in itertools.pairwise(marks[: count + 1])]


def scaling(folder: Path, rounds: int) -> None:
    found = defaultdict(list)
    with ExitStack() as stack:
        places = {("threads", count): {"threads": count} for count in (1, 2)}
        for count in (1, 2):
            cluster = stack.enter_context(Loopback(folder / f"cluster{count}"))
            cluster.add_workers(count, "--memory-limit", "1GB")
            places["workers", count] = {"client": cluster.client}
        for name, _, (place, where) in itertools.product(
            (*PROBE_FEATURES, *SHAPES), range(rounds), places.items()
        ):
            # As little memory as the workers have, so that neither keeps many blocks mapped.
            memory = "2GB" if name == "wide" else "700MB"
            found[name, *place] += passes(folder / f"{name}.zarr", 3, memory=memory, **where)
    seconds = {key: median(time for time, _ in runs) for key, runs in found.items()}
    moved = {key: median(size for _, size in runs) for key, runs in found.items()}
    extra = {
        name: seconds[name, "workers", 1] - seconds[name, "threads", 1] for name in PROBE_FEATURES
    }
    latency, rate = extra["narrow"], 16 * PROBE_FEATURES["wide"] / (extra["wide"] - extra["narrow"])
    print(f"\nRound trip {1000 * latency:.0f} ms, link {rate / 1e6:.0f} MB/s")

    def lines() -> Iterator[list[object]]:
        for shape, count in itertools.product(SHAPES, (1, 2)):
            vector = 8 * (streamsvm.open_store(folder / f"{shape}.zarr").features + 1)
            size = count * vector * (3 if vector < INLINE_BYTES else 2)
            model = seconds[shape, "threads", 1] / count + latency + size / rate
            key, times = (shape, "workers", count), [t for t, _ in found[shape, "workers", count]]
            yield [
                *(shape, count, f"{size / 1e6:.2f} MB", f"{moved[key] / 1e6:.2f} MB"),
                f"{model:.2f} s",
                f"{seconds[key]:.2f} s ({min(times):.2f} to {max(times):.2f})",
                f"{seconds[shape, 'workers', 1] / seconds[key]:.2f}",
                f"{seconds[shape, 'threads', count]:.2f} s",
            ]

    head = "Bytes, model", "Measured", "Time, model", "Measured", "Speed-up", "On as many threads"
    print_table(["Store", "Workers", *head], lines())


def memory(folder: Path) -> None:
    def peak() -> float:
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 976.56

    def lines() -> Iterator[list[object]]:
        for solver in ("dcd", "alm"):
            with Loopback(folder / solver) as cluster:
                cluster.add_workers(2, "--memory-limit", "600MB")
                words = (
                    "--solver",
                    solver,
                    "--loss",
                    "hinge",
                    "--memory",
                    "1GB",
                    "--scheduler",
                    cluster.address,
                )
                run = measure.streamsvm("train", folder / "text.zarr", "--restart", *words)
                upsets = len(re.findall("Pausing worker|Restarting", cluster.logs()))
                highest = max(cluster.client.run(peak).values())
            figures = "{passes:.1f}", "{seconds:.0f} s", "{gap:.1e}"
            peaks = f"{run.peak_mb:.0f} MB", f"{highest:.0f} MB"
            yield [solver, *(text.format(**run.result) for text in figures), *peaks, upsets]

    head = (
        "Solver",
        "Passes",
        "Time",
        "Gap",
        "Coordinator's peak",
        "A worker's peak",
        "Pauses or kills",
    )
    print_table(head, lines())


def traffic(folder: Path, rows: int) -> None:
    """The bytes that two workers and the coordinator exchange, for ten times the rows."""
    if not (tenth := folder / "tenth.zarr").exists():
        streamsvm.convert(matrices("text", rows // 10), tenth)

    def sent() -> int:
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    def line(client: object, method: tuple[str, str], store: Store) -> list[object]:
        (solver, loss), steps, before = method, [], sent()
        options = {
            "solver": solver,
            "loss": loss,
            "memory": "500MB",
            "client": client,
            "listener": steps.append,
        }
        result = streamsvm.train(store, **options)
        working = max(getattr(step, "working_rows", 0) for step in steps) / store.rows * store.bytes
        sizes = (sent() - before) / result.passes, working
        passes = f"{result.passes:.1f}"
        return [
            f"{solver}, {loss}",
            f"{store.rows:,}",
            passes,
            *(f"{size / 1e6:,.0f} MB" for size in sizes),
        ]

    with Loopback(folder / "traffic") as cluster:
        cluster.add_workers(2, "--memory-limit", "1GB")
        stores = map(streamsvm.open_store, (tenth, folder / "text.zarr"))
        cases = itertools.product([("lbfgs", "squared-hinge"), ("dcd", "hinge")], stores)
        head = "Solver", "Rows", "Passes", "Bytes a pass", "The largest working set"
        print_table(head, (line(cluster.client, *case) for case in cases))


@contextmanager
def watching(port: int) -> Iterator[None]:
    """Have a browser on the page, from when it is served."""
    is_ready, is_over = threading.Event(), threading.Event()

    def is_served() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def watch() -> None:
        with open_browser() as browser:
            page = browser.new_page()
            is_ready.set()
            wait_for(is_served)
            while not page.locator("#gap").count():
                page.wait_for_timeout(300)
                with suppress(Exception):
                    page.goto(f"http://127.0.0.1:{port}/streamsvm/")
            is_over.wait()

    (watcher := threading.Thread(target=watch)).start()
    is_ready.wait(60)
    try:
        yield
    finally:
        is_over.set()
        watcher.join()


def dashboard(folder: Path, rounds: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    cases = ["Without", "`--dashboard`", *["With Chromium on the same cores"] * bool(CHROMIUM)]
    runs = defaultdict(list)
    for _, (k, case) in itertools.product(range(rounds), enumerate(cases)):
        words = "train", folder / "text.zarr", "--loss", "hinge", "--restart", "--memory", "1GB"
        with watching(port) if k == 2 else nullcontext():
            runs[case].append(measure.streamsvm(*words, *("--dashboard", port) * bool(k)))

    def compared(times: list[float], plain: list[float]) -> str:
        spread = f"{min(times):.1f} to {max(times):.1f}"
        return f"{median(times):.1f} s ({spread}), {median(times) / median(plain) - 1:+.0%}"

    training = {case: [run.result["seconds"] for run in runs[case]] for case in cases}
    whole = {case: [run.wall_seconds for run in runs[case]] for case in cases}
    print_table(
        ["", "Training", "The whole process"],
        ([case, *(compared(t[case], t["Without"]) for t in (training, whole))] for case in cases),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["scaling", "memory", "traffic", "dashboard"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--stores", type=Path, help="a folder that keeps them for another run")
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory(dir=".") as temporary:
        folder = (args.stores or Path(temporary)).absolute()
        make_stores(folder, args.rows)
        for solver in ("dcd", "alm"):  # This compiles the kernels.
            streamsvm.train(folder / "text.zarr", solver=solver, loss="hinge", max_passes=2)
        if "scaling" in args.parts:
            scaling(folder, args.rounds)
        if "memory" in args.parts:
            memory(folder)
        if "traffic" in args.parts:
            traffic(folder, args.rows)
        if "dashboard" in args.parts:
            dashboard(folder, args.rounds)


if __name__ == "__main__":
    main()
