"""Back-testing the energy forecast, and planning with it."""

import logging
from contextlib import ExitStack, nullcontext
from datetime import date, timedelta
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from wattline.charging.inputs import PlanningInputs
from wattline.charging.past_trips import is_trip_table
from wattline.charging.presets import Preset
from wattline.charging.saved_models import SavedModels
from wattline.charging.what_if import DepotDay, FleetModel, Scenario
from wattline.config import Settings
from wattline.engine.fleet import FleetStage
from wattline.errors import WattlineError
from wattline.history.reader import Day
from wattline.io.csv_files import write_csv
from wattline.io.times import DAY_S, read_moment
from wattline.io.writing import InputFiles, staged_file
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.sources import RecordSource, history_among, local_zone, open_records, past_trips
from wattline.jobs.summarising import Summariser
from wattline.scheduling.planner import plan_depot
from wattline.scheduling.site import Site
from wattline.scheduling.stays import Stay
from wattline.study import backtest as backtesting
from wattline.study import nights

log = logging.getLogger(__name__)

_EPOCH = date(1970, 1, 1)


class Planned(NamedTuple):
    """A row for each block, the worst first, and for each depot; and the zone to show their times in."""

    timezone: str
    blocks: list[dict[str, Any]]
    depots: list[dict[str, Any]]


def backtest(
    files: list[Path],
    first: str | None,
    settings: Settings,
    out: Path | None,
    inputs: InputFiles = (),
    progress: Progress = QUIET,
    *,
    last: Day = None,
    by_trip: bool = False,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Score what would have been forecast, each time from only what had happened by then.

    Args:
        files: A table of past trips, whose energies are forecast, or recordings, whose nightly requests are scored.
            A history serves as either, and its days before `first` are learnt from.
        first: The day to score from, as the user wrote it. Recordings need none.
        settings: Give the zone, the vehicles and any duties.
        out: A CSV file to write the rows in.
        inputs: Other files that the command reads, which `out` must not replace.
        progress: Told how far it has got through recordings.
        last: A history's last day to read.
        by_trip: Whether a history's trips are scored, and not its nights.

    Returns:
        A row for each trip, or for each bus, night and check; and their summary.
    """
    is_nightly = not by_trip and (len(files) != 1 or files[0].is_dir() or not is_trip_table(files[0]))
    source = open_records(files, settings, last=last) if is_nightly else None
    zone = local_zone(source or history_among(files), settings)
    settings = settings.overriding("fleet", timezone=zone)
    start = None if first is None else read_moment(first, zone, "--from")
    with staged_file(out, [*files, *settings.files(), *inputs]) if out else nullcontext() as path:
        if source:
            rows = _score_nights(source, start or 0, settings, progress)
            summary = nights.summarise(rows)
        elif start is None:
            raise WattlineError("A table of trips needs --from, the day to forecast from.")
        else:
            rows = backtesting.backtest(
                sorted(past_trips(files, zone, last=last), key=attrgetter("start")), start, settings
            )
            summary = backtesting.summarise(rows)
        if path:
            write_csv(path, list(rows.columns), rows.itertuples(index=False))
    return rows, summary | {"timezone": zone}


def _score_nights(source: RecordSource, first: float, settings: Settings, progress: Progress) -> pd.DataFrame:
    stage, summariser = FleetStage(settings, saved_models=SavedModels.load(settings.charging)), Summariser(settings)
    stage.take(PlanningInputs.read(settings, settings.fleet.zone))
    for records in progress.follow("Replaying", source):
        summariser.add(records)
    return nights.score_nights(summariser.in_time_order(), stage, settings, first)


def plan(
    trips: list[Path],
    settings: Settings,
    scenario: Scenario,
    day: date | None = None,
    out: Path | None = None,
    consumption: Path | None = None,
    inputs: InputFiles = (),
    *,
    bus: str | None = None,
    heater: str | None = None,
    first: Day = None,
    last: Day = None,
) -> Planned:
    """Check each block of the configured duties against the batteries, and size each depot.

    Args:
        trips: Tables of past trips to learn consumption from, or a history.
        settings: Give the duties and the vehicles.
        scenario: The weather, the batteries and the charging.
        day: The day to plan, or None for each block's worst.
        out: A CSV file to write the blocks in.
        consumption: A CSV file for the table of kWh/km that depot planners take.
        inputs: Other files that the command reads, which neither file may replace.
        bus: A preset's size, in place of past trips. With only a `heater`, it is `12m`.
        heater: A preset's heater. With only a `bus`, it is `heat-pump`.
        first: A history's first day to learn from.
        last: Its last.

    Returns:
        The blocks, and the depots on `day` or on the day with the most distance.
    """
    zone, charging = settings.fleet.zone, settings.charging
    preset = Preset(bus or "12m", heater or "heat-pump") if bus or heater else None
    if preset and trips:
        raise WattlineError("A preset bus or heater is for a fleet with no past trips. Give one or the other.")
    if out and consumption and out.resolve() == consumption.resolve():
        raise WattlineError(f"{out}: --out and --consumption need a file each.")
    with ExitStack() as stack:
        read = [*trips, *settings.files(), *inputs]
        blocks_file, table_file = (path and stack.enter_context(staged_file(path, read)) for path in (out, consumption))
        schedule = PlanningInputs.read(settings, zone).schedule
        if not (schedule.duties or consumption):
            raise WattlineError("There is nothing to plan. Give --roster or --gtfs, or ask for --consumption.")
        if not (trips or charging.trip_model or preset):
            log.warning("With no table of past trips, these are the figures of a typical 12 m bus. See --bus.")
        fleet_model = FleetModel(settings, past_trips(trips, zone, first, last), preset)
        day_number = (day - _EPOCH).days if day else None
        blocks = fleet_model.check_blocks(schedule, day_number, scenario)
        if schedule.duties and not blocks:
            raise WattlineError(f"No block runs on {day or 'any day'}.")
        busiest, depots = fleet_model.size_depots(schedule, day_number, scenario) if blocks else (0, {})
        depot_rows = [_depot_row(name, busiest, depot, settings) for name, depot in depots.items()]
        table = list(fleet_model.consumption_table()) if consumption else []
        for path, rows in ((blocks_file, blocks), (table_file, table)):
            if path and rows:
                write_csv(path, list(rows[0]), (row.values() for row in rows))
    return Planned(settings.fleet.timezone or schedule.zone, blocks, depot_rows)


def _depot_row(name: str | None, day: int, depot: DepotDay, settings: Settings) -> dict[str, Any]:
    # Two days running, since one's night overlaps the next one's morning.
    stays = [
        Stay(
            str(bus),
            stay.arrival + later_s,
            stay.departure + later_s,
            stay.battery_kwh / settings.charging.efficiency,
            kw,
        )
        for later_s in (0, DAY_S)
        for bus, (kw, own) in enumerate(depot.buses)
        for stay in own
    ]
    charging = plan_depot(stays, Site())
    return {
        "depot": name,
        "day": str(_EPOCH + timedelta(day)),
        "blocks": depot.blocks,
        "buses_of_unlimited_range": depot.buses_of_unlimited_range,
        "buses": len(depot.buses),
        "impossible_blocks": depot.impossible,
        "grid_kwh": round(sum(stay.grid_kwh for stay in stays) / 2, 1),
        "peak_kw": round(charging.peak_kw, 1),
        "not_recharged_kwh": round(float(charging.shortfall_kwh.sum()) / 2, 1),
    }
