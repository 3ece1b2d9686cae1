"""What the compiled kernels share: how and when they are compiled, and where the result is kept."""

import inspect
import logging
import re
import subprocess
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from threading import Thread
from typing import Any, TypeVar, cast

import numpy as np
from numba import config, njit
from numba.core import event

from wattline.arrays import Array
from wattline.state.compiler import OPTIONS, Helper, KernelCompiler

log = logging.getLogger(__name__)

Row = Any
"""One element of a structured array, as a kernel sees it."""

Function = TypeVar("Function", bound=Callable[..., Any])


class _FirstCompile(event.Listener):
    """Calls `action` the first time that one of Wattline's kernels is not in Numba's cache."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action, self.is_pending = action, True
        event.register("numba:compile", self)

    def on_start(self, started: Any) -> None:
        if self.is_pending and started.data["dispatcher"].py_func.__module__.startswith("wattline."):
            self.is_pending = False
            self._action()

    def on_end(self, ended: Any) -> None:
        pass


class BackgroundCompiler:
    """Compiles some kernels into the cache in a second process, if this one turns out to be busy compiling others.

    Args:
        warm_up: A module's function of no arguments that calls those kernels.
    """

    def __init__(self, warm_up: Callable[[], None]) -> None:
        module, name = warm_up.__module__, warm_up.__name__
        program = f"import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; from {module} import {name}; {name}()"
        self._command = [sys.executable, "-c", program, *map(str, sys.path)]
        self._thread = Thread(target=self._run, daemon=True)
        self._trigger = _FirstCompile(self._thread.start)

    def wait(self) -> None:
        """Call this before the kernels. If the second process has failed, they compile here as usual."""
        self._trigger.is_pending = False
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        with suppress(OSError):
            subprocess.run(self._command, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _say_why_it_waits() -> None:
    if _uncached:
        log.warning("Compiling for this machine, as every run must: set NUMBA_CACHE_DIR to a folder that it can write.")
    else:
        log.info("Compiling for this machine, which takes about ten seconds. It is done once, and then kept.")


_uncached: list[str] = []
"""The kernels that have no folder to be kept in."""
_FirstCompile(_say_why_it_waits)


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing, and so needs no reference counting in its loops."""
    # Numba's cache watches only the function's own file, and not those of its helpers and constants.
    function.__qualname__ += f"_{_sources_digest(function.__module__):08x}"
    # Nor does it tell code with NUMBA_BOUNDSCHECK's checks from code without.
    function.__qualname__ += "_checked" if config.BOUNDSCHECK else ""
    compiled = njit(nogil=True, pipeline_class=KernelCompiler, **OPTIONS)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:  # Neither the package's folder nor the user's home can be written.
        _uncached.append(function.__name__)
    return compiled


def as_input(numbers: Array) -> Array:
    """These `numbers` as contiguous, writable floats. A kernel is compiled again for each other kind of array."""
    return np.require(numbers, float, ("C", "W"))


@cache
def _sources_digest(module: str) -> int:
    source = inspect.getsource(sys.modules[module])
    imported = [name for name in re.findall(r"^from (wattline\.\S+) import", source, re.MULTILINE) if name != module]
    return zlib.crc32(f"{source}{list(map(_sources_digest, imported))}".encode())


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, as part of each of them."""
    return cast(Function, Helper(function))
