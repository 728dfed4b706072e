"""Which k-mer features there are, their values, and their places in a weight vector.

A *slot* has a weight for every k-mer up to some order: the 1-mers, then the 2-mers and so on, each
in alphabetical order. A *part* is a stretch of the sequence. The weighted degree is a part with a
slot for each position, and the spectrum of a range is a part with one slot for all its positions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamsvm.compiled import inline
from streamsvm.options import Kmers
from streamsvm.reporting.errors import UsageError
from streamsvm.system.arrays import Array, Vector

PART = np.dtype(
    [
        ("start", "u8"),  # positions, from 0
        ("stop", "u8"),
        ("order", "u8"),
        ("offset", "u8"),  # in w, of its first slot
        ("stride", "u8"),  # from one position's slot to the next: 0 for a spectrum
        ("range", "i8"),  # a spectrum's number, or -1
    ]
)


@inline
def kmers_below(k: Any) -> Any:
    """Where the k-mers start in a slot: 4 + 16 + … + 4ᵏ⁻¹."""
    return np.uint64(((1 << 2 * np.int64(k)) - 4) // 3)


def slot_size(order: int) -> int:
    return int(kmers_below(order + 1))


@dataclass(frozen=True)
class KmerIndex:
    length: int
    settings: Kmers

    def __post_init__(self) -> None:
        for first, last in self.settings.spectrum:
            if last > self.length:
                raise UsageError(
                    f"--spectrum names {first}-{last}, but the sequences have {self.length} bases."
                )

    @property
    def ranges(self) -> int:
        return len(self.settings.spectrum)

    @property
    def dimension(self) -> int:
        return self._spectrum_offset(self.ranges)

    @cached_property
    def parts(self) -> Array:
        order, spectrum_order = self.settings.wd_order, self.settings.spectrum_order
        parts = [(0, self.length, order, 0, slot_size(order), -1)] if order else []
        for number, (first, last) in enumerate(self.settings.spectrum):
            parts.append(
                (first - 1, last, spectrum_order, self._spectrum_offset(number), 0, number)
            )
        return np.array(parts, PART)

    @cached_property
    def values(self) -> Array:
        """Of one occurrence, by part and k. A spectrum is yet to be divided by its length."""
        squares = np.zeros((len(self.parts), Kmers.MOST_ORDER + 1))
        for part, row in zip(self.parts, squares, strict=True):
            k = np.arange(1, int(part["order"]) + 1)
            if part["range"] >= 0:
                row[k] = _betas(k, len(k))
            else:
                betas = _betas(k, self.settings.wd_weights)
                row[k] = betas / (np.maximum(self.length - k + 1, 0) @ betas)
        return np.sqrt(squares)

    def slots(self, w: Vector, number: int) -> Array:
        """A view of one part of w, a row for each slot."""
        part = self.parts[number]
        count, size = self.length if part["stride"] else 1, slot_size(int(part["order"]))
        return w[int(part["offset"]) :][: count * size].reshape(count, size)

    def _spectrum_offset(self, number: int) -> int:
        positional = self.length * slot_size(self.settings.wd_order)
        return positional + number * slot_size(self.settings.spectrum_order)


def _betas(k: Array, degree: int) -> Vector:
    return np.asarray(2 * (degree - k + 1) / (degree * (degree + 1)), np.float64)
