"""Reading a history: by table, range of days and bus, or with SQL."""

import os
from collections.abc import Collection, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from wattline.errors import WattlineError, did_you_mean
from wattline.history.files import reading
from wattline.history.layout import RECORDS, TABLES, schema_of, time_field

if TYPE_CHECKING:
    import pandas as pd

Day = date | str | None
"""A date, or one written as `2024-01-31`. None leaves that end of a range open."""


def day_range(first: Day, last: Day) -> tuple[date, date]:
    """The days `first` and `last` as dates. Raises `WattlineError` unless they are days, and in order."""
    start, end = _as_date(first, date.min), _as_date(last, date.max)
    if start > end:
        raise WattlineError(f"The first day, {start}, is after the last, {end}. Swap them.")
    return start, end


def _as_date(day: Day, default: date) -> date:
    try:
        return default if day is None else date.fromisoformat(day) if isinstance(day, str) else _date_of(day)
    except (ValueError, AttributeError):
        raise WattlineError(f"{day!r} is not a day. Write it as 2024-01-31.") from None


def _date_of(day: date) -> date:
    return date(day.year, day.month, day.day)  # It may be a `datetime`, which cannot be compared with a date.


class History:
    """A folder that `wattline replay --into` or `wattline archive` keeps. Each call sees whole writes only.

    Its tables are `records`, with a row for each second of each bus, and the outputs: `power`, `trips`, `stops` and so
    on. A trip, stop or session belongs to the day on which it starts, in the history's time zone.

    Args:
        path: The folder.

    Raises:
        WattlineError: If it is not a history, or a later Wattline wrote it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with reading(self.path) as files:
            self.zone = files.manifest().timezone
            """The time zone of its days."""

    def __repr__(self) -> str:
        return f"History({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def days(self, table: str | None = None, first: Day = None, last: Day = None) -> list[date]:
        """The days from `first` to `last` on which `table` has rows, in order. With no table, those of any bus."""
        if table:
            schema_of(table)
        with reading(self.path) as files:
            tables = [table] if table else [RECORDS, "power", "trips", "stops"]
            return sorted({day for one in tables for day in files.days(one, *day_range(first, last))})

    def read(
        self,
        table: str,
        first: Day = None,
        last: Day = None,
        *,
        vehicles: Collection[str] | None = None,
        columns: Sequence[str] | None = None,
    ) -> "pd.DataFrame":
        """Read a table.

        Args:
            table: `records`, or the name of an output.
            first: The first day. By default, the earliest.
            last: The last day, which is included. By default, the latest.
            vehicles: Only this bus, or these.
            columns: Only these. `day` may be among them.

        Returns:
            The rows, by bus and then by time, which is in UTC. Trips and stops are at their last revision; one that
            was merged into another has `superseded_by`, and totals of zero.
        """
        return self.arrow(table, first, last, vehicles=vehicles, columns=columns).to_pandas()

    def arrow(
        self,
        table: str,
        first: Day = None,
        last: Day = None,
        *,
        vehicles: Collection[str] | None = None,
        columns: Sequence[str] | None = None,
    ) -> Any:
        """What `read` gives for the same arguments, as an Arrow table."""
        known = schema_of(table).names
        for name in set(columns or ()) - {*known, "day"}:
            raise WattlineError(f"{table} has no column {name!r}.{did_you_mean(name, known)}")
        wanted, order = list(columns or known), [name for name in ("vehicle_id", time_field(table)) if name in known]
        buses = [vehicles] if isinstance(vehicles, str) else vehicles
        chosen = None if buses is None else pc.field("vehicle_id").isin(list(buses) or [""])
        with reading(self.path) as files:
            dataset = files.dataset(table, files.days(table, *day_range(first, last)))
            rows = dataset.to_table(columns=list(dict.fromkeys([*wanted, *order])), filter=chosen)
        return rows.sort_by([(name, "ascending") for name in order]).select(wanted)

    def sql(self, query: str, parameters: Sequence[Any] = ()) -> "pd.DataFrame":
        """Run a query with DuckDB.

        Args:
            query: Such as `select day, sum(energy_kwh) from trips group by day`. Each table has a column `day`, and
                a condition on it spares reading the other days.
            parameters: A value for each `?` in the query.

        Returns:
            Its rows, with times in the history's zone.
        """
        import duckdb

        with reading(self.path) as files, duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("set TimeZone = ?", [self.zone])
            for table in TABLES:
                database.register(table, files.dataset(table, files.days(table)))
            try:
                return database.execute(query, list(parameters)).df()
            except duckdb.Error as error:
                raise WattlineError(f"{self.path}: {error}") from None
