"""A problem is what a solver minimises: Σ costᵢ·loss(yᵢ, scoreᵢ) + penalty(w).

Each of its three parts can vary without the others:

    targets.py       each row's y, offset and cost, and the masks that hold rows out
    losses.py        the losses of a margin, for classes and for numbers
    penalty.py       the penalty on the weights

The other files put them together, and prove how near some weights are to the optimum:

    linear.py        what the next three have in common
    binary.py        a problem that has one score for each row
    softmax.py       a problem whose classes share one probability
    multiclass.py    the problem of Crammer and Singer, which also has a score for each class
    kernel.py        a binary problem that has a coefficient for each row
    certificate.py   the lower bound on the objective
    rounding.py      how far rounding can move the objective and that bound
"""
