"""The functions about charging."""

import os
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import pandas as pd

from wattline.api.arguments import Config, PathLike, as_settings, config_file, optional_path


def backtest(trips: PathLike, first: str, out: PathLike | None = None, *, config: Config = None) -> pd.DataFrame:
    """Forecast the energy of past trips, each from only the trips that had ended before it began.

    Args:
        trips: A table of past trips, such as a replay's `trips.csv`.
        first: The day to forecast from, such as `2024-01-31`.
        out: A CSV file to write the rows in.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        A row for each trip from that day on, with its actual and forecast energy. `attrs` holds the mean errors.
    """
    from wattline.jobs import planning

    rows, summary = planning.backtest(
        Path(trips), first, as_settings(config), optional_path(out), [config_file(config)]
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
    config: Config = None,
) -> pd.DataFrame:
    """Say which blocks fail in the cold, or with aged batteries.

    Args:
        trips: Tables of past trips to learn consumption from. With none, it is that of a typical 12 m bus.
        temp_c: The temperature outside.
        health_pct: What is left of the batteries' capacity.
        day: The day to plan. By default, each block's worst.
        consumption: A CSV file for the table of kWh/km that SimBA and eFLIPS take.
        config: A TOML file of settings, or a `Settings`. Its `charging.roster` or `charging.gtfs` gives the blocks.

    Returns:
        A row for each block, the worst first, with `feasible`, `lowest_soc_pct` and `shortfall_kwh` among the columns.
    """
    from wattline.jobs import planning

    paths = list(map(Path, [trips] if isinstance(trips, str | os.PathLike) else trips))
    settings, inputs = as_settings(config), [config_file(config)]
    return pd.DataFrame(
        planning.plan(paths, settings, temp_c, health_pct, day, None, optional_path(consumption), inputs)
    )
