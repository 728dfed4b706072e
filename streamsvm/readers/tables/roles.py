"""The flags, the model and the column names decide what each column of a table is for."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from streamsvm.options import Column, InputOptions
from streamsvm.readers.batch import MAX_INDEX
from streamsvm.readers.columns import (
    ABSENT,
    CATEGORY,
    HASHED,
    IGNORED,
    KINDS,
    LABEL,
    NUMBER,
    TEXT,
    WEIGHT,
    Columns,
    Design,
    Table,
    list_columns,
    split_lists,
)
from streamsvm.readers.labels import EMPTY, LABEL_NAMES, label_names
from streamsvm.readers.matching import require_same_means, table_places
from streamsvm.readers.reader import Reading
from streamsvm.readers.tables import diagnostics
from streamsvm.readers.tables.heading import Heading
from streamsvm.readers.tables.kinds import hashes_everything, kinds_of
from streamsvm.readers.tables.vectors import known_length, place_names
from streamsvm.reporting.errors import InputError, StreamSVMError, UsageError

logger = logging.getLogger(__name__)

MAX_COLUMNS = 10**6
NO_LABEL = "none"
TEXT_BITS, NGRAMS = 20, 2  # unless --hash-bits and --ngrams say otherwise

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class Roles:
    """These are the places of a table's features, label and row weight.

    The values of a column of vectors have places of their own, beyond the table's last column.
    """

    heading: Heading
    features: list[int]  # the place of each feature in the table, or ABSENT
    label: int | None
    weight: int | None
    columns: Columns
    vectors: Mapping[int, range]  # the places of the values of each column of vectors
    guessed: Collection[int] = ()  # the features that only their cells have made categories

    def of_kinds(self, *wanted: str) -> set[int]:
        """Return the places of the table's features of some kinds."""
        kinds = self.columns.table.feature_roles if self.columns.table else ""
        pairs = zip(self.features, kinds, strict=False)
        return {place for place, kind in pairs if kind in wanted and place != ABSENT}

    @property
    def words(self) -> set[int]:
        """The places of the features that are categories or text."""
        return self.of_kinds(CATEGORY, HASHED, TEXT)


def require_width(width: int, source: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns, above the limit of {MAX_COLUMNS:,} for a table. "
            "Save it as LIBSVM text or as a sparse matrix."
        )


def assign(heading: Heading, reading: Reading, known: Columns) -> Roles:
    """Give each column its role. `known` are the columns of the model or of an earlier file.

    This goes on past a doubt with its best guess, so that one refusal can list every flag needed.
    """
    doubts = list(heading.doubts)
    try:
        roles = _assign_roles(heading, reading, known, doubts)
        doubts += _doubts_of_cells(roles, reading, known, is_refused=bool(doubts))
    except StreamSVMError as error:
        if not doubts:
            raise
        doubts.append(str(error))
    if doubts:
        raise diagnostics.refusal(heading.source, doubts)
    for kind, note in (
        (CATEGORY, "Reading %s as categories."),
        (HASHED, "Hashing the text of %s as categories."),
    ):
        if (places := roles.of_kinds(kind)) and not _is_matched(reading, known):
            logger.info(note, list_columns(map(heading.key, sorted(places))))
    return replace(roles, guessed=_guessed(roles, reading)) if reading.is_part else roles


def _guessed(roles: Roles, reading: Reading) -> set[int]:
    """Return the categories that nothing has asked for, unless a store has values of them."""
    heading, design = roles.heading, reading.known.design
    places = roles.of_kinds(CATEGORY).difference(
        _asked(heading, reading.options), heading.categories
    )
    pairs = zip(design.value_columns, design.values, strict=True) if design else ()
    filled = {column for column, value in pairs if value not in EMPTY}
    return {j for j, place in enumerate(roles.features) if place in places} - filled


def _is_matched(reading: Reading, known: Columns) -> bool:
    """Tell whether the table must be matched to known columns, instead of defining its own."""
    return bool(reading.known or known.table or known.names or reading.features is not None)


def _assign_roles(heading: Heading, reading: Reading, known: Columns, doubts: list[str]) -> Roles:
    options, names, source = reading.options, heading.names, heading.source
    require_width(len(names), source)
    _require_positions_from_1(heading, options)
    roles = _with_flags(_known_roles(heading, known, options.label), heading, options)
    if options.label is None and LABEL not in roles.values():
        try:
            roles |= label_by_name(heading, reading, known, roles)
        except InputError as error:
            if _is_matched(reading, known):
                raise
            doubts.append(str(error))
    label, weight = (_first(roles, role) for role in (LABEL, WEIGHT))
    rest = [place for place in range(len(names)) if place not in roles]
    if not rest:
        raise InputError(f"{source} has no column left for features. Check its separators.")
    asked = _asked(heading, options)
    if taken := sorted(
        place for place in asked if roles.get(place) == LABEL and asked[place] == TEXT
    ):
        raise UsageError(f"--text names {heading.title(taken[0])}, which holds the labels.")
    vectors = _vectors(heading, [place for place in rest if place not in asked], known)
    rest = [each for place in rest for each in vectors.get(place, [place])]

    if not _is_matched(reading, known):
        columns = _columns_of(heading, reading, roles, rest, vectors, doubts)
        return Roles(heading, rest, label, weight, columns, vectors)
    own = _feature_names(heading, rest, vectors) if known.names and any(names) else None
    places = table_places(known, own, len(rest), label is not None, source, reading)
    features = [ABSENT if place == ABSENT else rest[place] for place in places]
    used = {place: span for place, span in vectors.items() if not set(features).isdisjoint(span)}
    return Roles(heading, features, label, weight, known, used)


