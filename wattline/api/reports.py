"""The function that writes the fleet report."""

from pathlib import Path

import pandas as pd

from wattline.api.arguments import Config, PathLike, as_settings, config_file
from wattline.history.reader import Day


def report(
    source: PathLike, out: PathLike, first: Day = None, last: Day = None, *, config: Config = None
) -> pd.DataFrame:
    """Write the fleet report: `report.html`, `fleet.xlsx` and `days.csv`.

    Args:
        source: A `History` or its folder, or a replay's folder.
        out: The folder to write in.
        first: The first service day, such as `2024-01-31`. By default, the earliest.
        last: The last one, which is included. By default, the latest.
        config: A TOML file of settings, or a `Settings`, for the buses' types, depots and nameplate capacities.

    Returns:
        The rows of `days.csv`: one for each bus and service day.
    """
    from wattline.jobs import reporting

    return reporting.report(Path(source), Path(out), as_settings(config), first, last, [config_file(config)])
