"""The buses and trips that used more than their like, and where the excess went. The limits are chosen, not fitted."""

from typing import Any

import pandas as pd

from wattline.study.report.days import ratio

_COMPARED = [
    "trip_km",
    "trip_kwh",
    "hours",
    "climb_m",
    "temp_km",
    "temp_c_km",
    "trips",
    "traction_kwh",
    "regenerated_kwh",
    "standstill_kwh",
    "auxiliary_kwh",
]
_LEAST_KM = 3
"""On a shorter trip, one wait at a stop decides the kWh/km."""
_MOST_ESTIMATED = 0.1
"""An estimate is made from the usual rate, so it cannot show an unusual one."""
_LEAST_TRIPS, _LEAST_OTHERS = 3, 5
"""For a bus to be judged by, and for a trip to be judged against."""
_BUS_EXCESS, _TRIP_EXCESS = 0.1, 0.2
"""Less than this is within what drivers and loads do to a bus, and to a trip."""
_TRIP_DEVIATIONS = 3
_MAD_TO_DEVIATION = 1.4826
"""For a normal distribution."""


def unusual_buses(trips: pd.DataFrame) -> pd.DataFrame:
    """The buses whose `trips` used most beyond those of others of their type, on the same route and day."""
    trips, keys = _comparable(trips), ["type", "route_id", "service_day"]
    usual = _at_rate(trips, _sums(trips, keys) - _sums(trips, [*keys, "vehicle_id"])).dropna(subset="trip_kwh")
    own, usual = (rows.groupby(trips["vehicle_id"]).sum() for rows in (trips.loc[usual.index, _COMPARED], usual))
    excess = ratio(own["trip_kwh"], usual["trip_kwh"]) - 1
    chosen = (excess > _BUS_EXCESS) & (own["trips"] >= _LEAST_TRIPS)
    return _explained(own[chosen], usual[chosen]).reset_index()


def unusual_trips(trips: pd.DataFrame) -> pd.DataFrame:
    """Those `trips` that used most beyond the same bus's others on the same route."""
    trips = _comparable(trips)
    others = _sums(trips, ["vehicle_id", "route_id"]) - trips[_COMPARED]
    usual = _at_rate(trips, others[others["trips"] >= _LEAST_OTHERS])
    excess = ratio(trips["trip_kwh"], usual["trip_kwh"]) - 1
    middle = excess.groupby(trips["vehicle_id"]).transform("median")
    deviation = _MAD_TO_DEVIATION * (excess - middle).abs().groupby(trips["vehicle_id"]).transform("median")
    chosen = (excess > _TRIP_EXCESS) & (excess - middle > _TRIP_DEVIATIONS * deviation)
    chosen &= trips["trip_kwh"] - usual["trip_kwh"] > trips["uncertainty_kwh"].fillna(0)
    return _explained(trips[chosen], usual[chosen])


def _comparable(trips: pd.DataFrame) -> pd.DataFrame:
    is_measured = trips["estimated_kwh"].abs() <= _MOST_ESTIMATED * trips["trip_kwh"].abs()
    return trips[is_measured & (trips["trip_km"] >= _LEAST_KM)]


def _sums(trips: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return trips.groupby(keys, dropna=False)[_COMPARED].transform("sum")


def _at_rate(trips: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """What `others` would have come to over the distance of each of `trips`."""
    return others.reindex(trips.index).mul(ratio(trips["trip_km"], others["trip_km"]), axis=0)


def _explained(own: pd.DataFrame, usual: pd.DataFrame) -> pd.DataFrame:
    return own.assign(
        kwh_per_km=own["trip_kwh"] / own["trip_km"],
        usual_kwh_per_km=usual["trip_kwh"] / usual["trip_km"],
        excess_kwh=own["trip_kwh"] - usual["trip_kwh"],
        why=list(map(_why, own.itertuples(), usual.itertuples())),
    ).sort_values("excess_kwh", ascending=False)


def _why(own: Any, usual: Any) -> str:
    """Where a fifth or more of the excess went, and the conditions that differed enough to matter."""
    excess, at_stops = own.trip_kwh - usual.trip_kwh, own.standstill_kwh - usual.standstill_kwh
    parts = sorted([(excess - at_stops, "while moving"), (at_stops, "at stops")], reverse=True)
    said = [f"{kwh:,.1f} kWh more {where}" for kwh, where in parts if kwh >= excess / 5]
    if (auxiliary := own.auxiliary_kwh - usual.auxiliary_kwh) >= excess / 3:
        said.append(f"auxiliary load {auxiliary:,.1f} kWh higher")
    if min(own.traction_kwh, usual.traction_kwh) > 0:
        share, usual_share = own.regenerated_kwh / own.traction_kwh, usual.regenerated_kwh / usual.traction_kwh
        if share < 0.8 * usual_share:
            said.append(f"regenerated {share:.0%} against {usual_share:.0%}")
    speed, usual_speed = own.trip_km / own.hours, usual.trip_km / usual.hours
    if abs(speed / usual_speed - 1) > 0.2:
        said.append(f"{speed:.0f} km/h against {usual_speed:.0f}")
    if own.climb_m - usual.climb_m > 3 * own.trip_km:
        said.append(f"climbed {own.climb_m - usual.climb_m:,.0f} m more")
    if min(own.temp_km, usual.temp_km) > 1e-6:
        temp_c, usual_c = own.temp_c_km / own.temp_km, usual.temp_c_km / usual.temp_km
        if abs(temp_c - usual_c) > 3:
            said.append(f"{temp_c:z.0f} °C against {usual_c:z.0f}")
    return "; ".join(said)
