"""Synthetic rows with sets of labels, and a check of each label's certificate."""

import numpy as np
import pytest
from scipy import sparse

from tests.support import reference
from tests.support.data import synthetic


def many_labels(layout="csr", rows=300, features=None, labels=18):
    """Rows as from `synthetic`, and an indicator matrix whose labels get ever rarer."""
    X, _ = synthetic(layout, rows, features)
    rng = np.random.default_rng(2)
    scores = X @ rng.normal(size=(X.shape[1], labels))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0) + rng.normal(0, 0.5, scores.shape)
    return X, scores > np.linspace(0, 2, labels)


def rows_of(model):
    coef = model.coef.toarray() if sparse.issparse(model.coef) else model.coef
    return np.column_stack([coef, model.intercept])


def assert_each_certified(result, X, Y, C=1.0, tol=1e-3, stride=1, **problem):
    """C may have a number for each row and label. Every `stride`-th label is solved anew."""
    problem, costs = {"loss": "squared-hinge"} | problem, np.broadcast_to(C, Y.shape)
    assert result.converged
    assert [own["class"] for own in result.per_class] == list(range(Y.shape[1]))
    for k, (w, own) in enumerate(zip(rows_of(result.model), result.per_class, strict=True)):
        posed = X, np.where(Y[:, k], 1, -1), costs[:, k]
        found = reference.objective(w[:-1], w[-1], *posed, **problem)
        assert own["objective"] == pytest.approx(found, rel=1e-9)
        assert own["objective"] * (1 - tol) <= own["lower_bound"]
        if k % stride == 0:
            assert own["lower_bound"] <= reference.optimum(*posed, **problem) * (1 + 1e-12)
    for key in ("objective", "lower_bound"):
        assert getattr(result, key) == pytest.approx(sum(own[key] for own in result.per_class))
