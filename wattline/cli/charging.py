"""The commands about charging."""

import json as json_module
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from wattline.cli.options import Assignments, Broker, Config, Gtfs, Json, Roster
from wattline.cli.serving import run_until_stopped, start_logging

_TRIPS = "A table of past trips, such as a replay's trips.csv."


def backtest(
    trips: Annotated[Path, typer.Argument(metavar="FILE", help=_TRIPS)],
    first: Annotated[str, typer.Option("--from", metavar="DATE", help="Forecast the trips from this day on.")],
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="For a row for each trip.")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Forecast past trips from what was known before each."""
    from wattline.cli import terminal
    from wattline.config import load_settings
    from wattline.jobs import planning

    _, summary = planning.backtest(trips, first, load_settings(config), out, [config])
    terminal.show(summary, json, lambda: terminal.backtested(summary, out))


def plan(
    trips: Annotated[list[Path] | None, typer.Argument(metavar="[FILE...]", help=_TRIPS)] = None,
    temp: Annotated[float, typer.Option(min=-60, max=60, metavar="CELSIUS", help="Outside.")] = 10,
    health: Annotated[float, typer.Option(metavar="PERCENT", help="Of the batteries' capacity.")] = 100,
    date: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="[default: each block's worst day]")
    ] = None,
    roster: Roster = None,
    gtfs: Gtfs = None,
    assignments: Assignments = None,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="For a row for each block.")] = None,
    consumption: Annotated[Path | None, typer.Option(metavar="CSV", help="For SimBA's and eFLIPS's table.")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Say which blocks fail in the cold, or with aged batteries."""
    from wattline.cli import terminal
    from wattline.config import load_settings
    from wattline.jobs import planning

    settings = load_settings(config).with_duties(roster, gtfs, assignments)
    blocks = planning.plan(trips or [], settings, temp, health, date and date.date(), out, consumption, [config])
    terminal.show({"blocks": blocks}, json, lambda: terminal.planned(blocks, temp, health, consumption))


def serve(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A replay's folder. Without one, it follows the topics.")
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
    from wattline.web.fleet import server

    run_until_stopped(server.serve(folder, load_settings(config).with_broker(broker), host, port, allow_host or ()))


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
