"""Labelled DNA sequences of one length.

dialect.py   what a file's first lines say: FASTA or a table, its header and its columns
scanner.py   the compiled loop from text to packed bases
reader.py    files, a chunk to a thread
strings.py   sequences from Python
"""
