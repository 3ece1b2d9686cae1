"""The job behind `wattline schedule`, for a table of stays or a replay's folder."""

import logging
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.io.csv_files import write_csv
from wattline.io.times import as_stamp, from_stamp, read_moment
from wattline.io.writing import Destination, InputFiles, as_json
from wattline.scheduling.ocpp import profile_16, profile_201
from wattline.scheduling.plan import DepotPlan
from wattline.scheduling.planner import plan_depot
from wattline.scheduling.reading import read_site, read_stays
from wattline.scheduling.rolling import charge_on_arrival, plan_rolling
from wattline.scheduling.rows import bus_schedules
from wattline.scheduling.scheduler import Scheduler
from wattline.scheduling.site import STEP_S
from wattline.schemas.registry import OUTPUTS
from wattline.schemas.schedule import BusSchedule
from wattline.sinks.replay_folder import rows_in, zone_of
from wattline.state import migrations
from wattline.web.schedule import schedule_page

log = logging.getLogger(__name__)

COLUMNS = ("vehicle_id", "start", "end", "kw", "depot")
SUMMARY = "schedule.json"
_TABLE, _PAGE = "schedule.csv", "schedule.html"
_PROFILES = {"ocpp16.jsonl": profile_16, "ocpp201.jsonl": profile_201}

Plans = dict[str | None, dict[str, DepotPlan]]
"""By depot: the plan that was made, under `planned`, and those that it is compared with."""


class Scheduled(NamedTuple):
    """A row for each stay, and the contents of `schedule.json`."""

    rows: list[BusSchedule]
    summary: dict[str, Any]


def schedule(
    source: Path,
    settings: Settings,
    out: Path | None = None,
    *,
    rolling: bool = False,
    first: str | None = None,
    inputs: InputFiles = (),
) -> Scheduled:
    """Plan each depot's charging.

    Args:
        source: A table of stays; or a replay's folder, whose last requests are planned.
        settings: The depots' limits and tariffs.
        out: A folder for the results, if they are to be written.
        rolling: Whether a table's stays are known only from their arrival.
        first: The time from which a table's stays are planned. Earlier ones are history.
        inputs: Other files that must not be overwritten.

    Returns:
        The schedule, and its peak and cost beside the alternatives.
    """
    results = out and destination(out, [source, *settings.files(), *inputs])
    if not source.is_dir():
        plans, rows = _plan_table(source, settings, rolling, first)
    elif rolling or first:
        raise WattlineError("--rolling and --from are for a table of stays. A replay's folder has only its last night.")
    else:
        settings = settings.overriding("fleet", timezone=settings.fleet.timezone or zone_of(source))
        plans, rows = _plan_folder(source, settings)
    summary = {
        "format": migrations.OUTPUTS.version,
        "method": "requests" if source.is_dir() else "rolling" if rolling else "hindsight",
        "timezone": settings.fleet.zone,
        "depots": [_compared(depot, own) for depot, own in plans.items()],
        "shortfalls": [
            {name: getattr(row, name) for name in ("vehicle_id", "depot", "departure", "needed_kwh", "shortfall_kwh")}
            for row in sorted(rows, key=lambda row: -row.shortfall_kwh)
            if row.shortfall_kwh
        ],
    }
    if results:
        with results.staged() as folder:
            write_rows(folder, rows)
            (folder / SUMMARY).write_bytes(as_json(summary))
            (folder / _PAGE).write_text(schedule_page(plans, summary, source.resolve().name), encoding="utf-8")
    return Scheduled(rows, summary)


def destination(out: Path, inputs: InputFiles) -> Destination:
    """Return where a schedule goes in the folder `out`, having checked that it replaces none of the `inputs`."""
    found = Destination(out, "schedule", inputs)
    found.check([_TABLE, OUTPUTS["schedule"].file, *_PROFILES, SUMMARY, _PAGE])
    return found


