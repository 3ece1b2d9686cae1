"""Trips and stops, shared out among service days and added up."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd

from wattline.config import Fleet
from wattline.io.times import DAY_S, to_local
from wattline.study.report.source import Source

DAY_START_S = 3 * 3600
"""Timetables commonly begin their service day at 03:00."""
CATEGORIES = ("trip", "shunting", "unobserved", "idle", "charging")
"""The values of `Segment.category`."""
_SUMS = (
    *("distance_km", "estimated_km", "energy_kwh", "estimated_kwh", "uncertainty_kwh", "charged_kwh"),
    *("estimated_charged_kwh", "trip_km", "trip_kwh", "trip_estimated_kwh", "traction_kwh", "regenerated_kwh"),
    *("standstill_kwh", "auxiliary_kwh", "idle_h", "idle_kwh", "idle_measured_h", "idle_measured_kwh"),
    *("temp_km", "temp_c_km"),
)
_KEYS = ["vehicle_id", "route_id", "type", "depot", "category"]
_COUNTS = ("trips", "charges", "spans")


@dataclass(frozen=True)
class Period:
    """The service days from `first` to `last`, both included, in a time `zone`."""

    first: date
    last: date
    zone: str

    @property
    def days(self) -> int:
        """How many days it has."""
        return (self.last - self.first).days + 1

    @property
    def before(self) -> "Period":
        """The period of the same length that ends as this one begins."""
        return Period(self.first - timedelta(self.days), self.first - timedelta(1), self.zone)

    @property
    def span(self) -> tuple[pd.Timestamp, pd.Timestamp]:
        """When it begins and ends."""
        start, end = (
            (pd.Timestamp(day) + pd.Timedelta(seconds=DAY_START_S)).tz_localize(self.zone, True, "shift_forward")
            for day in (self.first, self.last + timedelta(1))
        )
        return start, end

    def select(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Those `rows` whose `service_day` is in it."""
        return rows[rows["service_day"].between(pd.Timestamp(self.first), pd.Timestamp(self.last))]


