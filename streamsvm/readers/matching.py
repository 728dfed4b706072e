"""Matching the columns of some input to those of a model, or of an earlier part of the input."""

import logging
from collections.abc import Collection, Sequence

from streamsvm.columns import Columns, list_columns, places_by_name
from streamsvm.errors import InputError
from streamsvm.readers.reader import Reading

logger = logging.getLogger(__name__)


def table_places(
    known: Columns,
    names: list[str] | None,
    count: int,
    has_label: bool,
    source: str,
    reading: Reading,
) -> Sequence[int]:
    """Find each known column among a table's `count` columns of features, which may have names."""
    if known.names and names:
        places = places_by_name(known.names, names, source, reading.missing)
        note_extra(known.names, names, source, reading)
        return places
    wanted = len(known.names or (known.table.feature_roles if known.table else ""))
    if not wanted:  # Indices may end before the columns do, or be hashed.
        may_be_wider, least = has_label or reading.options.label is not None, reading.features or 0
        wanted = count if known.hash_bits or (may_be_wider and count > least) else least
    if count != wanted:
        raise InputError(
            f"{source} has {count:,} columns of features, but {wanted:,} are expected, "
            "to be matched by position. Name the others with --label, --weight or --drop."
        )
    return range(count)


def note_extra(known: Collection[str], names: list[str], source: str, reading: Reading) -> None:
    """A model ignores columns that it never saw. A store would lose them."""
    seen = set(known)
    if extra := [name for name in names if name not in seen]:
        if not reading.known:
            raise InputError(
                f"{source} has {list_columns(extra)}, but earlier parts of the input do not. "
                "Give all parts the same columns."
            )
        logger.warning("Ignored %s of %s, which training never saw.", list_columns(extra), source)
