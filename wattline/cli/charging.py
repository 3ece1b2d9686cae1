"""The commands about charging."""

import json as json_module
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from wattline.cli.options import Assignments, Broker, Config, First, Gtfs, Json, Last, Roster
from wattline.cli.serving import run_until_stopped, start_logging

_TRIPS = "A table of past trips, such as a replay's trips.csv, or a history."


def backtest(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help=f"{_TRIPS} Or recordings of several days.")],
    first: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="Score from this day on. Trips need it.")
    ] = None,
    last: Last = None,
    by_trip: Annotated[bool, typer.Option("--by-trip", help="Score a history's trips, and not its nights.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="For a row for each trip or request.")] = None,
    roster: Roster = None,
    gtfs: Gtfs = None,
    assignments: Assignments = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Score past trips' forecasts, or past nights' charging requests."""
    from wattline.cli import results, terminal
    from wattline.config import load_settings
    from wattline.jobs import planning

    settings = load_settings(config).with_duties(roster, gtfs, assignments)
    with terminal.ProgressBars() as progress:
        _, summary = planning.backtest(files, first, settings, out, [config], progress, last=last, by_trip=by_trip)
    shown = results.scored_nights if "nights" in summary else results.backtested
    terminal.show(summary, json, lambda: shown(summary, out))


def plan(
    trips: Annotated[list[Path] | None, typer.Argument(metavar="[FILE...]", help=_TRIPS)] = None,
    temp: Annotated[float, typer.Option(min=-60, max=60, metavar="CELSIUS", help="Outside.")] = 10,
    health: Annotated[float, typer.Option(metavar="PERCENT", help="Of the batteries' capacity.")] = 100,
    capacity: Annotated[float | None, typer.Option(metavar="KWH", help="Of every battery: usable, when new.")] = None,
    bus: Annotated[
        str | None, typer.Option(metavar="midi|12m|articulated", help="A preset, in place of trips.")
    ] = None,
    heater: Annotated[str | None, typer.Option(metavar="electric|heat-pump|diesel", help="The preset's.")] = None,
    break_charging: Annotated[
        bool, typer.Option("--break-charging", help="Charge at the depot in breaks of over an hour.")
    ] = False,
    date: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="[default: each block's worst day]")
    ] = None,
    roster: Roster = None,
    gtfs: Gtfs = None,
    assignments: Assignments = None,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="For a row for each block.")] = None,
    consumption: Annotated[Path | None, typer.Option(metavar="CSV", help="For SimBA's and eFLIPS's table.")] = None,
    first: First = None,
    last: Last = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Say what batteries, buses and power a timetable needs."""
    from wattline.charging.what_if import Scenario
    from wattline.cli import results, terminal
    from wattline.config import load_settings
    from wattline.jobs import planning

    settings = load_settings(config).with_duties(roster, gtfs, assignments)
    scenario, day = Scenario(temp, health, capacity, break_charging), date and date.date()
    zone, blocks, depots = planning.plan(
        trips or [], settings, scenario, day, out, consumption, [config], bus=bus, heater=heater, first=first, last=last
    )
    terminal.show(
        {"timezone": zone, "blocks": blocks, "depots": depots},
        json,
        lambda: results.planned(blocks, depots, temp, health, zone, consumption),
    )


def serve(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A replay's folder or a history. By default, the topics.")
    ] = None,
    first: First = None,
    last: Last = None,
    history: Annotated[
        Path | None, typer.Option("--history", metavar="HISTORY", help="With the topics, for earlier days.")
    ] = None,
    broker: Broker = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The page has no login of its own.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N")] = 8049,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another host name that the page is opened by; repeatable.")
    ] = None,
    config: Config = None,
) -> None:
    """Serve the fleet page."""
    from wattline.config import load_settings
    from wattline.history.reader import History
    from wattline.jobs.sources import history_among
    from wattline.web.fleet import server

    source, settings = history_among(folder, first, last) or folder, load_settings(config).with_broker(broker)
    past = History(history) if history else None
    run_until_stopped(server.serve(source, settings, host, port, allow_host or (), first, last, history=past))


def vdv463(
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="The charging system's WebSocket.")] = None,
    depot: Annotated[str | None, typer.Option(metavar="NAME", help="Only this depot's buses.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the message that would be sent, and end.")] = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Send the charging topic to a depot's charging system."""
    from wattline.config import load_settings
    from wattline.sinks.vdv463_bridge import Bridge, checked_url

    settings = load_settings(config).with_broker(broker)
    if dry_run:
        run_until_stopped(Bridge(settings, depot).dry_run(lambda message: print(json_module.dumps(message, indent=2))))
        return
    address = checked_url(url or settings.vdv463.url)
    start_logging()
    run_until_stopped(Bridge(settings, depot).run(address))
