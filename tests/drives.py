"""Small hand-built recordings, and ways to run them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest

import wattline
from wattline.charging.inputs import PlanningInputs
from wattline.config import Settings
from wattline.engine.fleet import FleetStage
from wattline.engine.vehicles import Engine
from wattline.jobs.backlog import Backlog
from wattline.models.router import ModelRouter
from wattline.schemas.requests import Request
from wattline.telemetry.wire import MessageDecoder

ROOT = Path(__file__).parent.parent
T0 = 1_700_000_040
"""A whole minute, on a Tuesday."""


def leg(start, seconds, *, step=1, vehicle="bus", **signals):
    """Records at 36 km/h and 36 kW, which is 10 m and 0.01 kWh a second. A signal may be a function of time."""
    signals = {"speed_kmh": 36.0, "power_kw": 36.0} | signals
    times = [start + index * step for index in range(round(seconds / step))]
    return [
        {"vehicle_id": vehicle, "time": T0 + time}
        | {name: value(time) if callable(value) else value for name, value in signals.items() if value is not None}
        for time in times
    ]


def stand(start, seconds, **signals):
    return leg(start, seconds, **{"speed_kmh": 0.0, "power_kw": 3.6} | signals)


def as_records(dicts):
    offsets = np.arange(len(dicts))
    return MessageDecoder("test", "UTC", 1 << 16).decode(
        [json.dumps(one).encode() for one in dicts], offsets, 0 * offsets
    )


def as_dicts(frame):
    return [{name: value for name, value in row.items() if value == value} for row in frame.to_dict("records")]


def replay(records, model=None, **options):
    return wattline.replay(
        pd.DataFrame(records) if isinstance(records, list) else records,
        model or wattline.Bundle.untrained(),
        **options,
    )


def example(page, language, number=1):
    """The first such block of a page in the docs, or the one with this number."""
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    return text.split(f"```{language}\n")[number].split("```")[0]


def command(*arguments, cwd=None, **environment):
    line = [sys.executable, "-m", "wattline", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, cwd=cwd, env=os.environ | environment, timeout=600)


def rmse(power, column="predicted_kw"):
    driven = power[power["mode"] != "charging"]
    return float(np.sqrt(((driven[column] - driven.measured_kw) ** 2).mean()))


def duties_table(count=300, seed=0):
    """Energy is 1.2 kWh/km, 0.5 kWh for each kelvin below 20, and 6 more on route b, give or take 1."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "km": random.uniform(5, 60, count).round(1),
            "temp_c": random.uniform(-10, 20, count).round(1),
            "route": random.choice(list("abc"), count),
            "noise": random.normal(0, 1, count).round(2),
        }
    )
    kwh = 1.2 * table.km + 0.5 * (20 - table.temp_c) + 6 * (table.route == "b") + random.normal(0, 1, count)
    return table.assign(kwh=kwh.round(2))


def sample_requests(count):
    [row] = (
        replay(leg(0, 30, soc_pct=50))
        .charging.to_json(orient="records", lines=True, date_format="iso", date_unit="s")
        .splitlines()
    )
    request = msgspec.json.decode(row, type=Request)
    return [msgspec.structs.replace(request, vehicle_id=f"bus-{number:04}") for number in range(count)]


class Run:
    """An engine that is given records in the order written, as from Kafka, and all that it gives out."""

    def __init__(self, bundle=None, **settings):
        self.settings = Settings(**settings)
        self.router = ModelRouter(bundle or wattline.Bundle.untrained(), self.settings.fleet)
        self.engine = Engine(self.router, self.settings)
        self.outputs = []

    def feed(self, dicts):
        self.outputs.append(self.engine.step(as_records(dicts)))
        return self

    def tick(self, *wall_times):
        for wall_time in wall_times:
            self.outputs += self.engine.tick(wall_time)
        return self

    def finish(self):
        self.outputs.append(self.engine.finish())
        return self

    def rows(self, *names):
        rows = [row for name in names for output in self.outputs for row in output.rows(name)]
        return msgspec.json.decode(msgspec.json.encode(rows))

    def stage(self):
        """A fleet stage, and the requests that it issued on this run's summaries."""
        backlog, stage = Backlog(), FleetStage(self.settings)
        for output in self.outputs:
            backlog.write(output)
        stage.take(PlanningInputs.read(self.settings, "UTC"))
        return stage, [request for batch in backlog.in_time_order() for request in stage.step(batch).rows("charging")]

    def latest(self, *names):
        newest = {row["trip_id"]: row for row in self.rows(*names)}
        return sorted(newest.values(), key=lambda row: (row["vehicle_id"], row["start"]))

    @property
    def trips(self):
        return [trip for trip in self.latest("trips") if not trip["superseded_by"]]

    @property
    def segments(self):
        return [segment for segment in self.latest("trips", "stops") if not segment["superseded_by"]]

    @property
    def reasons(self):
        return [rejection.reason for output in self.outputs for rejection in output.rows("rejected")]

    @property
    def measured_kwh(self):
        return sum(segment["measured_kwh"] or 0 for segment in self.segments)


def run(dicts, bundle=None, **settings):
    return Run(bundle, **settings).feed(dicts).finish()


def same_segments(published, replayed, km=1e-7):
    """Whether the latest messages by id are a replay's trips and stops. Revisions depend on the ticks."""
    expected = pd.concat([replayed.trips, replayed.stops]).set_index("trip_id")
    totals = ["measured_kwh", "predicted_kwh", "physics_kwh", "energy_kwh", "coverage"]
    return published.keys() == set(expected.index) and all(
        segment["closed"]
        and (pd.Timestamp(segment["start"]), pd.Timestamp(segment["end"])) == tuple(expected.loc[key, ["start", "end"]])
        and segment["distance_km"] == pytest.approx(expected.distance_km[key], abs=km)
        and [segment[name] for name in totals] == pytest.approx(list(expected.loc[key, totals]), abs=1e-7)
        for key, segment in published.items()
    )


def same_requests(published, replayed, fields=("soc_pct", "energy_used_kwh", "capacity_kwh")):
    """Whether each bus's latest request stands on the same data as the replay's."""
    latest = {request["vehicle_id"]: request for request in published}
    return all(
        (request := latest.get(expected.vehicle_id))
        and pd.Timestamp(request["telemetry_as_of"]) == expected.telemetry_as_of
        and all(request[name] == getattr(expected, name) for name in fields)
        for expected in replayed.charging.itertuples()
    )
