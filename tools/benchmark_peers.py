#!/usr/bin/env python3
"""The time until the objective is within 1e-3 of the optimum, for streamsvm and other trainers.

The peers are installed into an environment of their own. LIBOCAS needs Debian's `apt-get`, though
not as root. LIBSVM files have indices from 1. Of many classes, the largest is against the rest.
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import peers
from generate import generate
from matplotlib.figure import Figure
from measure import describe_machine, print_table, programs_from_debian
from scipy import sparse

import streamsvm

GENERATED = {"text": 700_000, "tall": 2_000_000, "clicks": 1_000_000}
PACKAGES = "liblinear-multicore==2.50.0", "snapml", "vowpalwabbit", "scikit-learn"
OURS = "streamsvm"


class Outcome(NamedTuple):
    setting: str
    seconds: float
    excess: float  # of the objective over the optimum

    @property
    def has_arrived(self) -> bool:
        return self.excess <= peers.TOLERANCE

    def __str__(self) -> str:
        if self.has_arrived:
            return f"{self.seconds:.3g} s"
        return f"{self.excess:.1e} above at {self.seconds:.3g} s" if self.seconds else "No result"


class Arrival:
    """This listener notes the seconds until the objective is as near as the peers' has to be."""

    def __init__(self, optimum: float) -> None:
        self._goal, self._began = (1 + peers.TOLERANCE) * optimum, time.perf_counter()
        self.seconds = math.inf

    def __call__(self, event: object) -> None:
        if getattr(event, "objective", math.inf) <= self._goal:
            self.seconds = min(self.seconds, time.perf_counter() - self._began)


def summarised(runs: list[Outcome]) -> Outcome:
    """The median at the loosest setting that arrived, or else the longest run and least excess."""
    if first := next((it for it in runs if it.has_arrived), None):
        return first._replace(seconds=median(it.seconds for it in runs if it.setting == first[0]))
    longest = max((it.seconds for it in runs), default=0)
    return Outcome("", longest, min((it.excess for it in runs), default=math.inf))


