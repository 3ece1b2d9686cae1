"""The public recordings, split once for every benchmark."""

import os
import sys
from pathlib import Path

import pandas as pd

from wattline import Settings
from wattline.producers.files import Recordings
from wattline.producers.writing import records_table


def folder():
    return Path(os.environ.get("WATTLINE_TEST_DATA") or sys.exit("Set WATTLINE_TEST_DATA to the public recordings."))


def missions():
    """July and October."""
    return sorted((folder() / "ztbus").glob("B183_*.csv"))


def dem():
    return folder() / "dem" / "N47E008.hgt"


def i3(*spans):
    """The trips within spans such as ("A01", "A16")."""
    paths = sorted((folder() / "i3").glob("Trip*"))
    return [path for path in paths if any(first <= path.name[4:7] <= last for first, last in spans)]


def i3_split():
    """By the trips' numbers within each season. The files hold no dates."""
    return i3(("A01", "A16"), ("B02", "B22")), i3(("A17", "A22"), ("B23", "B28"))


def as_frame(paths):
    """In the native layout, with power in place of voltage and current, so that faults can be put into it."""
    frame = pd.concat([records_table(records).to_pandas() for records in Recordings(paths, Settings())])
    if "pack_current_a" in frame and frame.pack_current_a.notna().any():
        frame["power_kw"] = frame.pop("pack_current_a") * frame.pack_voltage_v / 1000
    return frame.dropna(axis=1, how="all").reset_index(drop=True)


def viriciti():
    """As it was sent, in the native layout: the first 60% of its hours in service, and the rest."""
    files = {"current": "pack_current_a", "voltage": "pack_voltage_v", "speed": "speed_kmh", "odometer": "odometer_km"}
    signals = {
        column: pd.read_json(folder() / "viriciti" / f"{name}.json", keep_default_dates=False)
        .groupby("time")
        .value.last()
        for name, column in files.items()
    }
    frame = pd.DataFrame(signals).reset_index().assign(vehicle_id="bus")
    frame = frame.assign(time=frame.time / 1000, pack_current_a=-frame.pack_current_a)
    is_early = frame.time < frame.time.quantile(0.6)
    return frame[is_early], frame[~is_early]


def scut():
    return {path.stem: path for path in sorted((folder() / "scut").glob("*.zip"))}
