"""These are the exact methods for a kernel, in the primal, of Chapelle (2007).

They minimise ½βᵀKβ + Σ costᵢ·loss(yᵢ(Kᵢ·β + b)), which is equation 2.13 and `problem.kernel`.

    newton.py      Algorithm 2.1, Newton's method
    conjugate.py   Algorithm 2.2, conjugate gradients, which needs no matrix in memory
    smoothing.py   the smoothing of the hinge and the line search, which both use
"""
