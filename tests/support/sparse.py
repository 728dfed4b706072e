"""The elastic net's objective as a dense formula, and its optimum by clarabel or L-BFGS-B."""

import clarabel
import numpy as np
from scipy import optimize, sparse, special

from tests.support.reference import loss_and_slope


class Reference:
    """A problem with the keywords of `train`. For softmax, y has the places of the classes."""

    def __init__(
        self, X, y, C, l1_ratio, loss="logistic", intercept="penalized", multiclass="ovr", **shape
    ):
        ones = np.full(len(y), float(intercept != "none"))
        self.A = np.column_stack([sparse.csr_array(X).toarray(), ones])
        self.y, self.costs, self.ratio = y, np.broadcast_to(C, len(y)), l1_ratio
        self.loss, self.shape = loss, shape
        self.outputs = y.max() + 1 if multiclass == "softmax" else 1
        self.penalized = np.tile(np.append(np.ones(X.shape[1]), intercept != "free"), self.outputs)

    def losses_and_slopes(self, scores):
        if self.outputs > 1:
            own = np.eye(self.outputs)[self.y]
            losses = -(special.log_softmax(scores, axis=1) * own).sum(axis=1)
            return losses, special.softmax(scores, axis=1) - own
        if "epsilon" in self.loss:
            errors, p = scores[:, 0] - self.y, 1 + self.loss.startswith("squared")
            excess = np.maximum(np.abs(errors) - self.shape.get("epsilon", 0), 0)
            return excess**p, (p * excess ** (p - 1) * np.sign(errors))[:, None]
        losses, slopes = loss_and_slope(self.y * scores[:, 0], self.loss, **self.shape)
        return losses, (self.y * slopes)[:, None]

    def smooth_part(self, w):
        losses, slopes = self.losses_and_slopes(self.A @ w.reshape(self.outputs, -1).T)
        ridge = (1 - self.ratio) * self.penalized * w
        gradient = ((self.costs[:, None] * slopes).T @ self.A).ravel() + ridge
        return self.costs @ losses + ridge @ w / 2, gradient

    def objective(self, w):
        return self.smooth_part(w)[0] + self.ratio * self.penalized @ np.abs(w)

    def weights(self):
        """Their objective is never below the optimum, and barely above it."""
        has_corner = self.loss in ("hinge", "epsilon-insensitive")
        return self._by_interior_points() if has_corner else self._by_quasi_newton()

    def _by_quasi_newton(self):
        """The weights are the difference of two vectors that are not negative."""
        units = np.tile(1 / np.maximum(np.abs(self.A).max(axis=0), 1), self.outputs)
        thresholds, size = self.ratio * self.penalized * units, len(units)

        def value_and_gradient(v):
            value, gradient = self.smooth_part(units * (v[:size] - v[size:]))
            slopes = np.append(thresholds + units * gradient, thresholds - units * gradient)
            return value + thresholds @ (v[:size] + v[size:]), slopes

        options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 20_000, "maxfun": 40_000}
        v = optimize.minimize(
            value_and_gradient,
            np.zeros(2 * size),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(0),
            options=options,
        ).x
        return units * (v[:size] - v[size:])

    def _by_interior_points(self):
        """The variables are the weights, their magnitudes, and each row's loss."""
        (rows, size), A = self.A.shape, sparse.csr_array(self.A)
        each, every = sparse.eye(size), sparse.eye(rows)
        sides = [(-sparse.diags(self.y * 1.0) @ A, -np.ones(rows))]
        if self.loss != "hinge":
            epsilon = self.shape.get("epsilon", 0)
            sides = [(A, epsilon + self.y), (-A, epsilon - self.y)]
        limits = [[each, -each, None], [-each, -each, None], [None, None, -every]]
        limits += [[side, None, -every] for side, _ in sides]
        bounds = np.concatenate([np.zeros(2 * size + rows), *(bound for _, bound in sides)])
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        ridge = np.append((1 - self.ratio) * self.penalized, np.zeros(size + rows))
        found = clarabel.DefaultSolver(
            sparse.diags(ridge, format="csc"),
            np.concatenate([np.zeros(size), self.ratio * self.penalized, self.costs]),
            sparse.csc_matrix(sparse.bmat(limits)),
            bounds,
            [clarabel.NonnegativeConeT(len(bounds))],
            settings,
        ).solve()
        return np.array(found.x[:size])
