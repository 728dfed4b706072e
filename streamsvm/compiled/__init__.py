"""This package compiles hot loops with numba. Other code imports all that it needs from here.

decorators.py   `jit`, `inline`, `methods` and `specialised`, which hold numba's options
primitives.py   machine operations that Python cannot express, such as a prefetch
cache.py        the cache of machine code on disk
"""

from streamsvm.compiled.decorators import inline, jit, methods, specialised
from streamsvm.compiled.primitives import (
    at,
    bytes_between,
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
    "inline",
    "jit",
    "leading_zeros",
    "local_zeros",
    "methods",
    "mix",
    "move",
    "multiply_wide",
    "prefetch",
    "specialised",
    "touch",
    "trailing_zeros",
    "word_at",
]
