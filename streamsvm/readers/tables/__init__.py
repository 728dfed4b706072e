"""This package reads tables: CSV, JSON Lines, Parquet, Arrow and data frames.

    heading.py       what a format tells of its columns
    roles.py         deciding what each column is for
    kinds.py         telling numbers, categories and text apart
    diagnostics.py   the flags that a table still needs
    partitions.py    columns that are kept in the names of folders
    cell_parser.py   parsing a cell as a number or a label
    vectors.py       columns whose cells are vectors
    cells.py         turning cells into rows
    coding.py        the features of categories, text and missing numbers
    memo.py          remembering what a category's cells have come to
    arrow.py         the cells of pyarrow's record batches
    frames.py        the cells of data frames
    typed.py         what the readers of Parquet and Arrow share
    parquet.py       the reader of Parquet
    ipc.py           the reader of Arrow
    ipc_sizes.py     the memory that its compressed batches take
    csv_records.py   the delimiter of CSV text, and where its records end
    csv_dialect.py   the header and the decimal mark of a CSV file
    csv_reader.py    the reader of CSV
    json_lines.py    the reader of JSON Lines

A format describes its columns in a `Heading`, and `assign` gives each a role. The format then hands
its `Cells` to a `RowBuilder`, a part at a time.
"""
