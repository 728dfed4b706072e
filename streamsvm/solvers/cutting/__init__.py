"""These are the cutting-plane methods of Franc and Sonnenburg (JMLR 2009), for the hinge.

They minimise ½‖w‖² + R(w), where the *risk* R is the summed loss. The paper's C is n times ours,
since its risk is averaged.

The rows that violate the margin at some point give a *cutting plane*, which is below the risk
everywhere and meets it at that point (equation 3):

    R(w) ≥ offset − image·w,    offset = Σ costᵢ,    image = Σ costᵢyᵢxᵢ.

These are the `DualSums` of the dual point with αᵢ = costᵢ on those rows, and any average of planes
is a dual point too. The *reduced problem* finds the average with the best bound, whose image is the
next point to try.

    ocas.py     Algorithms 1 and 2: CPA and OCAS
    bundle.py   the planes within the memory budget, and the reduced problem
    risk.py     the risk, its planes and its line search, for two classes and for many
"""
