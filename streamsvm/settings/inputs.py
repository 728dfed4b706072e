"""How data is read, and how it becomes a store."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from streamsvm.errors import UsageError
from streamsvm.settings.base import Settings, flag

InputFormat = Literal["libsvm", "csv", "parquet", "npz", "h5ad", "dna"]
ValueType = Literal["auto", "float32", "float64"]
OnError = Literal["fail", "skip"]
Missing = Literal["fail", "zero"]
DecimalMark = Literal["point", "comma"]
LabelType = Literal["number", "text"]
Column = str | int  # a name, or a position from 1

MOST_HASH_BITS = 28


class TableFlags(TypedDict, total=False):
    """The keywords that say how input is read, of every function that reads data."""

    label: Column | None
    weight: Column | None
    drop: Column | Iterable[Column] | None
    categorical: Column | Iterable[Column] | None
    label_type: LabelType | None
    missing: Missing | None
    header: bool | None
    decimal: DecimalMark | None
    encoding: str | None
    index_base: int | None
    absent: Missing | None


@dataclass(frozen=True)
class InputOptions(Settings):
    """How an input is read. What is None is told by the content, or by the model."""

    format: InputFormat | None = None
    on_error: OnError = "fail"
    hash_bits: int | None = None
    label: Column | None = None
    weight: Column | None = None
    drop: Any = None  # becomes a tuple of columns
    missing: Missing | None = None
    header: bool | None = None
    decimal: DecimalMark | None = None
    encoding: str | None = None
    index_base: int | None = None
    absent: Missing | None = None  # what scoring does with columns of the model that the data lacks
    categorical: Any = None  # becomes a tuple of columns
    label_type: LabelType | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind in (
            ("format", InputFormat),
            ("missing", Missing),
            ("absent", Missing),
            ("decimal", DecimalMark),
            ("label_type", LabelType),
        ):
            choices = get_args(kind)
            is_valid = getattr(self, name) in (None, *choices)
            self._require(name, is_valid, f"one of {', '.join(choices)}")
        self._require("header", self.header in (None, True, False), "True or False")
        self._require("index_base", self.index_base in (None, 0, 1), "0 or 1")
        if self.hash_bits is not None:
            is_valid = self.hash_bits in range(1, MOST_HASH_BITS + 1)
            self._require("hash_bits", is_valid, f"a whole number from 1 to {MOST_HASH_BITS}")
            self._set("hash_bits", int(self.hash_bits))
        if self.encoding is not None:
            is_valid = _is_encoding(self.encoding)
            self._require("encoding", is_valid, "a text encoding, such as cp1252 or shift-jis")
        for name in ("drop", "categorical"):
            if (given := getattr(self, name)) is not None:
                self._set(name, (given,) if isinstance(given, Column) else tuple(given))

    @property
    def given(self) -> list[str]:
        """The options that are not at their defaults."""
        return [name for name, value in vars(self).items() if value not in (None, (), "fail")]


def _is_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, TypeError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class Conversion(Settings):
    """How data becomes a store."""

    input: InputOptions = InputOptions()
    seed: int = 0
    shuffle: bool = True
    dtype: ValueType = "auto"
    block_size: int = 16 * 2**20
    weight_file: Path | None = None
    label_file: Path | None = None
    compress: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_seed(self.seed)
        self._require("block_size", self.block_size >= 1024, "at least 1KiB")
        for name in ("weight_file", "label_file"):
            if getattr(self, name) and self.input.on_error == "skip":
                raise UsageError(
                    f"Skipped rows would put {flag(name)} out of step. Mend them instead."
                )
        if self.weight_file and self.input.weight is not None:
            raise UsageError("--weight and --weight-file each give the weights. Pass one of them.")
