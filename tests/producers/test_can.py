"""CAN logs against their known answers, and the gateway on python-can's virtual bus."""

import shutil
import threading
import tomllib
from datetime import datetime
from types import SimpleNamespace

import can
import pandas as pd
import pytest
from cluster import wait_until
from drives import ROOT, T0, example, replay
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import wattline
from wattline import Settings, WattlineError
from wattline.io.tables import plain_name
from wattline.producers.bridges.can import Gateway
from wattline.producers.bridges.send_queue import SendQueue
from wattline.producers.canbus import CanDecoder, log_table
from wattline.producers.canbus.j1939 import Reassembler

DBC = """VERSION ""
NS_ :
BS_:
BU_:
BO_ 2566844926 CCVS: 8 X
 SG_ Speed : 8|16@1+ (0.01,0) [0|250] "m/s" X
BO_ 256 Pack: 8 X
 SG_ Power : 0|16@1- (10,0) [0|0] "W" X
BO_ 2566852851 Battery: 8 X
 SG_ Current : 0|16@1+ (1,0) [0|0] "A" X
 SG_ Voltage : 16|16@1+ (1,0) [0|0] "V" X
BO_ 257 Rear: 8 X
 SG_ Power : 0|16@1- (10,0) [0|0] "W" X
BO_ 2566856947 Cells: 20 X
 SG_ Charge : 144|16@1+ (1,0) [0|0] "%" X
BA_DEF_ BO_ "VFrameFormat" ENUM "StandardCAN","ExtendedCAN","reserved","J1939PG";
BA_DEF_DEF_ "VFrameFormat" "StandardCAN";
BA_ "VFrameFormat" BO_ 2566844926 3;
BA_ "VFrameFormat" BO_ 2566852851 3;
BA_ "VFrameFormat" BO_ 2566856947 3;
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
        try:
            wait_until(lambda: len(site.records()) >= 100, "the last second")
        finally:
            stop.set()
            reading.join()
    assert site.records() == [
        {"vehicle_id": "bus", "time": T0 + second, "speed_kmh": approx(36), "power_kw": approx(36)}
        for second in range(100)
    ]


def test_a_gateway_that_meets_a_mix_says_so_and_carries_on_with_its_other_signals(layout, caplog):
    caplog.set_level("INFO", "wattline")
    signals = {"pack_current_a": "Current", "pack_voltage_v": {"column": "Voltage", "source": 0xF3}}
    gateway = Gateway(Settings(layout=layout | {"signals": signals}), "bus", channel="mix", interface="virtual")
    stop, sent = threading.Event(), []
    reading = threading.Thread(target=gateway.run, args=(SimpleNamespace(submit=sent.extend), stop))
    with can.Bus("mix", "virtual", preserve_timestamps=True) as bus:
        reading.start()
        try:
            wait_until(lambda: "Reading" in caplog.text, "the gateway")
            for frame in two_packs(30):
                bus.send(frame)
            wait_until(lambda: {"vehicle_id": "bus", "time": T0 + 25, "pack_voltage_v": 599} in sent, "a record")
        finally:
            stop.set()
            reading.join()
    assert "is sent by both" in caplog.text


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


def rows(path, layout, zone="UTC", **signals):
    table = log_table(path, Settings(layout=layout | ({"signals": signals} if signals else {})).layout, zone)
    names = list(map(plain_name, table.header))
    return [
        row
        for chunk in table.chunks(names)
        for row in zip(*(chunk.columns[name].to_pylist() for name in names), strict=True)
    ]


def written(path, messages):
    with can.Logger(path) as log:
        for message in messages:
            log(message)
    return path


def message(identifier, *values, second=0, channel="can0"):
    data = b"".join(value.to_bytes(2, "little") for value in values).ljust(8, b"\0")
    options = {"arbitration_id": identifier, "is_extended_id": identifier > 2047, "channel": channel}
    return can.Message(timestamp=float(T0 + second), data=data, **options)


def test_every_format_gives_the_same_times_for_a_start_in_local_time(tmp_path, layout):
    """T0 is 23:14 in Zurich."""
    event = "{:.6f} 1 100 Rx d 8 10 0E 00 00 00 00 00 00\n".format
    header = "date Tue Nov 14 11:14:00.000 pm 2023\nbase hex timestamps {}\n".format
    (tmp_path / "plain.asc").write_text(header("absolute") + event(1) + event(2) + event(4.5))
    other = "0.500000 1 Statistic: D 0 R 0\n"
    (tmp_path / "deltas.asc").write_text(header("relative") + event(1) + event(1) + other + event(2))
    written(tmp_path / "canoe.blf", (message(256, 3600, second=3600 + second) for second in (1, 2, 4.5)))
    with can.MF4Writer(tmp_path / "local.mf4") as log:
        log._mdf.header.start_time, log._start_time = datetime(2023, 11, 14, 23, 14), T0
        for second in (1, 2, 4.5):
            log(message(256, 3600, second=second))
    for name in ("plain.asc", "deltas.asc", "canoe.blf", "local.mf4"):
        assert [row[0] - T0 for row in rows(tmp_path / name, layout, "Europe/Zurich")] == [1, 2, 4.5], name


def two_packs(seconds):
    """20 A and 40 A at 600 V. The speed is 36 km/h on can1, and something else has its id on can0."""
    for second in range(seconds):
        yield message(0x18FF10F3, 20, 599, second=second + 0.1)
        yield message(0x18FF10F4, 40, 601, second=second + 0.2)
        yield message(0x18FEF100, 0, 0, second=second + 0.3)
        yield message(0x18FEF100, 0xE800, 3, second=second + 0.4, channel="can1")


def test_the_example_in_the_docs_sums_two_packs_and_chooses_a_channel(tmp_path, layout):
    config = Settings(layout=layout | tomllib.loads(example("can", "toml"))["layout"])
    result = replay(written(tmp_path / "bus.log", two_packs(100)), config=config)
    [trip] = result.trips.itertuples()
    assert (trip.measured_kwh, trip.distance_km) == approx((1, 1), abs=0.011) and result.rejected.empty


@pytest.mark.parametrize(
    ("signals", "named"),
    [({"pack_current_a": "Current"}, r"0xF3\) and Current .*0xF4"), ({"speed_kmh": "Speed"}, "can0.*can1")],
)
def test_a_mix_of_senders_stops_the_run_and_names_them(tmp_path, layout, signals, named):
    with pytest.raises(WattlineError, match=named):
        rows(written(tmp_path / "bus.log", two_packs(20)), layout, **signals)


def test_a_stray_frame_is_rejected_and_a_sender_with_no_reading_is_no_mix(layout):
    decoder = CanDecoder(Settings(layout=layout | {"signals": {"pack_current_a": "Current"}}).layout)
    assert [decoder.decode(one) for one in (message(0x18FF1001, 0xFFFF), message(0x18FF10F3, 20))] == [
        {},
        {"Current": 20},
    ]
    for hour in range(20):
        with pytest.raises(ValueError, match="0xF4"):
            decoder.decode(message(0x18FF10F4, 40, second=3600 * hour))
    assert decoder.decode(message(0x18FF10F3, 21)) == {"Current": 21}


@pytest.mark.parametrize("suffix", ["asc", "blf"])
def test_vectors_channels_count_from_one(tmp_path, layout, suffix, caplog):
    path = written(tmp_path / f"bus.{suffix}", [message(256, 1, channel=0), message(256, 2, channel=1)])
    assert [row[1] for row in rows(path, layout, power_kw={"column": "Pack.Power", "channel": 2})] == [20]
    assert not rows(path, layout, power_kw={"column": "Pack.Power", "channel": 3})
    assert 'no reading came from Pack.Power (channel = "3"), but there was' in caplog.text


def test_a_sum_is_unknown_while_one_pack_is_silent(tmp_path, layout, caplog):
    sent = [message(256, 1, second=second) for second in range(30)] + [message(257, 2, second=at) for at in (0, 28)]
    path = written(tmp_path / "bus.log", sorted(sent, key=lambda one: one.timestamp))
    found = rows(path, layout, power_kw={"column": "Pack.Power", "others": ["Rear.Power"], "combine": "sum"})
    assert found == [(T0 + second, 30) for second in (0, 1, 2, 3, 4, 5, 28, 29)]
    assert "power_kw is unknown while Rear.Power is silent" in caplog.text


def transfer(data, group=0xFF20, source=0xF3, destination=0xFF):
    """The ids and data of a J1939-21 transfer's announcement and packets."""
    packets = [data[start : start + 7].ljust(7, b"\xff") for start in range(0, len(data), 7)]
    opening = bytes([32 if destination == 0xFF else 16, *len(data).to_bytes(2, "little"), len(packets), 0xFF])
    ends = destination << 8 | source
    numbered = [(0x1CEB0000 | ends, bytes([number]) + packet) for number, packet in enumerate(packets, 1)]
    return [(0x1CEC0000 | ends, opening + group.to_bytes(3, "little")), *numbered]


def test_a_message_of_several_packets_is_read_and_one_that_lost_a_packet_is_rejected(layout):
    decoder = CanDecoder(Settings(layout=layout | {"signals": {"soc_pct": "Charge"}}).layout)
    sent = [can.Message(arbitration_id=key, data=data) for key, data in transfer(bytes(18) + b"\x57\0")]
    with pytest.raises(ValueError, match="lost a packet"):
        list(map(decoder.decode, sent[:2] + sent[3:]))
    assert list(map(decoder.decode, sent)) == [None, None, None, {"Charge": 87}]


@given(st.lists(st.binary(min_size=15, max_size=60), min_size=3, max_size=3), st.randoms())
def test_transfers_may_interleave_and_an_addressed_one_may_repeat_packets(bodies, dice):
    addressed = transfer(bodies[2], source=1, destination=9)
    queues = [transfer(bodies[0], source=1), transfer(bodies[1], source=2), addressed[:3] + addressed[1:]]
    transport, whole = Reassembler({0xFF20}), []
    while any(queues):
        whole += filter(None, [transport.add("can0", *dice.choice([one for one in queues if one]).pop(0))])
    assert sorted(whole) == sorted(zip((0xFF2001, 0xFF2002, 0xFF2001), bodies, strict=True))
