"""This is dual coordinate descent, of Hsieh, Chang, Lin, Keerthi and Sundararajan (ICML 2008).

It maximises the dual of the hinge, the squared hinge or the logistic loss,

    D(α) = Σ g(αᵢ) − ½‖w‖²,    w = Σ αᵢyᵢxᵢ,    0 ≤ αᵢ ≤ U,

one αᵢ at a time. Here g is the loss's dual term, and D is minus the paper's f. The method keeps w
up to date (equations 11 to 13), so the lower bound is always at hand. For regression it is the
method of Ho and Lin (2012), in which −U ≤ αᵢ ≤ U.

    descent.py       the paper's algorithm on rows in memory, with permutation and shrinking
    damping.py       longer steps for that algorithm, where many rows share some columns
    team.py          an epoch on several threads
    remote.py        steps on a cluster's workers, for rows that the coordinator has no room for
    working_set.py   the default solver, which chooses the rows to have in memory
    blockwise.py     the solver without shrinking, which visits every row, block by block
    rivals.py        the epochs of Keerthi et al. for Crammer and Singer's problem
    joint.py         the default solver for that problem
"""
