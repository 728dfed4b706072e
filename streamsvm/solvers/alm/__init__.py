"""The augmented Lagrange method of Nie, Huang, Wang and Huang (ICML 2014).

The paper gives each row a variable eᵢ, tied to w by a constraint with the multiplier λᵢ. Here they
are written as the margin zᵢ = 1 − yᵢeᵢ and αᵢ = −yᵢλᵢ, which turns its equation 7 into

    L(w, z, α) = ½‖w‖² + Σ costᵢ·loss(zᵢ) + αᵢ(zᵢ − mᵢ) + μ/2·(zᵢ − mᵢ)²,    mᵢ = yᵢ·w·xᵢ.

Minimising over zᵢ (equations 10 to 13) is the loss's prox, and the *estimate* âᵢ = αᵢ + μ(zᵢ − mᵢ)
that it returns is a feasible dual variable. The gradient in w is then w − Σ âᵢyᵢxᵢ, so the pass
that computes it yields the certificate too.

    lagrangian.py    that pass
    alternating.py   the paper's Algorithms 1 and 2, which minimise over z and w in turn
    newton.py        minimises over z and w together
    automatic.py     starts with Algorithm 2 and changes to Newton

In all of them w starts at 0, not at 1, and the duality gap replaces the test of the gradient.
"""
