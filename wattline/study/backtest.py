"""Forecasting each past trip from only the trips that had ended before it began."""

import heapq
from collections import defaultdict, deque
from typing import Any

import numpy as np
import pandas as pd

from wattline.charging.past_trips import PastTrip
from wattline.charging.terms import Drive, term_values
from wattline.charging.what_if import FleetModel
from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.io.times import DAY_S, as_stamp


class _DayAheadInputs:
    """Estimates of a trip's duration and temperature from earlier trips, in place of a timetable and a forecast."""

    def __init__(self) -> None:
        self._km: dict[str | None, float] = defaultdict(float)
        self._hours: dict[str | None, float] = defaultdict(float)
        self._temps_c: dict[float, list[float]] = defaultdict(list)

    def learn(self, drive: Drive) -> None:
        for route in {drive.route, None}:
            self._km[route] += drive.km
            self._hours[route] += drive.hours
        if drive.temp_c is not None:
            self._temps_c[(drive.clock_s or 0) // DAY_S].append(drive.temp_c)

    def guess(self, drive: Drive) -> Drive:
        """With the route's usual speed, and the temperature of the last day before its own that has one."""
        route = drive.route if self._km.get(drive.route) else None
        day = max((one for one in self._temps_c if one < (drive.clock_s or 0) // DAY_S), default=None)
        temp_c = None if day is None else float(np.mean(self._temps_c[day]))
        return drive._replace(hours=drive.km * self._hours[route] / self._km[route], temp_c=temp_c)


class _Baselines:
    """The simple forecasts that an analyst would make, from the trips so far."""

    _TERMS = ("distance", "duration", "heating", "cooling")

    def __init__(self) -> None:
        self._recent: deque[PastTrip] = deque(maxlen=10)
        self._products = np.zeros((len(self._TERMS) + 1,) * 2)

    def _values(self, drive: Drive) -> list[float]:
        values = term_values(drive)
        return [values[name] for name in self._TERMS]

    def learn(self, trip: PastTrip) -> None:
        self._recent.append(trip)
        row = [*self._values(trip.drive), trip.kwh]
        self._products += np.outer(row, row)

    def forecasts(self, drive: Drive) -> dict[str, float]:
        weights = np.linalg.lstsq(self._products[:-1, :-1], self._products[:-1, -1])[0]
        recent_kwh_per_km = sum(trip.kwh for trip in self._recent) / sum(trip.drive.km for trip in self._recent)
        return {
            "recent_rate_kwh": recent_kwh_per_km * drive.km,
            "least_squares_kwh": float(weights @ self._values(drive)),
        }


def backtest(trips: list[PastTrip], first: float, settings: Settings) -> pd.DataFrame:
    """Forecast the `trips` that start at the Unix time `first` or later, under these `settings`.

    The trips are in order of start. The result has a row for each, with its actual and forecast energy.
    """
    earlier = [trip for trip in trips if trip.end <= first]
    if not earlier or trips[-1].start < first:
        span = f"The trips run from {as_stamp(trips[0].start)[:10]} to {as_stamp(trips[-1].start)[:10]}."
        raise WattlineError(f"--from must leave some trips before it and some after. {span}")
    fixed_kwh_per_km = sum(trip.kwh for trip in earlier) / sum(trip.drive.km for trip in earlier)

    fleet_model, day_ahead, baselines, rows = FleetModel(settings), _DayAheadInputs(), _Baselines(), []
    if (learner := fleet_model.saved_models.trips) and (until := learner.metadata.trained_until or 0) >= first:
        raise WattlineError(f"charging.trip_model learnt from trips up to {as_stamp(until)}. --from must be later.")
    running: list[tuple[float, int]] = []
    for index, trip in enumerate(trips):
        while running and running[0][0] <= trip.start:
            ended = trips[heapq.heappop(running)[1]]
            fleet_model.learn(ended)
            day_ahead.learn(ended.drive)
            baselines.learn(ended)
        heapq.heappush(running, (trip.end, index))
        if trip.start < first:
            continue
        drive, forecaster = trip.drive, fleet_model.forecaster(trip.drive.vehicle)
        forecast_kwh, upper_kwh = forecaster.forecast(drive)
        rows.append(
            {
                "start": as_stamp(trip.start),
                "vehicle_id": drive.vehicle,
                "route_id": drive.route,
                "distance_km": drive.km,
                "actual_kwh": trip.kwh,
                "forecast_kwh": forecast_kwh,
                "upper_kwh": upper_kwh,
                "baseline_kwh": fixed_kwh_per_km * drive.km,
                "day_ahead_kwh": forecaster.energy_kwh(day_ahead.guess(drive)),
                "actual_soc_pct": trip.soc_end_pct,
                "forecast_soc_pct": trip.soc_start_pct
                - 100 * forecast_kwh / fleet_model.capacity_kwh(drive.vehicle)[0],
                **baselines.forecasts(drive),
            }
        )
    return pd.DataFrame(rows).round(4)


def summarise(rows: pd.DataFrame) -> dict[str, Any]:
    """The mean percentage errors in the `rows` of `backtest`, and how often the upper bound held."""
    soc_error = (rows["forecast_soc_pct"] - rows["actual_soc_pct"]).abs().dropna()
    return {
        "trips": len(rows),
        **{
            f"{name}_error_pct": float(100 * (rows[f"{name}_kwh"] / rows["actual_kwh"] - 1).abs().mean())
            for name in ("forecast", "day_ahead", "baseline", "recent_rate", "least_squares")
        },
        "upper_bound_held_pct": float(100 * (rows["actual_kwh"] <= rows["upper_kwh"]).mean()),
        "arrival_soc_error_points": float(soc_error.mean()) if len(soc_error) else None,
    }
