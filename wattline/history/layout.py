"""What a history holds, and which day each row is filed under."""

from collections.abc import Iterator
from datetime import date, datetime
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pyarrow as pa

from wattline.arrays import Array
from wattline.errors import WattlineError, did_you_mean
from wattline.schemas.registry import OUTPUTS
from wattline.sinks.arrow import arrow_schema
from wattline.state import migrations
from wattline.telemetry.signals import NAMES

MANIFEST = "history.json"
RECORDS = "records"
TABLES = (RECORDS, *OUTPUTS)
PER_SECOND = (RECORDS, "power")
"""The tables that a retention applies to."""

_RECORDS_SCHEMA = pa.schema(
    [("vehicle_id", pa.string()), ("time", pa.timestamp("ms", "UTC"))]
    + [(name, pa.string() if name.endswith("_id") else pa.float64()) for name in NAMES]
)
_ZONE_STEP_S = 900
"""Every zone's offset is a multiple of a quarter of an hour, so no such step spans two days."""


class Manifest(msgspec.Struct, kw_only=True):
    """The contents of `history.json`."""

    format: int = migrations.HISTORY.version
    timezone: str
    """The zone whose midnights part the days."""
    written_by: str
    """The command that adds to it: `replay` or `archive`."""
    expired_before: date | None = None
    """The per-second data of earlier days has been deleted."""


def schema_of(table: str) -> Any:
    """The Arrow schema of the `table` with this name. An unknown one raises `WattlineError`."""
    if table not in TABLES:
        raise WattlineError(f"A history has no {table!r}.{did_you_mean(table, TABLES)} It has {', '.join(TABLES)}.")
    return _RECORDS_SCHEMA if table == RECORDS else arrow_schema(table)


@cache
def time_field(table: str) -> str | None:
    """The field that decides the day of a row of `table`, or None if it has no time."""
    return next((name for name in ("time", "issued", "start") if name in schema_of(table).names), None)


def day_folder(table: str, day: date) -> str:
    """Where `table` keeps a `day`, named so that DuckDB, pandas and Spark take the day as a column."""
    return f"{table}/day={day}"


def day_of(time: float, zone: str) -> date:
    """The day in `zone` that the Unix `time` falls in.

    >>> str(day_of(1_700_000_000, "Asia/Shanghai"))
    '2023-11-15'
    """
    return datetime.fromtimestamp(time, ZoneInfo(zone)).date()


def rows_by_day(times: Array, zone: str) -> Iterator[tuple[date, Array | slice]]:
    """Each day in `zone` that any of these Unix `times` falls in, in order, with the index of those that do."""
    if not len(times):
        return
    if (first := day_of(times.min(), zone)) == day_of(times.max(), zone):
        yield first, slice(None)
        return
    steps, step_of = np.unique(times // _ZONE_STEP_S, return_inverse=True)
    days = np.array([day_of(step * _ZONE_STEP_S, zone).toordinal() for step in steps.tolist()])[step_of]
    order = np.argsort(days, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(days[order])) + 1):
        yield date.fromordinal(days[rows[0]]), rows


def split_by_day(table: str, rows: Any, zone: str, undated: date) -> Iterator[tuple[date, Any]]:
    """The Arrow `rows` of `table` for each of their days in `zone`. If it has no time, that is the day `undated`."""
    if (field := time_field(table)) is None:
        yield from [(undated, rows)] if len(rows) else []
        return
    for day, own in rows_by_day(rows[field].cast(pa.int64()).to_numpy() // 1000, zone):
        yield day, rows if isinstance(own, slice) else rows.take(own)
