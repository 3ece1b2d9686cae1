"""Putting a recording that is larger than a chunk into time order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from wattline.arrays import Array
from wattline.io import tables
from wattline.io.spill import Extent, SpillFile
from wattline.telemetry.records import Labels, Records
from wattline.telemetry.signals import WIDTH

_SAMPLES_PER_SPAN = 256
"""Chosen so that spans are even to within a few percent of a chunk for each ten chunks, from few samples."""


@dataclass
class TimeSpans:
    """When a recording starts, when each vehicle's records end, and whether its chunks are in order."""

    start: float = np.inf
    newest: dict[str, float] = field(default_factory=dict)
    """Each vehicle's last time, in Unix seconds."""
    in_order_by_vehicle: bool = True
    in_order: bool = True
    """Both flags compare a chunk with earlier ones only, since each chunk is sorted when it is read."""

    def add(self, names: list[str], which: Array, time: Array) -> None:
        """Take in the next chunk: its distinct vehicle `names`, `which` of them each row has, and each row's `time`."""
        oldest, newest = np.full(len(names), np.inf), np.full(len(names), -np.inf)
        np.fmin.at(oldest, which, time)
        np.fmax.at(newest, which, time)
        before = [self.newest.get(name, -np.inf) for name in names]
        self.in_order_by_vehicle &= bool((oldest >= before).all())
        self.in_order &= oldest.min(initial=np.inf) >= max(self.newest.values(), default=-np.inf)
        self.start = min(self.start, oldest.min(initial=np.inf))
        self.newest.update(zip(names, np.maximum(newest, before).tolist(), strict=True))


class _SortedRun:
    """One chunk in time order on disk, with only the signals that it has."""

    def __init__(self, spill: SpillFile, records: Records, vehicle: Array) -> None:
        self._spill = spill
        self._signals = np.flatnonzero(~np.isnan(records.values).all(axis=0))
        rows = np.column_stack([records.time, vehicle, records.origin, records.values[:, self._signals]])
        self._times, self._rows = spill.append(records.time.tobytes()), spill.append(rows.tobytes())

    def rows_before(self, bounds: Array) -> Array:
        """Return how many of its rows are earlier than each time in `bounds`."""
        return np.searchsorted(np.frombuffer(self._spill.read(self._times)), bounds).astype(np.int32)

    def read(self, start: int, end: int, vehicles: Array) -> Records:
        """Return its rows from `start` to `end`, given the ids of the `vehicles` by number."""
        width = 4 + len(self._signals)
        extent = Extent(self._rows.start + 8 * width * start, 8 * width * (end - start))
        rows, values = np.frombuffer(self._spill.read(extent)).reshape(-1, width), np.full((end - start, WIDTH), np.nan)
        values[:, self._signals] = rows[:, 4:]
        return Records(vehicles[rows[:, 1].astype(int)], rows[:, 0].copy(), values, rows[:, 2:4].copy())


def sorted_on_disk(chunks: Iterable[Records]) -> Iterator[Records]:
    """Yield the rejections in `chunks`, each of which is in time order, and then all their records in time order.

    It is an external merge sort. A sample of the times cuts the whole into spans of about a chunk, and each span
    is gathered from all the chunks in turn.
    """
    runs, samples, labels, numbers = [], [np.empty(0)], Labels(), dict[str, int]()
    stride = max(tables.CHUNK_ROWS // _SAMPLES_PER_SPAN, 1)
    with SpillFile() as spill:
        for records in chunks:
            vehicle = np.array([numbers.setdefault(name, len(numbers)) for name in records.vehicle.tolist()])
            runs.append(_SortedRun(spill, records, vehicle))
            samples.append(records.time[::stride].copy())
            labels.update(records.labels)
            if records.rejected:
                yield records.only_rejections()
        bounds = np.r_[-np.inf, np.unique(np.sort(np.concatenate(samples))[::_SAMPLES_PER_SPAN][1:]), np.inf]
        vehicles, cuts = np.array(list(numbers), object), np.array([run.rows_before(bounds) for run in runs]).T
        for starts, ends in pairwise(cuts):
            spans = zip(runs, starts.tolist(), ends.tolist(), strict=True)
            if parts := [run.read(start, end, vehicles) for run, start, end in spans if end > start]:
                yield replace(Records.concat(parts).in_time_order(), labels=labels)
