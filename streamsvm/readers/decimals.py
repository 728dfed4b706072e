"""These compiled functions convert exactly between decimal numbers and binary ones.

A decimal is mantissa × 10^exponent. Where both parts are exact doubles, one multiplication or
division rounds correctly (Clinger's fast path). Otherwise the mantissa is multiplied by the
leading 128 bits of the power, as in the Eisel-Lemire method. In the rare case that this cannot
settle the rounding, the result is NaN and the caller asks Python.
"""

import math
from typing import Any

import numpy as np

from streamsvm.compiled import at, inline, jit, leading_zeros, multiply_wide
from streamsvm.system.arrays import Array, Vector

_EXACT_POWERS = np.array([float(10**exponent) for exponent in range(23)])
# With at most 19 digits, these exponents give normal, finite doubles.
_LEAST_EXPONENT, _GREATEST_EXPONENT = -307, 288


def _power_table() -> tuple[Array, Array, Array]:
    """Return the leading 128 bits of each power of ten as two words, and its binary exponent."""
    highs, lows, scales = [], [], []
    for exponent in range(_LEAST_EXPONENT, _GREATEST_EXPONENT + 1):
        scale = math.floor(exponent * math.log2(10)) - 127
        bits = (10 ** max(exponent, 0) << max(-scale, 0) >> max(scale, 0)) // 10 ** max(
            -exponent, 0
        )
        highs.append(bits >> 64)
        lows.append(bits % 2**64)
        scales.append(scale)
    return np.array(highs, np.uint64), np.array(lows, np.uint64), np.array(scales)


_POWER_HIGH, _POWER_LOW, _POWER_SCALE = _power_table()
_ONE = np.uint64(1)
_SCALE_ZERO = 60
_SCALES = 10.0 ** np.arange(-_SCALE_ZERO, _SCALE_ZERO)  # They are exact enough to find nine digits.


@inline
def to_float(mantissa: Any, exponent: int) -> float:
    """Return the double nearest to a decimal with an unsigned mantissa, or NaN if in doubt."""
    if mantissa < np.uint64(2**53) and -22 <= exponent <= 22:
        exact = float(np.int64(mantissa))
        if exponent < 0:
            return exact / float(at(_EXACT_POWERS, -exponent))
        return exact * float(at(_EXACT_POWERS, exponent))
    return _to_float_widely(mantissa, exponent)


@inline
def _to_float_widely(mantissa: Any, exponent: int) -> float:
    if mantissa == 0:
        return 0.0
    if not _LEAST_EXPONENT <= exponent <= _GREATEST_EXPONENT:
        return math.nan
    power, shift = exponent - _LEAST_EXPONENT, leading_zeros(mantissa)
    high, low = multiply_wide(mantissa << np.uint64(shift), _POWER_HIGH[power])
    carry, _ = multiply_wide(mantissa << np.uint64(shift), _POWER_LOW[power])
    low += carry
    high += np.uint64(low < carry)
    # The true product is less than two units of `low` above this one.
    dropped = 11 - leading_zeros(high)
    half = _ONE << np.uint64(dropped - 1)
    rest = high & (half + half - _ONE)
    if (rest == half and low == 0) or (rest == half - _ONE and ~low <= _ONE):
        return math.nan
    rounded = (high >> np.uint64(dropped)) + np.uint64(rest >= half)
    return math.ldexp(float(rounded), int(_POWER_SCALE[power] + 128 + dropped - shift))


@inline
def is_short(mantissa: Any, exponent: int) -> bool:
    """Tell whether a decimal surely survives float32, which keeps any six digits."""
    return bool(mantissa < np.uint64(10**6) and -22 <= exponent <= 22)


@inline
def shortest_decimal(single: Any) -> tuple[Any, int]:
    """Return the shortest decimal that rounds to a positive float32, padded to 6 digits."""
    exponent = math.floor(math.log10(np.float64(single))) - 4
    mantissa = np.uint64(0)
    for _digits in range(6, 11):
        exponent -= 1
        mantissa = np.uint64(np.rint(single * at(_SCALES, _SCALE_ZERO - exponent)))
        if np.float32(to_float(mantissa, exponent)) == single:
            break
    return mantissa, exponent


@inline
def as_written(single: Any) -> float:
    """Return the double that a non-zero float32 stands for, the nearest to its shortest decimal."""
    mantissa, exponent = shortest_decimal(abs(single))
    return math.copysign(to_float(mantissa, exponent), single)


def widened(values: Array) -> Vector:
    """Return non-zero values as the doubles that were written."""
    if values.dtype == np.float64:
        return values
    wide = np.empty(len(values))
    _widen(values, wide)
    return wide


@jit
def _widen(singles: Array, out: Vector) -> None:
    for k in range(len(singles)):
        out[k] = as_written(singles[k])


@jit
def all_survive_float32(values: Vector) -> bool:
    """Tell whether `as_written` can recover each of these non-zero values from its float32."""
    for value in values:
        single = np.float32(value)
        if abs(value) <= 2**24 and value == math.floor(value):  # No shorter decimal is as near.
            continue
        if single == 0 or math.isinf(single) or as_written(single) != value:
            return False
    return True
