"""L-BFGS on exact gradients needs few passes for a smooth loss, however many rows matter.

solver.py      the first pass, which learns as it reads, and the L-BFGS passes after it
terms.py       what the rows add to a pass, for a binary problem and for softmax
estimates.py   estimates of the Hessian from the sums of a pass, which are cheap to invert
sample.py      what a sample in memory gives: a better estimate, and a tight lower bound
"""
