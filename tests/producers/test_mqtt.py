"""The MQTT bridge, between Mosquitto and Apache Kafka."""

import getpass
import json
import re
import shutil
import subprocess
import threading
import time

import msgspec
import pytest
import trustme
from cluster import Site, accepts, wait_until
from drives import ROOT, T0, example
from hypothesis import given, settings
from hypothesis import strategies as st
from paho.mqtt import publish
from pytest import approx

from wattline import Settings
from wattline.kafka.broker import free_port
from wattline.producers.bridges.payloads import PayloadDecoder, PayloadError
from wattline.producers.bridges.send_queue import SendQueue


class Mosquitto:
    def __init__(self, site):
        if not shutil.which("mosquitto"):
            pytest.skip("no Mosquitto on the PATH")
        self.site, folder, self.port, authority = site, site.folder, free_port(), trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "logins", "depot", "hunter2"], check=True)
        (folder / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\npassword_file {folder}/logins\n"
            f"certfile {folder}/server.pem\nkeyfile {folder}/server.pem\n"
        )
        login = {"PORT": self.port, "USERNAME": "depot", "PASSWORD": "hunter2", "CA_FILE": folder / "ca.pem"}
        site.environment |= {f"WATTLINE_MQTT__{name}": str(value) for name, value in login.items()}
        self.start()

    def start(self):
        self.process = self.site.spawn("mosquitto", "-c", self.site.folder / "mosquitto.conf")
        wait_until(lambda: accepts(self.port), "Mosquitto")

    def send(self, messages, retain=False):
        publish.multiple(
            [(topic, payload, 1, retain) for topic, payload in messages],
            "127.0.0.1",
            self.port,
            auth={"username": "depot", "password": "hunter2"},
            tls={"ca_certs": self.site.folder / "ca.pem"},
        )


def readings(times):
    return [("fleet/bus", json.dumps({"time": T0 + time, "power_kw": 36})) for time in times]


def times(site):
    return {record["time"] - T0 for record in site.records()}


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_the_example_in_the_docs_arrives_and_bad_messages_are_rejected(site, tmp_path, version):
    mosquitto = Mosquitto(site)
    (tmp_path / "fleet.toml").write_text(example("mqtt", "toml"))
    mosquitto.send([("fleet/old/soc", "50")], retain=True)
    bridge = site.run("bridge", "mqtt", "--config", tmp_path / "fleet.toml", WATTLINE_MQTT__VERSION=version)
    bridge.wait_for("Subscribed")
    table = re.findall(r"\| `(fleet/.+?)` \| `(.+)` \|", (ROOT / "docs" / "mqtt.md").read_text())
    mosquitto.send([("fleet/bus-07", "{"), ("fleet/bus-07", '{"colour": 1}'), ("fleet/bus-07", "[" * 9999), *table])
    wait_until(lambda: len(site.records()) == 3 and len(site.values("rejected")) >= 4, "every message")
    assert site.records() == [
        {"vehicle_id": "bus-07", "time": T0, "speed_kmh": 36, "pack_voltage_v": 600, "pack_current_a": 60},
        {"vehicle_id": "bus-07", "time": T0, "soc_pct": 87},
        {"vehicle_id": "bus-07", "time": approx(time.time(), abs=60), "ambient_temp_c": 4.5},
    ]
    assert sorted(one["reason"] for one in site.values("rejected")) == [
        "bad_time",
        "malformed",
        "malformed",
        "no_signal",
    ]
    assert "hunter2" not in bridge.log


def test_a_wrong_password_gets_one_message(site):
    Mosquitto(site)
    bridge = site.run("bridge", "mqtt", WATTLINE_MQTT__PASSWORD="wrong")
    assert bridge.exit_status() == 2 and "refused the connection" in bridge.log


