"""A row for each signal, a file for each signal, JSON arrays, and the mappings that `inspect` drafts for them."""

import gzip
import json
import shutil
import tomllib
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from drives import T0, as_records, example, leg, replay
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from typer.testing import CliRunner

import wattline
from wattline import Settings, WattlineError
from wattline.cli import app
from wattline.io import json_tables, tables, text_tables
from wattline.producers.files import Recordings
from wattline.telemetry.signals import COLUMN, ROUTE

WIDE = pd.DataFrame(leg(0, 600, step=10, speed_kmh=lambda time: 30 + time % 7, power_kw=lambda time: 30.5 + time % 11))
LONG = WIDE.melt(["vehicle_id", "time"], var_name="signal")
CLOCK = pd.to_datetime(WIDE.time, unit="s")
ARRAY = WIDE.to_json(orient="records")


def influx(rows):
    """InfluxDB's annotated CSV: a table for each field, each under its own annotations and header."""
    top = (
        "#group,false,false,false,false,true,true\n#datatype,string,long,dateTime:RFC3339,double,string,string\n"
        "#default,_result,,,,,\n,result,table,_time,_value,_field,vehicle\n"
    )
    return "\n".join(
        top + "".join(f",,0,{pd.Timestamp(row.time, unit='s')}Z,{row.value},{name},bus\n" for row in own.itertuples())
        for name, own in rows.groupby("signal")
    )


def each_signal(name, write):
    return {
        name.format(signal.split("_")[0]): write(own[["time", "value"]]) for signal, own in LONG.groupby("signal")
    } | {name.format("wipers"): write(LONG[["time", "value"]][:3])}


def as_csv(frame):
    return frame.to_csv(index=False)


RECOGNISED = {
    "rows by signal": {"a.csv": as_csv(LONG)},
    "rows by time": {"a.csv": LONG.sort_values("time").to_csv(index=False, sep=";", decimal=",")},
    "rows with others": {"a.csv": as_csv(pd.concat([LONG, LONG[:9].assign(signal="Wipers", value="open")]))},
    "rows named by content": {"a.csv": as_csv(LONG.rename(columns={"signal": "Größe", "value": "Wert"}))},
    "rows in nanoseconds": {"a.csv": as_csv(LONG.assign(time=LONG.time * 10**9))},
    "influxdb": {"a.csv": influx(LONG)},
    "array": {"a.json": ARRAY},
    "indented array": {"a.json": "\ufeff" + json.dumps(json.loads(ARRAY), indent=2).replace("\n", "\r\n")},
    "wrapped array": {"a.json": f'{{"count": 60, "tags": ["a"], "data": {ARRAY}, "next": null}}'},
    "pages": {"a.json": WIDE[:30].to_json(orient="records") + "\n" + WIDE[30:].to_json(orient="records")},
    "gzipped array of rows": {"a.json.gz": gzip.compress(LONG.to_json(orient="records").encode())},
    "lines called json": {"a.json": WIDE.to_json(orient="records", lines=True)},
    "a date called time": {
        "a.csv": as_csv(WIDE.assign(timestamp=CLOCK.dt.strftime("%F 00:00:00"), time=CLOCK.dt.time))
    },
}
DRAFTED = {
    "a folder for each bus": each_signal("bus/{}.json", lambda own: own.to_json(orient="records")),
    "bus and signal in the name": each_signal("bus_{}.csv", as_csv),
    "signal and bus in the name": each_signal("{}-bus.csv", as_csv),
    "own headings": {f"bus/{name}.csv": as_csv(WIDE[["time", name]]) for name in ("speed_kmh", "power_kw")},
    "rows with no bus": {"bus.csv": as_csv(LONG.drop(columns="vehicle_id"))},
    "unknown keys": {"a.csv": as_csv(WIDE.rename(columns={"vehicle_id": "Device ID", "time": "Zeit"}).assign(n=1))},
    "date and clock": {
        "bus.csv": as_csv(WIDE.iloc[:, 2:].assign(timestamp=CLOCK.dt.strftime("%F 00:00:00"), time=CLOCK.dt.time))
    },
    "gbk": {
        "a.csv": as_csv(
            WIDE.assign(time=CLOCK.dt.strftime("%FT%TZ")).set_axis(["VIN", "采集时间", "车速", "功率"], axis=1)
        ).encode("gbk")
    },
}


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def settings_in(toml):
    return Settings(**tomllib.loads(toml))


