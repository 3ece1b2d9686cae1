"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from wattline.cli.options import Config, First, Last


def report(
    source: Annotated[Path, typer.Argument(metavar="HISTORY|DIR", help="A history, or a replay's folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")],
    first: First = None,
    last: Last = None,
    config: Config = None,
) -> None:
    """Write the fleet report: report.html, fleet.xlsx and days.csv."""
    from wattline.config import load_settings
    from wattline.jobs import reporting

    days = reporting.report(source, out, load_settings(config), first, last, [config])
    km, kwh, buses = days["distance_km"].sum(), days["energy_kwh"].sum(), days["vehicle_id"].nunique()
    print(f"{km:,.0f} km and {kwh:,.0f} kWh, by {buses:,} bus(es) on {days['service_day'].nunique():,} day(s).")
    print(f"Report: {out / 'report.html'}")
