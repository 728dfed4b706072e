#!/usr/bin/env python3
"""L1 logistic regression at C = 1 on synthetic text. It needs Linux.

peers   the time until the objective is within 1e-3 of the optimum, on 700,000 rows
scale   the passes and the peak memory on 8 million rows, under a budget that is far smaller

The peers need an environment with liblinear-multicore, celer and skglm.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import measure
import numpy as np
import peers_l1
from benchmark_peers import Outcome, summarised
from generate import generate
from scipy import sparse

import streamsvm

ROWS = {"peers": 700_000, "scale": 8_000_000}


def save_arrays(path: Path, arrays: Path) -> None:
    store = streamsvm.open_store(path)
    blocks = range(len(store.blocks))
    X = sparse.vstack([store.block_rows(k).matrix(store.features) for k in blocks], "csr")
    sparse.save_npz(arrays, X.astype(np.float64), compressed=False)
    codes = np.concatenate([store.block_labels(k) for k in blocks])
    np.save(arrays.with_suffix(".npy"), 2.0 * codes - 1)


def run_peer(peer: str, arrays: Path, optimum: float, args: argparse.Namespace) -> Outcome:
    line = args.python, peers_l1.__file__, peer, arrays, args.threads, optimum
    environment = os.environ | {"OMP_NUM_THREADS": str(args.threads), "PYTHONWARNINGS": "ignore"}
    with tempfile.TemporaryFile("w+") as out:
        with suppress(subprocess.TimeoutExpired):
            words = list(map(str, line))
            subprocess.run(words, stdout=out, env=environment, timeout=args.limit, check=True)
        out.seek(0)
        runs = [Outcome(**json.loads(it)) for it in out if it.startswith("{")]
    print(peer, *(f"{it.setting}: {it}" for it in runs), sep="\n  ", flush=True)
    return summarised(runs)


def race(store: Path, folder: Path, args: argparse.Namespace) -> None:
    """Our time is until the certificate. The peers are measured against our objective."""
    options = {"loss": "logistic", "l1_ratio": 1, "threads": args.threads}
    streamsvm.train(store, max_passes=1, **options)  # This loads the compiled loops.
    began = time.perf_counter()
    result = streamsvm.train(store, **options)
    seconds = time.perf_counter() - began
    print(f"{seconds:.2f} s for {result}", flush=True)
    if args.peers:
        save_arrays(store, arrays := folder / "data.npz")
    found = {peer: run_peer(peer, arrays, result.objective, args) for peer in args.peers}
    measure.print_table(
        ["Trainer", "Setting", "Time"],
        [
            ["streamsvm", f"a gap of {result.gap:.1e}", f"{seconds:.3g} s"],
            *([peer, it.setting, it] for peer, it in found.items()),
        ],
    )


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
    parser.add_argument("--python", default="python", help="of the peers' environment")
    parser.add_argument("--limit", type=float, default=300, help="seconds for each peer")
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
