"""Hive and Spark keep some columns in the names of folders, as in `year=2024/part-0.parquet`."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from streamsvm.readers.columns import list_columns, split_lists
from streamsvm.readers.reader import Reading
from streamsvm.readers.tables.cell_parser import is_text
from streamsvm.readers.tables.heading import Heading
from streamsvm.reporting.errors import InputError

logger = logging.getLogger(__name__)

_NULL = "__HIVE_DEFAULT_PARTITION__"


class Partitions:
    """This finds the columns in the names of an input's folders.

    A name is a column if its value differs between the files, or if a flag or the model names it.
    Any other may only say where the data is kept, as `lr=0.1` does.
    """

    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        folders, options, known = list(map(_folders, paths)), reading.options, reading.known
        given = options.label, options.weight, *options.listed_columns, *reading.keep
        named = {*split_lists(filter(None, given)), *(known.names or ())}
        named |= {known.table.label or "", known.table.weight or ""} if known.table else set()
        self._keys = [
            key
            for key in (folders[0] if folders else ())
            if all(key in folder for folder in folders)
            and (key in named or len({folder[key] for folder in folders}) > 1)
        ]
        self._is_noted = False

    def added_to(self, heading: Heading, path: Path) -> Heading:
        """Return the heading of a file, with the columns that only its folders have."""
        if not (keys := [key for key in self._keys if key not in heading.names]):
            return heading
        if not any(heading.names):
            raise InputError(
                f"{path} has {list_columns(keys)} in the names of its folders, but no header for "
                "its other columns. Give the files a header, or move them into one folder."
            )
        if not self._is_noted:
            logger.info("Reading %s from the names of the folders.", list_columns(keys))
            self._is_noted = True
        values = dict(enumerate(map(_folders(path).__getitem__, keys), len(heading.names)))

        def sample(places: Sequence[int]) -> list[Counter[Any]]:
            own = [place for place in places if place not in values]
            found = iter(heading.sample(own) if own else ())
            return [
                Counter([values[place]]) if place in values else next(found) for place in places
            ]

        return replace(
            heading,
            names=[*heading.names, *keys],
            is_text=lambda place: (
                is_text([values[place]]) if place in values else heading.is_text(place)
            ),
            sample=sample,
            is_typed=lambda place: place not in values and heading.is_typed(place),
            is_blank=lambda place: place not in values and heading.is_blank(place),
            constants=values,
            vector_length=lambda place: None if place in values else heading.vector_length(place),
        )


def _folders(path: Path) -> dict[str, str]:
    parts = (name.partition("=") for name in path.absolute().parent.parts)
    return {
        unquote(key): unquote(value) * (value != _NULL)
        for key, sign, value in parts
        if key and sign
    }
