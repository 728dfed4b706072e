"""These decorators turn Python into machine code. numba's options are written only here."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload, overload_method, register_jitable

from streamsvm.compiled import cache
from streamsvm.compiled.pipelines import InlineCompiler, LoopCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# No compiled function allocates, so reference counting is off: it would cost two atomic
# operations for each array in each call of a row operation.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINE_OPTIONS = _OPTIONS | {"forceinline": True, "pipeline_class": InlineCompiler}
_REORDERING = {"fastmath": {"reassoc", "contract", "nsz"}}


def jit(function: Function, **options: Any) -> Function:
    """Compile a loop that Python calls.

    The loop releases the GIL. It cannot allocate, so it writes into arrays that it is given.
    """
    dispatcher = numba.njit(pipeline_class=LoopCompiler, **_OPTIONS, **options)(function)
    cache.attach(dispatcher)
    return cast(Function, dispatcher)


def summing(function: Function) -> Function:
    """Compile a loop as `jit` does, but let the compiler reorder its sums to use SIMD."""
    return jit(function, **_REORDERING)


def inline(function: Function) -> Function:
    """Let compiled loops call a function, which is inlined into them."""
    return cast(Function, register_jitable(**_INLINE_OPTIONS)(function))


def specialised(stub: Callable[..., Any]) -> Callable[[Function], Function]:
    """Return a decorator for a function that picks the code of `stub` from its arguments' types."""
    return cast(Any, overload(stub, jit_options=_INLINE_OPTIONS, strict=False))  # type: ignore[no-any-return]


def methods(*names: str) -> Callable[[Class], Class]:
    """Let compiled loops call the named methods of a NamedTuple.

    numba picks the method by the tuple's type, so one loop serves every class that has these
    methods. numba can cache such a loop, but not one that takes functions as arguments. The
    compiler may reorder sums in these methods, which lets it use SIMD.
    """
    options = _INLINE_OPTIONS | _REORDERING

    def register(owner: Class) -> Class:
        for name in names:
            if name not in _owners:
                expose = overload_method(
                    numba.types.BaseNamedTuple, name, jit_options=options, strict=False
                )
                expose(_finder(getattr(owner, name)))
            _owners.setdefault(name, set()).add(owner)
        return owner

    return register


_owners: dict[str, set[type]] = {}  # for each method's name, the classes that have registered it


def _finder(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function by which numba finds the method of this name for a tuple's class."""

    @functools.wraps(method)  # numba reads the signature.
    def find(self: Any, *arguments: Any) -> Any:
        owner, name = self.instance_class, method.__name__
        return getattr(owner, name) if owner in _owners[name] else None

    return find
