"""The proximal Newton method minimises any loss plus an elastic net.

solver.py      the method: a pass, a model and a step
bounds.py      the lower bounds on the optimum, and when a tighter one is worth its work
smooth.py      the smooth part of the objective, and what its rows add to a visit
curvature.py   the Hessian of the model, as a matrix or as products with a sample of the rows
quadratic.py   the minimum of the model, which is a quadratic plus an L1 norm
"""
