"""A new output is one schema and one row of the registry."""

import json
from typing import Literal

import jsonschema
import msgspec
import numpy as np
import pandas as pd
import pytest
from drives import T0, leg, replay

from wattline import Settings
from wattline.engine.vehicles import Engine
from wattline.schemas.batch import Batch, as_times
from wattline.schemas.fields import Time
from wattline.schemas.registry import COMPACTED, OUTPUTS, Output, json_schemas
from wattline.sinks.messages import MessageSink


class Wheel(msgspec.Struct):
    axle: int
    bar: float | None


class TyreCheck(msgspec.Struct):
    vehicle_id: str
    time: Time
    due: Time | None
    verdict: Literal["fine", "low"]
    note: str | None
    tyres: int
    wear_mm: float | None
    urgent: bool
    wheels: list[Wheel]


class NamedTyreCheck(msgspec.Struct, kw_only=True):
    __annotations__ = TyreCheck.__annotations__


ROWS = [
    ("a", "2023-11-14T22:14:00Z", None, "fine", None, 6, None, False, []),
    ("b", "2023-11-14T22:14:01Z", "2023-11-14T22:15:00Z", "low", "vorn ü", 4, 1.5, True, [Wheel(1, 6.5)]),
]
EXPECTED = [msgspec.to_builtins(TyreCheck(*row)) for row in ROWS]
COLUMNS = {
    "vehicle_id": np.array(["a", "b"], object),
    "time": as_times(np.array([T0, T0 + 1.0])),
    "due": as_times(np.array([np.nan, T0 + 60])),
    "verdict": np.array(["fine", "low"]),
    "note": np.array([None, "vorn ü"]),
    "tyres": np.array([6, 4], np.int32),
    "wear_mm": np.array([np.nan, 1.5], np.float32),
    "urgent": np.array([False, True]),
    "wheels": np.array([[], [Wheel(1, 6.5)]], object),
}
READERS = {
    "tyres.parquet": pd.read_parquet,
    "tyres.csv": lambda path: pd.read_csv(path, converters={"wheels": json.loads}),
    "tyres.jsonl": lambda path: pd.read_json(path, lines=True),
}


@pytest.fixture(params=["objects", "columns"])
def add_rows(request):
    def add(batch):
        if request.param == "columns":
            batch.add_columns("tyres", COLUMNS)
        else:
            batch.add("tyres", [msgspec.convert(row, OUTPUTS["tyres"].row_type) for row in EXPECTED])
        return batch

    return add


def as_dicts(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso", date_unit="s"))


@pytest.mark.parametrize("file", READERS)
@pytest.mark.parametrize("is_revised", [False, True])
def test_it_reaches_a_replays_file_and_dataframe(tmp_path, monkeypatch, add_rows, file, is_revised):
    monkeypatch.setitem(OUTPUTS, "tyres", Output("tyres", TyreCheck, file, topic=COMPACTED if is_revised else None))
    monkeypatch.setattr(Engine, "finish", lambda engine, finish=Engine.finish: add_rows(finish(engine)))
    result = replay(leg(0, 20), out=tmp_path)
    assert as_dicts(READERS[file](tmp_path / file)) == as_dicts(result.tyres) == EXPECTED
    assert result.tyres.time[0] == pd.Timestamp(T0, unit="s", tz="UTC")


@pytest.mark.parametrize("row_type", [TyreCheck, NamedTyreCheck])
def test_it_has_a_topic_and_messages_that_fit_its_json_schema(monkeypatch, add_rows, row_type):
    monkeypatch.setitem(OUTPUTS, "tyres", Output("tyres", row_type, "tyres.csv"))
    sink = MessageSink()
    sink.write(add_rows(Batch()))
    keys, values = sink.messages["tyres"]
    assert (keys, list(map(json.loads, values))) == ([b"a", b"b"], EXPECTED)
    assert Settings().kafka.topic("tyres") == "wattline.tyres"
    validator = jsonschema.Draft202012Validator(json_schemas()["tyres"])
    assert [validator.is_valid(row) for row in (*EXPECTED, EXPECTED[0] | {"tyres": "six"})] == [True, True, False]
