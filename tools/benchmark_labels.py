#!/usr/bin/env python3
"""Training with several labels to a row, with the squared hinge and a penalized intercept.

race    the time to within 1e-3 of the optimum, beside one-vs-rest LIBLINEAR and napkinXC
scale   time, peak memory and the model's size, as synthetic labels grow in number

The peers are installed into an environment of their own, where this file runs them. Each gets its
loosest setting that arrives. Times leave out reading the text, and for the peers also setting up
their problem and fetching the weights.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
from measure import describe_machine, print_table, streamsvm
from peers import LOSSES, TOLERANCE, Ladder, steps_down, timed
from scipy import sparse

PACKAGES = "liblinear-multicore==2.50.0", "napkinxc", "scikit-learn"


class Task:
    def __init__(self, text: Path, C: float) -> None:
        from sklearn.datasets import load_svmlight_file
        from sklearn.preprocessing import MultiLabelBinarizer

        self.X, sets = load_svmlight_file(str(text), multilabel=True)
        self.signs, self.C = 2.0 * MultiLabelBinarizer().fit_transform(sets) - 1, C

    def objective(self, weights: np.ndarray) -> float:
        """Of a row of weights for each label, with the intercept last."""
        margins = self.signs * (self.X @ weights[:, :-1].T + weights[:, -1])
        return float((weights**2).sum() / 2 + self.C * LOSSES["squared-hinge"](margins).sum())


def liblinear(task: Task, solver: int, threads: int) -> Ladder:
    """Each thread takes a share of the labels, as LibMultiLabel has it."""
    from liblinear import liblinearutil

    shares = np.array_split(task.signs.T, threads)
    problems = [liblinearutil.problem(task.signs[:, 0].copy(), task.X, 1) for _ in shares]

    def fit(flags: str) -> tuple[float, np.ndarray]:
        def train(problem, share) -> list:
            settings, models = liblinearutil.parameter(f"{flags} -c {task.C} -B 1 -q"), []
            for signs in share:
                np.ctypeslib.as_array(problem.y, signs.shape)[:] = signs
                models.append(liblinearutil.train(problem, settings))
            return models

        with ThreadPoolExecutor(threads) as pool:
            seconds, parts = timed(lambda: list(pool.map(train, problems, shares)))
        found = (it.get_decfun(it.get_labels().index(1)) for part in parts for it in part)
        return seconds, np.array([np.append(*pair) for pair in found])

    for tolerance in steps_down(1 if solver == 1 else 0.2):
        flags = f"-s {solver} -e {tolerance}"
        yield flags, lambda flags=flags: fit(flags)


def napkinxc(task: Task, threads: int) -> Ladder:
    """Its weights are read off its scores for the rows of an identity matrix."""
    from napkinxc.models import BR

    X, features = sparse.csr_matrix(task.X, dtype=np.float32), task.X.shape[1]
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    sets = [np.flatnonzero(signs > 0).tolist() for signs in task.signs]
    probes = np.eye(features + 1, features, dtype=np.float32)

    def fit(tolerance: float) -> tuple[float, np.ndarray]:
        with tempfile.TemporaryDirectory() as folder:
            options = {"norm": False, "weights_threshold": 0, "threads": threads}
            options |= {"liblinear_c": task.C, "liblinear_eps": tolerance}
            model = BR(folder, loss="squaredHinge", liblinear_solver="L2R_L2LOSS_SVC_DUAL", **options)
            seconds, _ = timed(lambda: model.fit(X, sets))
            found = model.predict_proba(sparse.csr_matrix(probes), top_k=task.signs.shape[1])
        chances = np.array([[chance for _, chance in sorted(row)] for row in found]).T
        scores = 1 - np.sqrt(-np.log(chances))  # It reports exp(−loss), which is 1 above 1.
        return seconds, np.column_stack([scores[:, :-1] - scores[:, -1:], scores[:, -1]])

    for tolerance in steps_down(1, 0.01):
        yield f"eps {tolerance}", lambda tolerance=tolerance: fit(tolerance)


def run_peers(args: argparse.Namespace) -> None:
    """Print a JSON line for each peer. This runs in the peers' environment."""
    task = Task(args.text, args.C)
    ladders = {
        "LIBLINEAR": liblinear(task, 1, 1),
        "LIBLINEAR, labels on threads": liblinear(task, 1, args.threads),
        "LIBLINEAR's primal, labels on threads": liblinear(task, 2, args.threads),
        "napkinXC": napkinxc(task, args.threads),
    }
    for name, ladder in ladders.items():
        for setting, fit in ladder:  # noqa: B007
            seconds, weights = fit()
            if (excess := task.objective(weights) / args.optimum - 1) <= TOLERANCE:
                break
        seconds = median([seconds, *(fit()[0] for _ in range(args.repeats - 1))])
        print(json.dumps([name, setting, seconds, excess]), flush=True)


