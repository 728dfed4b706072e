"""The objective as a dense formula, and its optimum from solvers that share no code with ours."""

import warnings

import clarabel
import numpy as np
import pytest
from scipy import optimize, sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, LinearSVC


def loss_and_slope(margins, loss, p=1.5, huber_width=0.5):
    if loss == "logistic":
        return np.logaddexp(0, -margins), -special.expit(-margins)
    if loss == "huber":
        h = huber_width
        parabola = np.maximum(1 + h - margins, 0)
        is_linear = margins < 1 - h
        values = np.where(is_linear, 1 - margins, parabola**2 / (4 * h))
        return values, np.where(is_linear, -1, -parabola / (2 * h))
    p = {"hinge": 1, "squared-hinge": 2, "lp": p}[loss]
    shortfall = np.maximum(1 - margins, 0)
    return shortfall**p, -p * shortfall ** (p - 1) * (shortfall > 0)


def objective(w, b, X, y, C=1.0, loss="hinge", intercept="penalized", **shape):
    """C may have a number for each row."""
    assert intercept != "none" or b == 0
    values, _ = loss_and_slope(y * (X @ w + b), loss, **shape)
    return 0.5 * (w @ w + (intercept == "penalized") * b * b) + (C * values).sum()


def objective_of(model, X, y, **settings):
    return objective(model.coef[0], model.intercept[0], X, y, **settings)


def assert_certified(result, X, y, optimum, tol=1e-3, **problem):
    assert result.converged
    assert result.objective == pytest.approx(objective_of(result.model, X, y, **problem))
    assert result.objective * (1 - tol) <= result.lower_bound <= optimum * (1 + 1e-12)
    assert optimum <= result.objective * (1 + 1e-5)  # Otherwise the reference proves nothing.


def optimum(X, y, C=1.0, loss="hinge", intercept="penalized", **shape):
    """The objective of another solver's model: never below the optimum, and barely above it."""
    X, C = sparse.csr_matrix(X), np.broadcast_to(C, len(y))
    X, y, C = X[C > 0], y[C > 0], C[C > 0]
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    if loss == "hinge":
        try:
            with warnings.catch_warnings(action="error", category=ConvergenceWarning):
                w, b = _by_scikit_learn(X, y, C, intercept)
        except ConvergenceWarning:
            w, b = _by_interior_points(X, y, C, intercept)
    else:
        w, b = _by_quasi_newton(X, y, C, loss, intercept, **shape)
    return objective(w, b, X, y, C, loss, intercept, **shape)


def _by_scikit_learn(X, y, C, intercept):
    if intercept == "free":
        fitted = SVC(kernel="linear", tol=1e-7, max_iter=10**6).fit(X, y, sample_weight=C)
        return fitted.coef_.toarray()[0], fitted.intercept_[0]
    fitted = LinearSVC(loss="hinge", fit_intercept=intercept != "none", tol=1e-7, max_iter=20_000)
    fitted.set_params(random_state=0).fit(X, y, sample_weight=C)
    return fitted.coef_[0], np.ravel(fitted.intercept_)[0]


def _by_interior_points(X, y, C, intercept):
    extended = sparse.hstack([X, np.full((len(y), 1), float(intercept != "none"))])
    slacks, penalties = sparse.eye(len(y)), np.append(np.ones(X.shape[1]), intercept != "free")
    limits = sparse.bmat([[-sparse.diags(y * 1.0) @ extended, -slacks], [None, -slacks]])
    v = _least_penalty(penalties, C, limits, -np.append(np.ones(len(y)), np.zeros(len(y))))
    return v[:-1], v[-1] * (intercept != "none")


def _least_penalty(penalties, costs, limits, bounds):
    """The v that minimises ½·penalties·v² + costs·slacks, with limits·(v, slacks) ≤ bounds."""
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    found = clarabel.DefaultSolver(
        sparse.diags(np.append(penalties, np.zeros(len(costs))), format="csc"),
        np.append(np.zeros(len(penalties)), costs),
        sparse.csc_matrix(limits),
        bounds,
        [clarabel.NonnegativeConeT(len(bounds))],
        settings,
    ).solve()
    return np.array(found.x[: len(penalties)])