def _asked(heading: Heading, options: InputOptions) -> dict[int, str]:
    """Return the kinds that --categorical and --text give to columns."""
    categories = _places(heading, options.categorical, "--categorical")
    texts = _places(heading, options.text, "--text")
    if both := [place for place in texts if place in categories]:
        raise UsageError(f"--categorical and --text both name {heading.title(both[0])}.")
    return dict.fromkeys(categories, CATEGORY) | dict.fromkeys(texts, TEXT)


def _vectors(heading: Heading, places: list[int], known: Columns) -> dict[int, range]:
    """Find the columns of vectors among these, and give places to their values."""
    vectors, end = {}, len(heading.names)
    for place in places:
        if (found := heading.vector_length(place)) is None:
            continue
        # Vectors of another length than the known ones are bad rows, not other columns.
        length = known_length(heading.key(place), known.names) or max(found, 1)
        vectors[place], end = range(end, end + length), end + length
        require_width(end - len(vectors), heading.source)
    return vectors


def _with_flags(roles: dict[int, str], heading: Heading, options: InputOptions) -> dict[int, str]:
    """Return the roles as --drop, --weight and --label change them."""
    roles = roles | dict.fromkeys(_places(heading, options.drop, "--drop"), IGNORED)
    for role, option, given in (
        (WEIGHT, "--weight", options.weight),
        (LABEL, "--label", options.label),
    ):
        if given is None:
            continue
        roles = {place: IGNORED if old == role else old for place, old in roles.items()}
        if given != NO_LABEL or NO_LABEL in heading.names:
            place = heading.find(given, option)
            if roles.get(place) == WEIGHT and options.weight is not None:
                raise UsageError(f"--label and --weight both name {heading.title(place)}.")
            roles[place] = role
    return roles


def _doubts_of_cells(roles: Roles, reading: Reading, known: Columns, is_refused: bool) -> list[str]:
    """Return a message for each flag that the cells of the first rows call for."""
    heading, options = roles.heading, reading.options
    features = set(roles.features).intersection(range(len(heading.names)))
    doubts = _doubts_of_known(roles, reading) if _is_matched(reading, known) else []
    # The rows would reveal these faults anyway, but only in a later run.
    if options.on_error == "fail" and (doubts or is_refused):
        numbers = heading.samples(features - roles.words)
        doubts += diagnostics.check_other_types(numbers, heading.source)
        if reading.missing == "fail":
            doubts += diagnostics.check_empty_numbers(numbers, heading.source)
        label = (
            roles.label
            if reading.labels and not (options.label_type or options.multilabel)
            else None
        )
        if label is not None and not heading.is_typed(label):
            doubts += diagnostics.check_labels(heading.sample([label])[0], heading.source)
    return doubts


def _doubts_of_known(roles: Roles, reading: Reading) -> list[str]:
    """Refuse flags that contradict how the known columns were read."""
    heading, options, design = roles.heading, reading.options, roles.columns.design
    asked = _asked(heading, options)
    earlier = "the first conversion" if reading.is_part else "training"
    for option, kinds in (("--categorical", CATEGORY + HASHED), ("--text", TEXT)):
        named = {place for place in roles.features if asked.get(place) == kinds[0]}
        if others := named - roles.of_kinds(*kinds):
            titles = list_columns(map(heading.key, sorted(others)))
            raise UsageError(f"{option} names {titles}, which {earlier} read in another way.")
    if options.ngrams and options.ngrams != (design and design.ngrams):
        raise UsageError(f"--ngrams {options.ngrams} is not what {earlier} used. Leave it out.")
    require_same_means(roles.columns, reading)
    remedy = ", or name the column with --categorical if training had them like this"
    hashed = set() if design else roles.words - asked.keys()
    return [*diagnostics.check_floats(heading.samples(hashed), heading.source, remedy)]


def _first(roles: dict[int, str], wanted: str) -> int | None:
    return next((place for place, role in roles.items() if role == wanted), None)


