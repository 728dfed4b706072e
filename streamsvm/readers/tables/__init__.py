"""Tables: CSV, Parquet and data frames.

`roles` decides what each column is for. A format then hands over its `Cells` a part at a time,
and `cells` turns them into rows. `spelling` reads a cell that is text.
"""
