"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Tables or CAN logs, or folders or zips of them."),
]
Sources = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...|HISTORY", help="Tables or CAN logs, folders or zips of them, or a history."),
]
First = Annotated[str | None, typer.Option("--from", metavar="DAY", help="A history's first day to read.")]
Last = Annotated[str | None, typer.Option("--to", metavar="DAY", help="A history's last day to read.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", envvar="WATTLINE_CONFIG", help="Settings, in TOML.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Dem = Annotated[Path | None, typer.Option(metavar="FILE", help="Elevation, as GeoTIFF or HGT.")]
Broker = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", envvar="WATTLINE_BROKER", help="Kafka.  [default: 127.0.0.1:9092]"),
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A bundle's folder.")]
Tune = Annotated[int, typer.Option(metavar="N", help="Trials of random search over the paper's ranges.")]
Dbc = Annotated[list[Path] | None, typer.Option(metavar="FILE", help="For CAN frames; repeatable.")]
Roster = Annotated[Path | None, typer.Option(metavar="FILE", help="A table of each bus's duties.")]
Gtfs = Annotated[Path | None, typer.Option(metavar="FEED", help="A timetable, in place of a roster.")]
Assignments = Annotated[Path | None, typer.Option(metavar="FILE", help="Which bus runs which of the feed's blocks.")]
Inputs = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these columns, taken as they are.")]
Without = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Columns to leave out.")]
Planning = Annotated[bool, typer.Option("--planning", help="Leave out what is known only after a row's start.")]


def listed(options: list[str] | None) -> list[str]:
    """The names in `options`, which may be repeated or hold several joined by commas.

    >>> listed(["ridge, knn", "mlp"])
    ['ridge', 'knn', 'mlp']
    """
    return [name.strip() for names in options or () for name in names.split(",")]
