"""Everything that the fleet report shows, worked out from a source."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from wattline.config import Fleet
from wattline.errors import WattlineError
from wattline.study.report.battery import battery_health
from wattline.study.report.days import Period, add_up, by_service_day, ratio, read_segments, service_day
from wattline.study.report.source import REJECTIONS_SHOWN, Source
from wattline.study.report.standouts import unusual_buses, unusual_trips
from wattline.study.report.traces import Traces, read_traces


@dataclass
class Findings:
    """The figures of `source` for `period`, with the buses' types, depots and capacities from `fleet`."""

    source: Source
    period: Period
    fleet: Fleet

    def __post_init__(self) -> None:
        source, period = self.source, self.period
        self._sums: dict[tuple[str, ...], pd.DataFrame] = {}
        self.batteries = battery_health(source, period, self.fleet)
        self._read_segments()
        self.unusual_buses, self.unusual_trips = unusual_buses(self.trips), unusual_trips(self.trips)
        self.alerts, self.drift = self._episodes("alerts"), self._episodes("drift")
        self.requests = source.sql(
            """FROM charging WHERE issued >= ? AND issued < ? + INTERVAL 1 DAY AND NOT contains(flags, 'withdrawn')
            QUALIFY row_number() OVER (PARTITION BY vehicle_id ORDER BY issued DESC) = 1
            ORDER BY shortfall_kwh DESC, vehicle_id""",
            period.span,
        )
        self.rejections = source.sql(f"FROM rejected LIMIT {REJECTIONS_SHOWN}", [])

    @cached_property
    def traces(self) -> Traces:
        """The power of the trips that the page can plot. It is read on first use."""
        named = [*self.drift["trip_id"].dropna(), *self.unusual_trips["trip_id"]]
        return read_traces(self.source, self.trips, named)

    def by(self, *keys: str) -> pd.DataFrame:
        """The period's sums and rates for each value of `keys`, with the change in kWh/km from the period before."""
        if keys not in self._sums:
            now = add_up(self.parts, list(keys))
            rates = pd.Series(np.nan, now.index)
            if len(self.parts_before):
                before = add_up(self.parts_before, list(keys))
                rates = (now[list(keys)].merge(before, "left") if keys else before)["kwh_per_km"]
            self._sums[keys] = now.assign(kwh_per_km_before=rates, change_share=ratio(now["kwh_per_km"], rates) - 1)
        return self._sums[keys]

    def _read_segments(self) -> None:
        period = self.period
        segments = read_segments(self.source, period, self.fleet)
        parts = by_service_day(segments, period.zone)
        self.parts, self.parts_before = period.select(parts), period.before.select(parts)
        segments = period.select(segments)
        self.trips = segments[segments["category"] == "trip"]
        self.charges = segments[segments["category"] == "charging"]

    def _episodes(self, output: str) -> pd.DataFrame:
        """The alerts or alarms in force in the period, open ones first, each with the trip that it was raised on."""
        episodes = self.source.sql(
            f"""FROM (SELECT *, lead(time) OVER (PARTITION BY vehicle_id, kind ORDER BY time, event) AS cleared
                FROM {output} WHERE time < ?)
            WHERE event = 'raised' AND (cleared IS NULL OR cleared >= ?)
            ORDER BY cleared NOT NULL, time DESC, vehicle_id""",
            self.period.span[::-1],
        )
        trips = self.trips.groupby("vehicle_id")

        def trip_at(vehicle: str, time: pd.Timestamp) -> str | None:
            own = trips.get_group(vehicle) if vehicle in trips.groups else self.trips[:0]
            return next(iter(own["trip_id"][(own["start"] <= time) & (time <= own["end"])]), None)

        return episodes.assign(trip_id=list(map(trip_at, episodes["vehicle_id"], episodes["time"])))


def choose_period(source: Source, zone: str, first: date, last: date) -> Period:
    """The service days in `zone` from `first` to `last`, cut to the range that `source` has data for."""
    query = 'SELECT epoch(min(start)), epoch(max("end")) - 1 FROM (FROM trips UNION ALL BY NAME FROM stops)'
    times = source.sql(query, []).iloc[0].dropna()
    if times.empty:
        raise WattlineError(f"{source.name}: holds no trips or stops yet. Add recordings with `wattline replay`.")
    earliest, latest = (service_day(time, zone) for time in times)
    if first > latest or last < earliest:
        raise WattlineError(f"{source.name}: has data from {earliest} to {latest}. Choose days among those.")
    return Period(max(first, earliest), min(last, latest), zone)