def test_nothing_is_lost_when_kafka_the_bridge_and_mosquitto_each_go_away(own_broker, tmp_path):
    with Site(own_broker.address, tmp_path) as site:
        mosquitto, bridge = Mosquitto(site), site.run("bridge", "mqtt")
        bridge.wait_for("Subscribed")
        send_queue = SendQueue(Settings(kafka=site.kafka), limit=10)
        own_broker.__exit__()
        try:
            mosquitto.send(readings(range(300)))
            send_queue.submit([{"vehicle_id": "bus", "time": T0}] * 10)
            held_back = threading.Thread(target=send_queue.submit, args=([{"vehicle_id": "bus", "time": T0}],))
            held_back.start()
            held_back.join(1)
            assert held_back.is_alive()
            bridge.kill()
            mosquitto.send(readings(range(300, 400)))
        finally:
            own_broker.__enter__()
        bridge = site.run("bridge", "mqtt")
        wait_until(lambda: times(site) == set(range(400)), "what the first bridge had not confirmed")

        mosquitto.process.kill()
        mosquitto.process.wait()
        mosquitto.start()
        bridge.wait_for(r"(?s)Subscribed.*Subscribed")
        mosquitto.send(readings([400]))
        wait_until(lambda: 400 in times(site) and not held_back.is_alive(), "a record after reconnecting")


def parsed(message):
    return list(PayloadDecoder(Settings()).records("fleet/bus", json.dumps(message).encode(), T0))


@pytest.mark.parametrize(
    ("message", "signals"),
    [
        (
            {"voltage": 600, "aux": {"voltage": 24}, "fan": {"speed": 900}, "trip": {"time": 125}},
            {"pack_voltage_v": 600},
        ),
        ({"gps": {"speed": 35, "lat": 47}, "speed": 36}, {"speed_kmh": 36, "latitude": 47}),
        ({"motor": {"motor_torque_nm": 9}, "charging": "N/A"}, {"motor_torque_nm": 9}),
        ({"Date": "2023-11-14", "Time": "22:14:00", "GPS": "47.4, 8.5"}, {"latitude": 47.4, "longitude": 8.5}),
        ({"time": 20231114221400, "soc": 50}, {"soc_pct": 50}),
    ],
)
def test_a_key_means_what_its_place_says(message, signals):
    assert parsed(message) == [{"vehicle_id": "bus", "time": T0} | signals]


def test_a_bad_element_is_rejected_alone():
    first, empty, torn, last = parsed([{"soc": 1}, {"soc": None}, {"can": {"soc": 5}, "bms": {"soc": 6}}, {"soc": 2}])
    assert (first["soc_pct"], empty.text, last["soc_pct"]) == (1, b'{"soc": null}', 2)
    assert "'can.soc' and 'bms.soc'" in str(torn)


@pytest.mark.parametrize(
    "message",
    [{"soc": 5, "route_id": "r" * 64_000}, {"soc": 5, "time": "1" * 64_000}, [1] * 20_000, [{}] * 15_000, []],
    ids=["route", "time", "numbers", "empty objects", "nothing"],
)
def test_what_is_past_a_limit_gets_one_short_refusal(message):
    [error] = parsed(message)
    assert error.reason == "malformed" and len(str(error)) < 100


def test_no_depth_of_nesting_stops_the_bridge():
    decoder = PayloadDecoder(Settings())
    for depth in range(850, 1000):
        payload = b'[{"route_id":' + b"[" * depth + b"]" * depth + b"}]"
        assert [type(one) for one in decoder.records("fleet/bus", payload, T0)] == [PayloadError]


keys = st.sampled_from(["time", "date", "gps", "route_id", "soc", "speed", "charging", "lat", "bms", "value"])
texts = st.sampled_from(["\ud800", "99999999999999", "9999-12-31", "25:61", "1e999", "٣" * 14]) | st.text(max_size=9)
values = st.none() | st.booleans() | st.integers() | st.floats() | texts


@settings(max_examples=200)
@given(
    st.dictionaries(
        keys, st.recursive(values, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=3)
    )
)
def test_any_message_gives_something_small_that_can_be_sent(message):
    [one] = parsed(message)
    assert len(msgspec.json.encode(str(one) if isinstance(one, PayloadError) else one)) < 2000
