"""The functions about charging."""

import os
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import pandas as pd

from wattline.api.arguments import Config, PathLike, config_file, optional_path, with_duties
from wattline.history.reader import Day


def backtest(
    trips: Sequence[PathLike] | PathLike,
    first: str | None = None,
    out: PathLike | None = None,
    *,
    last: Day = None,
    by_trip: bool = False,
    roster: PathLike | None = None,
    gtfs: PathLike | None = None,
    assignments: PathLike | None = None,
    config: Config = None,
) -> pd.DataFrame:
    """Score past trips' forecasts, or past nights' charging requests, each made from only what was known by then.

    Args:
        trips: A table of past trips, such as a replay's `trips.csv`; recordings of several days; or a history.
        first: The day to score from, such as `2024-01-31`. Recordings need none.
        out: A CSV file to write the rows in.
        last: A history's last day to read.
        by_trip: Score a history's trips, and not its nights.
        roster: A table of each bus's duties.
        gtfs: A timetable, in place of a roster.
        assignments: Which bus runs which of the feed's blocks.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        A row for each trip, with its actual and forecast energy; or for each bus at 21:00, 23:30 and 03:00 of each
        night, with its request and what it then did. `attrs` holds the summary.
    """
    from wattline.jobs import planning

    settings = with_duties(config, roster, gtfs, assignments)
    rows, summary = planning.backtest(
        _as_paths(trips), first, settings, optional_path(out), [config_file(config)], last=last, by_trip=by_trip
    )
    rows.attrs = summary
    return rows


def plan(
    trips: Sequence[PathLike] | PathLike = (),
    *,
    temp_c: float = 10,
    health_pct: float = 100,
    day: date | None = None,
    consumption: PathLike | None = None,
    capacity_kwh: float | None = None,
    bus: str | None = None,
    heater: str | None = None,
    break_charging: bool = False,
    out: PathLike | None = None,
    first: Day = None,
    last: Day = None,
    roster: PathLike | None = None,
    gtfs: PathLike | None = None,
    assignments: PathLike | None = None,
    config: Config = None,
) -> pd.DataFrame:
    """Say what battery each block needs, which blocks fail, and how many buses and kW each depot needs.

    Args:
        trips: Tables of past trips, or a history, to learn consumption from. With none, a typical 12 m bus's.
        temp_c: The temperature outside.
        health_pct: What is left of the batteries' capacity.
        day: The day to plan. By default, each block's worst.
        consumption: A CSV file for the table of kWh/km that SimBA and eFLIPS take.
        capacity_kwh: Every battery's usable capacity when new, in place of what is configured or learnt.
        bus: In place of past trips, a preset: `midi`, `12m` or `articulated`.
        heater: The preset's: `electric`, `heat-pump` or `diesel`.
        break_charging: Whether a bus charges at the depot in its block's breaks of over an hour.
        out: A CSV file to write the blocks in.
        first: A history's first day to read, such as `2024-01-31`.
        last: Its last day to read.
        roster: A table of each bus's duties.
        gtfs: A timetable, in place of a roster.
        assignments: Which bus runs which of the feed's blocks.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        A row for each block, the worst first, with `feasible`, `shortfall_kwh` and `battery_needed_kwh` among the
        columns. `attrs["depots"]` has a dict for each depot, with its `buses` and `peak_kw`.
    """
    from wattline.charging.what_if import Scenario
    from wattline.jobs import planning

    paths, scenario = _as_paths(trips), Scenario(temp_c, health_pct, capacity_kwh, break_charging)
    settings, inputs = with_duties(config, roster, gtfs, assignments), [config_file(config)]
    _, blocks, depots = planning.plan(
        paths,
        settings,
        scenario,
        day,
        optional_path(out),
        optional_path(consumption),
        inputs,
        bus=bus,
        heater=heater,
        first=first,
        last=last,
    )
    rows = pd.DataFrame(blocks)
    rows.attrs = {"depots": depots}
    return rows


def _as_paths(files: Sequence[PathLike] | PathLike) -> list[Path]:
    return list(map(Path, [files] if isinstance(files, str | os.PathLike) else files))
