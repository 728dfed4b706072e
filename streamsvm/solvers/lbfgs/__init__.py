"""L-BFGS on exact gradients needs a handful of passes for a smooth loss, however many rows matter.

solver.py   the first pass, which learns as it reads, and the L-BFGS passes after it
sample.py   what a sample in memory gives: an estimate of the Hessian, and a tight lower bound
"""
