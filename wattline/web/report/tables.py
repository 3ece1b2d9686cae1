"""The report's tables."""

from typing import Any

import pandas as pd

from wattline.study.report.days import CATEGORIES, ratio
from wattline.study.report.findings import Findings
from wattline.web.report.columns import Table
from wattline.web.wording import local_time

MOST_ROWS = 100_000
"""Of trips and of charges. Chosen for a page that opens in a few seconds; the latest are kept."""
_RATE = "kwh_per_km kwh_per_km_before change_share"
_ESTIMATED = "estimated_share estimated_km_share"
_TOTALS = f"energy_kwh distance_km {_RATE} {_ESTIMATED} trips trip_kwh trip_km"
_CHARGED = "charges charged_kwh estimated_charged_share"
_UNUSUAL = "trip_km kwh_per_km usual_kwh_per_km excess_kwh why"
_ACTIVITIES = ("Trips", "Moves of under 500 m", "Driving inside gaps", "Idle", "On charge")


def tables(found: Findings) -> dict[str, Table]:
    """The tables of what was `found`, by name, in the order of the workbook's sheets."""
    zone = found.period.zone
    buses = found.by("vehicle_id").sort_values("energy_kwh", ascending=False, kind="stable")
    vehicles = [found.fleet.vehicle(name) for name in buses["vehicle_id"]]
    buses = buses.assign(
        type=[None if one.type == "default" else one.type for one in vehicles], depot=[one.depot for one in vehicles]
    )
    types, depots, routes = (_if_known(found.by(key), key) for key in ("type", "depot", "route_id"))
    activities = found.by("category").set_index("category").reindex(CATEGORIES).assign(category=_ACTIVITIES)
    activities = activities[activities["energy_kwh"].abs() + activities["distance_km"] > 0]
    contents = {
        "buses": ("By bus", buses, f"vehicle_id {_TOTALS} type depot"),
        "days": ("By day", found.by("service_day"), f"service_day {_TOTALS} buses ambient_temp_c {_CHARGED}"),
        "routes": (
            "By route",
            routes[routes["trip_km"] > 0],
            f"route_id {_RATE} trip_kwh trip_km trip_estimated_share trips buses",
        ),
        "types": ("By type", types, f"type {_TOTALS} buses"),
        "depots": ("By depot", depots, f"depot {_TOTALS} buses"),
        "unusual-buses": ("Buses that stand out", found.unusual_buses, f"vehicle_id trips {_UNUSUAL}"),
        "unusual-trips": ("Trips that stand out", found.unusual_trips, f"trip_id start route_id {_UNUSUAL}"),
        "activities": (
            "Where the energy went",
            activities,
            f"category energy_kwh uncertainty_kwh distance_km {_ESTIMATED} spans",
        ),
        "loads": (
            "Regeneration and other loads",
            buses,
            "vehicle_id regenerated_kwh regenerated_share auxiliary_kwh auxiliary_share "
            "standstill_kwh standstill_share idle_h idle_kwh auxiliary_kw",
        ),
        "charging": ("Charging by bus", buses, f"vehicle_id {_CHARGED}"),
        "charges": (
            "Charging sessions",
            _listed(found.charges),
            "vehicle_id start minutes charged_kwh estimated_charged_share soc_start_pct soc_end_pct",
        ),
        "requests": (
            "Charging requests",
            _requests(found.requests, zone),
            "vehicle_id issued soc_pct arrival_soc_lower_pct min_target_soc_pct battery_kwh next_departure "
            "failing_blocks flags",
        ),
        "alerts": ("Alerts", _episodes(found.alerts), "vehicle_id time cleared severity kind message"),
        "drift": (
            "Drift alarms",
            _episodes(found.drift),
            "vehicle_id time cleared kind size_kw size_pct likely_cause trip_id",
        ),
        "batteries": (
            "Battery health",
            found.batteries,
            "vehicle_id month capacity_kwh margin_kwh cycles nameplate_kwh nameplate_share charging_capacity_kwh "
            "charging_margin_kwh cell_spread_mv worst_cell_spread_mv cell_spread_k worst_cell_spread_k",
        ),
        "trips": (
            "Trips",
            _listed(found.trips),
            "trip_id vehicle_id start minutes route_id distance_km energy_kwh uncertainty_kwh estimated_share "
            "kwh_per_km measured_kwh predicted_kwh flags",
        ),
        "bus-days": (
            "By bus and day",
            found.by("vehicle_id", "service_day"),
            f"vehicle_id service_day {_TOTALS} {_CHARGED}",
        ),
    }
    return {name: Table.of(title, rows, names, zone) for name, (title, rows, names) in contents.items()}


def _if_known(sums: pd.DataFrame, key: str) -> pd.DataFrame:
    """No rows, unless some bus or trip has a value for `key`."""
    is_known = sums[key].notna() & (sums[key] != "default")
    return sums.assign(**{key: sums[key].fillna("Unknown")}) if is_known.any() else sums[:0]


def _listed(segments: pd.DataFrame) -> pd.DataFrame:
    rows = segments.sort_values("start_s", kind="stable").tail(MOST_ROWS)
    # Both sums are over the seconds that were reported. Unless the meter saw them all, they are not alike.
    is_alike = ~rows["flags"].str.contains("no_power|from_soc") | rows["measured_kwh"].isna()
    return rows.assign(
        minutes=60 * rows["hours"],
        kwh_per_km=ratio(rows["energy_kwh"], rows["distance_km"]),
        estimated_share=ratio(rows["estimated_kwh"].abs(), rows["energy_kwh"].abs()).clip(upper=1),
        estimated_charged_share=ratio(rows["estimated_charged_kwh"], rows["charged_kwh"]).clip(upper=1),
        predicted_kwh=rows["predicted_kwh"].where(is_alike),
        flags=_words(rows["flags"]),
    )


def _episodes(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(vehicle_id=rows["vehicle_id"].astype(object).fillna("The fleet"), kind=_words(rows["kind"]))


def _requests(rows: pd.DataFrame, zone: str) -> pd.DataFrame:
    def failing(blocks: Any) -> str | None:
        said = [
            f"{'Its usual duty' if one['block_id'] == 'usual' else one['block_id']} at "
            f"{local_time(one['departure'], zone)}, {one['shortfall_kwh']:,.0f} kWh short"
            for one in blocks
        ]
        return "; ".join(said) or None

    return rows.assign(failing_blocks=rows["failing_blocks"].map(failing), flags=_words(rows["flags"]))


def _words(names: pd.Series) -> pd.Series:
    return names.map({text: ", ".join(text.split()).replace("_", " ") or None for text in names.unique()})
