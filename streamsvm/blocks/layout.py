"""A layout says which arrays hold rows of numbers, and in which data types."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from streamsvm.blocks.dense import DenseRows, densify
from streamsvm.blocks.halves import from_halves
from streamsvm.blocks.rows import Rows
from streamsvm.blocks.sparse import SparseRows
from streamsvm.system.arrays import Array

ArraySpec = tuple[tuple[int, ...], str]  # shape and data type
Count = TypeVar("Count", int, Array)


@dataclass(frozen=True)
class Layout:
    """Rows of numbers are dense, sparse (CSR), or sparse with no values because all are 1."""

    features: int
    index_dtype: str | None  # None for dense rows
    value_dtype: str | None  # None when every value is 1

    @classmethod
    def narrowest(
        cls, rows: int, features: int, nonzeros: int, value_dtype: str | None
    ) -> "Layout":
        """Return the layout in which such data takes the fewest bytes."""
        sparse = cls(features, index_dtype_for(features), value_dtype)
        dense = cls(features, None, value_dtype or "float32")
        if features and dense.bytes_for(rows, rows * features) < sparse.bytes_for(rows, nonzeros):
            return dense
        return sparse

    @property
    def name(self) -> str:
        if self.index_dtype is None:
            return "dense"
        return "csr" if self.value_dtype else "binary-csr"

    def entries_for(self, rows: Count, nonzeros: Count) -> Count:
        """Return how many entries this layout stores for rows with this many non-zeros."""
        return nonzeros if self.index_dtype else rows * self.features

    def entry_offsets(self, rows: SparseRows) -> Array:
        """Return the entry at which each of these rows would start, and the last one end."""
        return self.entries_for(np.arange(rows.size() + 1), rows.indptr.view(np.int64))

    def bytes_for(self, rows: Count, entries: Count) -> Count:
        per_entry: int = sum(
            np.dtype(kind).itemsize for kind in (self.index_dtype, self.value_dtype) if kind
        )
        size: Count = entries * per_entry + rows * (8 if self.index_dtype else 0)
        return size

    def loading_bytes(self, rows: int, entries: int) -> int:
        """Return the most memory that a block takes while it is loaded."""
        return self.bytes_for(rows, entries)

    def arrays_for(self, rows: int, entries: int) -> dict[str, ArraySpec]:
        """Return the shape and data type of each array of a block, by its name."""
        if self.index_dtype is None:
            return {"values": ((rows, self.features), str(self.value_dtype))}
        arrays: dict[str, ArraySpec] = {
            "indptr": ((rows + 1,), "uint64"),
            "indices": ((entries,), self.index_dtype),
        }
        if self.value_dtype:
            arrays["values"] = ((entries,), self.value_dtype)
        return arrays

    def wrap(self, arrays: Mapping[str, Array]) -> Rows:
        """Return the rows that a block's arrays hold, without copying them."""
        if self.index_dtype is None:
            return DenseRows(arrays["values"])
        return SparseRows(arrays["indptr"], arrays["indices"], arrays.get("values"))

    def allocate(self, rows: int, entries: int) -> Rows:
        """Return unwritten rows, which take up memory only as they are filled."""
        specs = self.arrays_for(rows, entries)
        return self.wrap({name: np.zeros(*spec) for name, spec in specs.items()})

    def from_sparse(self, rows: SparseRows) -> dict[str, Array]:
        """Return this layout's arrays. The rows must start at entry 0 and have its data types."""
        if self.index_dtype:
            return {name: array for name, array in rows._asdict().items() if array is not None}
        if rows.values is not None and rows.entries() == rows.size() * self.features:
            return {"values": rows.values.reshape(rows.size(), self.features)}
        cells = np.zeros((rows.size(), self.features), self.value_dtype)
        densify(rows, np.arange(len(cells)), cells)
        return {"values": cells}

    def to_sparse(self, rows: Rows) -> SparseRows:
        if isinstance(rows, SparseRows):
            return rows
        assert isinstance(rows, DenseRows)
        return rows_from_cells(rows.values)

    def is_sound(self, arrays: Mapping[str, Array]) -> bool:
        """Tell whether compiled loops, which check no bounds, can use these offsets and indices."""
        if self.index_dtype is None:
            return True
        indptr, indices = arrays["indptr"], arrays["indices"]
        return bool(
            indptr[0] == 0
            and indptr[-1] == len(indices)
            and (indptr[1:] >= indptr[:-1]).all()
            and (len(indices) == 0 or int(indices.max()) < self.features)
        )


def widened_arrays(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return a stored block's arrays as its layout has them, with float32 for any float16."""
    return {name: from_halves(array) for name, array in arrays.items()}


def index_dtype_for(features: int) -> str:
    return "uint16" if features <= 2**16 else "uint32"


def rows_from_cells(cells: Array) -> SparseRows:
    """Return the non-zeros of a dense matrix as sparse rows."""
    present = cells != 0
    columns = np.broadcast_to(np.arange(cells.shape[1], dtype=np.uint32), cells.shape)
    if present.all():  # Embeddings have no zeros, and this spares them the slow masks.
        indptr = np.arange(len(cells) + 1, dtype=np.uint64) * np.uint64(cells.shape[1])
        return SparseRows(indptr, columns.flatten(), np.asarray(cells).flatten())
    indptr = np.zeros(len(cells) + 1, np.uint64)
    np.cumsum(present.sum(axis=1), out=indptr[1:])
    return SparseRows(indptr, columns[present], cells[present])
