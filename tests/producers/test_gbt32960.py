"""GB/T 32960 against published frames, under fuzzing, and over TCP into Apache Kafka."""

import json
import random
import socket
import struct
from contextlib import suppress
from datetime import datetime
from itertools import pairwise

import pytest
from cluster import Site, wait_until
from drives import example, replay
from hypothesis import given, settings
from hypothesis import strategies as st
from packets import NOON, VIN, frame, report
from pytest import approx

from wattline import Settings
from wattline.producers.bridges.gbt32960 import Platform
from wattline.producers.gbt32960.packets import Packet, PacketError, Splitter


@pytest.fixture(scope="module")
def published(data):
    return [json.loads(line) for line in (data / "gbt32960" / "frames.jsonl").read_text().splitlines()]


def test_every_published_frame_decodes_to_its_published_values(published):
    assert len(published) == 63
    for sample in published:
        record, body = Packet.parse(bytes.fromhex(sample["frame"])).record(), sample["decoded"]["body"]
        if not body:
            assert record is None
            continue
        items = {item["type"]: item for item in body["items"]}
        vehicle, place, cells = (items.get(name, {}) for name in ("VEHICLE", "LOCATION", "EXTREME"))
        [motor] = items.get("MOTOR", {}).get("motors", [{}])
        expected = {
            "vehicle_id": sample["decoded"]["vin"],
            "time": datetime.fromisoformat(body["at"]).timestamp(),
            "charging": (status := vehicle.get("chargeStatus")) and float(status == "PARK_CHARGING"),
            "speed_kmh": vehicle.get("speed"),
            "odometer_km": vehicle.get("mileage"),
            "pack_voltage_v": vehicle.get("voltage"),
            "pack_current_a": vehicle.get("current"),
            "soc_pct": vehicle.get("soc") and 100 * vehicle["soc"],
            "motor_speed_rpm": motor.get("speed"),
            "motor_torque_nm": motor.get("torque"),
            "controller_voltage_v": motor.get("voltage"),
            "controller_current_a": motor.get("current"),
            **({"latitude": place["lat"], "longitude": place["lng"]} if place.get("state") == 0 else {}),
            "max_cell_voltage_v": cells.get("maxVoltage"),
            "min_cell_voltage_v": cells.get("minVoltage"),
            "max_cell_temp_c": cells.get("maxNtc"),
            "min_cell_temp_c": cells.get("minNtc"),
        }
        assert record == approx({name: value for name, value in expected.items() if value is not None}, abs=1e-9)


def test_a_2025_frame_has_its_own_offsets_datum_and_signature():
    vehicle = struct.pack(">4BHIHHB4x", 1, 1, 3, 1, 360, 0xFFFFFFFE, 6000, 29_400, 0xFF)
    motors = bytes([2, 2]) + 2 * struct.pack(">3xHIx", 33_000, 205_000)
    position = struct.pack(">BBBII", 5, 0, 2, 121_531_542, 31_175_304)
    payload = bytes([24, 1, 31, 12, 0, 0]) + vehicle + motors + position + b"\xff\x01\x00\x01r\x00\x01s"
    expected = {"vehicle_id": VIN, "time": NOON, "charging": 0, "speed_kmh": 36, "pack_voltage_v": 600}
    expected |= {"pack_current_a": -60, "motor_speed_rpm": 1000, "motor_torque_nm": 1000}
    assert Packet.parse(frame(2, payload, marker=b"$$")).record() == approx(
        expected | {"latitude": 31.177428, "longitude": 121.527211}, abs=2e-6
    )


ALARMS = b"\2" + bytes(4) + b"\2" + bytes(8) + b"\xff" + b"\0" + b"\1" + bytes(4)
TEMPERATURES = struct.pack(">BBH3BBH", 2, 1, 3, 65, 0xFF, 71, 2, 0xFFFF)
BLOCKS = {
    b"##": [
        report()[30:-1],
        struct.pack(">BB3xHHxHH", 2, 1, 21_000, 30_000, 0xFFFF, 0xFFFF),
        b"\3" + bytes(6) + b"\0\2" + bytes(12),
        b"\4" + bytes(5),
        struct.pack(">BBII", 5, 0, 121_500_000, 31_200_000),
        b"\7" + ALARMS,
        struct.pack(">BB5xHHB3H", 8, 1, 3, 1, 3, 3300, 3350, 0xFFFE),
        b"\x09" + TEMPERATURES,
        b"\x80\0\3\1\2\5",
    ],
    b"$$": [
        struct.pack(">4BHIHHB4x", 1, 1, 3, 1, 360, 10_000, 6000, 30_600, 87),
        struct.pack(">BB3xHIx", 2, 1, 33_000, 210_000),
        b"\3" + bytes(12),
        b"\4" + bytes(2),
        struct.pack(">BBBII", 5, 0, 1, 121_500_000, 31_200_000),
        b"\6" + ALARMS + b"\1\7\2",
        struct.pack(">BB5xH3H", 7, 1, 3, 3300, 3350, 0xFFFE),
        b"\x08" + TEMPERATURES,
        b"\x30\1" + bytes(10) + b"\0\2\1\1",
        b"\x31" + bytes(5) + b"\0\1\1\1\0\2\1\1",
        b"\x32" + bytes(18),
        b"\xff\1\0\1r\0\1s",
    ],
}
STAMP = bytes([24, 1, 31, 12, 0, 0])


