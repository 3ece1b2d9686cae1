"""The function that plans depots' charging."""

from pathlib import Path

import pandas as pd

from wattline.api.arguments import Config, PathLike, as_settings, config_file, optional_path


def schedule(
    stays: PathLike,
    *,
    rolling: bool = False,
    first: str | None = None,
    out: PathLike | None = None,
    config: Config = None,
) -> pd.DataFrame:
    """Plan when each bus charges, within its depot's limits and for the least cost.

    Args:
        stays: A table of stays, or a replay's folder.
        rolling: Whether each of a table's stays is known only from its arrival.
        first: The time from which to plan a table, such as `2024-10-10`. Earlier stays are history.
        out: A folder for the schedule, its page and its OCPP profiles.
        config: A TOML file of settings, or a `Settings`.

    Returns:
        The `kw` of each `vehicle_id` from `start` to `end`. `attrs` holds the peaks, costs and shortfalls.
    """
    from wattline.jobs import scheduling

    settings, inputs = as_settings(config), [config_file(config)]
    made = scheduling.schedule(Path(stays), settings, optional_path(out), rolling=rolling, first=first, inputs=inputs)
    periods = pd.DataFrame(scheduling.periods_of(made.rows), columns=scheduling.COLUMNS)
    periods = periods.assign(**{name: pd.to_datetime(periods[name], utc=True) for name in ("start", "end")})
    periods.attrs = made.summary
    return periods
