"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Recordings (CSV, Parquet, JSON Lines), or folders of them."),
]
Config = Annotated[Path | None, typer.Option(metavar="FILE", envvar="WATTLINE_CONFIG", help="Settings, in TOML.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Dem = Annotated[Path | None, typer.Option(metavar="FILE", help="Elevation, as GeoTIFF or HGT.")]
Broker = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", envvar="WATTLINE_BROKER", help="Kafka.  [default: 127.0.0.1:9092]"),
]
