"""A store holds a data set on disk, as blocks of rows. `formats/store.md` specifies it.

To read one, start with `reading.py`:

    reading.py        the open store, which checks each array on first use
    manifest.py       what a store records about itself
    zarr_files.py     where the arrays lie in a Zarr folder
    hdf5_files.py     where they lie in an HDF5 file
    extents.py        loading an array from there
    compression.py    the codecs of --compress

To write one, start with `conversion.py`:

    conversion.py     `convert`, which checks its target and publishes the finished store
    appending.py      `--append`, which reads more rows as the store's were read, and only once
    joining.py        the store that has the blocks of both
    pipeline.py       the two stages: reading the input, and writing the blocks
    statistics.py     what those stages count, about the whole input and about each column
    sequence_totals.py  the same for DNA
    external_sort.py  the shuffle on disk, for which `records.py` packs the rows
    writing.py        writing groups of arrays in either format
    journal.py        the saved state from which --resume continues
    disk_space.py     the check that the disks have room

`stored_input.py` reads a store back in its input's order, for `convert` and for `export.py`, which
writes LIBSVM text with `libsvm_text.py`.
"""
