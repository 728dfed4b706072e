"""Stores and models both record what their columns were in the original input."""

import difflib
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from streamsvm.options import MOST_HASH_BITS, Column, DecimalMark, InputOptions, Missing
from streamsvm.reporting.errors import UsageError, quote

logger = logging.getLogger(__name__)

# These are the roles that a table's columns can have.
NUMBER, TEXT, LABEL, WEIGHT, IGNORED = "n", "t", "l", "w", "-"
_ROLES = NUMBER + TEXT + LABEL + WEIGHT + IGNORED
ABSENT = -1  # the place of a column that some data lacks


@dataclass(frozen=True)
class Table:
    """This records how a table was read, so that a table to be scored needs no flags."""

    roles: str  # one letter for each of the table's columns
    label: str | None = None  # `label`, `weight` and `dropped` are names, so they need a header.
    weight: str | None = None
    dropped: tuple[str, ...] = ()
    missing: Missing = "fail"
    decimal: DecimalMark | None = None  # the decimal mark, if the user named it
    label_separator: str | None = None  # likewise
    layer: str | None = None  # of an AnnData, unless its X was read

    @property
    def feature_roles(self) -> str:
        return "".join(role for role in self.roles if role in (NUMBER, TEXT))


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
        return self.table is not None and TEXT in self.table.roles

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
    def missing(self) -> Missing:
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
        }
        return {key: value for key, value in found.items() if value is not None}

    def summary(self) -> dict[str, Any]:
        """Return the keys that `info` shows."""
        found = self.to_document()
        table = found.pop("table", {})
        found |= {"layer": table["layer"]} if "layer" in table else {}
        return found | {
            f"{role}_column": table[role] for role in ("label", "weight") if table.get(role)
        }

    @classmethod
    def from_document(cls, document: Mapping[str, Any], features: int | None = None) -> "Columns":
        """Read the keys of a manifest or a model, whose number of features is `features`."""
        names, table = document.get("column_names"), document.get("table")
        return cls(
            None if names is None else tuple(names),
            document.get("hash_bits"),
            table and Table(**table | {"dropped": tuple(table["dropped"])}),
            document.get("hash_base"),
            document.get("column_count", None if "hash_bits" in document else features),
            document.get("index_base"),
            document.get("stated_base"),
        )

    def suits(self, features: int) -> bool:
        """Tell whether this is a valid description of data or a model with that many features."""
        if self.names is not None and not all(isinstance(name, str) for name in self.names):
            return False
        if self.table and (self.table.roles.strip(_ROLES) or self.missing not in get_args(Missing)):
            return False
        if any(base not in (0, 1, None) for base in (self.hash_base, self.stated_base)):
            return False
        if not (self.count is None or (type(self.count) is int and self.count >= 0)):
            return False
        if self.hash_bits is not None:
            return self.hash_bits in range(1, MOST_HASH_BITS + 1) and features == 2**self.hash_bits
        return self.width in (None, features)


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
