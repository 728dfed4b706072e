"""These checks find the flags that a table needs, as far as its first rows show.

Each yields a message for what it finds, and one refusal lists them all. `Samples` maps each column,
as a flag would name it, to the counts of its first cells.
"""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Number
from typing import Any

from streamsvm.readers.columns import list_columns
from streamsvm.readers.labels import AS_TEXT, BOOLEANS, EMPTY, are_codes, spelled
from streamsvm.readers.tables.cell_parser import (
    is_amount,
    is_date,
    is_empty,
    is_text,
    number_in_any_spelling,
)
from streamsvm.reporting.errors import InputError, quote

Samples = Mapping[str, Counter[Any]]

DATE_REMEDY = "Save what matters of them instead, such as an age in days or a weekday"
SAMPLE_BYTES = 2**22
_SAMPLE_CELLS, _LEAST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS = 2**19, 4, 20_000
# Each is the fewest cells to judge by, and the share of distinct cells above which they are not
# categories.
_OF_WORDS, _OF_PROSE = (10, 0.9), (3, 0.5)
_PROSE_WORDS = 5  # Prose has at least this many words in a cell, on average.
_JUDGED = 200  # A column is judged by about so many of its distinct cells.
_MANY_AMOUNTS = 20  # Up to so many, such as `36 months` and `60 months`, are fine as categories.
_MOST_NAMED = 50  # A message spells out at most this many columns in a flag.


