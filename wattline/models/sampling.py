"""A sample of bounded size from a stream of rows, which depends on neither their order nor their batches."""

import numpy as np

from wattline.arrays import Array, Columns

_SPARE_SHARE = 0.1
"""Rows beyond the limit that are held between two trimmings. Chosen so that trimming is seldom needed."""
_MOVED_ROWS = 8192
"""At a time, in trimming. Chosen so that the copy is small."""


def draws(vehicles: Array, time: Array, span_s: int = 1) -> Array:
    """A repeatable random number from 0 to 1 for each row, from the id in `vehicles` and the Unix `time` alone.

    A vehicle's rows in one stretch of `span_s` seconds share their number, and so are kept or dropped together.

    >>> first, second, third = draws(np.array(["a", "a", "b"], object), np.array([0, 59, 59]), 60).tolist()
    >>> first == second != third
    True
    """
    from pandas.util import hash_array

    return hash_array(hash_array(vehicles) + (time // span_s).astype(np.int64).view(np.uint64)) / 2.0**64


class Sampler:
    """Keeps the rows with the lowest draws, up to a `limit`. This is bottom-k sampling.

    >>> sampler = Sampler(2)
    >>> sampler.add({"name": np.array(["a", "b"])}, np.array([0.9, 0.1]))
    >>> sampler.add({"name": np.array(["c"])}, np.array([0.5]))
    >>> sampler.columns()["name"].tolist(), sampler.offered, sampler.is_whole
    (['b', 'c'], 3, False)
    """

    def __init__(self, limit: int) -> None:
        self.offered = 0
        """How many rows it has been given."""
        self._limit, self._threshold, self._count = limit, np.inf, 0
        self._draws = np.empty(limit + int(_SPARE_SHARE * limit) + 1)
        self._columns: Columns = {}

    @property
    def is_whole(self) -> bool:
        """Whether it keeps every row that it has been given."""
        return self.offered <= self._limit

    def add(self, columns: Columns, draws: Array, chosen: Array | None = None) -> None:
        """Offer rows of `columns`, each with its number in `draws`. With `chosen`, only those in that mask."""
        # Allocated once, since many parts that come and go would fragment the heap. Unused pages cost nothing.
        self._columns = self._columns or {
            name: np.empty((len(self._draws), *values.shape[1:]), values.dtype) for name, values in columns.items()
        }
        waiting = np.arange(len(draws)) if chosen is None else np.flatnonzero(chosen)
        self.offered += len(waiting)
        while len(waiting := waiting[draws[waiting] < self._threshold]):
            rows, waiting = np.split(waiting, [len(self._draws) - self._count])
            place = slice(self._count, self._count + len(rows))
            self._draws[place], self._count = draws[rows], place.stop
            for name, held in self._columns.items():
                held[place] = columns[name][rows]
            if self._count == len(self._draws):
                self._trim()

    def columns(self) -> Columns:
        """Hand over the rows that were kept, in the order in which they came. Call it once, after the last `add`."""
        self._trim()
        held, self._columns = self._columns, {}
        return {name: values[: self._count] for name, values in held.items()}

    def _trim(self) -> None:
        if self._count <= self._limit:
            return
        self._threshold = np.partition(self._draws[: self._count], self._limit)[self._limit]
        kept = np.flatnonzero(self._draws[: self._count] < self._threshold)
        self._count = len(kept)
        for held in (self._draws, *self._columns.values()):
            for start in range(0, len(kept), _MOVED_ROWS):
                rows = kept[start : start + _MOVED_ROWS]
                held[start : start + len(rows)] = held[rows]
