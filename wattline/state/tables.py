"""The tables that hold the kernels' state: a row for each vehicle, or a linked list for each."""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import helper
from wattline.state.rows import Field, RowType, StoredRows

FIRST, LAST = 0, 1


class VehicleTable:
    """One row of state for each vehicle slot."""

    def __init__(self, row_type: RowType) -> None:
        self._type = row_type
        self.rows = row_type.blank[:0].copy()

    def reserve(self, slots: int) -> None:
        """Make room for this many slots."""
        if slots > len(self.rows):
            grown = np.repeat(self._type.blank, max(slots, len(self.rows) * 5 // 4))
            grown[: len(self.rows)] = self.rows
            self.rows = grown

    def reset(self, slots: Array) -> None:
        """Put these slots back to their defaults."""
        self.rows[slots[slots < len(self.rows)]] = self._type.blank

    def store(self) -> StoredRows:
        """The rows, by name."""
        return self._type.store(self.rows)

    def restore(self, stored: StoredRows) -> None:
        """Replace the rows with stored ones."""
        self.rows = self._type.restore(stored)


class Pool:
    """The nodes of many doubly linked lists, for state whose size differs from vehicle to vehicle.

    A list is a pair of node numbers, `[FIRST, LAST]`, and 0 means none. Node 0 is a header: its `next` starts the
    free list, and its `prev` is the highest node ever used.
    """

    def __init__(self, *fields: Field) -> None:
        self._type = RowType(Field("prev next", "i8"), *fields)
        self.rows = self._type.blank.copy()

    @property
    def used(self) -> int:
        """The most nodes that have been in use at once."""
        return int(self.rows["prev"][0])

    def reserve(self, more: int) -> None:
        """Make room for this many more nodes."""
        kept = self.used + 1
        if kept + more > len(self.rows):
            grown = np.zeros(2 * (kept + more), self.rows.dtype)
            grown[:kept] = self.rows[:kept]
            self.rows = grown

    def store(self) -> StoredRows:
        """The nodes, by name."""
        return self._type.store(self.rows[: self.used + 1])

    def restore(self, stored: StoredRows) -> None:
        """Replace the nodes with stored ones."""
        self.rows = self._type.restore(stored)


State = dict[str, VehicleTable | Pool]
"""A part's tables, by the names that they are stored under."""


def lists(names: str) -> Field:
    """Fields with these names, each of which holds the ends of a list in a pool."""
    return Field(names, "i8", axes=[["first", "last"]])


@helper
def _join(nodes: Array, chain: Array, before: int, after: int) -> None:
    """Make `before` and `after` neighbours, where 0 stands for that end of `chain`."""
    if before:
        nodes[before].next = after
    else:
        chain[FIRST] = after
    if after:
        nodes[after].prev = before
    else:
        chain[LAST] = before


@helper
def insert_after(nodes: Array, chain: Array, before: int) -> int:
    """Link a node into `chain` after `before`, or first when that is 0, and return it. Its contents are stale."""
    header = nodes[0]
    node = header.next
    if node:
        header.next = nodes[node].next
    else:
        header.prev += 1
        node = header.prev
    after = nodes[before].next if before else chain[FIRST]
    _join(nodes, chain, before, node)
    _join(nodes, chain, node, after)
    return node


@helper
def unlink(nodes: Array, chain: Array, node: int) -> None:
    """Take `node` out of `chain`, and free it."""
    _join(nodes, chain, nodes[node].prev, nodes[node].next)
    nodes[node].next = nodes[0].next
    nodes[0].next = node


@helper
def last_at_or_before(nodes: Array, chain: Array, time: float) -> int:
    """In a list ordered by `start`, the last node that starts no later than `time`, or 0."""
    node = chain[LAST]
    while node and nodes[node].start > time:
        node = nodes[node].prev
    return node