def race(args: argparse.Namespace, folder: Path) -> None:
    from streamsvm import convert, evaluate, train

    if not (args.environment / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", args.environment], check=True)
    pip = args.environment / "bin/pip", "install", "--quiet", "--disable-pip-version-check"
    subprocess.run([*pip, *PACKAGES], check=True)
    store, task = convert(args.text, folder / "data.zarr", multilabel=True).path, Task(args.text, args.C)
    optimum, rows = train(store, C=args.C, tol=1e-8).objective, []
    for threads in (1, args.threads):  # Each run opens the store and checks its sums anew.
        options = {"C": args.C, "threads": threads}
        runs = [timed(lambda it=options: train(store, **it)) for _ in range(args.repeats)]
        result = runs[0][1]
        excess = task.objective(result.model.weights.reshape(result.model.outputs, -1)) / optimum - 1
        rows.append(["streamsvm", f"--threads {threads}", median(it[0] for it in runs), excess])
    print(f"optimum {optimum:.5f}, objective {result.objective:.5f}, bound {result.lower_bound:.5f}")
    if args.test:
        print(f"test precision at 1: {evaluate(result.model, args.test).precision_at['1']:.4f}")

    words = "peers", args.text, "-C", args.C, "--optimum", optimum
    words += "--threads", args.threads, "--repeats", args.repeats
    line = [args.environment / "bin/python", __file__, *map(str, words)]
    ours, lines = rows[-1][2], subprocess.check_output(line, text=True).splitlines()
    print_table(
        ["Trainer", "Setting", "Seconds", "Above the optimum", "Times ours"],
        (
            [name, setting, f"{seconds:.3f}", f"{excess:.1e}", f"{seconds / ours:.1f}"]
            for name, setting, seconds, excess in [*rows, *map(json.loads, lines)]
        ),
    )


def scale(args: argparse.Namespace, folder: Path) -> None:
    from generate import matrices

    from streamsvm import convert

    def rows() -> Iterator[list[str]]:
        for labels in args.labels:
            store, model = folder / f"{labels}.zarr", folder / f"{labels}.npz"
            convert(matrices("tags", args.rows, labels), store, multilabel=True)
            words = "--memory", args.memory, "--threads", args.threads, "--tol", args.tol
            run = streamsvm("train", store, "-o", model, "-C", args.C, *words)
            yield [
                f"{labels:,}",
                f"{run.wall_seconds:.1f}",
                f"{1000 * run.result['seconds'] / labels:.1f} ms",
                f"{max(own['gap'] for own in run.result['per_class']):.2e}",
                f"{run.peak_mb:.0f} MB",
                f"{model.stat().st_size / 1e6:.0f} MB",
            ]
            model.unlink()

    print_table(["Labels", "Seconds", "Loop, for each label", "Largest gap", "Peak", "Model"], rows())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=["race", "scale", "peers"], metavar="race|scale")
    parser.add_argument("text", type=Path, nargs="?", help="for race: LIBSVM text, indices from 1")
    parser.add_argument("--test", type=Path)
    parser.add_argument("-C", type=float, default=1.0)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--environment", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--optimum", type=float, help=argparse.SUPPRESS)
    parser.add_argument("--labels", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--tol", type=float, default=1e-3)
    args = parser.parse_args()
    if args.job == "peers":
        run_peers(args)
        return
    if args.job == "race" and not args.text:
        parser.error("race needs a file.")
    print(describe_machine())
    with tempfile.TemporaryDirectory(dir=".") as folder:
        (race if args.job == "race" else scale)(args, Path(folder))


if __name__ == "__main__":
    main()
