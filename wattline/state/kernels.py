"""What the compiled kernels share: how they are compiled, and the arrays that hold their state."""

import inspect
import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from numba import config, njit

Row = Any
"""One element of a structured array, as a kernel sees it."""

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing, and so needs no reference counting in its loops."""
    # Numba's cache watches only the function's own file, and not those of its helpers and constants.
    function.__qualname__ += f"_{_sources_digest(function.__module__):08x}"
    # Nor does it tell code with NUMBA_BOUNDSCHECK's checks from code without.
    function.__qualname__ += "_checked" if config.BOUNDSCHECK else ""
    return njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function)


@cache
def _sources_digest(module: str) -> int:
    source = inspect.getsource(sys.modules[module])
    imported = [name for name in re.findall(r"^from (wattline\.\S+) import", source, re.MULTILINE) if name != module]
    return zlib.crc32(f"{source}{list(map(_sources_digest, imported))}".encode())


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. Leaving out its Python wrapper halves compile time."""
    return njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
