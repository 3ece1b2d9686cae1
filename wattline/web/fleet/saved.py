"""The fleet page's data, read from a replay's folder or a history."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from wattline.errors import WattlineError
from wattline.history.files import reading
from wattline.history.reader import Day, History, day_range
from wattline.history.records import no_rows
from wattline.history.tables import as_objects
from wattline.io.csv_files import from_cell
from wattline.schemas.batch import as_rows
from wattline.schemas.drift import Drift
from wattline.schemas.power import Power
from wattline.schemas.requests import Request
from wattline.schemas.segments import Segment
from wattline.state import migrations
from wattline.web.fleet.view import MOST_ROAD_POINTS, ROAD_STEPS_PER_DEGREE, TRACE_ROWS, FleetView

_BATCH_ROWS = 500_000
"""Of power, read at a time. They take about 100 MB."""
_SHOWN_DAYS = 7
"""Chosen to include a bus that has stood for a long weekend."""


class _Summary(msgspec.Struct):
    format: int
    timezone: str


def load(folder: Path, reserve_pct: float) -> FleetView:
    """The fleet as the replay in `folder` left it, with risk judged against `reserve_pct`."""
    try:
        summary = migrations.OUTPUTS.decode((folder / "summary.json").read_bytes(), _Summary, folder)
        view = FleetView(folder.resolve().name, summary.timezone, reserve_pct)
        for request in msgspec.json.Decoder(Request).decode_lines((folder / "charging.jsonl").read_bytes()):
            view.add_request(request)
        for alarm in msgspec.json.Decoder(Drift).decode_lines((folder / "drift.jsonl").read_bytes()):
            view.add_alarm(alarm)
        with (folder / "trips.csv").open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                cells = {name: from_cell(text) for name, text in row.items()} | {"flags": row["flags"]}
                view.add_trip(msgspec.convert(cells, Segment, strict=False))
        _add_power(view, pq.ParquetFile(folder / "power.parquet").iter_batches(_BATCH_ROWS))
    except (OSError, KeyError, msgspec.MsgspecError, pa.ArrowException) as error:
        raise WattlineError(f"{folder}: not a replay's folder ({error}). Make one with `wattline replay`.") from None
    return view


def load_history(history: History, reserve_pct: float, first: Day = None, last: Day = None) -> FleetView:
    """The fleet as the days of `history` from `first` to `last` left it, with risk judged against `reserve_pct`.

    With no `first`, that is its last week.
    """
    if not (days := history.days(None, first, last)):
        raise no_rows(history, "trips")
    first = first or days[-_SHOWN_DAYS:][0]
    view = FleetView(history.path.resolve().name, history.zone, reserve_pct)
    for request in as_objects("charging", history.arrow("charging", first, last)):
        view.add_request(request)
    for alarm in as_objects("drift", history.arrow("drift", None, last)):  # An earlier one may still be in force.
        view.add_alarm(alarm)
    for trip in as_objects("trips", history.arrow("trips", first, last)):
        view.add_trip(trip)
    # Two days, since the last may hold only the minutes after midnight.
    with reading(history.path) as files:
        power = files.dataset("power", files.days("power", *day_range(first, last))[-2:])
        _add_power(view, power.to_batches(batch_size=_BATCH_ROWS))
    return view


def _add_power(view: FleetView, batches: Iterable[Any]) -> None:
    latest = pd.DataFrame()
    for batch in batches:
        frame = batch.to_pandas()
        steps = (
            (frame[["latitude", "longitude"]].dropna() * ROAD_STEPS_PER_DEGREE).round().astype(int).drop_duplicates()
        )
        view.roads.update(map(tuple, steps[: MOST_ROAD_POINTS - len(view.roads)].to_numpy().tolist()))
        on_the_road = frame[frame["mode"] != "charging"]
        latest = pd.concat([latest, on_the_road]).sort_values("time").groupby("vehicle_id").tail(TRACE_ROWS)
    if len(latest):
        latest = latest.reindex(columns=Power.__struct_fields__)  # An earlier version wrote fewer.
        columns = {name: latest[name].to_numpy(object, na_value=None) for name in Power.__struct_fields__}
        columns["time"] = np.asarray(latest["time"].dt.tz_localize(None), "M8[s]")
        for power in as_rows(Power, columns):
            view.add_power(power)
