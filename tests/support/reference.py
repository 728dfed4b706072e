"""The objective as a dense formula, and its optimum from solvers that share no code with ours."""

import numpy as np
from scipy import optimize, sparse
from sklearn.svm import SVC, LinearSVC


def loss_and_slope(margins, loss, p=1.5):
    p = {"hinge": 1, "squared-hinge": 2, "lp": p}[loss]
    shortfall = np.maximum(1 - margins, 0)
    return shortfall**p, -p * shortfall ** (p - 1) * (shortfall > 0)


def objective(w, b, X, y, C=1.0, loss="hinge", intercept="penalized", **shape):
    assert intercept != "none" or b == 0
    values, _ = loss_and_slope(y * (X @ w + b), loss, **shape)
    return 0.5 * (w @ w + (intercept == "penalized") * b * b) + C * values.sum()


def objective_of(model, X, y, **settings):
    return objective(model.coef[0], model.intercept[0], X, y, **settings)


def optimum(X, y, C=1.0, loss="hinge", intercept="penalized", **shape):
    """The objective of another solver's model: never below the optimum, and barely above it."""
    X = sparse.csr_matrix(X)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    if loss == "hinge":
        w, b = _by_scikit_learn(X, y, C, intercept)
    else:
        w, b = _by_quasi_newton(X, y, C, loss, intercept, **shape)
    return objective(w, b, X, y, C, loss, intercept, **shape)


def _by_scikit_learn(X, y, C, intercept):
    if intercept == "free":
        fitted = SVC(kernel="linear", C=C, tol=1e-7).fit(X, y)
        return fitted.coef_.toarray()[0], fitted.intercept_[0]
    fitted = LinearSVC(
        C=C, loss="hinge", fit_intercept=intercept != "none", tol=1e-7, max_iter=10**6
    )
    fitted.set_params(random_state=0).fit(X, y)
    return fitted.coef_[0], np.ravel(fitted.intercept_)[0]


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
