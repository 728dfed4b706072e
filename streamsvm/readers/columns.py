"""Stores and models both record what their columns were in the original input."""

import difflib
import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

from streamsvm.options import MOST_HASH_BITS, Column, DecimalMark, InputOptions
from streamsvm.options.inputs import MOST_NGRAMS, EmptyCells
from streamsvm.reporting.errors import UsageError, quote

logger = logging.getLogger(__name__)

# These are the roles that a table's columns can have. The first four are the kinds of features.
NUMBER, CATEGORY, HASHED, TEXT, LABEL, WEIGHT, IGNORED = "n", "c", "t", "x", "l", "w", "-"
KINDS = NUMBER + CATEGORY + HASHED + TEXT
_ROLES = KINDS + LABEL + WEIGHT + IGNORED
BYTES_PER_VALUE = 250  # that a category's value takes beside its text, while it is read or matched
_COPIES = 6  # of a design's text, while a model's header is written or read as UTF-32
MAIN_LAYER = "X"  # what --layer calls the main matrix of an AnnData
ABSENT = -1  # the place of a column that some data lacks


@dataclass(frozen=True)
class Table:
    """This records how a table was read, so that a table to be scored needs no flags."""

    roles: str  # one letter for each of the table's columns
    label: str | None = None  # `label`, `weight` and `dropped` are names, so they need a header.
    weight: str | None = None
    dropped: tuple[str, ...] = ()
    missing: EmptyCells = "fail"
    decimal: DecimalMark | None = None  # the decimal mark, if the user named it
    label_separator: str | None = None  # likewise
    layer: str | None = None  # of an AnnData, unless its X was read without being named

    @property
    def feature_roles(self) -> str:
        return "".join(role for role in self.roles if role in KINDS)


@dataclass(frozen=True)
class Design:
    """A design lays out the features of a table that has more than plain numbers.

    A *column* is here a place among `kinds`. The features are, in order:

    - the columns of numbers
    - 2^bits buckets for each column of text
    - 2^bits buckets for all hashed categories together, if there are any
    - the `values`, to which later rows may add

    In rows that are read for a model, the next index stands for any unseen value. Those after it
    say of each column that its number is missing, where the model has no feature for that.
    """

    kinds: str
    bits: int
    ngrams: int
    value_columns: tuple[int, ...] = ()
    values: tuple[str | None, ...] = ()  # None says that the column's number is missing.
    words: tuple[str, ...] = ()  # Each text has a line for some buckets: its number, and an n-gram.

    def of_kind(self, kind: str) -> list[int]:
        return [column for column, own in enumerate(self.kinds) if own == kind]

    @cached_property
    def numbers(self) -> list[int]:
        return self.of_kind(NUMBER)

    @cached_property
    def texts(self) -> list[int]:
        return self.of_kind(TEXT)

    def buckets_of(self, column: int) -> range:
        """Return the features of a column of text or of hashed categories."""
        before = self.texts.index(column) if self.kinds[column] == TEXT else len(self.texts)
        start = len(self.numbers) + (before << self.bits)
        return range(start, start + 2**self.bits)

    @property
    def has_buckets(self) -> bool:
        return self.first_value > len(self.numbers)

    @property
    def first_hashed(self) -> int:
        return len(self.numbers) + (len(self.texts) << self.bits)

    @cached_property
    def first_value(self) -> int:
        return self.first_hashed + ((HASHED in self.kinds) << self.bits)

    @property
    def features(self) -> int:
        return self.first_value + len(self.values)

    @cached_property
    def nbytes(self) -> int:
        return BYTES_PER_VALUE * len(self.values) + _COPIES * text_bytes(self.values + self.words)

    def to_document(self) -> dict[str, Any]:
        lists = {name: list(getattr(self, name)) for name in ("value_columns", "values", "words")}
        return {"bits": self.bits, "ngrams": self.ngrams} | lists

    @classmethod
    def from_document(cls, document: Mapping[str, Any], kinds: str) -> "Design":
        lists = (tuple(document[name]) for name in ("value_columns", "values", "words"))
        return cls(kinds, document["bits"], document["ngrams"], *lists)

    def is_sound(self) -> bool:
        kinds = dict(enumerate(self.kinds))
        pairs = set(zip(self.value_columns, self.values, strict=False))
        return (
            {type(it) for it in (self.bits, self.ngrams, *self.value_columns)} == {int}
            and 1 <= self.bits <= MOST_HASH_BITS
            and 1 <= self.ngrams <= MOST_NGRAMS
            and len(pairs) == len(self.values) == len(self.value_columns)
            and {(kinds.get(column), type(value)) for column, value in pairs}
            <= {(CATEGORY, str), (NUMBER, type(None))}
            and len(self.words) == len(self.texts)
            and all(isinstance(words, str) for words in self.words)
        )


