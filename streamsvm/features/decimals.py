"""This module recovers, block by block, the decimals that a store's float32 values stand for."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.blocks.layout import Layout
from streamsvm.blocks.rows import Rows
from streamsvm.compiled import at, jit
from streamsvm.engine.source import BlockSource, SameRows
from streamsvm.readers.decimals import as_written
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array, Vector

_FEW_ENTRIES = 2**20  # Recovering this many values takes a few milliseconds.

# For each exponent of a float32, this has the power of ten that makes six digits a whole number.
_POWERS = np.array(
    [
        float(10**k)
        for k in np.clip(5 - np.floor(np.arange(-127, 129) * np.log10(2)), 0, 22)
        .astype(int)
        .tolist()
    ]
)


def is_small(store: Store) -> bool:
    """Tell whether a store is so small that recovering all its decimals costs next to nothing."""
    return sum(block.entries for block in store.blocks) <= _FEW_ENTRIES


def is_rounded(store: Store) -> bool:
    """Tell whether the stored values may differ from the written ones.

    A small store is read to make sure. For a large one, the manifest decides.
    """
    if not store.manifest.is_rounded:
        return False
    blocks: Any = map(store.block_rows, range(len(store.blocks)))
    return not is_small(store) or any(
        (decimals_of(rows.values) != rows.values).any() for rows in blocks
    )


def as_written_rows(store: Store) -> tuple[BlockSource, int]:
    """Return a source of the store's rows as they were written, and its largest block's bytes."""
    if is_rounded(store):
        return DecimalSource(store), 3 * store.largest_block_bytes
    return store, store.largest_block_bytes


class DecimalSource(SameRows):
    """This source gives a store's rows in float64, with the decimals that were written."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        assert isinstance(store.layout, Layout)
        self.layout, self.blocks = replace(store.layout, value_dtype="float64"), store.blocks
        self.block_labels, self.block_weights = store.block_labels, store.block_weights

    def block_rows(self, index: int) -> Rows:
        stored: Any = self._source.block_rows(index)
        rows: Rows = stored._replace(values=decimals_of(stored.values))
        return rows


def decimals_of(singles: Array) -> Array:
    """Return the float64 that is nearest to the shortest decimal of each float32."""
    doubles, flat = np.empty(singles.shape), singles.reshape(-1)
    _recover(flat, flat.view(np.uint32), doubles.reshape(-1))
    return doubles


@jit
def _recover(singles: Array, bits: Array, doubles: Vector) -> None:
    """Recover decimals of up to six digits in a loop without branches, and then the few others."""
    for k in range(np.uint64(len(doubles))):
        power = at(_POWERS, bits[k] >> 23 & 0xFF)
        doubles[k] = np.rint(singles[k] * power) / power
    for k in range(np.uint64(len(doubles))):
        if np.float32(doubles[k]) != singles[k] or abs(doubles[k]) > 2**24:
            doubles[k] = as_written(singles[k])