def inspected(path):
    result = CliRunner().invoke(app, ["inspect", str(path)])
    assert result.exit_code == 0
    return result.stdout


@pytest.mark.parametrize("name", RECOGNISED)
def test_each_shape_gives_the_result_of_a_column_for_each_signal(tmp_path, name):
    result = replay(saved(tmp_path, RECOGNISED[name]))
    assert result.power.equals(replay(WIDE).power) and result.rejected.empty


@pytest.mark.parametrize("name", DRAFTED)
def test_what_inspect_prints_is_a_mapping_that_works_unedited(tmp_path, name):
    draft = inspected(saved(tmp_path, DRAFTED[name]))
    assert "was tried" in draft and "PROBLEM" not in draft
    assert replay(tmp_path, config=settings_in(draft)).power.equals(replay(WIDE).power)


def test_files_for_each_signal_may_be_listed_or_zipped(tmp_path):
    folder = saved(tmp_path, DRAFTED["a folder for each bus"]) / "bus"
    for sources in (sorted(folder.iterdir()), shutil.make_archive(folder, "zip", folder)):
        settings = settings_in(wattline.inspect(sources)["mapping"])
        assert wattline.replay(sources, wattline.Bundle.untrained(), config=settings).power.equals(replay(WIDE).power)
    with pytest.raises(WattlineError, match=r"no file has 'sped'.*layout.signals.speed_kmh"):
        replay(folder, config=settings.overriding("layout", signals={"speed_kmh": "sped"}))


@pytest.mark.parametrize(
    ("files", "toml"),
    [
        ({"a.csv": example("files", "csv", 2)}, ""),
        ({"a.json": example("files", "json")}, example("files", "toml")),
        (
            {f"bus-7/{name}.csv": f"time,value\n{T0},36\n{T0 + 20},36\n" for name in ("speed", "power")},
            example("files", "toml", 2),
        ),
    ],
)
def test_the_examples_in_the_docs_are_read(tmp_path, files, toml):
    last = replay(saved(tmp_path, files), config=settings_in(toml)).power.iloc[-1]
    assert (last.speed_kmh, last.measured_kw, last.vehicle_id[-1]) == (36, 36, "7")


def test_a_draft_is_short_and_says_what_is_still_wrong(tmp_path):
    noise = pd.DataFrame({f"channel {number}": 1 for number in range(500)}, WIDE.index)
    frame = WIDE.drop(columns="vehicle_id").assign(power_kw=36_000).join(noise)
    draft = inspected(saved(tmp_path, {"bus.csv": as_csv(frame)}))
    assert len(draft.splitlines()) < 50 and "PROBLEM: With this mapping: 60 of its values of power_kw" in draft


def test_frames_under_a_chinese_header_name_the_encoding_and_are_then_read(tmp_path):
    body = (
        bytes.fromhex("02fe") + b"LWATTL1NE00000007" + bytes.fromhex("01001b18020109000001010301012c00004e2017d42904")
    )
    body += bytes.fromhex("50") + bytes(6)
    frame = b"##" + body + bytes([np.bitwise_xor.reduce(list(body))])
    saved(tmp_path, {"a.csv": f"VIN,接收时间,报文\nx,2024/2/1 9:00,{frame.hex()}\n".encode("gbk")})
    with pytest.raises(WattlineError, match=r"layout\.encoding"):
        replay(tmp_path)
    settings = settings_in(wattline.inspect(tmp_path)["mapping"])
    assert (settings.layout.encoding, list(replay(tmp_path, config=settings).power.speed_kmh)) == ("gb18030", [30])


