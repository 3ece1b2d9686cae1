"""What the compiled kernels share: how they are compiled, and the arrays that hold their state."""

import inspect
import logging
import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from numba import config, njit
from numba.core import event

log = logging.getLogger(__name__)

Row = Any
"""One element of a structured array, as a kernel sees it."""

Function = TypeVar("Function", bound=Callable[..., Any])


class _CompileNotice(event.Listener):
    """Says why a run waits, the first time that one of Wattline's kernels is not in Numba's cache."""

    has_spoken = False

    def on_start(self, started: Any) -> None:
        if not self.has_spoken and started.data["dispatcher"].py_func.__module__.startswith("wattline."):
            self.has_spoken = True
            log.info("Compiling for this machine, which takes up to a minute. It is done once, and then kept.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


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