@dataclass(frozen=True)
class Columns:
    """This describes the columns of some data or of a model, as far as `matching.py` needs.

    It is false if nothing is known about them, as for DNA.
    """

    names: tuple[str, ...] | None = None  # of the features, before any hashing
    hash_bits: int | None = None
    table: Table | None = None
    hash_base: int | None = None  # the index base before hashing, since hashed columns have none
    count: int | None = None  # of the features, before any hashing
    index_base: int | None = None  # the index of the first feature, if the features had indices
    stated_base: int | None = None  # what --index-base said of the indices
    design: Design | None = None  # With one, `names` are of the table's columns, not of features.
    # The options are not saved.
    options: InputOptions = field(default=InputOptions(), compare=False)
    # Nor is this, which marks the columns of a store while --append reads rows into them.
    takes_rows: bool = field(default=False, compare=False)

    def __bool__(self) -> bool:
        return self != Columns()

    @property
    def is_plain(self) -> bool:
        """Whether the columns are merely numbered: not named, hashed or read with a `Table`."""
        return not (self.names or self.hash_bits or self.table)

    @property
    def has_categories(self) -> bool:
        """Whether only a table can give these features."""
        return bool(self.table and self.table.feature_roles.strip(NUMBER))

    @property
    def layer(self) -> str | None:
        """The layer of an AnnData that was read, unless that was its X."""
        return self.table.layer if self.table and self.table.layer != MAIN_LAYER else None

    @property
    def is_weighted(self) -> bool:
        """Whether the features depend on the means or the idf of the training data."""
        return self.design is not None and (bool(self.design.texts) or self.missing == "mean")

    @property
    def nbytes(self) -> int:
        return self.design.nbytes if self.design else 0

    def name_of(self, column: int) -> str:
        """Return the name of a column of features, or else its position in the input."""
        if self.names:
            return self.names[column]
        if self.first_index is not None:
            return f"index {column + self.first_index}"
        if self.table and self.table.roles:
            column = self._table_places[column]
        return f"column {column + 1}"

    @cached_property
    def _table_places(self) -> list[int]:
        return [k for k, role in enumerate(self.table.roles if self.table else "") if role in KINDS]

    @property
    def width(self) -> int | None:
        """The number of features before any hashing, if it is on record."""
        return len(self.names or (self.table.feature_roles if self.table else "")) or self.count

    @property
    def first_index(self) -> int | None:
        """The index of the first feature of LIBSVM text. Other columns have none."""
        return self.hash_base if self.hash_bits else self.index_base

    @property
    def base(self) -> int | None:
        """The index from which the text counts, if index 0 proved it or the user stated it."""
        return 0 if self.first_index == 0 else self.stated_base

    def under(self, options: InputOptions) -> "Columns":
        """Return these columns with the options, which may state a base that was in doubt."""
        base = options.index_base
        if base is None or self.first_index is None or self.base is not None:
            return replace(self, options=options)
        hash_base = base if self.hash_bits else None
        return replace(self, options=options, stated_base=base, hash_base=hash_base)

    def shift_for(self, has_indices: bool) -> int:
        """Return what to add to the indices, or else the positions, of matched data to get ours."""
        if self.index_base is None:
            return 0
        return -self.index_base if has_indices or self.base == 0 else 0

    @property
    def missing(self) -> EmptyCells:
        return self.table.missing if self.table else "fail"

    @property
    def first_key(self) -> int:
        """The key that is hashed for the first column, if the columns have no names."""
        return 1 if self.hash_base is None else self.hash_base

    def to_document(self) -> dict[str, Any]:
        table = self.table and vars(self.table) | {"dropped": list(self.table.dropped)}
        if table and table["label_separator"] is None:
            del table["label_separator"]
        if table and table["layer"] is None:
            del table["layer"]
        names = None if self.names is None else list(self.names)
        found = {
            "column_names": names,
            "hash_bits": self.hash_bits,
            "table": table,
            "hash_base": self.hash_base,
            "column_count": self.count if self.hash_bits else None,
            "stated_base": self.stated_base,
            "design": self.design and self.design.to_document(),
        }
        return {key: value for key, value in found.items() if value is not None}

    def summary(self) -> dict[str, Any]:
        """Return the keys that `info` shows."""
        found = self.to_document()
        table = found.pop("table", {})
        found |= {"layer": table["layer"]} if "layer" in table else {}
        if found.pop("design", None) and (design := self.design):
            counts = Counter(design.value_columns)
            categories = {self.name_of(j): counts[j] for j in design.of_kind(CATEGORY)}
            found |= {"categories": categories} if categories else {}
            if design.texts:
                found |= {"text": list(map(self.name_of, design.texts)), "ngrams": design.ngrams}
        return found | {
            f"{role}_column": table[role] for role in ("label", "weight") if table.get(role)
        }

    @classmethod
    def from_document(cls, document: Mapping[str, Any], features: int | None = None) -> "Columns":
        """Read the keys of a manifest or a model, whose number of features is `features`."""
        names, table = document.get("column_names"), document.get("table")
        table = table and Table(**table | {"dropped": tuple(table["dropped"])})
        design = document.get("design")
        return cls(
            None if names is None else tuple(names),
            document.get("hash_bits"),
            table,
            document.get("hash_base"),
            document.get("column_count", None if "hash_bits" in document else features),
            document.get("index_base"),
            document.get("stated_base"),
            design and Design.from_document(design, table.feature_roles if table else ""),
        )

    def suits(self, features: int) -> bool:
        """Tell whether this is a valid description of data or a model with that many features."""
        if self.names is not None and not all(isinstance(name, str) for name in self.names):
            return False
        if self.table and (
            self.table.roles.strip(_ROLES) or self.missing not in get_args(EmptyCells)
        ):
            return False
        if any(base not in (0, 1, None) for base in (self.hash_base, self.stated_base)):
            return False
        if not (self.count is None or (type(self.count) is int and self.count >= 0)):
            return False
        if design := self.design:
            is_whole = self.hash_bits is None and self.width == len(design.kinds)
            return is_whole and design.is_sound() and design.features == features
        if self.missing == "mean" or (self.table and {CATEGORY, TEXT} & {*self.table.roles}):
            return False
        if self.hash_bits is not None:
            return self.hash_bits in range(1, MOST_HASH_BITS + 1) and features == 2**self.hash_bits
        return self.width in (None, features)


