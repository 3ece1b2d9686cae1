"""Back-testing the energy forecast, and planning with it."""

import logging
from contextlib import ExitStack, nullcontext
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wattline.charging.past_trips import read_trips
from wattline.charging.service import PlanningInputs
from wattline.charging.what_if import FleetModel
from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.io.csv_files import write_csv
from wattline.io.times import TimeReader
from wattline.io.writing import InputFiles, staged_file
from wattline.study import backtest as backtesting

log = logging.getLogger(__name__)


def backtest(
    trips: Path, first: str, settings: Settings, out: Path | None, inputs: InputFiles = ()
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Forecast past trips, each from those that had ended before it began.

    Args:
        trips: A table of past trips.
        first: The day to forecast from, as the user wrote it.
        settings: Give the zone and the vehicles.
        out: A CSV file to write the rows in.
        inputs: Other files that the command reads, which `out` must not replace.

    Returns:
        A row for each forecast trip, and the mean errors.
    """
    zone = settings.fleet.zone
    start = TimeReader(zone, place="--from").read([first])[0]
    if np.isnan(start):
        raise WattlineError(f"--from: {first!r} is not a date; write it as 2024-01-31.")
    with staged_file(out, [trips, *settings.files(), *inputs]) if out else nullcontext() as path:
        rows = backtesting.backtest(read_trips(trips, zone), start, settings)
        if path:
            write_csv(path, list(rows.columns), rows.itertuples(index=False))
    return rows, backtesting.summarise(rows)


def plan(
    trips: list[Path],
    settings: Settings,
    temp_c: float,
    health_pct: float,
    day: date | None = None,
    out: Path | None = None,
    consumption: Path | None = None,
    inputs: InputFiles = (),
) -> list[dict[str, Any]]:
    """Check each block of the configured duties against the batteries.

    Args:
        trips: Tables of past trips to learn consumption from.
        settings: Give the duties and the vehicles.
        temp_c: The temperature outside.
        health_pct: What is left of the batteries' capacity.
        day: The day to plan, or None for each block's worst.
        out: A CSV file to write the blocks in.
        consumption: A CSV file for the table of kWh/km that depot planners take.
        inputs: Other files that the command reads, which neither file may replace.

    Returns:
        A row for each block, the worst first.
    """
    zone, charging = settings.fleet.zone, settings.charging
    if not 1 <= health_pct <= 100:
        raise WattlineError("A battery's health is from 1 to 100 percent.")
    if out and consumption and out.resolve() == consumption.resolve():
        raise WattlineError(f"{out}: --out and --consumption need a file each.")
    with ExitStack() as stack:
        read = [*trips, *settings.files(), *inputs]
        blocks_file, table_file = (path and stack.enter_context(staged_file(path, read)) for path in (out, consumption))
        schedule = PlanningInputs.read(settings, zone).schedule
        if not (schedule.duties or consumption):
            raise WattlineError("There is nothing to plan. Give --roster or --gtfs, or ask for --consumption.")
        if not (trips or charging.trip_model):
            log.warning("With no table of past trips, these are the figures of a typical 12 m bus.")
        fleet_model = FleetModel(settings, (trip for path in trips for trip in read_trips(path, zone)))
        blocks = fleet_model.check_blocks(schedule, (day - date(1970, 1, 1)).days if day else None, temp_c, health_pct)
        if schedule.duties and not blocks:
            raise WattlineError(f"No block runs on {day or 'any day'}.")
        table = list(fleet_model.consumption_table()) if consumption else []
        for path, rows in ((blocks_file, blocks), (table_file, table)):
            if path and rows:
                write_csv(path, list(rows[0]), (row.values() for row in rows))
    return blocks
