"""Readers: every way of saving a recording gives the clean file's result, or a message."""

import gzip
import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from drives import T0, leg, replay
from pytest import approx

from wattline import Settings, WattlineError
from wattline.config import load_settings
from wattline.io import tables, text_tables
from wattline.producers.files import Recordings
from wattline.producers.simulator import Simulation
from wattline.producers.writing import write_records

FRAME = pd.DataFrame(leg(0, 120, speed_kmh=lambda time: 20.5 + time % 9, power_kw=lambda time: time % 13 * 7.25 - 9))
CLEAN = FRAME.to_csv(index=False)
LINES = CLEAN.splitlines()


def spelled(pattern, zone=UTC):
    return FRAME.assign(time=[datetime.fromtimestamp(time, zone).strftime(pattern) for time in FRAME.time])


def read(tmp_path, content, name="bus.csv", **settings):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return replay(tmp_path / name, config=Settings(**settings))


VARIANTS = {
    "plain.csv": CLEAN,
    "gzipped.csv.gz": gzip.compress(CLEAN.encode()),
    "typed.parquet": FRAME.assign(time=pd.to_datetime(FRAME.time, unit="s", utc=True)).to_parquet(),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "iso-lines.jsonl": spelled("%Y-%m-%dT%H:%M:%SZ").to_json(orient="records", lines=True),
    "european.csv": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted-commas.csv": FRAME.to_csv(index=False, decimal=","),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titled.csv": "Depot export, November\n\n" + CLEAN,
    "shouted.CSV": "\n".join(["Vehicle ID, TIME ,Speed_KMH,Power kW", *LINES[1:]]),
    "spaced.csv": CLEAN.replace(",", ", "),
    "empty-rows.csv": "\n".join([*LINES[:50], "", ",,,", *LINES[50:], "", ""]),
    "trailing-commas.csv": "\n".join([LINES[0], *(line + "," for line in LINES[1:])]),
    "reversed.csv": "\n".join([LINES[0], *LINES[:0:-1]]),
    "milliseconds.csv": FRAME.assign(time=FRAME.time * 1000).to_csv(index=False),
    "day-numbers.csv": FRAME.assign(time=FRAME.time / 86_400 + 25_569).to_csv(index=False),
    "accounting.csv": FRAME.assign(power_kw=[f"({-kw})" if kw < 0 else kw for kw in FRAME.power_kw]).to_csv(
        index=False
    ),
    "offset.csv": spelled("%Y-%m-%dT%H:%M:%S%z", ZoneInfo("Asia/Shanghai")).to_csv(index=False),
    "dotted.csv": spelled("%d.%m.%Y %H:%M:%S").to_csv(index=False),
    "american.csv": spelled("%m/%d/%Y %I:%M:%S %p").to_csv(index=False),
    "worded.csv": spelled("%d %b %Y %H:%M:%S").to_csv(index=False),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, name):
    result = read(tmp_path, VARIANTS[name], name)
    assert result.power.equals(replay(FRAME).power)
    assert result.trips.measured_kwh[0] == approx(FRAME.power_kw.sum() / 3600)
    assert result.rejected.empty


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("bus,17", "malformed"),
        ('bus,"1700000100,3,4', "malformed"),
        ("bus,1700000100,3,4,5,6", "malformed"),
        ("bus,soon,3,4", "bad_time"),
        ("bus,,3,4", "bad_time"),
        (",1700000100,3,4", "no_vehicle"),
        ("bus,1700000100,fast,\udcff", "no_signal"),
        ("bus,9999999999,3,4", "future_time"),
    ],
)
def test_a_bad_line_is_rejected_by_number_and_the_rest_is_used(tmp_path, line, reason):
    result = read(tmp_path, "\n".join([*LINES[:40], line, *LINES[40:]]).encode(errors="surrogateescape"))
    assert result.rejected[["reason", "position"]].to_numpy().tolist() == [[reason, 41]]
    assert result.power.equals(replay(FRAME).power)