def service_day(unix_s: float, zone: str) -> date:
    """The service day in `zone` that the time `unix_s` falls in.

    >>> service_day(1_700_000_000, "Asia/Shanghai"), service_day(1_700_000_000, "Asia/Dubai")
    (datetime.date(2023, 11, 15), datetime.date(2023, 11, 14))
    """
    return date(1970, 1, 1) + timedelta(_in_days(np.array([unix_s], float), zone)[0] // 1)


def read_segments(source: Source, period: Period, fleet: Fleet) -> pd.DataFrame:
    """The trips and stops of `source` that touch `period` or the one before, with their buses' types and depots.

    `energy_kwh` becomes what was used and `estimated_kwh` all of that which no meter showed. Charging is kept apart.
    """
    rows = source.sql(
        """SELECT vehicle_id, CASE WHEN kind = 'trip' THEN trip_id END AS trip_id, kind, route_id, flags, start, "end",
            epoch(start) AS start_s, epoch("end") AS end_s, COLUMNS('_(kwh|km|m|c|pct)$|^coverage$')
        FROM (FROM trips UNION ALL BY NAME FROM stops)
        WHERE superseded_by IS NULL AND "end" > ? AND start < ? ORDER BY vehicle_id, start""",
        [period.before.span[0], period.span[1]],
    )
    flags, kind = rows["flags"].fillna("").astype(str), rows["kind"]
    driven = kind == "trip"
    category = kind.mask(driven & _has_flag(flags, "shunting"), "shunting")
    category = category.mask(driven & _has_flag(flags, "gap"), "unobserved")
    is_trip, is_idle, is_charge = (category == name for name in ("trip", "idle", "charging"))
    is_idle &= ~_has_flag(flags, "gap")
    unmetered = _has_flag(flags, "no_power|from_soc")
    estimated = rows["estimated_kwh"].mask(unmetered, rows["energy_kwh"] - rows["measured_kwh"].fillna(0))
    used, hours = rows["energy_kwh"] - rows["charging_kwh"], (rows["end_s"] - rows["start_s"]) / 3600
    temp_km = rows["distance_km"] * (is_trip & rows["ambient_temp_c"].notna())
    buses = {name: fleet.vehicle(name) for name in rows["vehicle_id"].unique()}
    return rows.assign(
        flags=flags,
        category=category,
        hours=hours,
        type=rows["vehicle_id"].map({name: bus.type for name, bus in buses.items()}),
        depot=rows["vehicle_id"].map({name: bus.depot for name, bus in buses.items()}),
        service_day=_as_dates(np.floor(_in_days(rows["start_s"].to_numpy(float), period.zone))),
        energy_kwh=used,
        estimated_kwh=estimated * ~is_charge,
        uncertainty_kwh=rows["uncertainty_kwh"].where(~is_charge),
        charged_kwh=0 - rows["charging_kwh"],
        estimated_charged_kwh=estimated.abs() * is_charge,
        trip_km=rows["distance_km"] * is_trip,
        trip_kwh=used * is_trip,
        trip_estimated_kwh=estimated * is_trip,
        traction_kwh=rows["traction_kwh"] * is_trip,
        regenerated_kwh=0 - rows["regeneration_kwh"] * is_trip,
        standstill_kwh=rows["standstill_kwh"] * is_trip,
        auxiliary_kwh=rows["auxiliary_kwh"] * ~is_charge,
        idle_h=hours * is_idle,
        idle_kwh=used * is_idle,
        idle_measured_h=hours * rows["coverage"] * is_idle,
        idle_measured_kwh=rows["measured_kwh"].fillna(0) * is_idle,
        temp_km=temp_km,
        temp_c_km=temp_km * rows["ambient_temp_c"].fillna(0),
        trips=is_trip.astype(int),
        charges=is_charge.astype(int),
        spans=1,
    )


def _has_flag(flags: pd.Series, names: str) -> pd.Series:
    """Which of `flags` hold one of `names`, which are joined by bars."""
    wanted = set(names.split("|"))
    return flags.isin([text for text in flags.unique() if wanted & set(text.split())])


def by_service_day(segments: pd.DataFrame, zone: str) -> pd.DataFrame:
    """The sums of `segments` by bus, route, category and service day in `zone`. Days share a segment by time."""
    start, end = (_in_days(segments[name].to_numpy(float), zone) for name in ("start_s", "end_s"))
    end = np.maximum(end, start + 1 / DAY_S)  # The clocks may have gone back.
    counts = (np.ceil(end) - np.floor(start)).astype(int)
    row = np.repeat(np.arange(len(segments)), counts)
    later = np.arange(len(row)) - np.repeat(np.cumsum(counts) - counts, counts)
    day = np.floor(start[row]) + later
    share = (np.minimum(end[row], day + 1) - np.maximum(start[row], day)) / (end - start)[row]
    parts = segments[[*_KEYS, *_SUMS, *_COUNTS]].iloc[row]
    parts = parts.assign(
        service_day=_as_dates(day),
        **{name: parts[name] * share for name in _SUMS},
        **{name: parts[name] * (later == 0) for name in _COUNTS},
    )
    return parts.groupby([*_KEYS, "service_day"], dropna=False).sum().reset_index()


def add_up(parts: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The sums of `parts` for each value of `keys`, with the rates that follow. With no keys, one row for all."""
    groups = parts.groupby(keys or np.zeros(len(parts)), dropna=False)
    sums = groups[[*_SUMS, *_COUNTS]].sum()
    sums["auxiliary_kwh"] = sums["auxiliary_kwh"].where(sums["auxiliary_kwh"] != 0)  # Format 1 has none.
    return sums.assign(
        buses=groups["vehicle_id"].nunique(),
        kwh_per_km=ratio(sums["trip_kwh"], sums["trip_km"]),
        estimated_share=ratio(sums["estimated_kwh"].abs(), sums["energy_kwh"].abs()).clip(upper=1),
        estimated_km_share=ratio(sums["estimated_km"].abs(), sums["distance_km"]).clip(upper=1),
        trip_estimated_share=ratio(sums["trip_estimated_kwh"].abs(), sums["trip_kwh"].abs()).clip(upper=1),
        estimated_charged_share=ratio(sums["estimated_charged_kwh"], sums["charged_kwh"]).clip(upper=1),
        regenerated_share=ratio(sums["regenerated_kwh"], sums["traction_kwh"]),
        standstill_share=ratio(sums["standstill_kwh"], sums["trip_kwh"]),
        auxiliary_share=ratio(sums["auxiliary_kwh"], sums["energy_kwh"] - sums["estimated_kwh"]),
        auxiliary_kw=ratio(sums["idle_measured_kwh"], sums["idle_measured_h"]),
        ambient_temp_c=ratio(sums["temp_c_km"], sums["temp_km"]),
    ).reset_index(drop=not keys)


def ratio(above: pd.Series, below: pd.Series) -> pd.Series:
    """`above` over `below`, unknown where that is not positive."""
    return above / below.where(below > 1e-9)


def _in_days(unix_s: np.ndarray, zone: str) -> np.ndarray:
    return (to_local(unix_s, zone) - DAY_START_S) / DAY_S


def _as_dates(days: np.ndarray) -> np.ndarray:
    return days.astype(np.int64).astype("M8[D]").astype("M8[s]")
