"""Most cells of a category recur from part to part, so a memo keeps what each has come to.

A cell is known by a fingerprint of 64 bits. Those of pyarrow's text are computed from its buffers,
so that only a new cell ever becomes a Python object.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamsvm.compiled import jit, mix
from streamsvm.system.arrays import Array


class PackedCells(Sequence[Any]):
    """These are the cells of one of pyarrow's arrays of type `string` or `binary`."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, place: Any) -> Any:
        return self._cells[place]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._cells)

    def fingerprints(self) -> Array:
        _, offsets, text = self._array.buffers()
        edges = np.frombuffer(offsets, np.int32, len(self) + 1, 4 * self._array.offset)
        found = np.empty(len(self), np.uint64)
        _fingerprint(
            np.frombuffer(memoryview(text or b"").toreadonly(), np.uint8), edges.copy(), found
        )
        return found

    def at(self, places: list[int]) -> list[Any]:
        if 8 * len(places) > len(self):
            return [self._cells[place] for place in places]
        return [self._array[place].as_py() for place in places]

    @cached_property
    def _cells(self) -> list[Any]:
        return list(self._array.to_pylist())


class Memo:
    """This turns cells into numbers through `compute`, and remembers about `most` of them."""

    def __init__(self, compute: Callable[[list[Any]], Sequence[int] | Array], most: int) -> None:
        self._compute, self._most, self._lock = compute, most, threading.Lock()
        # The fingerprints ascend, and the last one is there to end every search.
        self._known = np.array([2**64 - 1], np.uint64), np.zeros(1, np.uint64)

    def numbers(self, cells: Sequence[Any]) -> Array:
        if isinstance(cells, PackedCells):
            found = cells.fingerprints()
        else:  # As objects, True and 1 would be one cell.
            found = np.fromiter(map(hash, map(repr, cells)), np.int64, len(cells)).view(np.uint64)
        order, (known, numbers) = np.argsort(found), self._known
        places = np.empty_like(order)
        places[order] = np.searchsorted(known, found[order])
        result: Array = numbers[places]
        if len(new := order[(known[places] != found)[order]]):
            unknown = (
                cells.at(new.tolist())
                if isinstance(cells, PackedCells)
                else [cells[k] for k in new]
            )
            result[new] = self._compute(unknown)
            self._remember(found[new], result[new])
        return result

    def _remember(self, found: Array, computed: Array) -> None:
        with self._lock:
            known, numbers = self._known
            if len(known) < self._most:
                places = np.searchsorted(known, found)
                self._known = np.insert(known, places, found), np.insert(numbers, places, computed)


@jit
def _fingerprint(text: Array, edges: Array, found: Array) -> None:
    for i in range(len(found)):
        start, stop = np.uint64(edges[i]), np.uint64(edges[i + 1])
        state = mix(0, stop - start)
        for first in range(start, stop, np.uint64(8)):
            word = np.uint64(0)
            for k in range(first, min(first + np.uint64(8), stop)):
                word = word << np.uint64(8) | text[k]
            state = mix(state, word)
        found[i] = state
