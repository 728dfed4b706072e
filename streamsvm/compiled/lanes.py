"""Lanes are `LANES` doubles that a compiled loop keeps in SIMD registers, as one value.

A plain loop over so few numbers would store them after each step, and check for aliasing each time.
A matrix that is read or written by lanes must be in C order, with exactly `LANES` columns.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from streamsvm.system.arrays import Array

LANES = 16  # They fill two cache lines, and leave registers free on any 64-bit processor.

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def aligned_zeros(rows: int) -> Array:
    """Return a matrix of lanes, none of whose rows takes more cache lines than it must."""
    cells = np.zeros((rows + 1) * LANES)
    first = -cells.ctypes.data // 8 % LANES
    return cells[first : first + rows * LANES].reshape(rows, LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, matrix: Any, row: Any) -> Any:
    assert (kind.dtype, kind.layout) == (types.float64, "C")
    data = context.make_array(kind)(context, builder, matrix).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


def _load_lanes(_: Any, matrix: Any, row: Any) -> Any:
    """Return a row of a matrix."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, matrix, *arguments), align=8)

    return _lanes(matrix, types.uint64), generate


def _store_lanes(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """Write a row of a matrix."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, matrix, *arguments[:2]), align=8)

    return types.void(matrix, types.uint64, _lanes), generate


def _add_scaled(_: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """Return total + scale·lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[1], cgutils.int32_t(0))
        scales = builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))
        product = builder.fmul(scales, arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _lanes(_lanes, types.float64, _lanes), generate


load_lanes = intrinsic(_load_lanes)
store_lanes = intrinsic(_store_lanes)
add_scaled = intrinsic(_add_scaled)
