"""What each column of a table is for, from the flags, the model and the names."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from streamsvm.columns import (
    ABSENT,
    IDLE,
    LABEL,
    NUMBER,
    TEXT,
    WEIGHT,
    Columns,
    Table,
    find_column,
    list_columns,
)
from streamsvm.errors import InputError, UsageError, quote
from streamsvm.readers.labels import LABEL_NAMES
from streamsvm.readers.matching import table_places
from streamsvm.readers.reader import Reading
from streamsvm.settings import Column

logger = logging.getLogger(__name__)

MAX_COLUMNS = 10**6
NO_LABEL = "none"

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class Heading:
    source: str
    names: list[str]  # "" for a column that has none
    is_text: Callable[[int], bool]
    idle: Collection[int] = ()  # columns that the format knows to be no data
    blank: Collection[int] = ()  # unnamed ones at the sides, whose first cells are all empty

    def find(self, given: Column, option: str) -> int:
        width = max(set(range(len(self.names))).difference(self.blank), default=0) + 1
        return find_column(given, self.names[:width], option, self.source)

    def title(self, place: int) -> str:
        return f"column {quote(self.names[place]) if self.names[place] else place + 1}"


@dataclass(frozen=True)
class Roles:
    heading: Heading
    features: list[int]  # the place of each in the table, or ABSENT
    label: int | None
    weight: int | None
    columns: Columns

    @property
    def categories(self) -> set[int]:
        """The places of the features that are text, to be hashed."""
        kinds = self.columns.table.feature_roles if self.columns.table else ""
        pairs = zip(self.features, kinds, strict=False)
        return {place for place, kind in pairs if kind == TEXT and place != ABSENT}


def require_width(width: int, source: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns, above the limit of {MAX_COLUMNS:,} for a table. "
            "Save it as LIBSVM text or as a sparse matrix."
        )


def assign(heading: Heading, reading: Reading, known: Columns) -> Roles:
    """`known` has the columns of the model, or of an earlier file of this input."""
    options, names, source = reading.options, heading.names, heading.source
    require_width(len(names), source)
    roles = _as_before(heading, known, options.label)
    for place in _dropped(heading, reading):
        roles[place] = IDLE
    for role, option, given in (
        (WEIGHT, "--weight", options.weight),
        (LABEL, "--label", options.label),
    ):
        if given is None:
            continue
        roles = {place: IDLE if old == role else old for place, old in roles.items()}
        if given != NO_LABEL or NO_LABEL in names:
            place = heading.find(given, option)
            if roles.get(place) == WEIGHT and options.weight is not None:
                raise UsageError(f"--label and --weight both name {heading.title(place)}.")
            roles[place] = role
    if options.label is None and LABEL not in roles.values():
        roles |= label_by_name(heading, reading, known, roles)
    label, weight = (_first(roles, role) for role in (LABEL, WEIGHT))
    rest = [place for place in range(len(names)) if place not in roles]
    if not rest:
        raise InputError(f"{source} has no column left for features. Check its separators.")

    if known.table or known.names or reading.features is not None:
        own = _feature_names(heading, rest) if known.names and any(names) else None
        places = table_places(known, own, len(rest), label is not None, source, reading)
        features = [ABSENT if place == ABSENT else rest[place] for place in places]
        return Roles(heading, features, label, weight, known)
    return Roles(heading, rest, label, weight, _described(heading, reading, roles, rest))


def _first(roles: dict[int, str], wanted: str) -> int | None:
    return next((place for place, role in roles.items() if role == wanted), None)


def _as_before(heading: Heading, known: Columns, label: Column | None) -> dict[int, str]:
    """The roles of the columns that are no features, as far as they are known already."""
    names, table = heading.names, known.table
    roles = dict.fromkeys([*heading.idle, *heading.blank], IDLE)
    if any(names):
        unnamed = next(place for place, name in enumerate(names) if name)  # levels of an index
        roles |= {
            k: IDLE for k, name in enumerate(names) if k < unnamed or _INDEX_NAME.fullmatch(name)
        }
    if table and known.names and any(names):
        by_name = dict.fromkeys(table.dropped, IDLE) | {table.label: LABEL, table.weight: WEIGHT}
        roles |= {place: by_name[name] for place, name in enumerate(names) if name in by_name}
    elif table and len(table.roles) == len(names):
        labels = [k for k, name in enumerate(names) if name.lower() in LABEL_NAMES]
        if label is not None and label != NO_LABEL:
            labels = [heading.find(label, "--label")]
        told = roles | dict.fromkeys(labels, LABEL)
        if all(table.roles[place] == role for place, role in told.items()):
            return {k: role for k, role in enumerate(table.roles) if role not in (NUMBER, TEXT)}
    return roles


def _dropped(heading: Heading, reading: Reading) -> Iterator[int]:
    for given in reading.options.drop or ():
        is_list = isinstance(given, str) and given.strip() not in heading.names
        for column in given.split(",") if is_list else [given]:
            yield heading.find(column, "--drop")


def label_by_name(
    heading: Heading, reading: Reading, known: Columns, roles: dict[int, str]
) -> dict[int, str]:
    names, features = heading.names, set(known.names or ())
    places = [
        place
        for place, name in enumerate(names)
        if name.lower() in LABEL_NAMES and place not in roles and name not in features
    ]
    if len(places) == 1:
        logger.info("The label of %s is %s.", heading.source, heading.title(places[0]))
        return {places[0]: LABEL}
    if not reading.labels:
        return {}
    if places:
        raise InputError(
            f"Any of {list_columns(names[place] for place in places)} of {heading.source} could "
            "be the label. Name it with --label."
        )
    found = f"no column named {', '.join(LABEL_NAMES[:-1])} or {LABEL_NAMES[-1]}"
    raise InputError(
        f"{heading.source} has {found if any(names) else 'no header'}. Pass --label with the "
        f"label's name or position (1 is the first, -1 the last), or --label {NO_LABEL}."
    )


def _feature_names(heading: Heading, rest: list[int]) -> list[str]:
    names = [heading.names[place] or f"column {place + 1}" for place in rest]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{heading.source} has {list_columns(repeated)} more than once, and columns are "
            "matched by name. Rename them, or pass --drop with a position."
        )
    return names


def _described(
    heading: Heading, reading: Reading, roles: dict[int, str], rest: list[int]
) -> Columns:
    names, bits = heading.names, reading.hash_bits
    if texts := [place for place in rest if bits and heading.is_text(place)]:
        titles = (names[place] or str(place + 1) for place in texts)
        logger.info("Hashing the text of %s as categories.", list_columns(titles))
    letters = roles | dict.fromkeys(rest, NUMBER) | dict.fromkeys(texts, TEXT)
    by_role = {role: names[place] or None for place, role in roles.items()}
    table = Table(
        "".join(letters[place] for place in range(len(names))),
        by_role.get(LABEL),
        by_role.get(WEIGHT),
        tuple(names[place] for place in sorted(roles) if roles[place] == IDLE and names[place]),
        reading.missing,
        reading.options.decimal,
    )
    return Columns(tuple(_feature_names(heading, rest)) if any(names) else None, bits, table)
