"""The rows that one step of the engine gives out."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from wattline.arrays import Array, Columns
from wattline.schemas.registry import OUTPUTS
from wattline.schemas.summaries import AnySummary


class Batch:
    """Rows of any of the registry's outputs, held as columns where they are many and as objects where they are few.

    >>> from wattline.schemas.rejections import Rejection
    >>> batch = Batch(rejected=[Rejection(reason="malformed", detail="not JSON", source="feed", position=7)])
    >>> list(batch), batch.rows("rejected")[0].position, batch.rows("trips")
    (['rejected'], 7, [])
    """

    def __init__(self, **rows: Sequence[Any]) -> None:
        """Each keyword is an output's name, with its rows."""
        self.columns: dict[str, Columns] = {}
        """By output. There may be more columns than it publishes."""
        self.features: Columns = {}
        """What each row of power was predicted from."""
        self.summaries: list[AnySummary] = []
        """For the fleet stage."""
        self._objects = {name: list(own) for name, own in rows.items() if own}

    @classmethod
    def concat(cls, batches: Sequence["Batch"]) -> "Batch":
        """The rows of these batches, one after another."""
        if len(batches) == 1:
            return batches[0]
        whole = cls()
        for name in dict.fromkeys(name for batch in batches for name in batch.columns):
            whole.columns[name] = _joined([batch.columns[name] for batch in batches if name in batch.columns])
        whole.features = _joined([batch.features for batch in batches if batch.features])
        for batch in batches:
            whole.summaries += batch.summaries
            for name, rows in batch._objects.items():
                whole.add(name, rows)
        return whole

    def __iter__(self) -> Iterator[str]:
        """The names of the outputs that have rows."""
        return iter(self.columns | self._objects)

    def add(self, name: str, rows: Sequence[Any]) -> None:
        """Append objects of the output's row type."""
        if rows:
            self._objects.setdefault(name, []).extend(rows)

    def add_columns(self, name: str, columns: Columns) -> None:
        """Set an output's rows from a column for each of its fields."""
        if len(columns[OUTPUTS[name].key]):
            self.columns[name] = columns

    def remove(self, name: str) -> None:
        """Drop an output's rows."""
        self.columns.pop(name, None)
        self._objects.pop(name, None)

    def keys(self, name: str) -> list[str | None]:
        """The key of each of an output's rows."""
        key = OUTPUTS[name].key
        return (
            self.columns[name][key].tolist() if name in self.columns else [getattr(row, key) for row in self.rows(name)]
        )

    def rows(self, name: str) -> list[Any]:
        """An output's rows, as objects of its row type."""
        return list(self.iter_rows(name))

    def iter_rows(self, name: str) -> Iterator[Any]:
        """The same, each made as it is asked for, so that a caller who keeps none stays within the CPU's cache."""
        if name in self.columns:
            return _iter_rows(OUTPUTS[name].row_type, self.columns[name])
        return iter(self._objects.get(name, []))

    def last_rows(self, name: str) -> dict[str | None, Any]:
        """The last of an output's rows with each key, by that key."""
        if name not in self.columns:
            return dict(zip(self.keys(name), self.rows(name), strict=True))
        last = {key: row for row, key in enumerate(self.keys(name))}
        columns = {field: values[list(last.values())] for field, values in self.columns[name].items()}
        return dict(zip(last, as_rows(OUTPUTS[name].row_type, columns), strict=True))


def as_rows(row_type: Any, columns: Columns) -> list[Any]:
    """Objects of a msgspec `row_type`, from the columns that bear its fields' names."""
    return list(_iter_rows(row_type, columns))


def _iter_rows(row_type: Any, columns: Columns) -> Iterator[Any]:
    names = [name for name in row_type.__struct_fields__ if name in columns]
    if len(names) > len(row_type.__match_args__):  # Some are keyword-only, which is the slower way.
        rows = zip(*(_values(columns[name]) for name in names), strict=True)
        return (row_type(**dict(zip(names, row, strict=True))) for row in rows)
    return map(row_type, *(_values(columns[column]) for column in row_type.__match_args__))


def nan_as_none(values: Array) -> Array:
    """The values as objects, with None for each that is not finite, as a reader of the JSON will see them."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None))


def as_times(seconds: Array) -> Array:
    """Unix seconds as `datetime64`, with NaT for each that is not finite."""
    return np.where(np.isfinite(seconds), seconds, np.iinfo(np.int64).min).astype(np.int64).view("M8[s]")


def _joined(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}


def _values(column: Array) -> Iterable[Any]:
    if column.dtype == float and column.ndim == 1:
        return np.ascontiguousarray(column).data
    if column.dtype.kind != "M":
        return column.tolist()
    distinct, places = np.unique(column.view(np.int64), return_inverse=True)
    texts = np.datetime_as_string(distinct.view("M8[s]"), timezone="UTC").astype(object)
    return np.where(texts == "NaT", np.array(None), texts)[places].tolist()
