"""The cutting-plane methods of Franc and Sonnenburg (JMLR 2009), for the hinge.

The rows that violate the margin at some point give a *plane*, which is below the summed loss
everywhere and meets it there (equation 3):

    Σ costᵢ·hinge(yᵢ·w·xᵢ) ≥ gain − image·w,    gain = Σ costᵢ,  image = Σ costᵢyᵢxᵢ.

That is the dual point with α at its ceiling on those rows, and so is any average of planes. The
*reduced problem* finds the average with the best bound, whose image is the next point to try.

    bundle.py      the planes, within the memory budget
    simplex.py     the reduced problem's dual, equation 6
    risk.py        the loss, its planes and its line search
    joint_risk.py  the same for many classes, section 3.2
    plain.py       Algorithm 1, CPA: cut at the reduced problem's solution
    optimized.py   Algorithm 2, OCAS: search the line towards it, and cut near the best point

The paper's C is n times ours, since its loss is averaged.
"""
