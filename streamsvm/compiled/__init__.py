"""This package compiles hot loops with numba. Other code imports all that it needs from here.

decorators.py   `jit`, `inline`, `methods` and their kin, which hold numba's options
primitives.py   machine operations that Python cannot express, such as a prefetch
elementary.py   exp and log, in forms that SIMD can compute
lanes.py        16 doubles that a loop treats as one value
pipelines.py    numba's compiler, less the work that makes no loop faster
cache.py        the cache of machine code on disk
"""

from streamsvm.compiled.decorators import inline, jit, methods, specialised, summing
from streamsvm.compiled.elementary import exp_negative, log, log1p
from streamsvm.compiled.primitives import (
    at,
    bytes_between,
    count_ones,
    leading_zeros,
    local_zeros,
    mix,
    move,
    multiply_wide,
    prefetch,
    touch,
    trailing_zeros,
    word_at,
)

__all__ = [
    "at",
    "bytes_between",
    "count_ones",
    "exp_negative",
    "inline",
    "jit",
    "leading_zeros",
    "local_zeros",
    "log",
    "log1p",
    "methods",
    "mix",
    "move",
    "multiply_wide",
    "prefetch",
    "specialised",
    "summing",
    "touch",
    "trailing_zeros",
    "word_at",
]
