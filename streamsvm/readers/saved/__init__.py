"""Matrices that numpy, scipy and AnnData have saved.

`npz` and `anndata` find a file's arrays, `layouts` reads its matrix by rows in bounded memory,
however it is laid out, and `reader` joins those with the labels.
"""
