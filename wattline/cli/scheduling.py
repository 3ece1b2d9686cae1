"""The command that plans depots' charging."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from wattline.cli.options import Broker, Config, Json
from wattline.cli.serving import run_until_stopped, start_logging
from wattline.errors import WattlineError

_SHORTFALLS_SHOWN = 12
"""Chosen to fit a screen."""


def schedule(
    source: Annotated[
        Path | None,
        typer.Argument(metavar="[STAYS]", help="A table of stays, or a replay's folder. Without one, it runs live."),
    ] = None,
    rolling: Annotated[bool, typer.Option("--rolling", help="Know each stay only from its arrival.")] = False,
    first: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Earlier stays are history.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to write.  [default: the replay's folder, or out/schedule]"),
    ] = None,
    broker: Broker = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Plan when each bus charges, within its depot's limits and for the least cost."""
    from wattline.config import load_settings

    settings = load_settings(config).with_broker(broker)
    if source:
        from wattline.cli import terminal
        from wattline.jobs import scheduling

        folder = out or (source if source.is_dir() else Path("out/schedule"))
        summary = scheduling.schedule(source, settings, folder, rolling=rolling, first=first, inputs=[config]).summary
        terminal.show(summary, json, lambda: described(summary, folder))
    elif rolling or first or json:
        raise WattlineError("--rolling, --from and --json need a table of stays. Give one, or leave them out.")
    else:
        from wattline.jobs.live_scheduling import LiveScheduler

        start_logging()
        run_until_stopped(LiveScheduler(settings, out, [config]).run())


def tonight(out: Path) -> Iterator[Any]:
    """Yield what `described` does, for the schedule that has been written in `out`."""
    import msgspec

    from wattline.jobs.scheduling import SUMMARY

    return described(msgspec.json.decode((out / SUMMARY).read_bytes()), out)


def described(summary: dict[str, Any], out: Path) -> Iterator[Any]:
    """Yield the tables and lines that tell of a schedule with this `summary`, which was written in `out`."""
    from wattline.cli.terminal import printable, table
    from wattline.web.wording import local_time, number, plan_titles

    digits = {"peak_kw": 0, "cost": 2, "grid_kwh": 0, "stays_short": 0}
    for depot in summary["depots"]:
        rows = (
            [title, *(number(depot["plans"][name][figure], places) for figure, places in digits.items())]
            for name, title in plan_titles(summary["method"]).items()
        )
        title = f"Charging plan for {printable(depot['depot'] or 'the depot')}: {depot['stays']} stays"
        yield table(title, ["Charging", "Peak, kW", "Cost", "Energy, kWh", "Targets missed"], rows)
    if shortfalls := summary["shortfalls"]:
        rows = (
            [one["vehicle_id"], local_time(one["departure"], summary["timezone"]), number(one["shortfall_kwh"], 1)]
            for one in shortfalls[:_SHORTFALLS_SHOWN]
        )
        yield table(f"Targets missed: {len(shortfalls)}", ["Bus", "Leaves", "Undelivered, kWh"], rows, 2)
    yield f"Plan: {out / 'schedule.html'}, with schedule.csv and the OCPP profiles beside it"
