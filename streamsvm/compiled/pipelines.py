"""These are numba's compiler, less the work that does not make a loop any faster.

A loop goes through all of numba's and LLVM's optimisations. Two things are left out:

  - The wrapper that unpacks Python's arguments is often longer than the loop. It runs only once in
    each call, so it is not optimised.
  - A function that is only ever inlined gets no machine code of its own.
"""

from typing import Any

from llvmlite import binding, ir
from numba import _dynfunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class LoopCompiler(Compiler):  # type: ignore[misc]
    """This compiles a function that Python calls."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LoopLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _LoopLibrary(JITCodeLibrary):  # type: ignore[misc]
    def add_ir_module(self, module: ir.Module) -> None:
        if module.name != "wrapper":
            super().add_ir_module(module)
            return
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        self._final_module.link_in(binding.parse_assembly(str(module)))


class InlineCompiler(Compiler):  # type: ignore[misc]
    """This compiles a function as far as optimised LLVM code, which its callers link in."""

    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.library = _InlineLibrary(context.codegen(), function.__qualname__)
        self.state.targetctx = context.subtarget(get_executable=_placeholder)
        return super().compile_extra(function)


class _InlineLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _finalize_final_module(self) -> None:
        self._finalized = True


def _placeholder(library: Any, descriptor: Any, environment: Any) -> Any:
    """Return a function with no code. numba uses it as the key under which it finds the library."""
    module = descriptor.lookup_module()
    return _dynfunc.make_function(module, descriptor.qualname, "", 0, environment, (library,))
