"""Battery health: usable capacity from measured energy against SOC, and the spread between cells."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from wattline.config import Fleet
from wattline.schemas.flags import SUSPECT, flag_names
from wattline.study.report.days import DAY_START_S, Period, ratio
from wattline.study.report.source import Source

_LEAST_COVERAGE = 0.97
"""What is estimated for a gap is valued by SOC, so it is left out. This keeps the bias from that under 3%.

It is asked of the energy as well as the time, since a charge may run on unseen after its last record.
"""
_LEAST_PCT, _LEAST_DAYS = 50, 3
"""Chosen: with less than half a cycle, or two days, the interval says nothing."""
_MOST_BUS_DAYS = 120
"""Of records that are read for each month's cells. Chosen for speed, since a spread changes slowly."""
_KEYS = ["vehicle_id", "month"]
_SPREADS = ["cell_spread_mv", "worst_cell_spread_mv", "cell_spread_k", "worst_cell_spread_k"]


def battery_health(source: Source, period: Period, fleet: Fleet) -> pd.DataFrame:
    """A row for each bus of `source` and month up to the end of `period`, with its nameplate capacity from `fleet`."""
    days = source.sql(
        f"""SELECT vehicle_id, (timezone(?, start) - INTERVAL {DAY_START_S} SECOND)::DATE AS day,
            kind = 'charging' AS is_charge, coalesce(sum(measured_kwh) FILTER (is_sound), 0) AS kwh,
            coalesce(sum(soc_start_pct - soc_end_pct) FILTER (is_sound), 0) AS pct
        FROM (SELECT *, coverage >= {_LEAST_COVERAGE} AND measured_kwh + soc_start_pct + soc_end_pct IS NOT NULL
                AND abs(estimated_kwh) <= {1 - _LEAST_COVERAGE} * abs(energy_kwh)
                AND NOT list_has_any(string_split(flags, ' '), ?) AS is_sound
            FROM (FROM trips UNION ALL BY NAME FROM stops) WHERE superseded_by IS NULL AND start < ?)
        GROUP BY 1, 2, 3""",
        [period.zone, ["from_soc", *flag_names(SUSPECT).split()], period.span[1]],
    )
    days["month"] = days["day"].dt.strftime("%Y-%m")
    given, taken = days[~days["is_charge"]], days[days["is_charge"]]
    health = pd.DataFrame(index=days.groupby(_KEYS).size().index).join(capacities(given))
    health = health.join(capacities(taken.assign(kwh=-taken["kwh"], pct=-taken["pct"])).add_prefix("charging_"))
    if source.is_history and len(days):
        health = health.join(_cell_spreads(source, days, period))
    health = health.reindex(columns=list(dict.fromkeys([*health.columns, *_SPREADS]))).reset_index()
    nameplate = health["vehicle_id"].map(lambda name: fleet.vehicle(name).capacity_kwh).astype(float)
    health = health.assign(nameplate_kwh=nameplate, nameplate_share=health["capacity_kwh"] / nameplate)
    return health.dropna(subset=["capacity_kwh", "charging_capacity_kwh", *_SPREADS], how="all")


def capacities(days: pd.DataFrame) -> pd.DataFrame:
    """For each bus and month of `days`, the `kwh` for 100 points of `pct`, and half the width of its 95% interval.

    This is the ratio estimator, with days as its units. The steps of SOC cancel within a day.
    """
    days = days[(days["kwh"] != 0) | (days["pct"] != 0)]
    groups = days.groupby(_KEYS)
    kwh, pct, count = groups["kwh"].sum(), groups["pct"].sum(), groups.size()
    misfit = days["kwh"] - days["pct"] * ratio(groups["kwh"].transform("sum"), groups["pct"].transform("sum"))
    squares = days.assign(square=misfit**2).groupby(_KEYS)["square"].sum()
    error = np.sqrt(squares * ratio(count, count - 1)) / pct
    found = {
        "capacity_kwh": 100 * kwh / pct,
        "margin_kwh": 100 * error * stdtrit(count - 1, 0.975),
        "cycles": pct / 100,
    }
    return pd.DataFrame(found)[(pct >= _LEAST_PCT) & (count >= _LEAST_DAYS) & (kwh > 0)]


def _cell_spreads(source: Source, days: pd.DataFrame, period: Period) -> pd.DataFrame:
    """The median and the largest of the hourly means, over a month or, in a large fleet, its last full days."""
    months = []
    for month, rows in days.groupby("month"):
        buses = rows.groupby("day")["vehicle_id"].nunique()
        if buses.sum() > _MOST_BUS_DAYS:
            buses = buses.loc[: buses[::-1].idxmax()].tail(max(_MOST_BUS_DAYS // buses.max(), 1))
        span = Period(buses.index[0].date(), buses.index[-1].date(), period.zone).span
        spreads = source.sql(
            f"""SELECT vehicle_id, median(mv), max(mv), median(k), max(k) FROM (
                SELECT vehicle_id, avg(1000 * (max_cell_voltage_v - min_cell_voltage_v)) AS mv,
                    avg(max_cell_temp_c - min_cell_temp_c) AS k
                FROM records WHERE {source.between(*span)} GROUP BY vehicle_id, epoch_ms(time) // 3600000)
            GROUP BY vehicle_id""",
            [],
        )
        months.append(spreads.set_axis(["vehicle_id", *_SPREADS], axis=1).assign(month=month))
    return pd.concat(months).set_index(_KEYS)
