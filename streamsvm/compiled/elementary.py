"""These versions of exp and log have no calls or branches, so that a loop can use SIMD on them.

That makes the logistic loss several times as fast. They are right to within a few units of the last
place, and tolerate the reordering of sums that `methods` allows.
"""

import math

import numpy as np

from streamsvm.compiled.decorators import inline

_LN2, _ROOT_2 = math.log(2), math.sqrt(2)
_BIAS, _FRACTION_BITS = 1023, 52  # of a double
_UNDERFLOW = -708.0

# These are the series of eˣ and of atanh(s)/s in s², from the highest power down.
_EXP_TERMS = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH_TERMS = tuple(1 / k for k in range(19, 0, -2))


@inline
def exp_negative(x: float) -> float:
    """Return eˣ for x ≤ 0. The relative error grows with |x|, as that of x itself would."""
    exponent = np.floor((_UNDERFLOW if x < _UNDERFLOW else x) * (1 / _LN2) + 0.5)
    power = np.int64((np.int64(np.int32(exponent)) + _BIAS) << _FRACTION_BITS).view(np.float64)
    return 0.0 if x < _UNDERFLOW else float(power * _polynomial(_EXP_TERMS, x - exponent * _LN2))


@inline
def log(x: float) -> float:
    """Return the logarithm of a positive number. Anything below 2⁻¹⁰²² gives about −709."""
    return _log(x, x - 1.0)


@inline
def log1p(x: float) -> float:
    """Return log(1 + x), for x > −1."""
    return _log(1.0 + x, x)


@inline
def _log(x: float, excess: float) -> float:
    """Return log x, given also x − 1. With x = 2ᵉ·(1 + f), it is e·log 2 + 2·atanh(f / (2 + f))."""
    exponent = (np.float64(x * _ROOT_2).view(np.int64) >> _FRACTION_BITS) - _BIAS
    scale = np.int64((_BIAS - exponent) << _FRACTION_BITS).view(np.float64)
    fraction = excess if exponent == 0 else x * scale - 1.0
    s = fraction / (2.0 + fraction)
    return float(np.int32(exponent) * _LN2 + 2.0 * s * _polynomial(_ATANH_TERMS, s * s))


@inline
def _polynomial(terms: tuple[float, ...], x: float) -> float:
    total = terms[0]
    for k in range(1, len(terms)):
        total = total * x + terms[k]
    return total
