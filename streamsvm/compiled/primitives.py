"""These are machine operations that Python cannot express. They are for use in compiled loops."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamsvm.compiled.decorators import inline
from streamsvm.system.arrays import Array


@inline
def at(array: Array, index: Any) -> Any:
    """Return `array[index]` without testing for a negative index.

    That test nearly doubles the time of a tight loop.
    """
    return array[np.uint64(index)]


@inline
def mix(seed: Any, counter: Any) -> Any:
    """Return number `counter` of the SplitMix64 stream `seed`. It differs for each counter."""
    z = np.uint64(seed) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. An index out of range is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_everywhere, is_data = word(0), word(3), word(1)
        builder.call(function, [address, for_reading, keep_everywhere, is_data])

    return types.void(array, types.uint64), generate


def _touch(_: Any, array: Any, index: Any) -> Any:
    """Load `array[index]` and discard it. The processor may skip a prefetch, but not this load."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        builder.load_atomic(address, "monotonic", 1)  # The compiler would remove a plain load.

    return types.void(array, types.uint64), generate


def _move(_: Any, source: Any, start: Any, target: Any, to: Any, count: Any) -> Any:
    """Copy `count` elements from one array to another. The two ranges may overlap or coincide."""
    assert (source.dtype, source.layout, target.layout) == (target.dtype, "C", "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        origin, goal = (
            builder.gep(context.make_array(kind)(context, builder, array).data, [index])
            for kind, array, index in ((source, *arguments[:2]), (target, *arguments[2:4]))
        )
        with builder.if_then(builder.icmp_unsigned("!=", origin, goal)):
            cgutils.raw_memmove(builder, goal, origin, arguments[4], source.dtype.bitwidth // 8)

    return types.void(source, types.uint64, target, types.uint64, types.uint64), generate


def _multiply_wide(_: Any, left: Any, right: Any) -> Any:
    """Return the high and the low word of the product of two 64-bit words."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, wide = ir.IntType(64), ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        halves = builder.lshr(product, wide(64)), product
        words = [builder.trunc(half, word) for half in halves]
        return context.make_tuple(builder, signature.return_type, words)

    return types.UniTuple(types.uint64, 2)(types.uint64, types.uint64), generate


def _leading_zeros(_: Any, word: Any) -> Any:
    """Count the zero bits above the highest set bit of a 64-bit word."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


def _trailing_zeros(_: Any, word: Any) -> Any:
    """Count the zero bits below the lowest set bit of a 64-bit word. A word of 0 gives 64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


def _count_ones(_: Any, word: Any) -> Any:
    """Count the set bits of an integer. The count has its type, so that SIMD lanes stay narrow."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return word(word), generate


def _word_at(_: Any, text: Any, index: Any) -> Any:
    """Read eight bytes of an array as one word, the first byte lowest. Bounds are never checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(text)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(text, types.uint64), generate


def _bytes_between(_: Any, text: Any, index: Any, low: Any, high: Any) -> Any:
    """Compare 32 bytes of an array with a range at once. Bounds are never checked.

    Bit k of the result tells whether low <= text[index + k] <= high.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 32)

        def repeated(byte: Any) -> Any:
            first = builder.insert_element(vector(None), byte, cgutils.int32_t(0))
            return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, 32)(None))

        data = context.make_array(text)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        lows, highs = map(repeated, arguments[2:])
        above_low = builder.sub(builder.load(address, align=1), lows)
        is_between = builder.icmp_unsigned("<=", above_low, builder.sub(highs, lows))
        return builder.zext(builder.bitcast(is_between, cgutils.int32_t), ir.IntType(64))

    return types.int64(text, types.uint64, types.uint8, types.uint8), generate


def _local_zeros(_: Any, length: Any) -> Any:
    """Return the address of zeroed 64-bit integers on the stack, which last as long as the caller.

    Their number must be a constant.
    """
    if not isinstance(length, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = cgutils.alloca_once(builder, ir.IntType(64), size=length.literal_value)
        cgutils.memset(builder, address, cgutils.intp_t(8 * length.literal_value), 0)
        return address

    return types.CPointer(types.int64)(length), generate


local_zeros = intrinsic(prefer_literal=True)(_local_zeros)
bytes_between = intrinsic(_bytes_between)
trailing_zeros = intrinsic(_trailing_zeros)
count_ones = intrinsic(_count_ones)
word_at = intrinsic(_word_at)
prefetch = intrinsic(_prefetch)
touch = intrinsic(_touch)
move = intrinsic(_move)
multiply_wide = intrinsic(_multiply_wide)
leading_zeros = intrinsic(_leading_zeros)
