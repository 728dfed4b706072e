"""Kernel problems as linear ones, on features from scikit-learn's kernel matrices."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from tests.support import reference
from tests.support.data import synthetic

RBF = {"kernel": "rbf", "gamma": 0.1}
POLY = {"kernel": "poly", "gamma": 0.1, "degree": 2, "coef0": 1.0}


def curved(layout="dense", rows=150, features=None, seed=0):
    """Rows as from `synthetic`, in classes that no plane parts."""
    X, y = synthetic(layout, rows, features, seed)
    first = X[:, : X.shape[1] // 4].sum(axis=1)
    return X, np.where(first > np.median(first), y, -y)


def values(X, Z, kernel, **shape):
    X, Z = (it.toarray() if sparse.issparse(it) else it for it in (X, Z))
    return pairwise_kernels(X, Z, kernel, **shape)


def features(X, centers, **function):
    """Those whose plain penalty is that of an expansion over the centres."""
    eigenvalues, vectors = np.linalg.eigh(values(centers, centers, **function))
    kept = eigenvalues > 1e-12 * eigenvalues[-1]
    return values(X, centers, **function) @ (vectors[:, kept] / np.sqrt(eigenvalues[kept]))


def scores(model, X, **function):
    return values(X, model.centers, **function) @ model.coef.T + model.intercept


def objective(model, X, y, function, C=1.0, loss="hinge", intercept="penalized"):
    beta, b = model.coef[0], model.intercept[0]
    penalty = beta @ values(model.centers, model.centers, **function) @ beta
    losses, _ = reference.loss_and_slope(y * scores(model, X, **function)[:, 0], loss)
    return 0.5 * (penalty + (intercept == "penalized") * b * b) + (C * losses).sum()


def assert_certified(result, X, y, function, centers=None, tol=1e-3, **problem):
    """Against the optimum over these centres, or over all rows."""
    mapped = features(X, X if centers is None else centers, **function)
    optimum = reference.optimum(mapped, y, **problem)
    assert result.converged
    assert result.objective == pytest.approx(objective(result.model, X, y, function, **problem))
    assert result.objective * (1 - tol) <= result.lower_bound <= optimum * (1 + 1e-9)
    assert optimum <= result.objective * (1 + 1e-5)
