"""What the columns of some data were in its input. Stores and models both record it."""

import difflib
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from streamsvm.errors import InputError, UsageError, quote
from streamsvm.settings import MOST_HASH_BITS, Column, DecimalMark, Missing

logger = logging.getLogger(__name__)

# The roles of a table's columns.
NUMBER, TEXT, LABEL, WEIGHT, IDLE = "n", "t", "l", "w", "-"
_ROLES = NUMBER + TEXT + LABEL + WEIGHT + IDLE
ABSENT = -1  # the place of a column that some data lacks


@dataclass(frozen=True)
class Table:
    """How a table was read, so that one to be scored needs no flags."""

    roles: str  # a letter for each of its columns
    label: str | None = None  # These three are names, and so need a header.
    weight: str | None = None
    dropped: tuple[str, ...] = ()
    missing: Missing = "fail"
    decimal: DecimalMark | None = None  # if the user named it

    @property
    def feature_roles(self) -> str:
        return "".join(role for role in self.roles if role in (NUMBER, TEXT))


@dataclass(frozen=True)
class Columns:
    """Empty for LIBSVM text, DNA and plain arrays."""

    names: tuple[str, ...] | None = None  # of the features, before any hashing
    hash_bits: int | None = None
    table: Table | None = None
    hash_base: int | None = None  # of hashed indices, whose columns have none

    def __bool__(self) -> bool:
        return self != Columns()

    @property
    def missing(self) -> Missing:
        return self.table.missing if self.table else "fail"

    @property
    def first_key(self) -> int:
        """That which is hashed for the first of some unnamed columns."""
        return 1 if self.hash_base is None else self.hash_base

    def to_document(self) -> dict[str, Any]:
        table = self.table and vars(self.table) | {"dropped": list(self.table.dropped)}
        names = None if self.names is None else list(self.names)
        found = {
            "column_names": names,
            "hash_bits": self.hash_bits,
            "table": table,
            "hash_base": self.hash_base,
        }
        return {key: value for key, value in found.items() if value is not None}

    def summary(self) -> dict[str, Any]:
        """For `info`."""
        found = self.to_document()
        table = found.pop("table", {})
        return found | {
            f"{role}_column": table[role] for role in ("label", "weight") if table.get(role)
        }

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "Columns":
        names, table = document.get("column_names"), document.get("table")
        return cls(
            None if names is None else tuple(names),
            document.get("hash_bits"),
            table and Table(**table | {"dropped": tuple(table["dropped"])}),
            document.get("hash_base"),
        )

    def suits(self, features: int) -> bool:
        """Whether this could describe data, or a model, of so many features."""
        if self.names is not None and not all(isinstance(name, str) for name in self.names):
            return False
        if self.table and (self.table.roles.strip(_ROLES) or self.missing not in get_args(Missing)):
            return False
        if self.hash_base not in (0, 1, None):
            return False
        if self.hash_bits is not None:
            return self.hash_bits in range(1, MOST_HASH_BITS + 1) and features == 2**self.hash_bits
        return self.names is None or len(self.names) == features


def find_column(given: Column, names: Sequence[str], option: str, source: str) -> int:
    """The place of a column, by its name or else by its position. An unnamed one has ""."""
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


def places_by_name(
    wanted: Sequence[str], found: Sequence[str], source: str, missing: Missing
) -> list[int]:
    """Where each of the wanted columns is among those found."""
    by_name = {name: place for place, name in enumerate(found)}
    absent = [name for name in wanted if name not in by_name]
    if absent and (missing == "fail" or len(absent) == len(wanted)):
        remedy = ", or pass --missing zero (also in training) to read them as 0" * (
            len(absent) < len(wanted)
        )
        raise InputError(
            f"{source} lacks {list_columns(absent)}. Columns are matched by name: "
            f"name them as in the other data{remedy}."
        )
    return [by_name.get(name, ABSENT) for name in wanted]


def is_renaming(known: Columns, found: Sequence[str]) -> bool:
    """Whether some names are absent, and the others stand where they are wanted.

    A data frame given as X is a matrix first, so two such are then matched by position.
    """
    if known.table or not (wanted := known.names):
        return False
    by_name = {name: place for place, name in enumerate(found)}
    shared = [(by_name[name], place) for place, name in enumerate(wanted) if name in by_name]
    return len(shared) < len(wanted) and all(here == there for here, there in shared)


def warn_of_renaming(source: str) -> None:
    logger.warning("The columns of %s have other names, so they are matched by position.", source)


def list_columns(names: Iterable[str], most: int = 5) -> str:
    shown = list(names)
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return f"the column{'s' * (len(shown) > 1)} {', '.join(map(quote, shown[:most]))}{more}"
