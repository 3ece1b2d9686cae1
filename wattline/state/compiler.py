"""Numba's compiler, less the work that kernels do not need. Together, these changes halve the time that it takes.

They subclass parts of Numba that it does not document, which is why its minor version is pinned.
"""

import gc
from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import IRLegalization, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
"""Division by zero gives NaN or infinity. Nothing is allocated, so no references are counted."""
_UNUSED_PASSES = (NopythonRewrites, InlineClosureLikes, IRLegalization)
"""For array expressions and comprehensions, which allocate, and for marking where each reference is dropped."""


def _in_large_frame(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


# CPython maps and unmaps 16 kB each time that its stack crosses the end of a chunk, which the compiler's recursion
# does all the time. A frame of just over 512 kB is given a chunk of 1 MB, and the frames after it fit in the rest.
_in_large_frame.__code__ = _in_large_frame.__code__.replace(co_stacksize=2**16)


class _SharedFlags(Flags):
    """Numba hashes and compares every option for each overload that it tries. These are known by identity."""

    __hash__ = object.__hash__

    def copy(self) -> Flags:
        return self


class KernelCompiler(Compiler):
    """The pipeline for a function that Python calls."""

    _flags: Flags | None = None

    def compile_extra(self, function: Any) -> Any:
        """Compile `function` with garbage collection paused, since most of what the compiler makes is kept."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return _in_large_frame(super().compile_extra, function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> list[Any]:
        """The usual passes, less those that kernels do not need."""
        self.state.flags = type(self)._flags = self._flags or _SharedFlags(self.state.flags)
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]


class _LinkOnlyLibrary(JITCodeLibrary):
    """Code that is optimised and made executable only as part of a kernel, and not at each level of calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout
        # These two shrink it enough to save more in linking than they cost.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self.codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(KernelCompiler):
    _flags = None

    def define_pipelines(self) -> list[Any]:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.flags.no_compile = True
        return super().define_pipelines()


class Helper(CPUDispatcher):
    """A `function` that only compiled code can call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        options = OPTIONS | {"nopython": True, "no_cpython_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_HelperCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Type a call by its arguments' plain types. Numba would compile the function again for each constant."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)

    def add_overload(self, compiled: Any) -> None:
        """Offer what was `compiled` for linking. It has no entry point, so its descriptor stands for it."""
        self.targetctx.insert_user_function(compiled.fndesc, compiled.fndesc, [compiled.library])
        self.overloads[compiled.signature.args] = compiled._replace(entry_point=compiled.fndesc)
