"""Small problems of wild scales as decimal text, and their objectives in 100-digit arithmetic.

`python -m tests.support.exact COUNT [FIRST]` trains on a longer series of them than the tests do.
"""

import decimal
import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np

import streamsvm

_PRECISE = decimal.Context(prec=100, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_decimals = np.vectorize(Decimal, otypes=[object])


class Written(NamedTuple):
    cells: list[list[str]]
    y: list[int]
    C: float
    loss: str
    intercept: str

    @property
    def settings(self):
        return {"C": self.C, "loss": self.loss, "intercept": self.intercept}

    def save(self, path):
        pairs = ([f"{j}:{cell}" for j, cell in enumerate(row, 1)] for row in self.cells)
        path.write_text(
            "".join(f"{y} {' '.join(row)}\n" for y, row in zip(self.y, pairs, strict=True))
        )
        return path


def wild_problem(seed):
    """Columns from 1e-6 to 1e18, with timestamps and prices among them, and C from 1e-4 to 1e6."""
    rng = np.random.default_rng(seed)
    rows, digits = int(rng.integers(12, 100)), int(rng.choice([3, 6, 6, 15]))
    columns, signals = [], []
    for _ in range(rng.integers(1, 6)):
        signal, scale = rng.normal(size=rows), 10 ** rng.uniform(-6, rng.choice([3, 18]))
        signals.append(signal)
        match rng.choice(["plain", "plain", "offset", "sparse", "times"]):
            case "times":  # A start and an end, in seconds, milliseconds or nanoseconds.
                unit = int(rng.choice([1, 10**3, 10**9]))
                start = (rng.uniform(1.7e9, 1.73e9, rows) * unit).astype(np.int64)
                end = start + ((60 + 10 * signal) * unit).astype(np.int64)
                columns += [list(map(str, start)), list(map(str, end))]
                continue
            case "offset":
                signal = 1 + signal * 10 ** rng.uniform(-3, -1)
            case "sparse":
                signal *= rng.random(rows) < 0.3
        columns.append([f"{value:.{digits}g}" for value in scale * signal])
    scores = rng.normal(size=len(signals)) @ signals
    y = np.where(
        scores / scores.std() + rng.choice([0, 0.3, 1, 3]) * rng.normal(size=rows) > 0, 1, -1
    )
    y[np.argsort(scores)[[0, -1]]] = -1, 1
    loss = rng.choice(["squared-hinge"] * 3 + ["hinge"] * 3 + ["logistic", "huber", "lp"])
    intercept = rng.choice(["penalized", "penalized", "free", "none"])
    C = float(f"{10 ** rng.uniform(-4, 6):.3g}")
    return Written(
        [list(row) for row in zip(*columns, strict=True)], y.tolist(), C, str(loss), str(intercept)
    )


class Exact:
    """A written problem, with the default p and Huber width. Weights end with the intercept."""

    def __init__(self, problem):
        self._problem, self._cost = problem, Decimal(repr(problem.C))
        rows = _decimals([[*row, str(int(problem.intercept != "none"))] for row in problem.cells])
        self._signed = rows * np.array(problem.y, object)[:, None]
        self._penalized = np.array(
            [1] * len(problem.cells[0]) + [int(problem.intercept != "free")], object
        )

    def objective(self, w):
        with decimal.localcontext(_PRECISE):
            return self._value(_decimals(w), Decimal(0))

    def best_objective_from(self, w):
        """The least objective that Newton's method finds on ever sharper smoothings of the loss."""
        with decimal.localcontext(_PRECISE):
            w, blur = _decimals(w), Decimal("0.01")
            best = self._value(w, Decimal(0))
            while True:
                w = self._minimum(w, blur)
                best = min(best, sharp := self._value(w, Decimal(0)))
                if self._value(w, blur) - sharp <= Decimal("1e-8") * sharp:
                    return best
                blur /= 30

    def _minimum(self, w, blur):
        for _ in range(60):
            _, slopes, bends = np.array([self._terms(m, blur) for m in self._signed @ w]).T
            gradient = self._penalized * w + self._cost * (slopes @ self._signed)
            hessian = self._cost * (self._signed.T * bends) @ self._signed
            step = _solve(hessian + np.diag(self._penalized + Decimal("1e-80")), gradient)
            value = self._value(w, blur)
            if gradient @ step <= Decimal("1e-9") * value:
                break
            while self._value(w - step, blur) > value - gradient @ step / 10:
                step = step / 4
            w = w - step
        return w

    def _value(self, w, blur):
        losses = sum(self._terms(margin, blur)[0] for margin in self._signed @ w)
        return (self._penalized * w) @ w / 2 + self._cost * losses

    def _terms(self, margin, blur):
        """The loss, its slope and its curvature."""
        match self._problem.loss:
            case "logistic":
                small = (-min(abs(margin), Decimal(10**4))).exp(decimal.Context(30))
                tail = small if small < 1e-20 else (1 + small).ln(decimal.Context(30))
                slope = -(small if margin > 0 else 1) / (1 + small)
                return max(-margin, 0) + tail, slope, small / (1 + small) ** 2
            case "huber":
                outer, inner = (_ramp(Decimal(it) - margin, 2, blur) for it in ("1.5", "0.5"))
                return tuple((a - b) / 2 for a, b in zip(outer, inner, strict=True))
        power = {"hinge": 1, "lp": Decimal("1.5"), "squared-hinge": 2}[self._problem.loss]
        return _ramp(1 - margin, power, blur)


def _ramp(shortfall, power, blur):
    """A power of max(0, shortfall) with a rounded corner, and its derivatives by the margin."""
    root = (shortfall * shortfall + blur * blur).sqrt()
    ramp = (shortfall + root) / 2 if shortfall >= 0 else blur * blur / (root - shortfall) / 2
    value = ramp * ramp.sqrt() if power == Decimal("1.5") else ramp**power
    if not blur:
        return value, 0, 0
    return value, -power * value / root, power * value * (power - shortfall / root) / root**2


def _solve(matrix, rhs):
    system = np.column_stack([matrix, rhs])
    for k in range(len(system)):
        system[k] = system[k] / system[k, k]
        others = np.arange(len(system)) != k
        system[others] -= np.outer(system[others, k], system[k])
    return system[:, -1]


def checked_run(problem, folder, **options):
    """Train on the problem's text, and assert that the whole result is true of that text."""
    result = streamsvm.train(problem.save(folder / "data.libsvm"), **problem.settings, **options)
    exact, w = Exact(problem), result.model.weights
    objective, best = float(exact.objective(w)), float(exact.best_objective_from(w))
    assert abs(result.objective - objective) <= 1e-5 * objective, (result.objective, objective)
    assert result.lower_bound <= best * (1 + 1e-12), (result.lower_bound, best)
    assert objective - best <= (result.gap + 1e-12) * objective, (objective, best, result.gap)
    return result


if __name__ == "__main__":
    count, first = map(int, [*sys.argv[1:], 0][:2])
    certified, slowest = 0, 0.0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            result = checked_run(wild_problem(seed), Path(folder))
            certified, slowest = certified + result.converged, max(slowest, result.seconds)
    sys.stdout.write(f"{certified} of {count} certified, the slowest in {slowest:.1f} s.\n")