@pytest.mark.parametrize("damage", ['{"time": 17, "power_kw": oops}', '{"time": "17}', "7", "[[1]]"])
def test_a_damaged_element_is_rejected_and_the_rest_are_used(tmp_path, damage):
    elements = WIDE.to_json(orient="records", lines=True).split()
    cut_short = f"[{','.join([*elements[:9], damage, *elements[9:]])}, {elements[0][:20]}"
    result = replay(saved(tmp_path, {"a.json": cut_short}))
    assert result.rejected[["reason", "position"]].to_numpy().tolist() == [["malformed", 10], ["malformed", 62]]
    assert result.power.equals(replay(WIDE).power)


@given(st.lists(st.dictionaries(st.sampled_from("ab"), st.text(',[]{}"\\ x', max_size=5), min_size=1)), st.booleans())
def test_an_array_is_read_as_json_reads_it_wherever_the_buffer_ends(tmp_path_factory, rows, is_indented):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps({"rows": [{"a": "", "b": ""}, *rows]}, indent=1 if is_indented else None))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_tables, "MAX_LINE_LENGTH", 64)
        [chunk] = tables.open_table(path, bool).chunks(["a"])
    assert (chunk.columns["a"].to_pylist()[1:], chunk.broken) == ([row.get("a") for row in rows], [])


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv"])
def test_an_overlong_line_is_refused_without_being_read(tmp_path, name):
    saved(tmp_path, {name: "[" * (name == "a.json") + '{"time": [' + "1," * 10_000_000})

    def refused():
        with pytest.raises(WattlineError, match="longer than 1048576 characters"):
            Recordings(tmp_path / name, Settings())

    assert peak_bytes(refused) < 16_000_000


@pytest.mark.parametrize("name", ["rows.csv", "rows.json"])
def test_memory_stays_flat_for_ten_times_the_rows_out_of_time_order(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 1024)
    monkeypatch.setattr(json_tables, "_ARRAY_CHUNK_RECORDS", 1024)
    monkeypatch.setattr(text_tables, "_CHUNK_CHARACTERS", 32_000)
    for module in (json_tables, text_tables):
        monkeypatch.setattr(module, "MAX_LINE_LENGTH", 16_000)

    def peak(seconds):
        rows = pd.DataFrame(leg(0, seconds)).melt(["vehicle_id", "time"], var_name="signal")
        saved(tmp_path, {name: as_csv(rows) if name == "rows.csv" else rows.to_json(orient="records")})
        counts = []
        found = peak_bytes(lambda: counts.extend(map(len, Recordings(tmp_path / name, Settings()))))
        assert sum(counts) == len(rows)
        return found

    assert peak(1500) * 1.5 > peak(15_000)


def read(frame):
    batches = list(Recordings(frame, Settings()))
    rejected = [(one.reason, one.position - 1) for records in batches for one in records.rejected]
    return np.concatenate([records.time for records in batches]), rejected


@given(st.integers(0, 1000))
def test_rows_in_any_order_come_out_sorted_and_whole(seed):
    random = np.random.default_rng(seed)
    times = T0 + random.integers(0, 300, 200) * 7 + 86_400 * random.integers(0, 2, 200)
    frame = pd.DataFrame({"vehicle_id": "bus", "time": times, "power_kw": np.arange(200.0)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "CHUNK_ROWS", 64)
        patch.setattr("wattline.producers.ordering._SAMPLES_PER_SPAN", 8)
        power = np.concatenate([one.values[:, COLUMN["power_kw"]] for one in Recordings(frame, Settings())])
    assert power.tolist() == frame.sort_values("time", kind="stable").power_kw.tolist()


HOUR = pd.DataFrame(leg(0, 3600, step=10))


@pytest.mark.parametrize("leap_s", [2 * 365 * 86_400, -2 * 365 * 86_400, 8 * 3600])
@pytest.mark.parametrize("rows", [[100], [100, 101, 102], [*range(120, 150), 300]])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_rows_whose_clock_leaps_and_comes_back_are_rejected(monkeypatch, leap_s, rows, is_reversed):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 128)
    frame = HOUR[::-1].reset_index(drop=True) if is_reversed else HOUR.copy()
    frame.loc[rows, "time"] += leap_s
    other_bus = HOUR.assign(vehicle_id="other")
    times, rejected = read(pd.concat([frame, other_bus]).sort_index(kind="stable"))
    assert (rejected, len(times)) == ([("wild_time", 2 * row) for row in rows], 720 - len(rows))


