"""The features of stored columns have names, by which those of a store meet those of a model."""

import functools
from collections.abc import Iterable

import numpy as np

from streamsvm.readers.columns import (
    ABSENT,
    CATEGORY,
    HASHED,
    NUMBER,
    TEXT,
    Columns,
    Design,
    list_columns,
)
from streamsvm.readers.matching import Match, needs_table
from streamsvm.reporting.errors import InputError
from streamsvm.system.arrays import Array

_TITLES = {NUMBER: "numbers", CATEGORY: "categories", HASHED: "hashed categories", TEXT: "text"}


def feature_names(columns: Columns, indices: Iterable[int]) -> list[str]:
    """Return names like `age`, `town=Oslo`, `age is missing` and `review: not good`.

    A bucket whose words are not on record has only its number, as in `review: #71`.
    """
    if (design := columns.design) is None:
        return [f"#{k}" if columns.hash_bits else columns.name_of(k) for k in indices]

    @functools.cache
    def words(text: int) -> dict[str, str]:
        return dict(line.partition(" ")[::2] for line in design.words[text].split("\n"))

    def name(index: int) -> str:
        if index < len(design.numbers):
            return columns.name_of(design.numbers[index])
        if index < design.first_hashed:
            text, bucket = divmod(index - len(design.numbers), 2**design.bits)
            gram = words(text).get(str(bucket), f"#{bucket}")
            return f"{columns.name_of(design.texts[text])}: {gram}"
        if index < design.first_value:
            return f"#{index - design.first_hashed}"
        column = columns.name_of(design.value_columns[index - design.first_value])
        value = design.values[index - design.first_value]
        return f"{column} is missing" if value is None else f"{column}={value}"

    return [name(int(index)) for index in indices]


def features_by_name(
    known: Columns, found: Columns, matched: Match, source: str
) -> tuple[slice | Array, slice | Array]:
    """Return the features that were `found` and are `known` too, and the index of each in those."""
    if found.hash_bits or known.hash_bits:
        raise InputError(
            f"{source} and the model's data differ in --hash-bits. Convert it with that data's "
            "flags, or give the file itself."
        )
    if known.first_index is not None or found.first_index is not None:
        raise (
            needs_table(source)
            if known.design
            else InputError(
                f"{source} is a table with categories, text or means, but the model takes numbers."
            )
        )
    ours, theirs = _design_of(known), _design_of(found)
    places = (
        range(min(len(ours.kinds), len(theirs.kinds))) if matched.places is None else matched.places
    )
    pairs = {own: place for own, place in enumerate(places) if place != ABSENT}
    _require_same_kinds(known, found, pairs, source)
    count = min(len(ours.values), len(theirs.values))
    heads = {(it.kinds, it.value_columns[:count], it.values[:count]) for it in (ours, theirs)}
    if len(heads) == 1 and list(places) == list(range(len(ours.kinds))):
        return (slice(ours.first_value + count),) * 2  # One side has at most added values.

    numbers = {column: k for k, column in enumerate(theirs.numbers)}
    values = {
        pair: k
        for k, pair in enumerate(
            zip(theirs.value_columns, theirs.values, strict=True), theirs.first_value
        )
    }
    shared = [(numbers[pairs[j]], k) for k, j in enumerate(ours.numbers) if j in pairs]
    for k, (j, value) in enumerate(
        zip(ours.value_columns, ours.values, strict=True), ours.first_value
    ):
        if (index := values.get((pairs.get(j, ABSENT), value))) is not None:
            shared.append((index, k))
    parts: list[Array] = [np.array(shared, np.intp).reshape(-1, 2)]
    hashed = [j for j in ours.of_kind(HASHED) if j in pairs]
    for j in [j for j in ours.texts if j in pairs] + hashed[:1]:
        starts = theirs.buckets_of(pairs[j]).start, ours.buckets_of(j).start
        parts.append(np.arange(2**ours.bits)[:, None] + starts)
    in_found, in_known = np.concatenate(parts).T
    return in_found, in_known


def _design_of(columns: Columns) -> Design:
    return columns.design or Design(NUMBER * (columns.width or 0), 1, 1)


def _require_same_kinds(known: Columns, found: Columns, pairs: dict[int, int], source: str) -> None:
    ours, theirs = _design_of(known), _design_of(found)
    remedy = "Convert it with the flags of the model's data, or give the file itself."
    for own, place in pairs.items():
        kind, other = ours.kinds[own], theirs.kinds[place]
        if kind != other:
            raise InputError(
                f"{source} has {_TITLES[other]} in {list_columns([known.name_of(own)])}, where the "
                f"model has {_TITLES[kind]}. {remedy}"
            )
        if kind in (TEXT, HASHED) and ours.bits != theirs.bits:
            raise InputError(f"{source} lacks the model's --hash-bits {ours.bits}. {remedy}")
        if kind == TEXT and ours.ngrams != theirs.ngrams:
            raise InputError(f"{source} lacks the model's --ngrams {ours.ngrams}. {remedy}")
    # Hashed categories share their buckets, and a column's name or else its place seeds its hash.
    seeds = [
        {
            (known.names[own] if known.names else own)
            for own in ours.of_kind(HASHED)
            if own in pairs
        },
        {(found.names[place] if found.names else place) for place in theirs.of_kind(HASHED)},
    ]
    if seeds[0] != seeds[1]:
        raise InputError(f"{source} hashes other columns than the model does. {remedy}")
