"""These options say how data is read, and how it becomes a store."""

import io
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

from streamsvm.options.declaration import (
    SEED,
    Check,
    Settings,
    flag,
    option,
    settings,
    whole_number,
)
from streamsvm.reporting.errors import UsageError
from streamsvm.system.paths import PathLike

InputFormat = Literal["libsvm", "csv", "jsonl", "parquet", "arrow", "npz", "h5ad", "dna"]
ValueType = Literal["auto", "float32", "float64"]
OnError = Literal["fail", "skip"]
Missing = Literal["fail", "zero"]
EmptyCells = Literal["fail", "zero", "mean"]
DecimalMark = Literal["point", "comma"]
LabelType = Literal["number", "text", "measurement"]
Column = str | int  # a name, or a position from 1

MOST_HASH_BITS = 28
MOST_NGRAMS = 3


def _is_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        return False
    return True


def _as_columns(given: Any) -> tuple[Column, ...]:
    return (given,) if isinstance(given, Column) else tuple(given)


_COLUMNS = Check(
    "a column or a list of columns", lambda it: isinstance(it, Column | Iterable), _as_columns
)


@settings
class Coding(Settings):
    """These say how the columns of a table become features."""

    categorical: Any = option(
        None,
        "Read these columns as categories, even if they look like numbers.",
        _COLUMNS,
        metavar="COLUMN[,COLUMN]",
        repeats=True,
    )
    text: Any = option(
        None,
        "Read these columns as free text, whose words become tf-idf features.",
        _COLUMNS,
        metavar="COLUMN[,COLUMN]",
        repeats=True,
    )
    ngrams: int | None = option(
        None,
        "With --text: use runs of up to N words, at most 3.",
        whole_number(1, MOST_NGRAMS),
        metavar="N",
        shown_default=2,
    )
    missing: EmptyCells | None = option(
        None, "What to do with an empty cell in a column of numbers.", shown_default="fail"
    )


@settings
class Parsing(Coding):
    """Every command that reads data takes these. What is None is told by the data or the model."""

    format: InputFormat | None = option(
        None, "The input's format.", shown_default="detected from the content"
    )
    label: Column | None = option(
        None,
        "A table's column of labels: a name, a position (1 is the first, -1 the last), or none.",
        metavar="COLUMN",
        shown_default="the column named label, target, class or y",
    )
    weight: Column | None = option(None, "A table's column of row weights.", metavar="COLUMN")
    drop: Any = option(
        None,
        "Leave these columns out of the features.",
        _COLUMNS,
        metavar="COLUMN[,COLUMN]",
        repeats=True,
    )
    layer: str | None = option(
        None,
        "For AnnData: the layer to read.",
        Check("the name of a layer, raw or X", lambda it: isinstance(it, str) and bool(it)),
        metavar="NAME|raw",
        shown_default="X, or the model's",
    )
    label_type: LabelType | None = option(
        None,
        "How to read labels. As text, 007 and 7 are two classes. A measurement is a number to "
        "predict by regression.",
        shown_default="detected from the labels",
    )
    multilabel: bool = option(False, "Allow a row to have several labels, or none.")
    label_separator: str | None = option(
        None,
        "With --multilabel: the character between a row's labels.",
        Check("one character", lambda it: isinstance(it, str) and len(it) == 1),
        metavar="CHARACTER",
        shown_default="a comma",
    )
    header: bool | None = option(
        None,
        "For CSV: whether the first row names the columns.",
        Check("True or False", lambda it: it in (0, 1)),
    )
    decimal: DecimalMark | None = option(
        None, "For CSV: the decimal mark.", shown_default="detected"
    )
    encoding: str | None = option(
        None,
        "The encoding of text that has no byte-order mark.",
        Check("a text encoding, such as cp1252 or shift-jis", _is_encoding),
        metavar="NAME",
        shown_default="UTF-8",
    )
    index_base: int | None = option(
        None,
        "For LIBSVM text: the index of the first column.",
        whole_number(0, 1, "0 or 1"),
        metavar="0|1",
    )


@settings
class Matching(Settings):
    """Commands that match data to a model's columns take this."""

    absent: Missing | None = option(
        None, "What to do if the data lacks a column of the model.", shown_default="fail"
    )


@settings
class Ingesting(Settings):
    """Commands that make a store take these."""

    on_error: OnError = option("fail", "Stop at a row that cannot be read, or leave it out.")
    hash_bits: int | None = option(
        None,
        "Hash the features into 2^N columns, for huge indices or very many categories.",
        whole_number(1, MOST_HASH_BITS),
        metavar="N",
    )


def _as_file_labels(given: Any) -> tuple[str, ...]:
    return tuple(str(it).strip() for it in (given.split(",") if isinstance(given, str) else given))


@settings
class Labelling(Settings):
    """Commands that read the labels of several inputs take this."""

    file_labels: Any = option(
        None,
        "Give all rows of each input one label, such as 1,-1 for two files.",
        Check("a list of labels", lambda it: all(_as_file_labels(it) or [""]), _as_file_labels),
        metavar="A,B,...",
    )


@settings
class InputOptions(Labelling, Matching, Ingesting, Parsing):
    """This is everything that a reader is told."""

    @property
    def listed_columns(self) -> tuple[Column, ...]:
        return *(self.drop or ()), *(self.categorical or ()), *(self.text or ())

    @property
    def given(self) -> list[str]:
        """The names of the options that are not at their defaults."""
        return [
            it.name
            for it in fields(self)
            if getattr(self, it.name) not in (it.default, None, (), "fail")
        ]


@settings
class Storing(Settings):
    """These shape the store that `convert` writes."""

    seed: int | None = option(None, "The seed of the shuffle.", shown_default=0)
    shuffle: bool = option(
        True, "Keep the rows in the input's order. Training on sorted rows can be much slower."
    )
    dtype: ValueType = option(
        "auto", "The type of the stored values. auto uses float32 where that loses nothing."
    )
    block_size: int | str | None = option(
        None,
        "The size of a block of rows. Smaller blocks allow a smaller --memory.",
        metavar="SIZE",
        shown_default="16MiB",
    )
    weight_file: PathLike | None = option(
        None, "Read the row weights from this file, one on each line.", metavar="FILE"
    )
    label_file: PathLike | None = option(
        None, "Read the labels from this file, one on each line.", metavar="FILE"
    )
    compress: bool = option(False, "Write a smaller store, which is slower to train on.")


@settings
class Conversion(Storing):
    """This is everything that decides the content of a store, with the defaults filled in."""

    input: InputOptions = InputOptions()
    seed: int = 0
    block_size: int = 16 * 2**20
    weight_file: Path | None = None
    label_file: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._apply("seed", SEED)
        self._require("block_size", self.block_size >= 1024, "at least 1KiB")
        for name in ("weight_file", "label_file"):
            if (path := getattr(self, name)) is not None:
                self._set(name, Path(path))
                if self.input.on_error == "skip":
                    raise UsageError(
                        f"Skipped rows would put {flag(name)} out of step. Mend them instead."
                    )
        if self.input.label_separator and not self.input.multilabel:
            raise UsageError("--label-separator is an option of --multilabel. Pass that too.")
        if self.input.multilabel and self.input.label_type == "measurement":
            raise UsageError("A row has only one measurement. Leave out --multilabel.")
        if self.label_file and self.input.file_labels:
            raise UsageError("--label-file and --file-labels each give the labels. Pass one.")
        if self.weight_file and self.input.weight is not None:
            raise UsageError("--weight and --weight-file each give the weights. Pass one of them.")
