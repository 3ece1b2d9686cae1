"""Putting a recording that is larger than a chunk into time order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from wattline.arrays import Array
from wattline.io import tables
from wattline.io.spill import SpillFile
from wattline.telemetry.records import Labels, Records
from wattline.telemetry.signals import WIDTH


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


def sorted_on_disk(chunks: Iterable[Records]) -> Iterator[Records]:
    """Yield the rejections in `chunks`, and then their records in time order.

    Only times and vehicles stay in memory. Values wait in a temporary file.
    """
    times, vehicles, labels = [], [], Labels()
    with SpillFile() as spill:
        for records in chunks:
            spill.append(np.column_stack([records.values, records.origin]).tobytes())
            times.append(records.time)
            vehicles.append(records.vehicle)
            labels.update(records.labels)
            if records.rejected:
                yield records.only_rejections()
        time, vehicle = np.concatenate(times), np.concatenate(vehicles)
        order = np.argsort(time, kind="stable")
        for start in range(0, len(order), tables.CHUNK_ROWS):
            rows = order[start : start + tables.CHUNK_ROWS]
            stored = spill.float_rows(rows, WIDTH + 2)
            yield Records(vehicle[rows], time[rows], stored[:, :WIDTH], stored[:, WIDTH:], labels)