def sample_height(columns: int) -> int:
    """Return how many rows to sample: enough, within a limit, for many categories to recur."""
    return min(max(_SAMPLE_CELLS // max(columns, 1), _LEAST_SAMPLE_ROWS), _MOST_SAMPLE_ROWS)


def refusal(source: str, doubts: Sequence[str]) -> InputError:
    if len(doubts) == 1:
        return InputError(doubts[0])
    listed = " ".join(f"({number}) {doubt}" for number, doubt in enumerate(doubts, 1))
    return InputError(f"There are {len(doubts)} things to settle about {source}. {listed}")


def check_guesses(samples: Samples, source: str, takes_amounts: bool = False) -> Iterator[str]:
    """Report columns that were taken for categories, but hold dates, amounts, ids or free text."""
    rest = {name: filled for name, cells in samples.items() if (filled := _filled(cells))}

    def taken(test: Callable[[Counter[Any]], bool]) -> Samples:
        return {name: rest.pop(name) for name in list(rest) if test(rest[name])}

    yield from _check_dates(taken(_are_dates), source)
    if not takes_amounts:
        for name, cells in taken(_are_amounts).items():
            yield _describe_amounts(name, cells, source)
    yield from _check_distinct(taken(are_distinct), source)


def is_mostly(test: Callable[[Any], bool], cells: Counter[Any]) -> bool:
    """Tell whether most filled cells pass a test, judging by the first distinct ones."""
    filled = dict(islice(((it, n) for it, n in cells.items() if not is_empty(it)), _JUDGED))
    return 2 * sum(count for cell, count in filled.items() if test(cell)) > sum(filled.values())


def _share(test: Callable[[Any], bool], filled: Counter[Any]) -> float:
    """Estimate the share of the distinct cells that pass a test."""
    some = list(filled)[:: len(filled) // _JUDGED + 1]
    return sum(map(test, some)) / len(some)


def _are_dates(filled: Counter[Any]) -> bool:
    return _share(is_date, filled) > 0.5 or is_mostly(is_date, filled)


def _are_amounts(filled: Counter[Any]) -> bool:
    if len(filled) <= _MANY_AMOUNTS:
        return not any(_is_word(cell) or cell in BOOLEANS for cell in filled)
    return _share(is_amount, filled) > 0.5


def _describe_amounts(name: str, filled: Counter[Any], source: str) -> str:
    amount = next(filter(is_amount, filled))
    word = next((cell for cell, _ in filled.most_common() if not is_amount(cell)), None)
    beside, remedy = "", "Save them as plain numbers"
    if word is not None:
        beside, remedy = f", beside {quote(spelled(word))}", "Leave a cell without a number empty"
    elif not any(map(_is_word, filled)):
        beside, remedy = ", but is empty in the first rows", "Pass --missing mean or --missing zero"
    return (
        f"{source} has numbers such as {quote(spelled(amount))} in {list_columns([name])}{beside}. "
        f"{remedy}, or pass {_flag('--categorical', [name])} if they are codes."
    )


def _is_word(cell: Any) -> bool:
    return number_in_any_spelling(cell) is None


def are_distinct(cells: Counter[Any]) -> bool:
    """Tell whether a column is free text or ids. As categories, these would memorise the rows."""
    filled = _filled(cells)
    if len(filled) <= _OF_PROSE[1] * filled.total():
        return False
    least, share = _OF_PROSE if _is_prose(filled) else _OF_WORDS
    return filled.total() >= least and len(filled) > share * filled.total()


def _check_distinct(samples: Samples, source: str) -> Iterator[str]:
    if samples:
        prose = [name for name, cells in samples.items() if _is_prose(_filled(cells))]
        ids = [name for name in samples if name not in prose]
        remedies = [f"{_flag('--text', prose)} to use its words"] * bool(prose)
        remedies += [f"{_flag('--drop', ids)}"] * bool(ids)
        yield (
            f"In {source}, nearly every cell of {list_columns(samples)} is different, such as "
            f"{_example(samples)}. Free text and ids are no categories, so pass "
            f"{' and '.join(remedies)}."
            + " (--categorical is for values that do recur further on, and --text for words.)"
            * bool(ids)
        )


def _check_dates(samples: Samples, source: str) -> Iterator[str]:
    if samples:
        date = next(cell for cells in samples.values() for cell in cells if is_date(cell))
        yield (
            f"{source} has dates or times in {list_columns(samples)}, such as {quote(date)}. "
            f"{DATE_REMEDY}, or pass {_flag('--drop', samples)}."
        )


def check_other_types(samples: Samples, source: str) -> Iterator[str]:
    """Report columns whose cells are neither numbers nor text, such as dates and lists."""
    if found := {name: cells for name, cells in samples.items() if is_text(cells)}:
        yield (
            f"{source} has no numbers in {list_columns(found)}, but cells such as "
            f"{_example(found)}. Pass {_flag('--drop', found)}."
        )


def check_empty_numbers(samples: Samples, source: str) -> Iterator[str]:
    if found := [name for name, cells in samples.items() if any(map(is_empty, cells))]:
        yield (
            f"{source} has empty cells in {list_columns(found)}. Pass --missing mean or "
            "--missing zero to fill them in, or convert with --on-error skip to leave their rows "
            "out."
        )


def check_empty_categories(samples: Samples, source: str) -> Iterator[str]:
    """Report a column of categories that spells a missing value in several ways.

    `NA` beside an empty cell may be North America, but both would be read as no category.
    """
    for name, cells in samples.items():
        marks = sorted({cell if isinstance(cell, str) else "" for cell in cells if is_empty(cell)})
        if len(marks) > 1:
            yield (
                f"{source} has {' and '.join(map(quote, marks))} in {list_columns([name])}. Pass "
                "--missing zero if they all stand for no value, or rename any that is a category."
            )


def check_floats(samples: Samples, source: str, remedy: str) -> Iterator[str]:
    """Report categories that are whole numbers written as floats.

    pandas writes the code 101 as 101.0 in a file where no code has a letter and one is empty.
    """
    for name, cells in samples.items():
        filled = _filled(cells)
        if filled and all(
            isinstance(cell, str) and re.fullmatch(r"-?\d+\.0+", cell) for cell in filled
        ):
            code = next(iter(filled))
            yield (
                f"{source} has categories such as {quote(code)} in {list_columns([name])}, which "
                f"is not {quote(code.partition('.')[0])}. Save them as whole numbers{remedy}."
            )


def check_lists(samples: Samples, source: str) -> Iterator[str]:
    """Report columns of lists or records, whose samples hold only their type."""
    for name, cells in samples.items():
        if not all(isinstance(cell, str | Number | None) for cell in cells):
            yield f"{source} has lists or records in {list_columns([name])}. Pass --drop instead."


def check_labels(cells: Collection[str], source: str) -> Iterator[str]:
    """Report labels, written in text, that are missing or that can only be read as text."""
    if marks := sorted(set(filter(None, cells)).intersection(EMPTY)):
        yield (
            f"{source} has the label {quote(marks[0])}, which stands for a missing value. Convert "
            f"with --on-error skip to leave its rows out, or {AS_TEXT}."
        )
    elif are_codes(cell for cell in cells if "," not in cell and cell.lower() not in BOOLEANS):
        yield (
            f"{source} has labels that are numbers among words, or that spell one number in two "
            f"ways. Label all rows alike, or {AS_TEXT}."
        )


def _filled(cells: Counter[Any]) -> Counter[Any]:
    return Counter({cell: count for cell, count in cells.items() if not is_empty(cell)})


def _is_prose(cells: Counter[Any]) -> bool:
    words = sum((spelled(cell).count(" ") + 1) * count for cell, count in cells.items())
    return words >= _PROSE_WORDS * max(cells.total(), 1)


def _example(samples: Samples) -> str:
    cells = (cell for column in samples.values() for cell in column if not is_empty(cell))
    return quote(spelled(next(cells, "")))


def _flag(option: str, names: Collection[str]) -> str:
    """Return an option with these columns as its value, or alone if they do not fit a message."""
    if len(names) > _MOST_NAMED or any("," in name or len(name) > 40 for name in names):
        return option
    return f"{option} {shlex.quote(','.join(names))}"
