"""Every format of tables describes its columns in a heading."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streamsvm.options import Column
from streamsvm.readers.columns import find_column
from streamsvm.reporting.errors import quote


@dataclass(frozen=True)
class Heading:
    """A heading describes a table's columns in the same way for every format."""

    source: str
    names: list[str]  # "" for a column that has none
    is_text: Callable[[int], bool]
    ignored: Collection[int] = ()  # columns that the format knows to be no data
    blank: Collection[int] = ()  # unnamed columns at the sides, whose first cells are all empty
    # This counts how often each cell stands in the first rows, for each of some columns.
    sample: Callable[[Sequence[int]], list[Counter[Any]]] = lambda places: [
        Counter() for _ in places
    ]
    is_typed: Callable[[int], bool] = lambda _: True  # whether a column tells "7" from 7
    constants: Mapping[int, str] = field(default_factory=dict)  # columns that are not in the file
    doubts: Sequence[str] = ()  # what the format could not settle, each with the flag that does
    # This finds the length of a column's vectors, which is None if it holds something else.
    vector_length: Callable[[int], int | None] = lambda _: None
    categories: Collection[int] = ()  # the columns whose type says that they are categories
    is_blank: Callable[[int], bool] = lambda _: False  # whether it starts empty, and has no type

    def find(self, given: Column, option: str) -> int:
        """Return the place of a column that an option gives. Positions skip folders' columns."""
        if named := [place for place in self.constants if self.names[place] == given]:
            return named[0]
        width = len(self.names) - len(self.constants)
        while width > 1 and width - 1 in self.blank:
            width -= 1
        return find_column(given, self.names[:width], option, self.source)

    def samples(self, places: Iterable[int]) -> dict[str, Counter[Any]]:
        """Return the samples of some columns, keyed as a flag would name them."""
        chosen = sorted(places)
        found = zip(chosen, self.sample(chosen) if chosen else (), strict=True)
        return {self.key(place): cells for place, cells in found}

    def key(self, place: int) -> str:
        return self.names[place] or str(place + 1)

    def title(self, place: int) -> str:
        return f"column {quote(self.names[place]) if self.names[place] else place + 1}"
