"""A history's 1 Hz records: as the resampler gives them, as they are stored, and as the engine takes them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.history.files import reading
from wattline.history.layout import RECORDS, day_folder, schema_of
from wattline.history.reader import Day, History
from wattline.sinks.arrow import GROUP_ROWS, arrow_array
from wattline.telemetry.records import Records
from wattline.telemetry.resampling import Resampler
from wattline.telemetry.signals import NAMES, ROUTE, WIDTH


def seconds_table(seconds: Array, resampler: Resampler) -> Any:
    """The rows of `records` for these `seconds`, which `resampler` has just given."""
    schema, values = schema_of(RECORDS), np.ascontiguousarray(seconds["values"].T)
    keys, route_of = np.unique(values[ROUTE], return_inverse=True)
    routes = pa.array(list(map(resampler.labels.get, keys.tolist())), pa.string()).take(route_of)
    signals = [routes if index == ROUTE else arrow_array(own, pa.float64()) for index, own in enumerate(values)]
    vehicles = pa.array(resampler.slots.ids.tolist(), pa.string()).take(np.ascontiguousarray(seconds["slot"]))
    times = arrow_array(seconds["time"].astype("M8[s]"), schema.field("time").type)
    return pa.Table.from_arrays([vehicles, times, *signals], schema=schema)


def read_records(files: Iterable[Any], day: date) -> Iterator[Records]:
    """The records in these Parquet `files` of one `day`, in batches, with each vehicle's in the order stored."""
    position = 0
    for file in files:
        with pq.ParquetFile(file, read_dictionary=["vehicle_id", "route_id"]) as parquet:
            for batch in parquet.iter_batches(GROUP_ROWS // 2, use_threads=False):
                yield _as_records(batch, day_folder(RECORDS, day), position)
                position += len(batch)


def _as_records(batch: Any, source: str, position: int) -> Records:
    vehicles, values = batch["vehicle_id"], np.full((WIDTH, len(batch)), np.nan)
    known = {name: batch[name] for name in NAMES if name in batch.schema.names and batch[name].null_count < len(batch)}
    for index, name in enumerate(NAMES):
        if name in known and index != ROUTE:
            values[index] = known[name].to_numpy(zero_copy_only=False)
    records = Records.build(
        np.array(vehicles.dictionary.to_pylist(), object)[vehicles.indices.to_numpy()],
        batch["time"].cast(pa.int64()).to_numpy() / 1000,
        source,
        position + np.arange(len(batch)),
        np.ascontiguousarray(values.T),
    )
    if (routes := known.get("route_id")) is not None:
        keys = records.labels.keys_of([*routes.dictionary.to_pylist(), None])
        records.values[:, ROUTE] = keys[routes.indices.fill_null(-1).to_numpy()]
    return records


class StoredRecords:
    """The records of a `history` from the day `first` to the day `last`, in place of recordings."""

    def __init__(self, history: History, first: Day = None, last: Day = None) -> None:
        self._root, self._days, self._read = history.path, history.days(RECORDS, first, last), 0
        if not self._days:
            raise no_rows(history, RECORDS)
        self.title = f"{history.path.resolve().name}, {self._days[0]} to {self._days[-1]}"
        self.zone = history.zone
        self.paths: list[Path] = []
        """The files that a result must not replace. A history's are safe, since no result has their names."""

    def __iter__(self) -> Iterator[Records]:
        for count, day in enumerate(self._days):
            self._read = count
            with ExitStack() as stack:
                with reading(self._root) as files:  # An open file outlasts its replacement, so no writer need wait.
                    opened = [stack.enter_context(pa.OSFile(str(files.path(one)))) for one in files.parts(RECORDS, day)]
                yield from read_records(opened, day)

    def share_read(self) -> float:
        """The fraction of the days that has been read, from 0 to 1."""
        return self._read / len(self._days)


def no_rows(history: History, table: str) -> WattlineError:
    """The error for a range of days in which `history` has no rows of `table`."""
    days = history.days(table)
    held = f" in those days. It has them from {days[0]} to {days[-1]}" if days else ""
    return WattlineError(f"{history.path}: has no {table}{held}.")
