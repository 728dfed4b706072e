"""These convert exactly between float16 and float32, by their bits, since numba has no float16.

numpy's own casts take one value at a time, and are many times slower.
"""

import numpy as np

from streamsvm.compiled import jit
from streamsvm.system.arrays import Array

_SHIFT = np.uint32(13)  # A float32 has this many more bits of mantissa.
_BIAS = np.uint32((127 - 15) << 23)  # the difference between the exponents' biases
_LEAST_NORMAL, _INFINITY, _SIGN = map(np.uint32, (0x0400, 0x7C00, 0x8000))  # as bits of a float16
_STEP = np.float32(2**-24)  # between subnormal values


def is_half(dtype: np.dtype) -> bool:
    return dtype.kind == "f" and dtype.itemsize == 2


def from_halves(values: Array) -> Array:
    """Return an array of float16 as float32, and any other array as it is."""
    if not is_half(values.dtype):
        return values
    singles = np.empty(values.shape, np.float32)
    bits = np.require(values, np.float16, ["C", "A", "W"]).ravel().view(np.uint16)
    _widen(bits, singles.ravel().view(np.uint32))
    return singles


def to_halves(singles: Array) -> Array:
    """Return finite float32 values as the float16 that they came from."""
    halves = np.empty(singles.shape, np.float16)
    _narrow(singles.ravel(), halves.ravel().view(np.uint16))
    return halves


@jit
def _widen(halves: Array, singles: Array) -> None:
    for k in range(np.uint64(len(halves))):
        sign = np.uint32(halves[k] & _SIGN)
        size = np.uint32(halves[k] ^ sign)
        normal = np.uint32((size << _SHIFT) + (_BIAS if size < _INFINITY else _BIAS + _BIAS))
        subnormal = np.float32(np.float32(np.int32(size)) * _STEP).view(np.uint32)
        singles[k] = (subnormal if size < _LEAST_NORMAL else normal) | sign << np.uint32(16)


@jit
def _narrow(singles: Array, halves: Array) -> None:
    for k in range(np.uint64(len(singles))):
        size = np.float32(abs(singles[k]))
        normal = np.uint32((size.view(np.uint32) - _BIAS) >> _SHIFT)
        steps = np.uint32(np.int32(min(size / _STEP, np.float32(_LEAST_NORMAL))))
        sign = _SIGN if singles[k] < 0 else np.uint32(0)
        halves[k] = (steps if steps < _LEAST_NORMAL else normal) | sign
