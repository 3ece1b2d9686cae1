"""The fleet report, on a history or on a replay's folder."""

from pathlib import Path

import pandas as pd

from wattline.config import Settings
from wattline.history.reader import Day, day_range
from wattline.io.writing import Destination, InputFiles
from wattline.study.report.findings import Findings, choose_period
from wattline.study.report.source import Source, read_source
from wattline.web.report.writing import FILES, write_report


def report(path: Path, out: Path, settings: Settings, first: Day, last: Day, inputs: InputFiles = ()) -> pd.DataFrame:
    """Write `report.html`, `fleet.xlsx` and `days.csv`.

    Args:
        path: A history, or a replay's folder.
        out: The folder to write them in.
        settings: Give the buses' types, depots and nameplate capacities, and any time zone other than that of `path`.
        first: The first service day. With None, the earliest.
        last: The last one, which is included. With None, the latest.
        inputs: Files that must not be replaced.

    Returns:
        The rows of `days.csv`.
    """
    destination = Destination(out, "report", inputs)
    destination.check(FILES)
    source = read_source(path)
    with destination.staged() as folder:
        return report_on(source, folder, settings, first, last)


def report_on(source: Source, folder: Path, settings: Settings, first: Day = None, last: Day = None) -> pd.DataFrame:
    """What `report` does, for a `source` that is open and a `folder` that is staged."""
    period = choose_period(source, settings.fleet.timezone or source.zone, *day_range(first, last))
    return write_report(folder, Findings(source, period, settings.fleet))
