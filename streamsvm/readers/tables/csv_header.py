"""Which of the first rows of a CSV file is its header.

Only titles may stand above it: comments, lines that are too short for the table, and lines that a
spreadsheet has padded with empty cells. So the header is the first other line, or one of those.
A damaged row must not pass for a header, nor a header of years or wavelengths for a row.
"""

import math
from collections.abc import Collection, Sequence
from itertools import compress, count

from streamsvm.readers.tables.spelling import are_plain_numbers, is_text, number_in_any_spelling

_LEAST_ROWS = 8  # that show which cells keep recurring


class FirstRows:
    """`names` are those of a label or a weight, in lower case, and `known` those of features."""

    def __init__(
        self, rows: list[list[str]], width: int, names: Collection[str], known: Collection[str]
    ) -> None:
        self._rows, self._width, self._names, self._known = rows, width, names, known
        self._rows_below: dict[int, list[list[str]]] = {}
        full = [row for row in rows if len(row) == width]
        later_rows = full[len(full) // 2 :]
        later, is_plain = (
            list(zip(*later_rows, strict=True)),
            all(map(are_plain_numbers, later_rows)),
        )
        self._numeric = [k for k, cells in enumerate(later) if is_plain or _are_numbers(cells)]
        self._filled = [k for k, cells in enumerate(later) if any(cells)] or [0]
        self.first = next((k for k, row in enumerate(rows) if not self._is_title(row)), 0)
        self._above = [  # R leaves a name out, and numpy writes its header as a comment.
            k
            for k, row in enumerate(rows[: self.first])
            if len(row) >= width - 1 and sum(map(bool, row)) >= min(width, 2)
        ]

    def sure_header(self) -> int | None:
        def claim(k: int) -> tuple[int, bool, bool, int]:
            row = self._rows[k]
            return sum(map(bool, row)), self._is_named(k), not _is_numbering(row), k

        found = [
            k
            for k in (*self._above, self.first)
            if _is_numbering(self._rows[k]) or self._is_named(k) or self._is_wordy(k)
        ]
        return max(found, key=claim, default=None)  # A title is shorter.

    def possible_header(self) -> int | None:
        """A line that could as well be a header as a row, if there is no sure one."""
        if not self._is_like_rows(self.first):
            return self.first
        return next((k for k in self._above if not self._is_like_rows(k)), None)

    def likeliest_header(self) -> int:
        """If there is no sure one, but the user says that there is one."""
        found = self.possible_header()
        return [*self._above, self.first][0] if found is None else found

    def has_title_as_wide(self) -> bool:
        """Whether the header seems to stand below a line that cannot be told from a row."""
        second = self.first + 1
        if second >= len(self._rows) or self._is_named(self.first):
            return False
        return self._is_named(second) and not self._has_numbers(second) and not self._recurs(second)

    def _is_title(self, row: list[str]) -> bool:
        if len(row) != self._width:
            return len(row) < self._width or row[0].startswith("#") or self._is_padded(row)
        return self._is_padded(row) or (row[0].startswith("#") and not self._is_data(row))

    def _is_padded(self, row: list[str]) -> bool:
        return not any(row[self._filled[-1] :]) and 2 * sum(map(bool, row)) <= len(self._filled)

    def _is_data(self, row: list[str]) -> bool:
        if len(row) != self._width or not self._numeric:
            return False
        cells = [row[k] for k in self._numeric]
        return are_plain_numbers(cells) or not any(map(_is_word, cells))

    def _has_numbers(self, k: int) -> bool:
        return any(map(is_number, self._rows[k]))

    def _is_named(self, k: int) -> bool:
        row = self._rows[k]
        if self._known and 2 * sum(cell in self._known for cell in row) > sum(map(bool, row)):
            return True
        for place in compress(count(), map(self._names.__contains__, map(str.lower, row))):
            name, below = row[place].lower(), set(map(str.lower, self._below(k, place)))
            if _is_word(name) and name not in below and not (name == "y" and "n" in below):
                return True
        return False

    def _is_wordy(self, k: int) -> bool:
        """Whether it has only words, above numbers or above other words that keep recurring."""
        if self._is_data(self._rows[k]) or self._has_numbers(k):
            return False
        if self._numeric:
            return True
        return k == self.first and self._lone_words(k) > 1 and not self._recurs(k)

    def _is_like_rows(self, k: int) -> bool:
        row = self._rows[k]
        is_alike = (
            self._is_data(row) if self._numeric else len(row) == self._width and self._recurs(k)
        )
        return is_alike and not self._lone_words(k)

    def _recurs(self, k: int) -> bool:
        return any(cell and cell in self._below(k, j) for j, cell in enumerate(self._rows[k]))

    def _lone_words(self, k: int) -> int:
        """How many words it has to itself, in columns whose others keep recurring."""
        if len(self._others(k)) < _LEAST_ROWS:
            return 0
        columns = ((it, self._below(k, j)) for j, it in enumerate(self._rows[k]) if _is_word(it))
        return sum(it not in below and 4 * len(set(below)) <= len(below) for it, below in columns)

    def _below(self, k: int, place: int) -> list[str]:
        place += len(self._rows[k]) < self._width
        return [row[place] for row in self._others(k)] if place < self._width else []

    def _others(self, k: int) -> list[list[str]]:
        """The rows below a line, but for its copies: joined files repeat their header."""
        if k not in self._rows_below:
            rows = (row for row in self._rows[k + 1 :] if len(row) == self._width)
            self._rows_below[k] = [row for row in rows if row != self._rows[k]]
        return self._rows_below[k]


def is_number(cell: str) -> bool:
    number = number_in_any_spelling(cell)
    return number is not None and not math.isnan(number)


def _is_word(cell: str) -> bool:
    return number_in_any_spelling(cell) is None


def _are_numbers(cells: Sequence[str]) -> bool:
    return are_plain_numbers(cells) or (any(map(is_number, cells)) and not is_text(cells))


def _is_numbering(row: list[str]) -> bool:
    """Whether these are the names that pandas gives to the columns of an array."""
    names = row[not row[0] :]
    return len(names) >= (3 if row[0] else 2) and all(it == str(k) for k, it in enumerate(names))
