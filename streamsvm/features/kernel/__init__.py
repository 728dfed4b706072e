"""A kernel model is linear in a row's kernel values with some other rows, the centres.

centers.py      computes the values, a tile at a time
values.py       the feature map of those values, which a model keeps
expansions.py   the maps that it is trained on: exact, or reduced to a sample of centres
whitened.py     the products of a reduced expansion
"""