def _by_quasi_newton(X, y, C, loss, intercept, **shape):
    def value_and_gradient(v):
        w, b = v[:-1], v[-1] * (intercept != "none")
        _, slopes = loss_and_slope(y * (X @ w + b), loss, **shape)
        pull = C * slopes * y
        along_b = {"none": 0, "free": pull.sum(), "penalized": pull.sum() + b}[intercept]
        return objective(w, b, X, y, C, loss, intercept, **shape), np.append(
            w + X.T @ pull, along_b
        )

    found = optimize.minimize(
        value_and_gradient,
        np.zeros(X.shape[1] + 1),
        jac=True,
        method="L-BFGS-B",
        options={"ftol": 1e-15, "gtol": 1e-9, "maxiter": 20_000, "maxfun": 40_000},
    )
    return found.x[:-1], found.x[-1] * (intercept != "none")


def joint_losses(scores, truth, deltas, rescale="margin"):
    """Crammer and Singer's, for a row of scores and the place of the true class."""
    leads = scores - scores[np.arange(len(truth)), truth, None]
    terms = deltas[truth] + leads if rescale == "margin" else deltas[truth] * (1 + leads)
    return terms.max(axis=1)


def joint_objective(coef, intercept, X, truth, C, deltas, rescale="margin"):
    losses = joint_losses(X @ coef.T + intercept, truth, deltas, rescale)
    return 0.5 * ((coef**2).sum() + intercept @ intercept) + (C * losses).sum()


def joint_optimum(X, truth, C, deltas, rescale="margin", intercept="penalized"):
    """Where an interior point method ends, on the primal with a slack for each row."""
    rows, eye = len(truth), np.eye(len(deltas))
    A = np.column_stack([X.toarray(), np.full(rows, float(intercept != "none"))])
    rhos = deltas if rescale == "slack" else np.ones_like(deltas)
    leads = np.einsum("ir,irk,ij->irkj", rhos[truth], eye - eye[truth, None], A)
    leads = sparse.csc_array(leads.reshape(rows * len(eye), -1))
    slacks, weights = sparse.kron(sparse.eye(rows), np.ones((len(eye), 1))), leads.shape[1]
    limits, costs = sparse.hstack([leads, -slacks]), np.broadcast_to(C, rows)
    W = _least_penalty(np.ones(weights), costs, limits, -deltas[truth].ravel())
    W = W.reshape(len(eye), -1)
    return joint_objective(W[:, :-1], W[:, -1] * A[0, -1], X, truth, C, deltas, rescale)


def softmax_objective(coef, b, X, truth, C, intercept="penalized"):
    losses = -special.log_softmax(X @ coef.T + b, axis=1)[np.arange(len(truth)), truth]
    return 0.5 * ((coef**2).sum() + (intercept == "penalized") * b @ b) + (C * losses).sum()


def softmax_optimum(X, truth, C, intercept="penalized"):
    """Where scipy's L-BFGS ends, in coordinates that whiten the columns."""
    A = np.column_stack([sparse.csr_array(X).toarray(), np.full(len(truth), intercept != "none")])
    costs, one_hot = np.broadcast_to(C, len(truth))[:, None], np.eye(truth.max() + 1)[truth]
    basis = np.linalg.inv(
        np.linalg.qr(np.vstack([A * np.sqrt(costs / 8), np.eye(A.shape[1])]), "r")
    )

    def value_and_gradient(v):
        W = basis @ v.reshape(len(basis), -1)
        gradient = A.T @ (costs * (special.softmax(A @ W, axis=1) - one_hot)) + W
        gradient[-1] -= W[-1] * (intercept != "penalized")
        value = softmax_objective(W[:-1].T, W[-1] * A[0, -1], X, truth, C, intercept)
        return value, (basis.T @ gradient).ravel()

    start, options = np.zeros(A.shape[1] * one_hot.shape[1]), {"ftol": 1e-15, "gtol": 1e-9}
    found = optimize.minimize(
        value_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    )
    return found.fun


def mix(seed, k):
    """Output k of SplitMix64."""
    z = (seed + (k + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31