def text_bytes(texts: Iterable[str | None]) -> int:
    """Return the most bytes that some strings take as JSON, which escapes all but ASCII."""
    return sum(len(text if text.isascii() else json.dumps(text)) for text in texts if text)


def split_lists(given: Iterable[Column], names: Sequence[str] = ()) -> list[Column]:
    """Split the values of an option at their commas, unless a column has that very name."""
    columns: list[Column] = []
    for it in given:
        columns += it.split(",") if isinstance(it, str) and it.strip() not in names else [it]
    return columns


def find_column(given: Column, names: Sequence[str], option: str, source: str) -> int:
    """Return the place from 0 of the column that an option gives by name or by position.

    A name is tried first. In `names`, a column without a name has the empty string.
    """
    text = str(given).strip()
    for spell in (str, str.casefold):
        places = [place for place, name in enumerate(names) if name and spell(name) == spell(text)]
        if len(places) == 1:
            return places[0]
        if places:
            raise UsageError(
                f"{source} has {len(places)} columns named {text!r}. Give {option} a position."
            )
    if re.fullmatch(r"-?[0-9]{1,9}", text) and abs(position := int(text)) <= len(names) and names:
        if position == 0:
            logger.warning("Positions count from 1, so %s 0 is taken for the first column.", option)
        return position % len(names) if position <= 0 else position - 1
    named = [name for name in names if name]
    nearest = difflib.get_close_matches(text, named[:1000], 5) or named
    has = f"{len(names):,} columns" + (
        f", among them {', '.join(map(quote, nearest[:5]))}" if named else " and no header"
    )
    raise UsageError(
        f"{option} names {quote(text)}, but {source} has {has}. "
        "Give a name, or a position from 1 (or from -1 at the end)."
    )


def list_columns(names: Iterable[str], most: int = 5) -> str:
    shown = list(names)
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return f"the column{'s' * (len(shown) > 1)} {', '.join(map(quote, shown[:most]))}{more}"