@pytest.mark.parametrize(
    "parts",
    [
        [HOUR[:180], HOUR.assign(time=HOUR.time + 2 * 86_400), HOUR[180:]],
        [HOUR[:180], HOUR[:20].assign(time=HOUR.time + 2 * 86_400), HOUR[180:]],
        [HOUR[:50], HOUR[53:300], HOUR[50:53], HOUR[300:]],
        [HOUR[:100], HOUR[:3].assign(time=HOUR.time - 7200), HOUR[100:]],
        [pd.concat([HOUR[:60], HOUR[:9].assign(time=HOUR.time + 86_400)]).sample(frac=1, random_state=0)],
    ],
    ids=["joined", "a short one joined", "a gap filled late", "a backlog from before", "shuffled"],
)
def test_a_file_that_is_merely_out_of_order_loses_nothing(parts):
    times, rejected = read(pd.concat(parts))
    assert (len(times), rejected) == (sum(map(len, parts)), [])


RAMP = pd.DataFrame(leg(0, 1800, step=5, power_kw=lambda time: time / 20))


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (RAMP.assign(time=RAMP.time // 60 * 60), "no seconds"),
        (RAMP.assign(time="2024-03-04"), "only dates"),
        (pd.concat([RAMP.assign(power_kw=RAMP.power_kw + 9 * bus) for bus in range(4)]), "several vehicles"),
        (pd.concat([RAMP, RAMP.assign(power_kw=RAMP.power_kw + 9)]), "several vehicles"),
    ],
)
def test_a_run_that_would_drop_most_records_as_duplicates_stops(frame, words):
    assert words in wattline.inspect(frame)["problems"][0]
    for job in (replay, wattline.train):
        with pytest.raises(WattlineError, match=words):
            job(frame)


def test_repeats_that_lose_nothing_do_not_stop_a_run():
    fast = pd.DataFrame(leg(0, 100, step=0.1, power_kw=lambda time: time))
    assert replay(fast.assign(time=fast.time // 1)).trips.measured_kwh[0] == approx(50 * 100 / 3600, rel=0.02)
    assert replay(pd.concat([RAMP] * 5)).trips.equals(replay(RAMP).trips)


def test_a_route_is_the_same_however_its_spaces_are_written():
    spellings = ["Line 49", "Line\u00a049", "Line 49\u202f", "\u200bLine 49"]
    records = leg(0, 400, route_id=lambda time: spellings[time // 100])
    assert list(replay(records).trips.route_id) == ["Line 49"]
    messages = as_records(records)
    assert [messages.labels[key] for key in set(messages.values[:, ROUTE])] == ["Line 49"]


def test_viriciti_goes_from_inspect_to_its_known_answers(data):
    found = wattline.inspect(data / "viriciti")
    assert "the sign of power is reversed" in found["problems"][1] and len(found["problems"]) == 2
    result = replay(data / "viriciti", config=settings_in(found["mapping"].replace("sign = 1", "sign = -1")))
    used_kwh = result.trips.energy_kwh.sum() + result.stops.query("kind == 'idle'").energy_kwh.sum()
    assert (result.trips.distance_km.sum(), used_kwh) == approx((159.2, 403.1), rel=0.002)
    assert (len(result.sessions), result.sessions.charged_kwh.sum()) == (9, approx(384.7, rel=0.002))
    assert (result.trips.energy_kwh > -0.01).all()
