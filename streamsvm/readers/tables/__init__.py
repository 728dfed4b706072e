"""Tables: CSV, Parquet and data frames.

`roles` decides what each column is for, and `needs` lists the flags that a table still lacks. A
format then hands over its `Cells` a part at a time, and `cells` turns them into rows. `spelling`
reads a cell that is text.
"""
