"""This module says which k-mer features there are, their values, and their places in w.

A *slot* has a weight for every k-mer up to some order: the 1-mers, then the 2-mers and so on, each
in alphabetical order. A *part* is a group of features over one stretch of the sequence. The
weighted degree is a part with a slot for each position. The spectrum of a range is a part with one
slot for all its positions.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamsvm.blocks.sequences import BASES
from streamsvm.compiled import inline
from streamsvm.options import Kmers
from streamsvm.reporting.errors import UsageError
from streamsvm.system.arrays import Array, Vector

PART = np.dtype(
    [
        ("start", "u8"),  # the first position, counted from 0
        ("stop", "u8"),  # one past the last position
        ("order", "u8"),  # the largest k
        ("offset", "u8"),  # where the part's first slot starts in w
        ("stride", "u8"),  # the distance from one position's slot to the next: 0 for a spectrum
        ("range", "i8"),  # a spectrum's number, or -1 for the weighted degree
    ]
)


@inline
def kmers_below(k: Any) -> Any:
    """Return the number of k-mers shorter than k, 4 + 16 + … + 4ᵏ⁻¹, which come first in a slot."""
    return np.uint64(((1 << 2 * np.int64(k)) - 4) // 3)


def slot_size(order: int) -> int:
    return int(kmers_below(order + 1))


@dataclass(frozen=True)
class KmerIndex:
    """This lays out the k-mer features of sequences that have `length` bases."""

    length: int
    settings: Kmers

    def __post_init__(self) -> None:
        for first, last in self.settings.spectrum:
            if last > self.length:
                raise UsageError(
                    f"--spectrum names {first}-{last}, but the sequences have {self.length} bases."
                )

    @property
    def wd_order(self) -> int:
        return self.settings.orders[0]

    @property
    def ranges(self) -> int:
        """The number of spectra."""
        return len(self.settings.spectrum)

    @property
    def dimension(self) -> int:
        return self._spectrum_offset(self.ranges)

    @cached_property
    def parts(self) -> Array:
        """A `PART` record for the weighted degree, if there is one, and then for each spectrum."""
        order, spectrum_order = self.wd_order, self.settings.spectrum_order
        parts = [(0, self.length, order, 0, slot_size(order), -1)] if order else []
        for number, (first, last) in enumerate(self.settings.spectrum):
            parts.append(
                (first - 1, last, spectrum_order, self._spectrum_offset(number), 0, number)
            )
        return np.array(parts, PART)

    @cached_property
    def values(self) -> Array:
        """The feature value of one occurrence of a k-mer, by part and by k.

        In each row, a spectrum has yet to be divided by its norm.
        """
        squares = np.zeros((len(self.parts), Kmers.MOST_ORDER + 1))
        for part, row in zip(self.parts, squares, strict=True):
            k = np.arange(1, int(part["order"]) + 1)
            if part["range"] >= 0:
                row[k] = _betas(k, len(k))
            else:
                betas = _betas(k, self.settings.orders[1])
                row[k] = betas / (np.maximum(self.length - k + 1, 0) @ betas)
        return np.sqrt(squares)

    def slots(self, w: Vector, number: int) -> Array:
        """Return a view of one part of w, with a row for each slot."""
        part = self.parts[number]
        count, size = self.length if part["stride"] else 1, slot_size(int(part["order"]))
        return w[int(part["offset"]) :][: count * size].reshape(count, size)

    def names(self, indices: Iterable[int]) -> list[str]:
        """Return names like `CAG at 59` and, for a spectrum, `TTT in 1-59`, counting from 1."""

        def name(number: int, position: int, k: int, code: int) -> str:
            start, stop, _, _, stride, _ = self.parts[number].tolist()
            kmer = bytes(BASES[code >> 2 * back & 3] for back in reversed(range(k))).decode()
            return f"{kmer} at {position + 1}" if stride else f"{kmer} in {start + 1}-{stop}"

        return list(map(name, *(it.tolist() for it in self._locate(np.fromiter(indices, int)))))

    def random_spreads(self, indices: Array) -> Vector:
        """Estimate these features' standard deviations among random sequences.

        A k-mer's count is taken as binomial, and a spectrum's norm as its root mean square.
        """
        k = np.arange(self.values.shape[1])
        chances, is_spectrum = 0.25**k, self.parts["range"][:, None] >= 0
        spans = (self.parts["stop"] - self.parts["start"]).astype(int)[:, None]
        trials = np.where(is_spectrum, np.maximum(spans - k + 1, 0), 1)
        squares = self.values**2 * trials * (1 + (trials - 1) * chances)
        norms = np.where(is_spectrum, np.sqrt(squares.sum(axis=1, keepdims=True)), 1)
        spreads = self.values * np.sqrt(trials * chances * (1 - chances)) / norms
        numbers, _, orders, _ = self._locate(indices)
        found: Vector = spreads[numbers, orders]
        return found

    def _locate(self, indices: Array) -> tuple[Array, Array, Array, Array]:
        """Return each feature's part, its slot in that part, its k and its code."""
        offsets = self.parts["offset"].astype(int)
        sizes = np.array([slot_size(order) for order in self.parts["order"].tolist()])
        firsts = np.array([slot_size(order) for order in range(Kmers.MOST_ORDER)])
        numbers = np.searchsorted(offsets, indices, "right") - 1
        slots, places = np.divmod(indices - offsets[numbers], sizes[numbers])
        orders = np.searchsorted(firsts, places, "right")
        return numbers, slots, orders, places - firsts[orders - 1]

    def _spectrum_offset(self, number: int) -> int:
        positional = self.length * slot_size(self.wd_order)
        return positional + number * slot_size(self.settings.spectrum_order)


def _betas(k: Array, degree: int) -> Vector:
    """Return βₖ, the weighted degree kernel's factor for a match of k bases."""
    return np.asarray(2 * (degree - k + 1) / (degree * (degree + 1)), np.float64)