def decoded(*blocks, marker=b"##"):
    return Packet.parse(frame(2, STAMP + b"".join(blocks), marker=marker)).record()


@pytest.mark.parametrize("marker", BLOCKS)
def test_blocks_are_read_in_any_order(marker, caplog):
    expected = {"vehicle_id": VIN, "time": NOON, "charging": 0, "speed_kmh": 36, "odometer_km": 1000, "soc_pct": 87}
    expected |= {"pack_voltage_v": 600, "pack_current_a": 60, "motor_speed_rpm": 1000, "motor_torque_nm": 1000}
    expected |= {"latitude": 31.2, "longitude": 121.5, "max_cell_temp_c": 31, "min_cell_temp_c": 25}
    expected |= {"max_cell_voltage_v": 3.35, "min_cell_voltage_v": 3.3}
    dice, blocks = random.Random(0), BLOCKS[marker]
    for _ in range(200):
        assert decoded(*dice.sample(blocks, len(blocks)), marker=marker) == expected
    assert not caplog.text


def test_a_part_of_a_pack_gives_no_extremes():
    assert "max_cell_voltage_v" not in decoded(struct.pack(">BB5xHHB2H", 8, 1, 300, 201, 2, 3300, 3350))


def test_a_block_of_undefined_length_is_never_passed_in_silence(caplog):
    vehicle = BLOCKS[b"##"][0]
    assert decoded(vehicle, b"\x4d\1") == decoded(vehicle)
    assert "block 0x4D has no defined length" in caplog.text
    with pytest.raises(PacketError, match="0x01 is cut short"):
        decoded(vehicle[:-1])


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        *((frame(command, STAMP + bytes(24)), (command, 1, STAMP)) for command in range(1, 7)),
        (frame(7), (7, 1, b"")),
        (frame(8), (8, 1, bytes([24, 1, 31, 13, 0, 0]))),
        (frame(9, STAMP + bytes(40), marker=b"$$"), (10, 1, b"\1\0")),
        (frame(11, b"\3\0\4key!" + 2 * STAMP, marker=b"$$"), (11, 2, b"")),
    ],
)
def test_replies_are_as_the_standard_defines_them(request_, reply):
    answer = Packet.parse(Packet.parse(request_).reply(1, NOON + 3600))
    assert (answer.command, answer.flag, answer.payload) == reply
    assert (answer.marker, answer.vin, answer.reply(1, NOON)) == (request_[:2], VIN, b"")


def test_files_of_frames_are_recordings(data, tmp_path):
    lines = [example("gbt32960", "hex").strip(), "23zz", "", *(report(second).hex(" ") for second in range(1, 100))]
    (tmp_path / "bus.hex").write_text("\n".join(lines))
    result = replay(tmp_path / "bus.hex")
    assert (result.trips.measured_kwh[0], list(result.rejected.position)) == (approx(1), [2])
    assert replay(data / "gbt32960" / "frames.jsonl").summary["records"]["used"] >= 30


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from([bytes([kind]) for kind in (*range(10), 0x30, 0x31, 0x32, 0x80, 0xFF)]) | st.binary(max_size=24)
    ),
    st.booleans(),
)
def test_any_payload_gives_a_record_or_a_frame_error(parts, is_2025):
    raw = frame(2, bytes([24, 1, 31, 12, 0, 0]) + b"".join(parts), marker=b"$$" if is_2025 else b"##")
    with suppress(PacketError):
        assert json.loads(json.dumps(Packet.parse(raw).record(is_gcj02=True), allow_nan=False))["time"] == NOON


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_a_stream_keeps_its_good_frames_however_it_is_cut_and_spoilt(seed):
    dice, good, stream = random.Random(seed), [], b""
    for second in range(40):
        raw = bytearray(report(second))
        if dice.random() < 0.3:
            raw[dice.randrange(len(raw))] ^= dice.randrange(1, 256)
            raw = dice.choice([raw, raw[:-1] + b"#", dice.randbytes(9) + b"##", b"$"]) + b"\0"
        else:
            good.append(bytes(raw))
        stream += raw
    stream += bytes(300)
    splitter, cuts = Splitter(256), sorted(dice.choices(range(len(stream)), k=30))
    pieces = [piece for start, end in pairwise([0, *cuts, len(stream)]) for piece in splitter.feed(stream[start:end])]
    assert b"".join(pieces) + splitter.rest() == stream
    # An XOR lets one spoilt frame in 256 pass for whole, and that can take the start of the next.
    assert len([raw for raw in good if raw not in pieces]) <= 1