def periods_of(rows: Sequence[BusSchedule]) -> list[tuple[Any, ...]]:
    """Return the `COLUMNS` of each period of these `rows`."""
    return [(row.vehicle_id, one.start, one.end, one.kw, row.depot) for row in rows for one in row.periods]


def write_rows(folder: Path, rows: Sequence[BusSchedule]) -> None:
    """Write these `rows` in `folder`: as a table, as they are published, and as OCPP profiles."""
    write_csv(folder / _TABLE, COLUMNS, periods_of(rows))
    encode = msgspec.json.Encoder().encode_lines
    (folder / OUTPUTS["schedule"].file).write_bytes(encode(rows))
    staying = [row for row in rows if row.arrival < row.departure and row.flags != "withdrawn"]
    for name, profile in _PROFILES.items():
        lines = [{"vehicle_id": row.vehicle_id, "depot": row.depot, "payload": profile(row)} for row in staying]
        (folder / name).write_bytes(encode(lines))


def _plan_table(path: Path, settings: Settings, rolling: bool, first: str | None) -> tuple[Plans, list[BusSchedule]]:
    everything, margin_s = read_stays(path, settings), settings.schedule.margin_s or 0
    start = read_moment(first, settings.fleet.zone, "--from") if first else min(stay.arrival for stay in everything)
    plans: Plans = {}
    for depot in dict.fromkeys(stay.depot for stay in everything if stay.arrival >= start):
        own, site = [stay for stay in everything if stay.depot == depot], read_site(settings, depot)
        stays, history = [stay for stay in own if stay.arrival >= start], [stay for stay in own if stay.arrival < start]
        best = plan_depot(stays, site, margin_s)
        planned = plan_rolling(stays, history, site, margin_s) if rolling else best
        plans[depot] = {"planned": planned, "hindsight": best, "on_arrival": charge_on_arrival(stays, site)}
    if not plans:
        last = as_stamp(max(stay.arrival for stay in everything))
        raise WattlineError(f"{path}: no stay begins at or after --from. The last begins at {last}.")
    return plans, [row for own in plans.values() for row in bus_schedules(own["planned"], start)]


def _plan_folder(folder: Path, settings: Settings) -> tuple[Plans, list[BusSchedule]]:
    scheduler = Scheduler(settings, cache(partial(read_site, settings)))
    for request in {request.vehicle_id: request for request in rows_in(folder, "charging")}.values():
        scheduler.take(request)
    if not scheduler.buses:
        raise WattlineError(f"{folder}: the replay has no charging requests to plan.")
    rows = scheduler.plan(max(from_stamp(bus.request.issued) for bus in scheduler.buses.values()))
    for error in scheduler.failures:
        raise error
    return {
        depot: {"planned": plan, "on_arrival": charge_on_arrival(plan.stays, plan.site)}
        for depot, plan in scheduler.plans.items()
    }, rows


def _compared(depot: str | None, plans: dict[str, DepotPlan]) -> dict[str, Any]:
    planned = plans["planned"]
    site, times = planned.site, planned.steps * STEP_S
    for path, series in ((site.supply.prices, site.prices), (site.supply.other_load, site.other_load)):
        if series and len(times) and (times[0] < series.times[0] or times[-1] >= series.end):
            span = as_stamp(series.times[0]), as_stamp(series.end)
            log.warning("%s covers only %s to %s. Outside that, its nearest day is repeated.", path, *span)
    figures = {
        name: {
            "peak_kw": round(plan.peak_kw, 1),
            "cost": round(plan.cost, 2) if site.has_tariff else None,
            "grid_kwh": round(float(plan.delivered_kwh.sum()), 1),
            "stays_short": int((plan.shortfall_kwh > 0).sum()),
            "shortfall_kwh": round(float(plan.shortfall_kwh.sum()), 1),
        }
        for name, plan in plans.items()
    }
    return {"depot": depot, "stays": len(planned.stays), "site_limit_kw": site.supply.site_limit_kw, "plans": figures}
