"""Synthetic regressions, their objective as a dense formula, and an independent optimum."""

import clarabel
import numpy as np
import pytest
from scipy import sparse

from tests.support.data import synthetic

ABSOLUTE, SQUARED = LOSSES = "epsilon-insensitive", "squared-epsilon-insensitive"


def measured(layout="csr", rows=300, features=None, seed=0):
    """Rows as from `synthetic`, with a noisy linear function of them that has every digit."""
    X, _ = synthetic(layout, rows, features, seed)
    rng = np.random.default_rng([seed, 2])
    scores = X @ rng.normal(size=X.shape[1])
    return X, scores / scores.std() + rng.normal(1.5, 0.5, rows)


def objective(w, b, X, y, loss, epsilon=0.0, C=1.0, intercept="penalized"):
    """C may have a number for each row. Long doubles keep the digits of huge labels."""
    errors = (np.asarray(y, np.longdouble) - b) - X @ w
    excess = np.maximum(abs(errors) - epsilon, 0) ** (2 if loss == SQUARED else 1)
    return float(0.5 * (w @ w + (intercept == "penalized") * b * b) + (C * excess).sum())


def optimum(X, y, loss, epsilon=0.0, C=1.0, intercept="penalized"):
    """The objective where an interior point method ends: never below the optimum."""
    rows, features = X.shape
    shift = np.median(y) * (intercept == "free")
    unit = np.abs(y - shift).max()  # The solver works in this unit, in which C has another value.
    costs = np.broadcast_to(C, rows) / (1 if loss == SQUARED else unit)
    A = sparse.hstack([X, np.full((rows, 1), float(intercept != "none"))])
    penalties, slacks = np.append(np.ones(features), intercept != "free"), sparse.eye(rows)
    scaled, settings = (y - shift) / unit, clarabel.DefaultSettings()
    settings.verbose = False
    found = clarabel.DefaultSolver(
        sparse.diags(np.append(penalties, 2 * costs * (loss == SQUARED)), format="csc"),
        np.append(np.zeros(features + 1), costs * (loss == ABSOLUTE)),
        sparse.bmat([[A, -slacks], [-A, -slacks], [None, -slacks]], format="csc"),
        np.concatenate([epsilon / unit + scaled, epsilon / unit - scaled, np.zeros(rows)]),
        [clarabel.NonnegativeConeT(3 * rows)],
        settings,
    ).solve()
    v = unit * np.array(found.x[: features + 1])
    b = v[-1] * (intercept != "none")
    return objective(v[:-1], b, X, y - shift, loss, epsilon, C, intercept)


def assert_certified(result, X, y, tol=1e-3, **problem):
    best, (w,), (b,) = optimum(X, y, **problem), result.model.coef, result.model.intercept
    assert result.converged
    assert result.objective == pytest.approx(objective(w, b, X, y, **problem))
    assert result.objective * (1 - tol) <= result.lower_bound <= best * (1 + 1e-12)
    assert best <= result.objective * (1 + 1e-4)  # Otherwise the reference proves nothing.
