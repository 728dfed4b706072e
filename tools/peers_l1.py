"""Time one other trainer on L1 logistic regression at C = 1. It runs without streamsvm.

The intercept is the weight of a constant column. Each run prints a JSON line at once, since the
benchmark ends this process at its time limit.
"""

import functools
import json
import sys
from pathlib import Path

import numpy as np
from peers import TOLERANCE, Ladder, Task, liblinear, steps_down, timed
from scipy import sparse


def objective(task: Task, w: np.ndarray) -> float:
    return float(np.abs(w).sum() + np.logaddexp(0, -task.y * (task.X @ w[:-1] + w[-1])).sum())


def by_columns(task: Task, estimator, loosest: float) -> Ladder:
    """Both peers want columns, which are made beforehand. A small fit compiles their loops."""
    X = sparse.hstack([task.X, np.ones((len(task.y), 1))], "csr")
    estimator(100, loosest).fit(X[:100].tocsc(), task.y[:100])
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


# Each has the loosest tolerance to try.
PEERS = {
    "LIBLINEAR": (functools.partial(liblinear, solver=6), 0.1),
    "celer": (celer, 0.02),
    "skglm": (skglm, 2.0),
}


def main() -> None:
    peer, arrays, threads, optimum = sys.argv[1:]
    task, (ladder, loosest) = Task(Path(), Path(arrays), "logistic", int(threads)), PEERS[peer]
    for setting, fit in ladder(task, loosest=loosest):
        seconds, w = fit()
        excess = objective(task, w) / float(optimum) - 1
        print(json.dumps({"setting": setting, "seconds": seconds, "excess": excess}), flush=True)
        if excess <= TOLERANCE:
            return


if __name__ == "__main__":
    main()
