"""Telematics exports, sparse feeds, what gaps hide, and the audit."""

import tomllib
import zipfile
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from drives import T0, Run, example, leg, replay, run, stand
from pytest import approx

import wattline
from wattline import Settings, WattlineError
from wattline.io import archives

NATIVE = pd.DataFrame(
    leg(0, 600, step=10, power_kw=None, pack_voltage_v=600, pack_current_a=lambda time: 60 + time % 7)
).assign(soc_pct=lambda frame: 80 - frame.index // 20, latitude=31.25, longitude=lambda frame: 121 + frame.index / 1024)
CLOCK = pd.to_datetime(NATIVE.time, unit="s")
CHINA = CLOCK + timedelta(hours=8)


def renamed(*names):
    return NATIVE.set_axis(names, axis=1)


EXPORTS = {
    "chinese": renamed("VIN", "数据采集时间", "车速(km/h)", "总电压", "总电流", "SOC", "纬度", "经度").assign(
        数据采集时间=CHINA
    ),
    "english": renamed("vin", "terminaltime", "speed", "sumvoltage", "sumcurrent", "soc", "lat", "lon").assign(
        terminaltime=CHINA.dt.strftime("%Y%m%d%H%M%S")
    ),
    "units": renamed(
        "Bus", "Timestamp (ms)", "Speed [m/s]", "Voltage / kV", "Current_A", "SOC (%)", "Lat", "Lng"
    ).assign(**{"Timestamp (ms)": 1000 * NATIVE.time, "Speed [m/s]": 10, "Voltage / kV": 0.6}),
    "date and time": NATIVE.assign(date=CLOCK.dt.strftime("%d.%m.%Y"), time=CLOCK.dt.time),
    "typed date": NATIVE.assign(Date=CLOCK.dt.normalize(), time=CLOCK.dt.time),
    "fraction": NATIVE.assign(soc_pct=NATIVE.soc_pct / 100),
    "position": NATIVE.iloc[:, :-2].assign(GPS=[f"{row.latitude}, {row.longitude}" for row in NATIVE.itertuples()]),
    "wkt": NATIVE.iloc[:, :-2].assign(
        location=[f"POINT ({row.longitude} {row.latitude})" for row in NATIVE.itertuples()]
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("kind", ["csv", "xlsx", "zip"])
def test_an_export_gives_the_native_result(tmp_path, name, kind):
    path = tmp_path / f"export.{kind}"
    if kind == "xlsx":
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
            for sheet, rows in {"First": slice(30), "Second": slice(30, None)}.items():
                EXPORTS[name][rows].to_excel(book, sheet_name=sheet, index=False, startrow=2)
    else:
        EXPORTS[name].to_csv(
            path, index=False, compression={"method": "zip", "archive_name": "a/b.csv"} if kind == "zip" else None
        )
    result, expected = replay(path), replay(NATIVE)
    assert result.power.equals(expected.power) and result.trips.equals(expected.trips)


def test_the_example_in_the_docs_is_read(tmp_path):
    (tmp_path / "export.csv").write_text(example("files", "csv"))
    last = replay(tmp_path / "export.csv").power.iloc[-1]
    assert (last.speed_kmh, last.measured_kw, last.longitude) == (36.05, 36, 8.503)
    assert last.time == datetime(2024, 1, 31, 6, 30, 20, tzinfo=UTC)


def test_gcj02_positions_come_back_to_wgs84():
    """A place in Shanghai, as the eviltransform library's tests have it in both."""
    shifted = leg(0, 1, latitude=31.17530398364597, longitude=121.531541859215)
    [row] = replay(shifted, config=Settings(layout={"datum": "gcj02"})).power.itertuples()
    assert (row.latitude, row.longitude) == approx((31.1774276, 121.5272106), abs=2e-6)


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("Speed [furlongs]", "the unit in 'Speed .furlongs.' is not known"),
        ("speed,velocity", "both 'speed' and 'velocity'"),
    ],
)
def test_an_ambiguous_header_names_the_setting(tmp_path, header, words):
    (tmp_path / "a.csv").write_text(f"vin,time,{header}\n")
    with pytest.raises(WattlineError, match=f"{words}.*layout.signals.speed_kmh"):
        replay(tmp_path / "a.csv")


def test_an_archive_that_unpacks_too_far_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "big.zip", "w") as archive:
        archive.writestr("a.csv", "time\n")
        archive.infolist()[0].file_size = archives.MAX_UNPACKED_BYTES + 1
    with pytest.raises(WattlineError, match="unpacks to more than"):
        replay(tmp_path / "big.zip")


@pytest.mark.parametrize(("bus", "kwh", "capacity_kwh"), [(8, 4223, 294), (9, 1513, 280)])
def test_the_scut_buses_replay_as_they_are(data, bus, kwh, capacity_kwh):
    result = replay(data / "scut" / f"vehicle#{bus}.zip")
    assert result.trips.measured_kwh.sum() + result.stops.query("kind == 'idle'").measured_kwh.sum() == approx(
        kwh, rel=0.03
    )
    assert result.trips.distance_km.sum() == approx({8: 7003, 9: 3658}[bus], rel=0.01)
    assert result.charging.capacity_kwh[0] == approx(capacity_kwh, abs=20)
    kws = result.power.query("speed_kmh > 0").eval("measured_kw * dt_s")
    share = result.trips.regeneration_kwh.sum() / result.trips.traction_kwh.sum()
    assert share == approx(kws[kws < 0].sum() / kws[kws > 0].sum(), rel=0.03)
    sessions = result.sessions.query("charged_kwh > 30")
    kwh_per_pct = sessions.charged_kwh / (sessions.soc_end_pct - sessions.soc_start_pct)
    assert list(kwh_per_pct) == approx([capacity_kwh / 100] * len(sessions), rel=0.2)
    if bus == 9:
        night = result.sessions.query("'2000-04-14 12:00Z' < start < '2000-04-14 23:00Z'")
        assert list(night.charged_kwh) == [approx(0.82 * capacity_kwh, rel=0.1)]


