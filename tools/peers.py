"""Time one other trainer on one problem. It runs in the peers' environment, without streamsvm.

Each run prints a JSON line at once, since the benchmark ends this process at its time limit.
"""

import functools
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

TOLERANCE = 1e-3
LOSSES = {
    "hinge": lambda margins: np.maximum(1 - margins, 0),
    "squared-hinge": lambda margins: np.maximum(1 - margins, 0) ** 2,
    "logistic": lambda margins: np.logaddexp(0, -margins),
}

# Seconds, and the weights with the intercept last.
Fit = Callable[[], tuple[float, np.ndarray]]
# A peer's settings, from the loosest on.
Ladder = Iterator[tuple[str, Fit]]


@dataclass
class Task:
    text: Path  # LIBSVM text, with indices from 1
    arrays: Path
    loss: str
    threads: int

    def __post_init__(self) -> None:
        self.X = sparse.csr_matrix(sparse.load_npz(self.arrays))
        self.y = np.load(self.arrays.with_suffix(".npy"))

    def objective(self, w: np.ndarray) -> float:
        return float(w @ w / 2 + LOSSES[self.loss](self.y * (self.X @ w[:-1] + w[-1])).sum())


def steps_down(first: float, last: float = 1e-7) -> Iterator[float]:
    """Three to a decade."""
    every = (digit * 10.0**power for power in range(1, -9, -1) for digit in (5, 2, 1))
    return (float(f"{it:.1g}") for it in every if last <= it <= first)


def timed(work: Callable[[], object]) -> tuple[float, object]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def liblinear(task: Task, solver: int, loosest: float) -> Ladder:
    from liblinear import liblinearutil

    problem = liblinearutil.problem(task.y, task.X, 1)
    threads = "" if solver == 7 else f"-m {task.threads}"  # That solver has no threads.

    def fit(flags: str) -> tuple[float, np.ndarray]:
        settings = liblinearutil.parameter(f"{flags} -B 1 {threads} -q")
        seconds, model = timed(lambda: liblinearutil.train(problem, settings))
        return seconds, np.append(*model.get_decfun(model.get_labels().index(1)))

    for tolerance in steps_down(loosest):
        flags = f"-s {solver} -e {tolerance}"
        yield flags, functools.partial(fit, flags)


def snapml(task: Task) -> Ladder:
    """Its tolerance is on the change of the model, so a count of epochs is the finer control."""
    from snapml import SupportVectorMachine

    X = task.X.astype(np.float32)
    X = X.toarray() if 2 * X.nnz > np.prod(X.shape) else X
    y, is_squared = task.y.astype(np.float32), task.loss != "hinge"

    def fit(epochs: int) -> tuple[float, np.ndarray]:
        model = SupportVectorMachine(
            max_iter=epochs,
            regularizer=0.5 if is_squared else 1.0,  # Its squared hinge has the factor ½.
            loss=task.loss.replace("-", "_"),
            fit_intercept=True,
            tol=1e-12,
            n_jobs=task.threads,
        )
        seconds, _ = timed(lambda: model.fit(X, y))
        return seconds, np.append(model.coef_, model.intercept_).astype(np.float64)

    for power in range(3, 30):
        epochs = round(2 ** (power / 2))
        yield f"max_iter={epochs}", functools.partial(fit, epochs)


def svmocas(text: Path, model: Path, threads: int, tolerance: float) -> float:
    """The seconds of its solver, without those in which it reads the text."""
    words = "svmocas", "-c", 1, "-b", 1, "-p", threads, "-r", tolerance, text, model
    report = subprocess.check_output(list(map(str, words)), text=True)
    return float(re.search(r"ocas_time\s*:\s*([\d.]+)", report)[1])


def libocas(task: Task) -> Ladder:
    model = task.arrays.with_name("ocas.model")

    def fit(tolerance: float) -> tuple[float, np.ndarray]:
        return svmocas(task.text, model, task.threads, tolerance), np.loadtxt(model)

    for tolerance in steps_down(0.01):
        yield f"-r {tolerance}", functools.partial(fit, tolerance)