class Terminal:
    def __init__(self, bridge, address="127.0.0.1"):
        port = int(bridge.wait_for(r"on 127\.0\.0\.1:(\d+)")[1])
        self.socket = socket.create_connection(("127.0.0.1", port), 90, (address, 0))
        self._splitter = Splitter(1000)

    def replies(self, count):
        """Each one's command and flag, or fewer if the connection closes."""
        frames = []
        while len(frames) < count and (data := self.socket.recv(4096)):
            frames += map(Packet.parse, self._splitter.feed(data))
        return [(one.command, one.flag) for one in frames]


def test_a_terminal_is_answered_and_its_resent_data_fills_its_trip(site):
    site.run("worker")
    terminal = Terminal(site.run("bridge", "gbt32960", "--port", 0, WATTLINE_GBT32960__VINS=json.dumps([VIN])))
    live = [report(second) for second in range(200) if not 50 <= second < 100]
    resent = [report(second, command=3) for second in range(50, 100)]
    bad = [report(vin="SOMEBODYELSE"), report(encryption=3)]
    stream = b"".join([frame(1, bytes(30)), frame(7), *live, b"junk", *bad, *resent])
    for start in range(0, len(stream), 700):
        terminal.socket.sendall(stream[start : start + 700])
    assert terminal.replies(204) == [(1, 1), (7, 1), *[(2, 1)] * 150, (2, 2), (2, 2), *[(3, 1)] * 50]
    wait_until(lambda: [trip["measured_kwh"] for trip in site.latest("trips").values()] == approx([2]), "the trip")
    assert [one["reason"] for one in site.values("rejected") if "gbt" in one["source"]].count("unknown_vehicle") == 1


def test_data_that_is_resent_seven_days_late_still_fills_its_trip(site):
    def trips_kwh():
        return sorted(trip["measured_kwh"] for trip in site.latest("trips").values())

    site.run("worker")
    terminal = Terminal(site.run("bridge", "gbt32960", "--port", 0))
    live = [report(second, day=24) for second in range(200) if not 50 <= second < 100] + list(map(report, range(100)))
    terminal.socket.sendall(b"".join(live))
    wait_until(lambda: trips_kwh() == approx([1, 1.5], abs=0.02), "both days' trips")
    terminal.socket.sendall(b"".join(report(second, command=3, day=24) for second in range(50, 100)))
    assert terminal.replies(300) == [(2, 1)] * 250 + [(3, 1)] * 50
    wait_until(lambda: trips_kwh() == approx([1, 2]) or site.values("rejected"), "the filled trip")
    assert (trips_kwh(), site.values("rejected")) == (approx([1, 2]), [])


def test_idle_and_surplus_connections_are_closed(site):
    limits = {"WATTLINE_GBT32960__MAX_CONNECTIONS": "1", "WATTLINE_GBT32960__IDLE_S": "4"}
    bridge = site.run("bridge", "gbt32960", "--port", 0, **limits)
    first, second = Terminal(bridge), Terminal(bridge)
    assert second.replies(1) == []
    first.socket.sendall(frame(7) + report()[:30])
    assert first.replies(2) == [(7, 1)]
    assert [one["reason"] for one in wait_until(lambda: site.values("rejected"), "the half frame")] == ["malformed"]


def test_one_address_cannot_take_every_connection(site):
    bridge = site.run("bridge", "gbt32960", "--port", 0, WATTLINE_GBT32960__MAX_CONNECTIONS="2")
    terminals = [Terminal(bridge), Terminal(bridge), Terminal(bridge, "127.0.0.2")]
    assert terminals.pop(1).replies(1) == []
    for terminal in terminals:
        terminal.socket.sendall(frame(7))
        assert terminal.replies(1) == [(7, 1)]


def test_data_is_confirmed_only_once_kafka_is_back(own_broker, tmp_path):
    with Site(own_broker.address, tmp_path) as site:
        terminal = Terminal(site.run("bridge", "gbt32960", "--port", 0))
        own_broker.__exit__()
        try:
            terminal.socket.sendall(report())
            terminal.socket.settimeout(2)
            with pytest.raises(TimeoutError):
                terminal.replies(1)
        finally:
            own_broker.__enter__()
        terminal.socket.settimeout(90)
        assert terminal.replies(1) == [(2, 1)]
        assert {record["pack_current_a"] for record in site.records()} == {60}


def test_no_part_of_a_damaged_login_is_quoted():
    login = frame(5, bytes(8) + b"depot".ljust(12) + b"hunter2".ljust(20) + b"\1")
    platform, damaged = Platform(Settings(), None), login[:-1] + b"?"
    for junk in (damaged, b"\r\n" + damaged, report()[:-1] + damaged, damaged[9:]):
        rejection, _ = platform._answer(junk, "test", 1)
        assert (rejection.reason, rejection.record) == ("malformed", None)
