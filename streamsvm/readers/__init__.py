"""Input formats, one a file, each yielding batches of rows."""

from typing import Any

from streamsvm.readers.batch import Reader, Reading
from streamsvm.readers.dna.dialect import looks_like_dna
from streamsvm.readers.streams import TextSource
from streamsvm.resources import as_paths


def open_reader(data: Any, reading: Reading) -> Reader:
    """The reader of a path, several paths, (X, y), or an iterator of (X, y) batches."""
    # Each reader imports its own libraries, and a run should wait only for those it needs.
    if (paths := as_paths(data)) is None:
        from streamsvm.readers.matrices import MatrixReader

        return MatrixReader(data, reading)
    sources = [TextSource(path) for path in paths]
    if reading.format == "dna" or (not reading.format and looks_like_dna(sources[0].head())):
        from streamsvm.readers.dna.reader import DnaReader

        return DnaReader(sources, reading)
    from streamsvm.readers.libsvm import LibsvmReader

    return LibsvmReader(sources, reading)