def test_a_bad_json_line_is_rejected_and_the_rest_is_used(tmp_path):
    result = read(tmp_path, '{"vehicle_id": \n[1]\n' + "[" * 99_999 + "\n" + VARIANTS["lines.jsonl"], "bus.jsonl")
    assert list(result.rejected.position) == [1, 2, 3]
    assert len(result.power) == 120


def test_a_mapping_gives_columns_units_sign_and_zone(tmp_path):
    (tmp_path / "fleet.toml").write_text(
        """
        [layout]
        time = "Zeit"
        vehicle_from_name = "wagen-(\\\\d+)"
        timezone = "Europe/Berlin"
        encoding = "cp1252"
        [layout.signals]
        speed_kmh = { column = "Tempo", unit = "m/s" }
        pack_voltage_v = "Spannung"
        pack_current_a = { column = "Stromstärke", sign = -1, missing = [-1000] }
    """,
        encoding="utf-8",
    )
    rows = [f"2024-07-01 08:00:{second:02};10;600;{-1000 if second == 9 else -60}" for second in range(60)]
    (tmp_path / "wagen-12.csv").write_text("\n".join(["Zeit;Tempo;Spannung;Stromstärke", *rows]), encoding="cp1252")
    [trip] = replay(tmp_path / "wagen-12.csv", config=tmp_path / "fleet.toml").trips.itertuples()
    assert (trip.vehicle_id, trip.start) == ("12", pd.Timestamp("2024-07-01 06:00Z"))
    assert (trip.distance_km, trip.measured_kwh) == approx((0.6, 0.59))


