"""One rule matches some data's columns to the known ones of a model or of an earlier part.

- Where both have names, they go by name.
- Two LIBSVM texts go by the index as written.
- Text meets other columns from its base on, which must be proved or stated.
- Any others go by position, and must be equally many.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from streamsvm.options import InputOptions
from streamsvm.readers.columns import ABSENT, HASHED, Columns, list_columns, split_lists
from streamsvm.readers.feature_hashing import unnamed_for_hashing
from streamsvm.readers.reader import Reading
from streamsvm.reporting.errors import InputError, UsageError, quote

logger = logging.getLogger(__name__)

_NAME_THE_OTHERS = "Name any columns that are no features with --label, --weight or --drop."


class Match(NamedTuple):
    """A match by name has `places`. In any other, column j is the known column j + `shift`."""

    places: list[int] | None = None  # the place of each known column in the data, or ABSENT
    shift: int = 0
    absent: int = 0  # the number of known columns that the data lacks, and that count as 0
    extra: Sequence[str] = ()  # the names of columns that are left out

    def report(self, source: str) -> None:
        if self.absent:
            noun = "column, which counts" if self.absent == 1 else "columns, which count"
            logger.warning("%s lacks %s %s as 0.", source, f"{self.absent:,}", noun)
        if self.extra:
            extra = list_columns(self.extra)
            logger.warning("Ignored %s of %s, which training never saw.", extra, source)


def match(
    known: Columns,
    found: Columns,
    source: str,
    is_part: bool = False,
    advice: str = "Check that it has the model's columns.",
) -> Match:
    """Match the columns that were `found` in `source`, under their options, or refuse them.

    A model can ignore a column that it never saw, but a store would lose that of a later part.
    A refusal of too many columns ends with the `advice`.
    """
    if known.design and found.first_index is not None:
        raise needs_table(source)
    if known.names and found.names:
        matched = _by_name(known.names, found, source, is_part)
    elif known.names and known.hash_bits and found.first_index is not None:
        raise unnamed_for_hashing(source)
    elif found.first_index is not None:
        base = known.first_index
        base = _base_of_data(found, known.width, source) if base is None else base
        matched = Match(shift=found.first_index - base)
    else:
        matched = _by_position(known, found, source, is_part, advice)
    if found.hash_bits and not _is_hashed_alike(known, found, matched):
        other = "first part" if is_part else "model's data"
        raise InputError(
            f"{source} is hashed into {found.hash_bits} bits, and not as the {other} was. "
            "Convert it with that data's --hash-bits and columns, or give the file itself."
        )
    return matched


def table_places(
    known: Columns,
    names: list[str] | None,
    count: int,
    has_label: bool,
    source: str,
    reading: Reading,
) -> Sequence[int]:
    """Find each known column among a table's `count` columns of features, which may have names."""
    found = Columns(tuple(names) if names else None, count=count, options=reading.options)
    matched = match(known, found, source, reading.is_part, _NAME_THE_OTHERS)
    # A table may be wider than the LIBSVM text of a model, but the surplus may also be a label,
    # or an id that is to be kept.
    may_hold_label = not has_label and reading.options.label is None
    is_in_doubt = matched.places is None and (may_hold_label or reading.keep)
    if is_in_doubt and known.width and count > (wanted := known.width - matched.shift):
        raise InputError(f"{_widths(source, count, wanted)}. {_NAME_THE_OTHERS}")
    kept = {str(column).strip() for column in split_lists(reading.keep, names or ())}
    matched._replace(extra=[name for name in matched.extra if name not in kept]).report(source)
    return [*range(count), *[ABSENT] * matched.absent] if matched.places is None else matched.places


def require_same_means(known: Columns, reading: Reading) -> None:
    """Refuse --missing mean for columns without means, and zeros in a store that has them."""
    if reading.missing == "mean" != known.missing:
        has_none = "store was not converted" if reading.is_part else "model was not trained"
        raise UsageError(f"The {has_none} with --missing mean, so it has no means.")
    if reading.is_part and known.missing == "mean" and reading.missing == "zero":
        raise UsageError("The store has --missing mean, which --append keeps. Leave out --missing.")


def require_same_values(known: Columns, stored: Columns, source: str) -> None:
    """Refuse a store that has other values than the model would have read from its input."""
    if known.missing != "mean" and stored.design and None in stored.design.values:
        raise InputError(
            f"{source} has empty cells that wait for a mean, but the model was not trained with "
            "--missing mean. Train it with that, or convert the data with --missing zero."
        )
    table = stored.table  # Only an AnnData has names, but no roles.
    is_anndata = table and not table.roles and (stored.names or table.label)
    if known.layer and table and is_anndata and not table.layer:
        raise InputError(
            f"{source} has the matrix X of its AnnData, but the model takes the layer "
            f"{quote(known.layer)}. Convert it with --layer, which may name X if that has the same "
            "kind of values."
        )


def needs_table(source: str) -> InputError:
    return InputError(
        f"The training data is a table with categories, text or means, so give {source} as a table "
        "with the same columns."
    )


