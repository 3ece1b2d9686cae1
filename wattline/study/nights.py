"""Scoring the request that each bus had through each night against what the bus then did."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattline.arrays import Array
from wattline.charging.duties import day_of, moment_at
from wattline.charging.itinerary import LOST_AFTER_S
from wattline.config import Settings
from wattline.engine.fleet import FleetStage
from wattline.errors import WattlineError
from wattline.io.times import DAY_S, as_stamp, from_stamp
from wattline.schemas.requests import Request
from wattline.schemas.summaries import AnySummary, Status

_CHECKS_S = {"21:00": 21 * 3600, "23:30": 47 * 1800, "03:00": 27 * 3600}
"""From the evening's own midnight: as buses come in, before a night tariff, and as the next service day begins."""
_DAY_START_S = _CHECKS_S["03:00"]
_WORKING_KM = 3.0
"""In an hour. Less is a move in the yard."""
_EARLY_S, _SOC_TOLERANCE_PCT = 900, 5.0
"""Chosen as what a depot can absorb: in the time that a bus leaves, and in the charge that it turns out to need."""
_LONGEST_GAP_S = 12 * 3600
"""Driving in a longer gap may belong to either of two days."""


class _Check(NamedTuple):
    day: int
    name: str
    time: float
    request: Request


class _Track(NamedTuple):
    """A bus's statuses as columns."""

    time: Array
    km: Array
    net_kwh: Array
    soc_pct: Array
    moved_at: Array

    def km_between(self, start: Any, end: Any) -> Any:
        return np.interp(end, self.time, self.km) - np.interp(start, self.time, self.km)

    def soc_at(self, time: float) -> float:
        """NaN if it changed by too much in a gap around that time, or the recording has ended."""
        before = int(np.searchsorted(self.time, time, "right")) - 1
        around = self.soc_pct[before : before + 2]
        return float(around[0]) if len(around) == 2 and np.ptp(around) < _SOC_TOLERANCE_PCT else np.nan

    def is_seen(self, start: float, end: float, longest_gap_s: float) -> bool:
        """Whether no gap between two times, of those longer than `longest_gap_s`, held any work."""
        hidden = (np.diff(self.time) > longest_gap_s) & (np.diff(self.km) > _WORKING_KM)
        return not (hidden & (self.time[1:] > start) & (self.time[:-1] < end)).any()


def score_nights(
    summaries: Iterable[list[AnySummary]], stage: FleetStage, settings: Settings, first: float
) -> pd.DataFrame:
    """Score the requests of recordings.

    Args:
        summaries: The recordings', in order of time.
        stage: A new fleet stage, with its duties. It sees nothing before its time.
        settings: Give the zone and the reserve.
        first: The Unix time from which nights are scored.

    Returns:
        A row for each bus, night and check, with what was asked and what happened. What is not known is null.
    """
    zone, checks = settings.fleet.zone, list[_Check]()
    statuses = defaultdict[str, list[tuple[Any, ...]]](list)
    moments, due = None, (0, "", np.inf)
    for summary in (summary for period in summaries for summary in period if isinstance(summary, Status)):
        if moments is None:
            due = next(moments := _moments(max(summary.time, first), zone))
        while due[2] < summary.time:
            stage.run_clock(due[2])
            heard = (bus for bus, own in statuses.items() if due[2] - own[-1][0] < LOST_AFTER_S)
            checks += [_Check(*due, stage.preview(bus)) for bus in heard]
            due = next(moments)
        stage.step([summary], issuing=False)
        statuses[summary.vehicle_id].append(
            (summary.time, summary.km, summary.net_kwh, summary.soc_pct, summary.moved_at)
        )
    if not checks:
        raise WattlineError("The recordings hold no night to score. They must run from one day into the next.")
    tracks = {bus: _Track(*np.array(own, float).T) for bus, own in statuses.items()}
    return pd.DataFrame([_row(check, tracks[check.request.vehicle_id], settings) for check in checks]).round(2)


