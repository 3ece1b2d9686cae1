"""A bus's past, read when it is asked for from a replay's folder or a history."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wattline.history.layout import day_of
from wattline.history.reader import History
from wattline.history.tables import as_objects
from wattline.web.fleet.charts import Points, power_chart
from wattline.web.fleet.view import Activity
from wattline.web.plotting import Figure

_POWER = ["time", "mode", "measured_kw", "predicted_kw"]
_MOST_POINTS = 20_000
"""A longer trip is thinned to about this many. It is five hours at 1 Hz, which a browser still draws quickly."""


@dataclass
class StoredDay:
    """What is stored of one bus on one day, and the `days` on which anything is."""

    days: list[date] = field(default_factory=list)
    activities: list[Activity] = field(default_factory=list)
    soc_pct: Points = ()


class Past(Protocol):
    """Where a bus's past is read."""

    def day(self, vehicle: str, day: date) -> StoredDay:
        """What is stored of `vehicle` on `day`, beyond what the view holds."""

    def power(self, vehicle: str, start: int, end: int) -> Figure | None:
        """The plot of the power of `vehicle` from the Unix time `start` to `end`, or None if there is none."""


@dataclass(frozen=True)
class FolderPast:
    """The replay in `folder`, shown in `zone`. The view holds all its trips."""

    folder: Path
    zone: str

    def day(self, vehicle: str, day: date) -> StoredDay:
        """Nothing, for any `vehicle` and `day`."""
        return StoredDay()

    def power(self, vehicle: str, start: int, end: int) -> Figure | None:
        """The plot of the power of `vehicle` from the Unix time `start` to `end`, or None if there is none."""
        wanted = (pc.field("vehicle_id") == vehicle) & _between(start, end)
        return _plot(pq.read_table(self.folder / "power.parquet", columns=_POWER, filters=wanted), self.zone)


@dataclass(frozen=True)
class HistoryPast:
    """A `history`, whose zone the page must share."""

    history: History

    def day(self, vehicle: str, day: date) -> StoredDay:
        """The trips, charges and SOC of `vehicle` on `day`, with a reading of SOC for each minute."""
        tables = {name: self.history.arrow(name, day, day, vehicles=[vehicle]) for name in ("trips", "stops")}
        segments = [segment for name, rows in tables.items() for segment in as_objects(name, rows)]
        activities = [Activity.of(one) for one in segments if not one.superseded_by and one.kind != "idle"]
        soc = self.history.arrow("records", day, day, vehicles=[vehicle], columns=["time", "soc_pct"]).drop_null()
        by_minute = {at // 60: (at, pct) for at, pct in zip(_times(soc), soc["soc_pct"].to_pylist(), strict=True)}
        return StoredDay(self.history.days(), activities, list(by_minute.values()))

    def power(self, vehicle: str, start: int, end: int) -> Figure | None:
        """The plot of the power of `vehicle` from the Unix time `start` to `end`, or None if there is none."""
        days = (day_of(at, self.history.zone) for at in (start, end))
        rows = self.history.arrow("power", *days, vehicles=[vehicle], columns=_POWER)
        return _plot(rows.filter(_between(start, end)), self.history.zone)


def _between(start: int, end: int) -> Any:
    first, last = (datetime.fromtimestamp(at, UTC) for at in (start, end))
    return (pc.field("time") >= first) & (pc.field("time") < last)


def _times(rows: Any) -> list[int]:
    return [at // 1000 for at in rows["time"].cast(pa.int64()).to_pylist()]


def _plot(rows: Any, zone: str) -> Figure | None:
    rows = rows.sort_by("time")[:: len(rows) // _MOST_POINTS + 1]
    # The prediction is of the bus's own demand, which says nothing of a charger.
    predicted_kw = pc.if_else(pc.equal(rows["mode"], "charging"), None, rows["predicted_kw"])
    return power_chart(_times(rows), rows["measured_kw"].to_pylist(), predicted_kw.to_pylist(), zone)
