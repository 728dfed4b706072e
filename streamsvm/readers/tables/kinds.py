"""This tells whether a column of features holds numbers, categories or text.

The flags and the first rows decide. Later rows may still show that a column of numbers has words,
and the vocabulary judges each guessed category again once it has all its cells.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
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
from streamsvm.system.arrays import Array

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
    words = reading.late_words
    late = {k for k in places if heading.key(k) in words} if words else set()
    others = (k for k in places if heading.is_text(k) or heading.is_blank(k))
    sampled = sorted({*chosen, *late, *others})
    samples = dict(zip(sampled, heading.sample(sampled) if sampled else (), strict=True))
    for place in late:
        samples[place][words[heading.key(place)]] += 1
    found = late | {
        place
        for place in samples.keys() - chosen
        if (is_hashed and heading.is_text(place))
        or _has_words(heading, place, samples[place], reading)
    }

    def of(some: Collection[int]) -> diagnostics.Samples:
        return {heading.key(place): samples[place] for place in sorted(some)}

    doubts += diagnostics.check_guesses(of(found - late), source, takes_amounts=is_hashed)
    doubts += diagnostics.check_guesses(of(late), source)
    doubts += diagnostics.check_lists(of(chosen), source)
    if is_hashed:
        doubts += diagnostics.check_floats(of(chosen), source, remedy="")
        if reading.missing == "fail":
            recurring = {place for place in found if not diagnostics.are_distinct(samples[place])}
            doubts += diagnostics.check_empty_categories(of(chosen | recurring), source)
    kinds = dict.fromkeys(places, NUMBER)
    kinds |= dict.fromkeys(chosen | found, HASHED if reading.hash_bits else CATEGORY)
    return kinds | {place: TEXT for place in chosen if asked.get(place) == TEXT}


def require_no_late_words(
    heading: Heading, place: int, codes: Array, distinct: Sequence[Any], skips: bool
) -> None:
    """Raise LateWords if a column of numbers has mostly words, from its first word in a part on.

    If the reader `skips` bad rows, then words below numbers are such rows, however many they are.
    """
    is_word = np.array(list(map(_is_word, distinct)))[codes]
    is_filled = ~np.array([is_empty(text_of(cell)) for cell in distinct])[codes]
    first, words = int(is_word.argmax()), int(is_word.sum())
    are_enough = heading.is_blank(place) or (words >= _LEAST_WORDS and not skips)
    if are_enough and 2 * words > is_filled[first:].sum():
        raise LateWords(heading.source, heading.key(place), text_of(distinct[codes[first]]))


def _has_words(heading: Heading, place: int, cells: Counter[Any], reading: Reading) -> bool:
    """A column that is typed as text may hold numbers, and an empty one may hold anything."""
    if all(map(is_empty, cells)):  # As numbers, it would be refused at its first row.
        is_refused = reading.missing == "fail" and not reading.hash_bits
        return heading.is_text(place) or (is_refused and cells.total() >= _LONG_BLANK)
    return diagnostics.is_mostly(lambda cell: number_in_any_spelling(cell) is None, cells)


def _is_word(cell: Any) -> bool:
    text = text_of(cell)
    return isinstance(text, str) and number_in_any_spelling(text) is None and not is_date(text)
