#!/usr/bin/env python3
"""L1 logistic regression at C = 1 on synthetic text. It needs Linux.

peers   the time until the objective is within 1e-3 of the optimum, on 700,000 rows
scale   the passes and the peak memory on 8 million rows, under a budget that is far smaller

The peers are installed into an environment of their own. Each tries ever tighter tolerances, until
one arrives or its runs have taken `--limit` seconds in all.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measure
import numpy as np
import peers_l1
from benchmark_peers import OURS, Arrival, Outcome, install_packages, summarised
from generate import generate
from scipy import sparse

import streamsvm

ROWS = {"peers": 700_000, "scale": 8_000_000}
PACKAGES = "liblinear-multicore==2.50.0", "celer", "skglm"


def save_arrays(path: Path, arrays: Path) -> None:
    store = streamsvm.open_store(path)
    blocks = range(len(store.blocks))
    X = sparse.vstack([store.block_rows(k).matrix(store.features) for k in blocks], "csr")
    sparse.save_npz(arrays, X.astype(np.float64), compressed=False)
    codes = np.concatenate([store.block_labels(k) for k in blocks])
    np.save(arrays.with_suffix(".npy"), 2.0 * codes - 1)


def run_peer(peer: str, arrays: Path, optimum: float, args: argparse.Namespace) -> Outcome:
    words = peer, arrays, args.threads, optimum, args.limit
    line = [args.environment / "bin/python", peers_l1.__file__, *map(str, words)]
    threads = {"OMP_NUM_THREADS": str(args.threads), "PYTHONWARNINGS": "ignore"}
    child = subprocess.run(line, stdout=subprocess.PIPE, env=os.environ | threads, check=False)
    if child.returncode != -signal.SIGALRM:
        child.check_returncode()
    found = (Outcome(**json.loads(it)) for it in child.stdout.splitlines() if it.startswith(b"{"))
    runs = list({it.setting: it for it in found}.values())
    print(peer, *runs_of(runs), sep="\n  ", file=sys.stderr, flush=True)
    return summarised(runs)


def race(store: Path, folder: Path, args: argparse.Namespace) -> None:
    """Our time is the median until the certificate, which is more than the peers must reach."""
    options = {"loss": "logistic", "l1_ratio": 1, "threads": args.threads}
    optimum, runs = streamsvm.train(store, tol=1e-4, **options).objective, []
    for _ in range(args.repeats):  # The first run has loaded the compiled loops.
        began = time.perf_counter()
        result = streamsvm.train(store, listener=(arrival := Arrival(optimum)), **options)
        print(f"The objective arrived after {arrival.seconds:.3g} s.", file=sys.stderr)
        setting = f"a gap of {result.gap:.1e}, in {result.passes:.1f} passes"
        runs.append(Outcome(setting, time.perf_counter() - began, result.objective / optimum - 1))
    found = {OURS: summarised(runs)}
    print(OURS, *runs_of(runs), sep="\n  ", file=sys.stderr, flush=True)
    if args.peers:
        install_packages(args.environment, PACKAGES)
        save_arrays(store, arrays := folder / "data.npz")
        found |= {peer: run_peer(peer, arrays, optimum, args) for peer in args.peers}
    measure.print_table(
        ["Trainer", "Setting", "Time", "Theirs / ours"],
        [[name, it.setting, *compared(it, found[OURS])] for name, it in found.items()],
    )


def compared(theirs: Outcome, ours: Outcome) -> tuple[str, str]:
    over = "" if theirs.has_arrived else "Over "
    return f"{over}{theirs.seconds:.3g} s", f"{over}{theirs.seconds / ours.seconds:.1f}"


def runs_of(runs: list[Outcome]) -> list[str]:
    return [f"{it.setting}: {it.excess:.1e} above at {it.seconds:.3g} s" for it in runs]


def scale(store: Path, folder: Path, args: argparse.Namespace) -> None:
    words = "train", store, "--loss", "logistic", "--l1-ratio", 1, "-o", folder / "model.npz"
    budget = "--memory", args.memory, "--threads", args.threads
    measure.streamsvm(*words, *budget, "--max-passes", 1.5)  # This compiles the loops.
    run = measure.streamsvm(*words, *budget, "--restart")
    passes, seconds, gap, count = map(
        run.result.get, ("passes", "seconds", "gap", "nonzero_weights")
    )
    measure.print_table(
        ["--memory", "Peak memory", "Passes", "Time", "Gap", "Non-zero weights"],
        [
            [
                args.memory,
                f"{run.peak_mb:.0f} MB",
                f"{passes:.1f}",
                f"{seconds:.1f} s",
                f"{gap:.1e}",
                count,
            ]
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=ROWS)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--store", type=Path, help="keeps the store here, for later runs")
    parser.add_argument("--peers", nargs="*", choices=peers_l1.PEERS, default=list(peers_l1.PEERS))
    parser.add_argument("--environment", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=float, default=30, help="seconds for each peer")
    parser.add_argument("--memory", default="512MB")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--scratch", default=".", help="needs about 1.5 kB a row")
    args = parser.parse_args()
    print(measure.describe_machine())
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        if not (store := args.store or Path(folder, "data.zarr")).exists():
            measure.streamsvm(
                "convert", "-", store, feed=generate("text", args.rows or ROWS[args.job])
            )
        (race if args.job == "peers" else scale)(store, Path(folder), args)


if __name__ == "__main__":
    main()