def test_inspect_finds_what_scut_bus_9_did_inside_gaps(data):
    found = wattline.inspect(data / "scut" / "vehicle#9.zip")
    assert (found["charges_in_gaps"], found["step_s"], found["problems"]) == (17, 10, [])
    assert found["distance_in_gaps_over_a_minute_share"] == approx(1 / 3, abs=0.01)
    assert found["signals"]["pack_voltage_v"]["sentinel"] and found["checks"]["sign_judged_by"] == "SOC"
    assert not found["supports"]["a model of torque"]["supported"]


def day(**signals):
    """An hour of driving that uses 36 kWh of 300, an hour at rest, and half an hour on a 120 kW charger."""

    def used_kwh(time):
        return min(time, 3600) / 100 - max(time - 7200, 0) / 30

    known = {"energy_kwh": lambda time: 500 + used_kwh(time), "soc_pct": lambda time: round(60 - used_kwh(time) / 3)}
    return leg(0, 9000, step=30, **{"speed_kmh": None, "power_kw": None} | {name: known[name] for name in signals})


@pytest.mark.parametrize(("signal", "flag"), [("energy_kwh", "from_counter"), ("soc_pct", "from_soc")])
def test_one_signal_alone_yields_trips_sessions_and_a_request(signal, flag):
    result = replay(day(**{signal: True}))
    [trip], [session] = result.trips.itertuples(), result.sessions.itertuples()
    assert (trip.energy_kwh, session.charged_kwh) == approx((36, 60), abs=4)
    assert flag in trip.flags and flag in session.flags and len(result.charging) == 1


def odometer(time):
    return 1000 + time / 100


def test_a_tunnel_adds_its_estimate_to_the_trip_until_late_data_replaces_it():
    records = leg(0, 1000, odometer_km=odometer)
    result = Run().feed(records[:400] + records[700:]).tick(0, 100)
    [trip] = result.trips
    assert (trip["distance_km"], trip["energy_kwh"], trip["measured_kwh"]) == approx((10, 10, 7))
    assert (trip["estimated_km"], "estimated" in trip["flags"]) == (approx(3), True)
    [trip] = result.feed(records[400:700]).finish().trips
    assert (trip["distance_km"], trip["energy_kwh"], trip["estimated_kwh"]) == approx((10, 10, 0), abs=1e-6)
    assert "estimated" not in trip["flags"]


def test_driving_and_charging_inside_a_long_gap_are_rows_of_their_own():
    before, after = stand(0, 60, odometer_km=1000, soc_pct=50), stand(9000, 60, odometer_km=1036, soc_pct=80)
    result = replay(before + after)
    [trip], [session] = result.trips.itertuples(), result.sessions.itertuples()
    assert (trip.distance_km, trip.energy_kwh, trip.coverage) == approx((36, 36, 0), rel=0.02)
    assert pd.isna(trip.measured_kwh) and "estimated" in trip.flags
    assert session.charged_kwh == session.estimated_kwh == approx(90 + trip.energy_kwh, abs=0.1)

    [late] = run(before + after + leg(100, 3600)).trips
    assert (late["energy_kwh"], late["estimated_kwh"]) == approx((36, 0))


@pytest.mark.parametrize(
    ("column", "factor", "dropped", "words"),
    [
        ("pack_current_a", -1, [], "going by SOC, the sign"),
        ("pack_current_a", -1, ["soc_pct"], "going by acceleration, the sign"),
        ("speed_kmh", 1 / 3.6, [], 'odometer.*unit = "m/s"'),
        ("speed_kmh", 1 / 1.609, ["odometer_km"], 'positions.*unit = "mph"'),
        ("pack_current_a", 1000, [], "pack_current_a are impossible"),
    ],
)
def test_a_wrong_sign_or_unit_never_passes(unseen, column, factor, dropped, words):
    records = unseen[::5].drop(columns=dropped)
    assert wattline.inspect(records)["problems"] == []
    records[column] *= factor
    assert pd.Series(wattline.inspect(records)["problems"]).str.contains(words).any()
    for job in (wattline.train, replay):
        with pytest.raises(WattlineError, match=words):
            job(records)


def test_one_wrong_bus_is_named_and_does_not_stop_the_rest(caplog):
    records = wattline.simulate(buses=6, hours=0.5)[::5]
    records.loc[records.vehicle_id == "bus-04", "pack_current_a"] *= -1
    assert replay(records).trips.vehicle_id.nunique() == 6
    assert "'bus-04' will be wrong" in caplog.text and "bus-03" not in caplog.text


def test_an_unknown_layout_gets_a_mapping_that_works_once_filled_in(tmp_path):
    (tmp_path / "wagen.csv").write_text(f"Zeit;Speed (mph);Leistung\n{T0};10;36\n{T0 - 9000};10;36\n{T0 + 1};10;36\n")
    draft = wattline.inspect(tmp_path / "wagen.csv")["mapping"]
    settings = Settings(**tomllib.loads(draft.replace("# SIGNAL", "power_kw")))
    found = wattline.inspect(tmp_path / "wagen.csv", config=settings)
    assert (found["signals"]["speed_kmh"]["max"], found["signals"]["power_kw"]["max"]) == approx((16.09344, 36))
    assert found["clock_jumps"] >= 1