def test_the_hour_that_autumn_repeats_is_read_twice(tmp_path):
    times = datetime(2023, 10, 28, 23, 30, tzinfo=UTC).timestamp() + np.arange(0, 3 * 3600, 10)
    local = [datetime.fromtimestamp(time, ZoneInfo("Europe/Zurich")).strftime("%Y-%m-%d %H:%M:%S") for time in times]
    content = pd.DataFrame({"vehicle_id": "bus", "time": local, "power_kw": 36}).to_csv(index=False)
    power = read(tmp_path, content, fleet={"timezone": "Europe/Zurich"}).power
    assert [time.timestamp() for time in power.time] == list(times)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("vehicle_id,time,power_kw\nbus,01/02/2024 10:00:00,3", "layout.time_format"),
        ('vehicle_id,time,power_kw\nbus,1700000000,"1,234"', "layout.decimal"),
        ("vehicle_id,tme,power_kw\nbus,1,3", "no column 'time'.*Did you mean 'tme'"),
        (FRAME.assign(power_kw="36 kW").to_csv(index=False), "Take the unit out"),
        ("time,power_kw\n1,3", "layout.vehicle_id"),
        ("vehicle_id,time,colour\nbus,1,red", "known signal"),
        ("vehicle_id,time,power_kw,Power_KW\nbus,1,3,4", "two columns"),
        ("vehicle_id,time,power_kw\n", "not one record"),
        ("", "empty"),
        (CLEAN.encode("utf-16"), "layout.encoding"),
        (CLEAN.replace("bus", "Büs").encode("cp1252"), "layout.encoding"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_or_is_ambiguous_names_the_cause(tmp_path, content, message):
    with pytest.raises(WattlineError, match=f"bus.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize("name", ["gzipped.csv.gz", "typed.parquet"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    with pytest.raises(WattlineError, match="cannot be read"):
        read(tmp_path, VARIANTS[name][:-30], name)


def test_a_mapped_column_that_is_absent_is_named(tmp_path):
    with pytest.raises(WattlineError, match=r"no column 'powr_kw'.*layout.signals.power_kw"):
        read(tmp_path, CLEAN, layout={"signals": {"power_kw": "powr_kw"}})


@pytest.mark.parametrize("name", ["fleet.csv", "fleet.csv.gz", "fleet.jsonl", "fleet.parquet"])
def test_large_files_are_read_in_chunks_to_the_same_result(tmp_path, monkeypatch, name):
    simulation = Simulation(buses=2, hours=0.1)
    write_records(simulation, tmp_path / name)
    whole = replay(tmp_path / name)
    monkeypatch.setattr(tables, "CHUNK_ROWS", 3000)
    monkeypatch.setattr(text_tables, "_CHUNK_CHARACTERS", 300_000)
    assert len(list(Recordings(tmp_path / name, load_settings()))) > 5
    assert replay(tmp_path / name).trips.equals(whole.trips)
    assert whole.summary["records"]["used"] == sum(map(len, simulation))


def test_files_are_merged_by_time_whatever_their_names(tmp_path):
    parts = {
        "a-thursday.csv": leg(2 * 86_400, 100),
        "b-power.csv": leg(0, 100, speed_kmh=None),
        "c-speed.csv": leg(0, 100, power_kw=None),
        "d-overlap.csv": leg(50, 100),
    }
    for name, records in parts.items():
        pd.DataFrame(records).to_csv(tmp_path / name, index=False)
    (tmp_path / "other.jsonl").write_text(json.dumps({"depot": "north"}))
    result = replay(tmp_path)
    assert result.trips[["measured_kwh", "distance_km"]].to_numpy().tolist() == [[1.5, 1.5], [1, 1]]
    assert (result.summary["records"]["duplicates"], result.trips.start[0].timestamp()) == (50, T0)


LONG = pd.DataFrame(leg(0, 3000, step=1))
GLITCHED = LONG.assign(time=LONG.time.where(LONG.index % 200 != 7, LONG.time + 86_400 * 300))


@pytest.mark.parametrize(
    "frames",
    [
        [LONG[::-1]],
        [LONG.sample(frac=1, random_state=0)],
        [pd.concat([LONG.drop(columns="power_kw"), LONG.drop(columns="speed_kmh")])],
        [GLITCHED],
        [LONG.drop(columns="power_kw"), GLITCHED.drop(columns="speed_kmh")],
    ],
    ids=["reversed", "shuffled", "signal by signal", "wild times", "wild times in one of two"],
)
def test_order_is_restored_across_chunks(tmp_path, monkeypatch, frames):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 2500 if frames[0] is GLITCHED else 500)
    for number, frame in enumerate(frames):
        frame.to_parquet(tmp_path / f"{number}.parquet", index=False)
    trip = replay(tmp_path).trips.iloc[0]
    assert (trip.measured_kwh, trip.distance_km) == approx((30, 30), abs=0.16)


def test_one_stray_comma_does_not_change_how_the_other_numbers_read(tmp_path):
    result = read(tmp_path, FRAME.assign(power_kw=["36,1"] + ["36.125"] * 119).to_csv(index=False))
    assert list(result.power.measured_kw) == [36.1] + [36.125] * 119


def test_json_lines_may_hold_nan_and_mixed_spellings(tmp_path):
    lines = [json.dumps(record | {"soc_pct": float("nan")}) for record in FRAME.to_dict("records")]
    lines[3] = lines[3].replace("vehicle_id", "Vehicle_ID")
    assert read(tmp_path, "\n".join(lines), "bus.jsonl").power.equals(replay(FRAME).power)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.set_index("time"),
        FRAME.set_index("time", drop=False),
        FRAME.astype({"power_kw": "Sparse[float]", "vehicle_id": "category", "speed_kmh": object}),
    ],
)
def test_dataframes_of_any_shape_are_read(frame):
    assert replay(frame).power.equals(replay(FRAME).power)


def test_results_kept_beside_the_recordings_are_not_read_as_telemetry(tmp_path):
    FRAME.to_csv(tmp_path / "bus.csv", index=False)
    first, second = (replay(tmp_path, out=tmp_path / "results") for _ in range(2))
    assert second.summary == first.summary
