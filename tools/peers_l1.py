"""Time one other trainer on L1 logistic regression at C = 1. It runs without streamsvm.

The intercept is the weight of a constant column. An alarm ends this process at its time limit, even
within a peer's loop. So each run first prints the JSON line that holds if it never ends.
"""

import functools
import json
import math
import signal
import sys
from pathlib import Path

import numpy as np
from peers import TOLERANCE, Ladder, Task, liblinear, steps_down, timed
from scipy import sparse

_FEW = 2000  # rows, which are enough for some weights to leave 0


def objective(task: Task, w: np.ndarray) -> float:
    return float(np.abs(w).sum() + np.logaddexp(0, -task.y * (task.X @ w[:-1] + w[-1])).sum())


def by_columns(task: Task, estimator, loosest: float) -> Ladder:
    """Both peers want columns, which are made beforehand. A small fit compiles their loops."""
    X = sparse.hstack([task.X, np.ones((len(task.y), 1))], "csr")
    estimator(_FEW, loosest / 100).fit(X[:_FEW].tocsc(), task.y[:_FEW])
    X = X.tocsc()

    def fit(tolerance: float) -> tuple[float, np.ndarray]:
        seconds, model = timed(lambda: estimator(len(task.y), tolerance).fit(X, task.y))
        return seconds, model.coef_.ravel()

    for tolerance in steps_down(loosest, 1e-9):
        yield f"tol={tolerance}", functools.partial(fit, tolerance)


def celer(task: Task, loosest: float) -> Ladder:
    from celer import LogisticRegression

    return by_columns(task, lambda _, tol: LogisticRegression(C=1.0, tol=tol), loosest)


def skglm(task: Task, loosest: float) -> Ladder:
    """It averages the loss, and its tolerance is on the slopes of that mean."""
    from skglm import SparseLogisticRegression

    def estimator(rows: int, tol: float) -> SparseLogisticRegression:
        return SparseLogisticRegression(1 / rows, tol=tol / rows, max_iter=99, fit_intercept=False)

    return by_columns(task, estimator, loosest)


def serial_liblinear(task: Task, loosest: float) -> Ladder:
    """Its threads meet at every long column, so one thread may be faster."""
    task.threads = 1
    return liblinear(task, 6, loosest)


# Each has the loosest tolerance to try.
PEERS = {
    "LIBLINEAR": (functools.partial(liblinear, solver=6), 0.05),
    "LIBLINEAR-serial": (serial_liblinear, 0.05),
    "celer": (celer, 0.5),
    "skglm": (skglm, 2.0),
}


def report(setting: str, seconds: float, excess: float) -> None:
    print(json.dumps({"setting": setting, "seconds": seconds, "excess": excess}), flush=True)


def main() -> None:
    peer, arrays, threads, optimum, limit = sys.argv[1:]
    task, (ladder, loosest) = Task(Path(), Path(arrays), "logistic", int(threads)), PEERS[peer]
    left = float(limit)
    for setting, fit in ladder(task, loosest=loosest):
        report(setting, left, math.inf)
        signal.setitimer(signal.ITIMER_REAL, left)
        seconds, w = fit()
        left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        report(setting, seconds, excess := objective(task, w) / float(optimum) - 1)
        if excess <= TOLERANCE:
            return


if __name__ == "__main__":
    main()
