"""This tells whether a column of features holds numbers, categories or text.

The flags and the first rows decide. Later rows may still show that a column of numbers has words.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from streamsvm.readers.columns import CATEGORY, HASHED, NUMBER, TEXT
from streamsvm.readers.reader import LateWords, Reading
from streamsvm.readers.tables import diagnostics
from streamsvm.readers.tables.cell_parser import (
    is_date,
    is_empty,
    number_in_any_spelling,
    text_of,
)
from streamsvm.readers.tables.heading import Heading
from streamsvm.reporting.errors import quote
from streamsvm.system.arrays import Array

_JUDGED = 200  # A column is judged by so many of its distinct cells.
_LONG_BLANK = 1000  # A column that is empty for so many rows may only begin further on.
_LEAST_WORDS = 32  # Fewer words than this among numbers are taken for mistakes.


def hashes_everything(reading: Reading) -> bool:
    """Tell whether numbers are hashed too. Beside texts or means they keep their own features."""
    return bool(reading.hash_bits) and not (reading.options.text or reading.missing == "mean")


def kinds_of(
    heading: Heading,
    reading: Reading,
    places: Sequence[int],
    asked: Mapping[int, str],
    doubts: list[str],
) -> dict[int, str]:
    """Return the kinds of a new table's columns, some of which were `asked` for by a flag."""
    source, is_hashed = heading.source, hashes_everything(reading)
    chosen = {place for place in places if place in asked}
    chosen |= set() if is_hashed else set(heading.categories).intersection(places)
    others = (k for k in places if k not in chosen and (heading.is_text(k) or heading.is_blank(k)))
    sampled = sorted([*chosen, *others])
    samples = dict(zip(sampled, heading.sample(sampled) if sampled else (), strict=True))
    found = {
        place
        for place in samples.keys() - chosen
        if (is_hashed and heading.is_text(place))
        or _has_words(heading, place, samples[place], reading)
    }

    def of(some: Collection[int]) -> diagnostics.Samples:
        return {heading.key(place): samples[place] for place in sorted(some)}

    dates = {place for place in found if _is_mostly(is_date, samples[place])}
    distinct = {place for place in found - dates if diagnostics.are_distinct(samples[place])}
    doubts += diagnostics.check_dates(of(dates), source)
    doubts += diagnostics.check_distinct(of(distinct), source)
    doubts += diagnostics.check_lists(of(chosen), source)
    if is_hashed:
        doubts += diagnostics.check_floats(of(chosen), source, remedy="")
        if reading.missing == "fail":
            doubts += diagnostics.check_empty_categories(of(chosen | found - distinct), source)
    kinds = dict.fromkeys(places, NUMBER)
    kinds |= dict.fromkeys(chosen | found, HASHED if reading.hash_bits else CATEGORY)
    return kinds | {place: TEXT for place in chosen if asked.get(place) == TEXT}


def require_no_late_words(
    heading: Heading, place: int, codes: Array, distinct: Sequence[Any]
) -> None:
    """Raise LateWords if a column of numbers has mostly words, from its first word in a part on."""
    is_word = np.array(list(map(_is_word, distinct)))[codes]
    is_filled = ~np.array([is_empty(text_of(cell)) for cell in distinct])[codes]
    first, words = int(is_word.argmax()), int(is_word.sum())
    if 2 * words > is_filled[first:].sum() and (words >= _LEAST_WORDS or heading.is_blank(place)):
        word = quote(text_of(distinct[codes[first]]))
        found = f"{heading.source} has words such as {word} in {heading.title(place)}"
        raise LateWords(f"{found}, but only below its first rows", heading.key(place))


def has_no_words(distinct: Sequence[Any]) -> bool:
    return not any(map(_is_word, distinct))


def _has_words(heading: Heading, place: int, cells: Counter[Any], reading: Reading) -> bool:
    """A column that is typed as text may hold numbers, and an empty one may hold anything."""
    if all(map(is_empty, cells)):  # As numbers, it would be refused at its first row.
        return heading.is_text(place) or (
            reading.missing == "fail" and cells.total() >= _LONG_BLANK
        )
    return _is_mostly(lambda cell: number_in_any_spelling(cell) is None, cells)


def _is_word(cell: Any) -> bool:
    text = text_of(cell)
    return isinstance(text, str) and number_in_any_spelling(text) is None and not is_date(text)


def _is_mostly(test: Any, cells: Counter[Any]) -> bool:
    filled = dict(islice(((it, n) for it, n in cells.items() if not is_empty(it)), _JUDGED))
    return 2 * sum(count for cell, count in filled.items() if test(cell)) > sum(filled.values())
