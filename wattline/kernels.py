"""What the compiled kernels share: how they are compiled, and the arrays that hold their state."""

import inspect
import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]
Row = Any
"""One element of a structured array, as a kernel sees it."""

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing, and so needs no reference counting in its loops."""
    # Numba's cache watches only the function's own file, and not those of its helpers and constants.
    function.__qualname__ += f"_{_sources_digest(function.__module__):08x}"
    return njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function)


@cache
def _sources_digest(module: str) -> int:
    source = inspect.getsource(sys.modules[module])
    imported = [name for name in re.findall(r"^from (wattline\.\S+) import", source, re.MULTILINE) if name != module]
    return zlib.crc32(f"{source}{list(map(_sources_digest, imported))}".encode())


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. Leaving out its Python wrapper halves compile time."""
    return njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def blank_row(fields: list[tuple[Any, ...]], **values: float) -> Array:
    """A one-row structured array: zeros, but for the given fields."""
    row = np.zeros(1, np.dtype(fields, align=True))
    for name, value in values.items():
        row[name] = value
    return row


class VehicleTable:
    """One row of state for each vehicle slot."""

    def __init__(self, blank: Array) -> None:
        self.blank = blank
        self.rows = blank[:0].copy()

    def reserve(self, slots: int) -> None:
        if slots > len(self.rows):
            grown = np.repeat(self.blank, max(slots, len(self.rows) * 5 // 4))
            grown[: len(self.rows)] = self.rows
            self.rows = grown

    def reset(self, slots: Array) -> None:
        self.rows[slots[slots < len(self.rows)]] = self.blank

    def saved(self) -> Array:
        return self.rows


class Pool:
    """The nodes of many doubly linked lists, for state whose size differs from vehicle to vehicle.

    A list is a pair of node numbers, `[FIRST, LAST]`, and 0 means none. Node 0 keeps the books:
    its `next` starts the free list, and its `prev` is the highest node ever used.
    """

    def __init__(self, fields: list[tuple[Any, ...]]) -> None:
        self.rows = blank_row([("prev", "i8"), ("next", "i8"), *fields])

    @property
    def used(self) -> int:
        return int(self.rows["prev"][0])

    def reserve(self, more: int) -> None:
        needed = self.used + 1 + more
        if needed > len(self.rows):
            grown = np.zeros(2 * needed, self.rows.dtype)
            grown[: self.used + 1] = self.saved()
            self.rows = grown

    def saved(self) -> Array:
        return self.rows[: self.used + 1]


State = dict[str, VehicleTable | Pool]

FIRST, LAST = 0, 1


@helper
def insert_after(nodes: Array, chain: Array, before: int) -> int:
    """Link a node, whose contents are stale, after `before`, or first when that is 0."""
    books = nodes[0]
    node = books.next
    if node:
        books.next = nodes[node].next
    else:
        books.prev += 1
        node = books.prev
    after = nodes[before].next if before else chain[FIRST]
    nodes[node].prev, nodes[node].next = before, after
    if before:
        nodes[before].next = node
    else:
        chain[FIRST] = node
    if after:
        nodes[after].prev = node
    else:
        chain[LAST] = node
    return node


@helper
def unlink(nodes: Array, chain: Array, node: int) -> None:
    before, after = nodes[node].prev, nodes[node].next
    if before:
        nodes[before].next = after
    else:
        chain[FIRST] = after
    if after:
        nodes[after].prev = before
    else:
        chain[LAST] = before
    nodes[node].next = nodes[0].next
    nodes[0].next = node


@helper
def last_at_or_before(nodes: Array, chain: Array, time: float) -> int:
    """In a list ordered by `start`, the last node that starts no later than `time`."""
    node = chain[LAST]
    while node and nodes[node].start > time:
        node = nodes[node].prev
    return node
