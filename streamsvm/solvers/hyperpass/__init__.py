"""Hyperpass, of Do and Artières (ECML 2008), for the hinge.

Each row has a hyperplane, on which its margin is 1. An iteration minimises a lower bound that is
exact around the present point, and then searches the line towards that minimum. The bound is the
greatest of three parts, so unlike a bundle of cutting planes it never grows.

    bound.py     the three parts, and their small quadratic programme (section 4.1)
    descent.py   Algorithm 1, with shrinking (section 4.4) and the start by Pegasos (section 5)

The paper's λ is 1/(C·n).
"""
