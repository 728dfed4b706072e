"""Solvers are mathematics alone: they ask the engine for every pass over the data.

The training loop sees them through two files:

    solver.py             what the loop asks of a solver
    choice.py             the table of solvers, and how `auto` chooses among them

Each method has a file or a package, whose docstring ties it to its paper:

    dcd/                  dual coordinate descent (Hsieh et al.)
    newton.py             Newton's method in the primal (Chapelle)
    lbfgs/                L-BFGS, from an estimate of the Hessian, also for softmax
    stacked.py            dual coordinate descent on 16 labels at once
    alm.py                the augmented Lagrangian method (Nie et al.)
    barrier.py            Newton's method on a smoothing that gives every row curvature
    cutting/              the cutting-plane methods CPA and OCAS (Franc and Sonnenburg)
    hyperpass.py          Hyperpass (Do and Artières)
    pegasos.py            stochastic subgradients (Shalev-Shwartz et al.)
    proximal/             the proximal Newton method, for an L1 penalty (Lee, Sun and Saunders)
    kernel/               exact methods for a kernel (Chapelle)

The Newton methods share their linear algebra:

    newton_direction.py   the choice of a way to solve the Newton system
    hessian.py            those ways: a factor, the rows' Gram matrix, and conjugate gradients
    cholesky.py           the factor itself
    large_columns.py      the whitening of huge columns, and a bound that stays tight beside them

The remaining files serve methods of several kinds:

    margins.py            the rows' margins, and the certificate that a pass adds up from them
    line_search.py        the minimum along a line, from cached margins
    few_rows.py           some picked rows as a small matrix
    order.py              seeded orders of blocks and rows
"""
