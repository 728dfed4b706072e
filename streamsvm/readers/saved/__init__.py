"""This package reads the matrices that numpy, scipy and AnnData have saved.

reader.py           reading a matrix of any layout by rows, with its labels and row weights
npz.py              finding those arrays in a .npz or .npy file
anndata.py          finding them in a .h5ad file
anndata_objects.py  finding them in an AnnData object
"""
