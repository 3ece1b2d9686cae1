"""Rows of state in which every number has a name, so that they can be stored and read back by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import msgspec
import numpy as np

from wattline.arrays import Array


@dataclass(frozen=True)
class Field:
    """One field of a row, or several alike if `names` holds more than one, separated by spaces."""

    names: str
    dtype: str = "f8"
    default: Any = 0
    """For a new vehicle, and for stored state that lacks the field."""
    axes: Sequence[Sequence[str]] = ()
    """For an array: the names of the places along each of its axes."""
    codes: Sequence[str] = ()
    """For an integer that is an index: what it indexes."""
    bits: Sequence[str] = ()
    """For an integer that is a set of flags: their names, from the lowest bit."""


class StoredColumn(msgspec.Struct, omit_defaults=True):
    """Where one number is in a stored row, and what it meant when it was stored."""

    dtype: str
    offset: int
    codes: list[str] = []
    bits: list[str] = []


class StoredRows(msgspec.Struct):
    """Rows as they lay in memory, with the name of each number in them, such as `values.speed_kmh`."""

    columns: dict[str, StoredColumn]
    row_bytes: int
    data: bytes

    def column(self, name: str) -> Array:
        """The values of the column with this name, read-only."""
        return _column(self.data, self.row_bytes, self.columns[name])


class RowType:
    """The layout of a structured array that kernels keep state in.

    >>> old = RowType(Field("km kwh"), Field("last", axes=[["speed", "soc"]]))
    >>> new = RowType(Field("last", axes=[["soc", "doors"]], default=-1), Field("kwh"))
    >>> rows = old.blank.copy()
    >>> rows[0] = (10, 12, [36, 80])
    >>> restored = new.restore(old.store(rows))
    >>> restored["last"].tolist(), restored["kwh"].tolist()
    ([[80.0, -1.0]], [12.0])
    """

    def __init__(self, *fields: Field) -> None:
        named = {name: field for field in fields for name in field.names.split()}
        self.dtype = np.dtype([(name, one.dtype, tuple(map(len, one.axes))) for name, one in named.items()], align=True)
        self.blank = np.zeros(1, self.dtype)
        """One row of defaults."""
        self._columns: dict[str, StoredColumn] = {}
        for name, field in named.items():
            self.blank[name] = field.default
            item, start = np.dtype(field.dtype), self.dtype.fields[name][1]  # type: ignore[index]
            for index, place in enumerate(product(*field.axes)):
                column = StoredColumn(item.str, start + index * item.itemsize, list(field.codes), list(field.bits))
                self._columns[".".join([name, *place])] = column

    def store(self, rows: Array) -> StoredRows:
        """Rows of this type, with what is needed to read them into any other."""
        return StoredRows(self._columns, self.dtype.itemsize, rows.tobytes())

    def restore(self, stored: StoredRows) -> Array:
        """Rows of this type. Columns that `stored` lacks take their defaults, and its others are dropped."""
        data = bytearray(self.blank.tobytes() * (len(stored.data) // stored.row_bytes))
        for name in self._columns.keys() & stored.columns.keys():
            old, new = stored.columns[name], self._columns[name]
            _column(data, self.dtype.itemsize, new)[:] = _translated(stored.column(name), old, new)
        return np.frombuffer(data, self.dtype)


def _column(data: bytes | bytearray, row_bytes: int, column: StoredColumn) -> Array:
    layout = {"names": ["value"], "formats": [column.dtype], "offsets": [column.offset], "itemsize": row_bytes}
    return np.frombuffer(data, np.dtype(layout))["value"]  # type: ignore[call-overload]


def _translated(values: Array, old: StoredColumn, new: StoredColumn) -> Array:
    if old.codes != new.codes:
        # A code that is gone becomes the first. A migration must rename it if that is wrong.
        return np.array([new.codes.index(code) if code in new.codes else 0 for code in old.codes])[values]
    if old.bits != new.bits:
        kept = [(bit, new.bits.index(flag)) for bit, flag in enumerate(old.bits) if flag in new.bits]
        return sum(((values >> before & 1) << after for before, after in kept), np.zeros_like(values))
    return values
