"""Time LIBLINEAR on one regression, at ever tighter tolerances, as `peers.py` does for classes."""

import json
import signal
import sys
from pathlib import Path

import numpy as np
from peers import TOLERANCE, steps_down, timed
from scipy import sparse

# For each loss, this has LIBLINEAR's solver, its loosest useful tolerance, and the loss's power.
SOLVERS = {"squared-epsilon-insensitive": (11, 0.1, 2), "epsilon-insensitive": (13, 0.5, 1)}


def objective(w: np.ndarray, X: sparse.csr_matrix, y: np.ndarray, epsilon: float, p: int) -> float:
    return float(w @ w / 2 + (np.maximum(abs(X @ w[:-1] + w[-1] - y) - epsilon, 0) ** p).sum())


def main() -> None:
    from liblinear import liblinearutil

    arrays, loss, epsilon, threads, optimum, repeats, longest, limit = sys.argv[1:]
    X, y = sparse.csr_matrix(sparse.load_npz(arrays)), np.load(Path(arrays).with_suffix(".npy"))
    problem, (solver, loosest, p) = liblinearutil.problem(y, X, 1), SOLVERS[loss]
    parallel = f"-m {threads}" * (solver == 11)  # Its dual solvers for regression have no threads.

    def run(flags: str) -> tuple[float, float]:
        settings = liblinearutil.parameter(f"{flags} -p {epsilon} -B 1 {parallel} -q")
        seconds, model = timed(lambda: liblinearutil.train(problem, settings))
        excess = objective(np.append(*model.get_decfun()), X, y, float(epsilon), p)
        excess = excess / float(optimum) - 1
        print(json.dumps({"setting": flags, "seconds": seconds, "excess": excess}), flush=True)
        return seconds, excess

    signal.setitimer(signal.ITIMER_REAL, float(limit))  # It ends the process, even within a run.
    for tolerance in steps_down(loosest):
        seconds, excess = run(flags := f"-s {solver} -e {tolerance}")
        for _ in range((int(repeats) - 1) * (excess <= TOLERANCE)):
            run(flags)
        if excess <= TOLERANCE or seconds > float(longest):
            return


if __name__ == "__main__":
    main()
