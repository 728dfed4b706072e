"""`--file-labels` gives all rows of each input one label, whatever the format."""

from collections.abc import Sequence

from streamsvm.options import InputOptions
from streamsvm.readers.labels import AS_TEXT, LabelEncoder
from streamsvm.reporting.errors import UsageError, quote
from streamsvm.system.arrays import Array

_FLAG = "--file-labels"


def labels_of_files(options: InputOptions, counts: Sequence[int]) -> tuple[str, ...]:
    """Return the label of each file, given how many files each input stands for."""
    if not (labels := options.file_labels):
        return ()
    if not counts:
        raise UsageError(f"{_FLAG} labels files, but this data is from Python. Pass (X, y).")
    if options.multilabel:
        raise UsageError(f"{_FLAG} gives a row one label. Leave out it or --multilabel.")
    if len(labels) != len(counts):
        raise UsageError(
            f"{_FLAG} has {len(labels)} label{'s' * (len(labels) > 1)} for {len(counts)} "
            f"input{'s' * (len(counts) > 1)}. Give one for each file or folder, in their order."
        )
    return tuple(label for label, count in zip(labels, counts, strict=True) for _ in range(count))


def file_codes(labels: Sequence[str], encoder: LabelEncoder) -> Array:
    """Return the code or the measurement of each file's label, read as if the file had it."""
    try:
        codes = [encoder.read(label, _FLAG) for label in labels]
    except ValueError as error:
        raise UsageError(f"{_FLAG}: {str(error).removesuffix('.')}.") from None
    if missing := next(filter(encoder.is_missing, labels), None):
        raise UsageError(
            f"{_FLAG} has {quote(missing)}, which stands for a missing value. "
            f"Name a class, or {AS_TEXT}."
        )
    read = [code if isinstance(code, float) else encoder.labels[code] for code in codes]
    if len({isinstance(label, str) for label in read}) > 1:
        raise UsageError(f"{_FLAG} has both numbers and text. Give only one kind, or {AS_TEXT}.")
    return encoder.packed(codes, _FLAG)