def install_packages(folder: Path, packages: tuple[str, ...]) -> None:
    if not (folder / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = folder / "bin/pip", "install", "--quiet", "--disable-pip-version-check"
    subprocess.run([*pip, *packages], check=True)


def install(folder: Path) -> None:
    install_packages(folder, PACKAGES)
    programs_from_debian(folder, "svmocas", "libocas-tools", "libocas0")


def prepared(name: str, folder: Path) -> tuple[Path, Path, Path]:
    """The text, a store of it, and its arrays in the text's order."""
    text, store, arrays = Path(name), folder / "data.zarr", folder / "data.npz"
    if name in GENERATED:
        with (text := folder / "data.libsvm").open("wb") as file:
            file.writelines(generate(name, GENERATED[name]))
    opened = streamsvm.convert(text, store)
    blocks = range(len(opened.blocks))
    order = np.argsort(np.concatenate([opened.block_positions(k) for k in blocks]))
    parts = [sparse.csr_array(opened.block_rows(k).matrix(opened.features)) for k in blocks]
    X, codes = sparse.vstack(parts)[order], np.concatenate([opened.block_labels(k) for k in blocks])
    positive = 1 if len(opened.classes) == 2 else np.bincount(codes).argmax()
    y = np.where(codes[order] == positive, 1.0, -1.0)
    sparse.save_npz(arrays, X.astype(np.float64), compressed=False)
    np.save(arrays.with_suffix(".npy"), y)
    if opened.classes != [-1, 1]:  # LIBOCAS takes no others.
        text = folder / "signs.libsvm"
        streamsvm.export(streamsvm.convert((X, y), store, overwrite=True), text)
    return text, store, arrays


def run_ours(task: peers.Task, store: Path, args: argparse.Namespace) -> tuple[float, Outcome]:
    """With the optimum. Each run opens the store and checks its sums anew."""
    options = {"loss": task.loss, "threads": args.threads}
    optimum, runs = streamsvm.train(store, tol=args.optimum_tol, **options).objective, []
    for _ in range(args.repeats):  # The first run has loaded the kernels.
        began = time.perf_counter()
        result = streamsvm.train(store, memory=args.memory, **options)
        seconds = time.perf_counter() - began
        runs.append(
            Outcome(result.solver, seconds, task.objective(result.model.weights) / optimum - 1)
        )
    return optimum, summarised(runs)


def run_peer(
    peer: str, task: peers.Task, optimum: float, ours: float, args: argparse.Namespace
) -> Outcome:
    longest = max(args.patience * ours, 1.0)
    words = peer, task.text, task.arrays, task.loss, task.threads, optimum, args.repeats, longest
    line = [args.environment / "bin/python", peers.__file__, *map(str, words)]
    threads = {"OMP_NUM_THREADS": str(task.threads), "PYTHONWARNINGS": "ignore"}
    with tempfile.TemporaryFile("w+") as out:
        child = subprocess.Popen(line, stdout=out, env=os.environ | threads, start_new_session=True)
        try:
            child.wait(args.limit)
        except subprocess.TimeoutExpired:
            pass
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        out.seek(0)
        return summarised([Outcome(**json.loads(it)) for it in out if it.startswith("{")])


def races(args: argparse.Namespace) -> Iterator[tuple[str, str, dict[str, Outcome]]]:
    for name in args.sets:
        with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
            text, store, arrays = prepared(name, Path(folder).absolute())
            for loss in args.losses:
                task = peers.Task(text, arrays, loss, args.threads)
                optimum, ours = run_ours(task, store, args)
                found = {OURS: ours}
                for peer in filter(lambda it: it in args.peers, peers.PEERS[loss]):
                    found[peer] = run_peer(peer, task, optimum, ours.seconds, args)
                print(Path(name).name, loss, optimum, found, file=sys.stderr, flush=True)
                yield loss, Path(name).name, found


def lead(found: dict[str, Outcome]) -> str:
    """A peer that has not arrived would need more than its longest run."""
    others = [it for name, it in found.items() if name != OURS and it.seconds]
    if not others:
        return "No peer finishes a run"
    first = min(others, key=lambda it: it.seconds)
    return f"{'' if first.has_arrived else 'Over '}{first.seconds / found[OURS].seconds:.1f}"


def draw(tables: dict[str, dict[str, dict[str, Outcome]]], path: Path) -> None:
    figure = Figure((5.5 * len(tables), 4), layout="constrained")
    colours: dict[str, str] = {}
    for axes, (loss, table) in zip(
        figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True
    ):
        for trainer in next(iter(table.values())):
            own = [it[trainer] for it in table.values()]
            seconds = np.array([it.seconds or math.nan for it in own])
            has_arrived, places = np.array([it.has_arrived for it in own]), np.arange(len(own))
            colour = colours.setdefault(trainer, f"C{len(colours)}")
            marker = "D" if trainer == OURS else "o"
            axes.plot(seconds[has_arrived], places[has_arrived], marker, c=colour, label=trainer)
            axes.plot(seconds[~has_arrived], places[~has_arrived], ">", c=colour, mfc="none")
        axes.set_yticks(range(len(table)), list(table))
        axes.set(xscale="log", title=loss)
        axes.set_xlabel("Seconds to within 1e-3 of the optimum (▷ not yet there)")
        axes.invert_yaxis()
        axes.grid(axis="y", alpha=0.3)
        axes.legend(fontsize="small", loc="lower right")
    figure.savefig(path, dpi=90)


def main() -> None:
    names = list(dict.fromkeys(name for own in peers.PEERS.values() for name in own))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="LIBSVM text, uncompressed")
    parser.add_argument("--generated", nargs="*", choices=GENERATED, default=list(GENERATED))
    parser.add_argument("--losses", nargs="+", choices=peers.PEERS, default=list(peers.PEERS))
    parser.add_argument("--peers", nargs="*", choices=names, default=names)
    parser.add_argument("--limit", type=float, default=120, help="seconds for all of a peer's runs")
    parser.add_argument(
        "--patience",
        type=float,
        default=20,
        help="a peer stops after a run of so many times ours, and of over a second",
    )
    parser.add_argument("--optimum-tol", type=float, default=2e-4, help="of the run that finds it")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--memory", default="1GB", help="streamsvm's budget")
    parser.add_argument("--environment", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--plot", type=Path, default=Path("peers.png"))
    parser.add_argument("--scratch", default=".", help="needs about 4 GB")
    args = parser.parse_args()
    args.sets = [*args.generated, *args.files]
    install(args.environment)
    tables: dict[str, dict[str, dict[str, Outcome]]] = {}
    for loss, name, found in races(args):
        tables.setdefault(loss, {})[name] = found
    print(describe_machine())
    for loss, table in tables.items():
        rows = ([name, *found.values(), lead(found)] for name, found in table.items())
        print_table([loss, *next(iter(table.values())), "Fastest peer / ours"], rows)
    draw(tables, args.plot)


if __name__ == "__main__":
    main()
