"""A block holds consecutive rows in memory. Every layout of rows offers the same few operations.

rows.py        the operations on rows, and the copying of chosen rows
label_sets.py  the labels of rows that may have several
halves.py      float16, which only a store has, to and from float32
dense.py       dense rows
sparse.py      compressed sparse rows
shifted.py     sparse rows less their columns' means, whose passes are in shifted_products.py
layout.py      the layouts of rows of numbers: their arrays, their sizes and the choice of one
sequences.py   the layouts of DNA, at 2 bits a base, and the names of sequences
operator.py    the products of a whole block, such as X·w, which a pass computes
selection.py   the same rows, cut down to a few columns
stacks.py      the same products with several vectors at once
"""
