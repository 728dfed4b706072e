"""How hot loops are compiled: numba's options, its disk cache, and a few primitives."""

from streamsvm.compiled.decorators import inline, jit, methods, specialised
from streamsvm.compiled.primitives import (
    at,
    leading_zeros,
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
    "inline",
    "jit",
    "leading_zeros",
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
