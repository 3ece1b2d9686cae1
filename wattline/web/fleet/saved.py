"""The fleet as a replay's folder or a history left it."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.history.files import reading
from wattline.history.reader import Day, History, day_range
from wattline.history.records import no_rows
from wattline.history.tables import as_objects
from wattline.io.csv_files import from_cell
from wattline.schemas.batch import as_rows
from wattline.schemas.power import Power
from wattline.schemas.segments import Segment
from wattline.sinks.replay_folder import rows_in, zone_of
from wattline.web.fleet.depot_load import SHOWN_PAST_S
from wattline.web.fleet.view import MOST_ROAD_POINTS, ROAD_STEPS_PER_DEGREE, TRACE_ROWS, FleetView

_BATCH_ROWS = 500_000
"""Of power, read at a time. They take about 100 MB."""
_SHOWN_DAYS = 7
"""Chosen to include a bus that has stood for a long weekend."""


def load(folder: Path, settings: Settings) -> FleetView:
    """The fleet as the replay in `folder` left it, with risk judged by `settings`."""
    view = FleetView(folder.resolve().name, zone_of(folder), settings)
    try:
        requests, drift, alerts, plans = (rows_in(folder, name) for name in ("charging", "drift", "alerts", "schedule"))
        _add_rows(view, requests, [*drift, *alerts], plans)
        for name in ("trips.csv", "stops.csv"):
            with (folder / name).open(newline="", encoding="utf-8") as file:
                for row in csv.DictReader(file):
                    cells = {name: from_cell(text) for name, text in row.items()} | {"flags": row["flags"]}
                    view.add_segment(msgspec.convert(cells, Segment, strict=False))
        _add_power(view, pq.ParquetFile(folder / "power.parquet").iter_batches(_BATCH_ROWS))
    except (OSError, KeyError, ValueError, msgspec.MsgspecError, pa.ArrowException) as error:
        raise WattlineError(f"{folder}: not a replay's folder ({error}). Make one with `wattline replay`.") from None
    return view


def load_history(history: History, settings: Settings, first: Day = None, last: Day = None) -> FleetView:
    """The fleet as the days of `history` from `first` to `last` left it, with risk judged by `settings`.

    With no `first`, it has the buses of the last week.
    """
    if not (days := history.days(None, first, last)):
        raise no_rows(history, "trips")
    first = first or days[-_SHOWN_DAYS:][0]
    view = FleetView(history.path.resolve().name, history.zone, settings)

    def rows(name: str, since: Day = first) -> list[Any]:
        return as_objects(name, history.arrow(name, since, last))

    _add_rows(view, rows("charging"), [*rows("drift", None), *rows("alerts", None)], rows("schedule"))
    for trip in rows("trips"):
        view.add_segment(trip)
    # Two days, since the last may hold only the minutes after midnight.
    with reading(history.path) as files:
        power = files.dataset("power", files.days("power", *day_range(first, last))[-2:])
        _add_power(view, power.to_batches(batch_size=_BATCH_ROWS))
    return view


def _add_rows(view: FleetView, requests: Iterable[Any], notices: Iterable[Any], schedules: Iterable[Any]) -> None:
    for add, rows in ((view.add_request, requests), (view.add_notice, notices), (view.add_schedule, schedules)):
        for row in rows:
            add(row)


def _add_power(view: FleetView, batches: Iterable[Any]) -> None:
    latest = pd.DataFrame()
    for batch in batches:
        frame = batch.to_pandas()
        steps = (
            (frame[["latitude", "longitude"]].dropna() * ROAD_STEPS_PER_DEGREE).round().astype(int).drop_duplicates()
        )
        view.roads.update(map(tuple, steps[: MOST_ROAD_POINTS - len(view.roads)].to_numpy().tolist()))
        recent = frame[frame["time"] >= pd.Timestamp(view.now() - SHOWN_PAST_S, unit="s", tz="UTC")]
        charged_kw = (-recent["measured_kw"]).clip(lower=0).where(recent["mode"] == "charging", 0)
        by_minute = (charged_kw * recent["dt_s"] / 3600).groupby([recent["vehicle_id"], recent["time"].dt.floor("min")])
        for (vehicle, minute), kwh in by_minute.sum().items():
            view.add_charge(vehicle, minute.timestamp(), kwh)
        latest = pd.concat([latest, frame]).sort_values("time").groupby("vehicle_id").tail(TRACE_ROWS)
    if len(latest):
        latest = latest.reindex(columns=Power.__struct_fields__)  # An earlier release wrote fewer.
        columns = {name: latest[name].to_numpy(object, na_value=None) for name in latest}
        columns["time"] = np.asarray(latest["time"].dt.tz_localize(None), "M8[s]")
        for power in as_rows(Power, columns):
            view.add_power(power)