def _known_roles(heading: Heading, known: Columns, label: Column | None) -> dict[int, str]:
    """Return the roles that the format or the known table gives to columns other than features."""
    names, table = heading.names, known.table
    roles = dict.fromkeys([*heading.ignored, *heading.blank], IGNORED)
    if any(names):
        # Columns before the first named one are the levels of an index.
        unnamed = next(place for place, name in enumerate(names) if name)
        roles |= {
            k: IGNORED for k, name in enumerate(names) if k < unnamed or _INDEX_NAME.fullmatch(name)
        }
    if table and known.names and any(names):
        by_name = dict.fromkeys(table.dropped, IGNORED) | {table.label: LABEL, table.weight: WEIGHT}
        roles |= {place: by_name[name] for place, name in enumerate(names) if name in by_name}
    elif table and len(table.roles) == len(names):
        labels = [k for k, name in enumerate(names) if name.lower() in LABEL_NAMES]
        if label is not None and label != NO_LABEL:
            labels = [heading.find(label, "--label")]
        told = roles | dict.fromkeys(labels, LABEL)
        if all(table.roles[place] == role for place, role in told.items()):
            return {k: role for k, role in enumerate(table.roles) if role not in KINDS}
    return roles


def _places(heading: Heading, columns: Iterable[Column] | None, option: str) -> list[int]:
    return [heading.find(column, option) for column in split_lists(columns or (), heading.names)]


def _require_positions_from_1(heading: Heading, options: InputOptions) -> None:
    """Refuse position 0 beside other positions.

    A lone 0 can only be the first column. Beside it, a 1 could be the first or the second.
    """
    lists = split_lists(options.listed_columns, heading.names)
    given = {str(column).strip() for column in (options.label, options.weight, *lists)}
    positions = {
        int(column)
        for column in given
        if re.fullmatch("[0-9]{1,9}", column) and column not in heading.names
    }
    if 0 in positions and len(positions) > 1:
        raise UsageError(
            f"The flags name the columns 0 and {max(positions)} of {heading.source}, but positions "
            "count from 1. Add 1 to each, or give names."
        )


def label_by_name(
    heading: Heading, reading: Reading, known: Columns, roles: dict[int, str]
) -> dict[int, str]:
    """Return the role of the one column that is named like a label, such as `target`."""
    names, features = heading.names, set(known.names or ())
    usual = label_names(reading.options)
    places = [
        place
        for place, name in enumerate(names)
        if name.lower() in usual and place not in roles and name not in features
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
    found = f"no column named {', '.join(usual[:-1])} or {usual[-1]}"
    raise InputError(
        f"{heading.source} has {found if any(names) else 'no header'}. Pass --label with the "
        f"label's name or position (1 is the first, -1 the last), or --label {NO_LABEL}."
    )


def _feature_names(heading: Heading, rest: list[int], vectors: Mapping[int, range]) -> list[str]:
    of_places = list(heading.names)
    for place, span in vectors.items():
        of_places += place_names(heading.key(place), len(span))
    names = [of_places[place] or f"column {place + 1}" for place in rest]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{heading.source} has {list_columns(repeated)} more than once, and columns are "
            "matched by name. Rename them, or pass --drop with a position."
        )
    return names


def _columns_of(
    heading: Heading,
    reading: Reading,
    roles: dict[int, str],
    rest: list[int],
    vectors: Mapping[int, range],
    doubts: list[str],
) -> Columns:
    """Return the record of a new table's columns, of which those in `rest` are features."""
    names, options = heading.names, reading.options
    if options.ngrams and not options.text:
        raise UsageError("--ngrams is an option of --text. Pass that too.")
    own = [place for place in rest if place < len(names)]
    letters = roles | kinds_of(heading, reading, own, _asked(heading, options), doubts)
    letters |= {place: NUMBER * len(span) for place, span in vectors.items()}
    by_role = {role: names[place] or None for place, role in roles.items()}
    table = Table(
        "".join(letters[place] for place in range(len(names))),
        by_role.get(LABEL),
        by_role.get(WEIGHT),
        tuple(names[place] for place in sorted(roles) if roles[place] == IGNORED and names[place]),
        reading.missing,
        reading.options.decimal,
        reading.options.label_separator,
    )
    features = tuple(_feature_names(heading, rest, vectors)) if any(names) else None
    kinds = table.feature_roles
    if hashes_everything(reading) or not (kinds.strip(NUMBER) or reading.missing == "mean"):
        return Columns(features, reading.hash_bits, table)
    bits, ngrams = reading.hash_bits or TEXT_BITS, options.ngrams or NGRAMS
    design = Design(kinds, bits, ngrams, words=("",) * kinds.count(TEXT))
    if design.features > MAX_INDEX:
        raise UsageError(
            f"{heading.source} would have {design.features:,} features, above the limit of "
            f"{MAX_INDEX:,}. Pass a smaller --hash-bits than {bits}."
        )
    return Columns(features, None, table, design=design)
