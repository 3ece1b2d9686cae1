"""CAN logs against their known answers, and the gateway on python-can's virtual bus."""

import shutil
import threading
import time

import can
import pandas as pd
import pytest
from cluster import wait_until
from drives import ROOT, T0, replay
from pytest import approx

import wattline
from wattline import Settings, WattlineError
from wattline.producers.bridges.can import Gateway
from wattline.producers.bridges.send_queue import SendQueue
from wattline.producers.canbus import CanDecoder

DBC = """VERSION ""
NS_ :
BS_:
BU_:
BO_ 2566844926 CCVS: 8 X
 SG_ Speed : 8|16@1+ (0.01,0) [0|250] "m/s" X
BO_ 256 Pack: 8 X
 SG_ Power : 0|16@1- (10,0) [0|0] "W" X
BA_DEF_ BO_ "VFrameFormat" ENUM "StandardCAN","ExtendedCAN","reserved","J1939PG";
BA_DEF_DEF_ "VFrameFormat" "StandardCAN";
BA_ "VFrameFormat" BO_ 2566844926 3;
"""


@pytest.fixture
def layout(tmp_path):
    (tmp_path / "bus.dbc").write_text(DBC)
    return {"dbc": [tmp_path / "bus.dbc"], "signals": {"speed_kmh": "Speed", "power_kw": "Pack.Power"}}


def frames(seconds):
    """36 km/h from another source address and priority than the DBC's, 36 kW, and a speed that is not available."""
    for tenth in range(10 * seconds):
        speed = (0xFFFF if tenth % 10 == 5 else 1000).to_bytes(2, "little")
        for identifier, data in ((0x0CFEF103, b"\0" + speed), (256, (3600).to_bytes(2, "little")), (300, b"")):
            options = {"arbitration_id": identifier, "is_extended_id": identifier > 2047, "data": data.ljust(8, b"\0")}
            yield can.Message(timestamp=T0 + tenth / 10 + 0.01, **options)


@pytest.mark.parametrize("suffix", ["log", "asc", "blf", "mf4"])
def test_each_log_format_is_decoded_and_j1939_matched_by_pgn(tmp_path, layout, suffix):
    with can.Logger(tmp_path / f"bus-7.{suffix}") as log:
        for frame in frames(100):
            log(frame)
    result = replay(tmp_path / f"bus-7.{suffix}", config=Settings(layout=layout))
    [trip] = result.trips.itertuples()
    assert (trip.vehicle_id, trip.measured_kwh, trip.distance_km) == (
        "bus-7",
        approx(1, abs=0.011),
        approx(1, abs=0.011),
    )
    assert result.rejected.empty


def test_a_bad_line_and_a_short_frame_are_rejected_and_the_rest_is_used(tmp_path, layout):
    lines = [f"({T0 + second}.0) can0 100#100E000000000000" for second in range(100)]
    (tmp_path / "bus.log").write_text("\n".join([*lines[:9], "junk", f"({T0}.5) can0 100#10", *lines[9:]]))
    result = replay(tmp_path / "bus.log", config=Settings(layout=layout))
    assert (list(result.rejected.position), result.power.measured_kw.sum()) == ([10, 11], 3600)


def test_the_leaf_drive_gives_its_known_energy(data, tmp_path):
    shutil.copy(data / "can" / "leaf.dbc", tmp_path)
    config = shutil.copy(ROOT / "configs" / "leaf.toml", tmp_path)
    result = wattline.replay(data / "can" / "leaf_drive.log", config=config)
    assert pd.concat([result.trips, result.stops]).measured_kwh.sum() == approx(0.411, abs=0.004)


@pytest.mark.parametrize(
    ("log", "dbc", "signal", "name", "span", "start"),
    [
        ("kona_idle.asc", "kona.dbc", "pack_voltage_v", "VBatt", (360.7, 360.9), "2023-11-09T20:36:33Z"),
        ("j1939_2021.MF4", "j1939-demo.dbc", "motor_speed_rpm", "EngineSpeed", (646, 654), "2021-10-25T19:00:55Z"),
    ],
)
def test_the_other_real_logs_give_their_known_values(data, log, dbc, signal, name, span, start):
    config = Settings(layout={"dbc": [data / "can" / dbc], "signals": {signal: name}})
    found = wattline.inspect(data / "can" / log, config=config)
    assert span[0] <= found["signals"][signal]["min"] <= found["signals"][signal]["max"] <= span[1]
    assert found["start"] == start


def test_a_missing_or_wrong_mapping_gets_help(tmp_path, layout):
    (tmp_path / "bus.log").touch()
    draft = wattline.inspect(tmp_path / "bus.log", config=Settings(layout={"dbc": layout["dbc"]}))["mapping"]
    assert 'speed_kmh = "CCVS.Speed"' in draft
    with pytest.raises(WattlineError, match="Did you mean 'Speed'"):
        replay(tmp_path / "bus.log", config=Settings(layout=layout | {"signals": {"speed_kmh": "Sped"}}))


def test_the_gateway_sends_a_record_a_second(site, layout, caplog):
    caplog.set_level("INFO", "wattline")
    stop, gateway = threading.Event(), Gateway(Settings(layout=layout), "bus", channel="test", interface="virtual")
    with (
        SendQueue(Settings(kafka=site.kafka)) as send_queue,
        can.Bus("test", "virtual", preserve_timestamps=True) as bus,
    ):
        reading = threading.Thread(target=gateway.run, args=(send_queue, stop))
        reading.start()
        wait_until(lambda: "Reading" in caplog.text, "the gateway")
        for frame in frames(100):
            bus.send(frame)
        time.sleep(1.5)
        stop.set()
        reading.join()
    assert site.records() == [
        {"vehicle_id": "bus", "time": T0 + second, "speed_kmh": approx(36), "power_kw": approx(36)}
        for second in range(100)
    ]


def test_two_meanings_of_one_pgn_are_told_apart_by_their_source(tmp_path):
    names = {"Voltage": 0x98FF00F3, "Fan": 0x98FF0019}
    (tmp_path / "bus.dbc").write_text(
        "".join(f'BO_ {key} M{name}: 8 X\n SG_ {name} : 0|16@1+ (1,0) [0|0] "" X\n' for name, key in names.items())
        + DBC[DBC.index("BA_DEF_ ") : DBC.index("BA_ ")]
        + "".join(f'BA_ "VFrameFormat" BO_ {key} 3;\n' for key in names.values())
    )
    decoder = CanDecoder(
        Settings(layout={"dbc": [tmp_path / "bus.dbc"], "signals": {"pack_voltage_v": "Voltage"}}).layout
    )
    sent = (can.Message(arbitration_id=key, data=(600).to_bytes(8, "little")) for key in (0x0CFF00F3, 0x18FF0019))
    assert list(map(decoder.decode, sent)) == [{"Voltage": 600}, None]