def require_meaning(options: InputOptions, *sides: str | Columns) -> None:
    """Refuse --index-base where nothing has indices, and --absent where nothing has columns.

    A side is the columns of a model or a store, or else the name of an input's format.
    """
    described = [side for side in sides if isinstance(side, Columns)]
    has_text = "libsvm" in sides or any(side.first_index is not None for side in described)
    if options.index_base is not None and not has_text:
        raise UsageError(
            "--index-base does not apply here, since neither the data nor a model comes from "
            "LIBSVM text. Leave it out."
        )
    if options.absent == "zero" and ("dna" in sides or not all(described)):
        raise UsageError("--absent does not apply to DNA, which has no columns. Leave it out.")


def require_base(found: Columns, source: str) -> None:
    """Refuse text whose own base is not the one that its options state."""
    if (stated := found.options.index_base) is not None and found.base not in (None, stated):
        fact = "uses index 0" if found.stated_base is None else f"counts from {found.base}"
        raise InputError(f"{source} {fact}, so --index-base {stated} is wrong for it.")


def _by_name(wanted: Sequence[str], found: Columns, source: str, is_part: bool) -> Match:
    by_name, seen = {name: place for place, name in enumerate(found.names or ())}, set(wanted)
    absent = [name for name in wanted if name not in by_name]
    extra = [name for name in by_name if name not in seen]
    if is_part and extra:
        raise InputError(
            f"{source} has {list_columns(extra)}, but earlier parts of the input do not. "
            "Give all parts the same columns."
        )
    has_some = len(absent) < len(wanted)
    if absent and not (has_some and found.options.absent == "zero"):
        remedy = ", or pass --absent zero to count them as 0" * (has_some and not is_part)
        raise InputError(
            f"{source} lacks {list_columns(absent)}. Columns are matched by name: "
            f"name them as in the {'earlier parts' if is_part else 'training data'}{remedy}."
        )
    return Match([by_name.get(name, ABSENT) for name in wanted], 0, len(absent), extra)


def _by_position(known: Columns, found: Columns, source: str, is_part: bool, advice: str) -> Match:
    width, wanted, shift = found.width, known.width, 0
    if known.first_index is not None:
        shift = _base_of_model(known, found, source, advice) - known.first_index
    if width is None or wanted is None:  # The width of hashed columns is not always on record.
        return Match(shift=shift)
    wanted -= shift
    is_text = known.first_index is not None  # LIBSVM text need not have used its last columns.
    if width == wanted or (is_text and width > wanted):
        return Match(shift=shift)
    if width < wanted and found.options.absent == "zero":
        return Match(shift=shift, absent=wanted - width)
    if is_part:
        advice = "Give all parts the same columns."
    elif width < wanted:
        advice = "Give it the model's columns, or pass --absent zero if it lacks the last ones."
    raise InputError(f"{_widths(source, width, wanted)}. {advice}")


def _base_of_data(text: Columns, width: int | None, source: str) -> int:
    """Return the index in the data's text of the first of a model's `width` columns."""
    if (base := text.base if text.base is not None else text.options.index_base) is not None:
        return base
    if text.width is not None and text.width in (0, width):
        return 1
    reach = f" and does not end at the model's last column, {width:,}" if width else ""
    raise InputError(
        f"{source} never uses index 0{reach}, so its indices may count from 0 or from 1, and the "
        "model was trained on an array or a table. Pass --index-base 1 if they count from 1, as "
        "LIBSVM's do, or --index-base 0 if from 0, as scikit-learn writes them."
    )


def _base_of_model(text: Columns, found: Columns, source: str, advice: str) -> int:
    """Return the index in the model's text of the first of the columns that were `found`."""
    text = text.under(found.options)
    require_base(text, "The model's training data")
    if text.base is not None:
        return text.base
    if text.width is not None and text.width == found.width:
        return 1
    doubt = f"{source} has columns, not indices"
    if text.width is not None and found.width is not None:
        doubt = _widths(source, found.width, text.width)
        if found.width < text.width and found.options.absent != "zero":
            advice = "If it lacks the last columns, also pass --absent zero."
    raise InputError(
        f"{doubt}, and the model's LIBSVM text never used index 0. Pass --index-base 1 if that "
        "text counts from 1, as LIBSVM's does, or --index-base 0 if from 0, as scikit-learn "
        f"writes it. {advice}"
    )


def _widths(source: str, found: int, wanted: int) -> str:
    return f"{source} has {found:,} columns of features, but {wanted:,} are expected"


def _is_hashed_alike(known: Columns, found: Columns, matched: Match) -> bool:
    """Tell whether hashed data fits as it is, since its columns cannot be moved or left out."""

    def keys(columns: Columns) -> tuple[int | None, bool, set[object]]:
        roles = columns.table.feature_roles if columns.table else ""
        pairs = zip(columns.names or range(len(roles)), roles, strict=False)
        return columns.hash_bits, bool(columns.names), {pair for pair in pairs if pair[1] == HASHED}

    is_in_place = found.first_key == known.first_key + matched.shift
    return keys(found) == keys(known) and is_in_place and not matched.extra