def summarise(rows: pd.DataFrame) -> dict[str, Any]:
    """For each check in the `rows` of `score_nights`, how often each part of a request was right, and of how many."""

    def scores(own: pd.DataFrame) -> dict[str, Any]:
        verdicts = {name: own[name].dropna() for name in own if name.startswith("is_")}
        spare_pct = (100 * (own["next_energy_upper_kwh"] - own["actual_kwh"]) / own["capacity_kwh"]).dropna()
        return {
            **{name[3:]: {"right": int(known.sum()), "of": len(known)} for name, known in verdicts.items()},
            "spare_soc_points": float(spare_pct.mean()) if len(spare_pct) else None,
        }

    checks = {name: scores(own) for name in _CHECKS_S if len(own := rows[rows["check"] == name])}
    return {"nights": len(rows.groupby(["vehicle_id", "night"])), "checks": checks}


def _moments(start: float, zone: str) -> Iterator[tuple[int, str, float]]:
    for day in count(day_of(start, zone)):
        yield from (
            (day, name, time) for name, at_s in _CHECKS_S.items() if (time := moment_at(day, at_s, zone)) >= start
        )


def _row(check: _Check, track: _Track, settings: Settings) -> dict[str, Any]:
    request, zone = check.request, settings.fleet.zone
    start, end = (moment_at(check.day + step, _DAY_START_S, zone) for step in (0, 1))
    is_out = min(track.km_between(check.time - 3600, check.time), track.km_between(check.time, check.time + 3600)) >= 1
    is_known = track.is_seen(check.time, check.time, 3600)
    soc_pct = track.soc_at(check.time) if is_known else np.nan
    if is_out and is_known:  # It needs charge from the level at which it came in.
        soc_pct = pd.Series(track.soc_pct[(track.time > check.time) & (track.time <= start)]).min()
    needed_kwh = max(request.min_target_soc_pct - soc_pct, 0) * request.capacity_kwh / 100
    has_next_day = track.time[-1] >= end - DAY_S / 4 and track.is_seen(start, end, _LONGEST_GAP_S)
    left, used_kwh, lowest_pct = _next_day(track, start, end) if has_next_day else (np.nan,) * 3
    asked = from_stamp(request.next_departure) if request.next_departure else np.nan
    is_soc_right = abs(request.battery_kwh - needed_kwh) <= _SOC_TOLERANCE_PCT / 100 * request.capacity_kwh

    def verdict(holds: Any, *known: float) -> bool | None:
        return None if np.isnan(known).any() else bool(holds)

    upper_kwh = np.nan if request.next_energy_upper_kwh is None else request.next_energy_upper_kwh
    return {
        "vehicle_id": request.vehicle_id,
        "night": as_stamp(check.day * DAY_S)[:10],
        "check": check.name,
        **{name: getattr(request, name) for name in ("state", "flags", "capacity_kwh", "battery_kwh", "feasible")},
        "next_departure": request.next_departure,
        "next_energy_upper_kwh": upper_kwh,
        "actual_in_service": bool(is_out) if is_known else None,
        "actual_soc_pct": soc_pct,
        "actual_departure": None if np.isnan(left) else as_stamp(left),
        "actual_kwh": used_kwh,
        "is_state_right": (request.state == "in_service") == bool(is_out) if is_known else None,
        "is_need_right": verdict(is_soc_right, needed_kwh),
        "is_feasible_if_managed": request.feasible if lowest_pct >= settings.charging.reserve_pct else None,
        "is_ready_in_time": verdict(start + 3600 <= asked <= left + _EARLY_S, left, asked),
        "is_within_bound": verdict(used_kwh <= upper_kwh, used_kwh, upper_kwh),
    }


def _next_day(track: _Track, start: float, end: float) -> tuple[float, float, float]:
    """When it left, the most that its battery was drawn down by, and its lowest SOC. All are NaN on a day off."""
    rows = np.flatnonzero((track.time >= start) & (track.time < end))
    time = track.time[rows]
    is_working = (time - track.moved_at[rows] < 60) & (track.km_between(time, time + 3600) >= _WORKING_KM)
    if not is_working.any():
        return np.nan, np.nan, np.nan
    rows = rows[is_working.argmax() :]
    drawn_kwh = track.net_kwh[rows] - np.minimum.accumulate(track.net_kwh[rows])
    return track.time[rows[0]], drawn_kwh.max(), pd.Series(track.soc_pct[rows]).min()