def vowpal_wabbit(task: Task) -> Ladder:
    """Passes over its cache file, which is made beforehand."""
    from vowpalwabbit import Workspace

    (rows, features), constant = task.X.shape, 11_650_396  # the index of its intercept
    bits = next(bits for bits in range(18, 32) if constant % 2**bits > features)
    text, cache = task.arrays.with_suffix(".vw"), task.arrays.with_suffix(".cache")
    with task.text.open("rb") as lines, text.open("wb") as file:
        for label, line in zip(task.y, lines, strict=True):
            file.write(b"%d | %s\n" % (label, b"".join(line.split(maxsplit=1)[1:]).strip()))
    common = f"--quiet -b {bits} --cache_file {cache} --loss_function hinge --holdout_off"
    Workspace(f"{common} -d {text} -k").finish()
    text.unlink()

    def fit(passes: int) -> tuple[float, np.ndarray]:
        seconds, model = timed(lambda: Workspace(f"{common} --l2 {1 / rows} --passes {passes}"))
        model.save(str(text))  # Only then is the penalty applied to the weights.
        w = [model.get_weight(index) for index in (*range(1, features + 1), constant)]
        model.finish()
        return seconds, np.array(w)

    for power in range(1, 12):
        yield f"--passes {2**power}", functools.partial(fit, 2**power)


def sgd(task: Task) -> Ladder:
    """Averaged, in batches that are already in memory. The intercept is a constant column."""
    from sklearn.linear_model import SGDClassifier

    X = sparse.hstack([task.X, np.ones((len(task.y), 1))], "csr")
    batches = [(X[k : k + 10**5], task.y[k : k + 10**5]) for k in range(0, len(task.y), 10**5)]

    def fit(epochs: int) -> tuple[float, np.ndarray]:
        loss, late = task.loss.replace("-", "_"), epochs * len(task.y) // 2
        model = SGDClassifier(loss, alpha=1 / len(task.y), fit_intercept=False, average=late)
        seconds, _ = timed(lambda: [model.partial_fit(*it, [-1, 1]) for it in epochs * batches])
        return seconds, model.coef_[0]

    for power in range(1, 12):
        yield f"{2**power} epochs", functools.partial(fit, 2**power)


PEERS: dict[str, dict[str, Callable[[Task], Ladder]]] = {
    "hinge": {
        "LIBLINEAR": functools.partial(liblinear, solver=3, loosest=1),
        "Snap ML": snapml,
        "LIBOCAS": libocas,
        "Vowpal Wabbit": vowpal_wabbit,
        "SGDClassifier": sgd,
    },
    "squared-hinge": {
        "LIBLINEAR": functools.partial(liblinear, solver=1, loosest=2),
        "LIBLINEAR, primal": functools.partial(liblinear, solver=2, loosest=0.2),
        "Snap ML": snapml,
        "SGDClassifier": sgd,
    },
    "logistic": {
        "LIBLINEAR": functools.partial(liblinear, solver=7, loosest=5),
        "LIBLINEAR, primal": functools.partial(liblinear, solver=0, loosest=0.2),
    },
}


def main() -> None:
    peer, text, arrays, loss, threads, optimum, repeats, longest = sys.argv[1:]
    task = Task(Path(text), Path(arrays), loss, int(threads))

    def run(setting: str, fit: Fit) -> tuple[float, float]:
        seconds, w = fit()
        excess = task.objective(w) / float(optimum) - 1
        print(json.dumps({"setting": setting, "seconds": seconds, "excess": excess}), flush=True)
        return seconds, excess

    for rung in PEERS[loss][peer](task):
        seconds, excess = run(*rung)
        if excess <= TOLERANCE:
            for _ in range(int(repeats) - 1):
                run(*rung)
        if excess <= TOLERANCE or seconds > float(longest):
            return


if __name__ == "__main__":
    main()
