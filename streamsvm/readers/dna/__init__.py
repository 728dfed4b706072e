"""This package reads labelled DNA sequences, of any length.

dialect.py   what a file's first lines say: FASTA or a table, its header and its columns
scanner.py   the compiled loop from text to packed bases
reader.py    the reader of files
strings.py   sequences that are given as Python strings
"""
