"""Dual coordinate descent, of Hsieh, Chang, Lin, Keerthi and Sundararajan (ICML 2008).

It maximises the dual D(α) = Σ gain(αᵢ) − ½‖w‖² one αᵢ at a time, and keeps w = Σ αᵢyᵢxᵢ up to date
(equations 11 to 13), so the lower bound is always at hand.

    descent.py     the paper's algorithm on rows in memory, with permutation and shrinking
    screening.py   which rows to have in memory, when they do not all fit
    sweeping.py    Algorithm 1 without shrinking, block by block
"""
