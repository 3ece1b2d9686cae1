"""The simulated records and the models that every contender is given. Both are kept between runs."""

from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pandas as pd
from cluster import Broker
from confluent_kafka import Producer

import wattline
from wattline.producers.simulator import Simulation
from wattline.producers.writing import records_table

FOLDER = Path("out/bench").resolve()
COLUMNS = [
    *("vehicle_id", "time", "speed_kmh", "accel_ms2", "motor_torque_nm", "motor_speed_rpm", "cabin_temp_c"),
    *("ambient_temp_c", "pack_voltage_v", "pack_current_a", "soc_pct", "latitude", "longitude", "altitude_m"),
]


def recording(name, **simulation):
    """A Parquet file of 1 Hz records with no sentinels, which the peers would not mask."""
    path = FOLDER / f"{name}.parquet"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        days = [records_table(records[::5]).select(COLUMNS).to_pandas() for records in Simulation(**simulation)]
        frame = pd.concat(days).round({"soc_pct": 1}).astype({"time": "int64"})
        frame["pack_voltage_v"] = frame.pack_voltage_v.where(frame.pack_voltage_v < 1000, 600)
        frame.sort_values("time", kind="stable").to_parquet(path, index=False)
    return path


def history():
    """1.2 million rows, as in the paper."""
    return recording("history", buses=1, days=21, hours=15.4, seed=1)


def usual():
    """1.2 million rows, from a small fleet."""
    return recording("usual", buses=7, days=3, hours=15.4, seed=3)


def tenfold():
    return recording("tenfold", buses=30, days=7, hours=15.4, seed=4)


def fleet_day():
    return recording("day", buses=30, hours=16, seed=2)


def model(recipe="paper"):
    """The paper's recipe has LightGBM and XGBoost at the paper's size."""
    path = FOLDER / f"model-{recipe}"
    if not path.exists():
        wattline.train(history(), path, recipe=recipe)
    return path


def day_messages():
    for record in pd.read_parquet(fleet_day()).to_dict("records"):
        yield record["vehicle_id"].encode(), msgspec.json.encode(record)


@cache
def _signals():
    """Each second of the day as the end of a JSON object, bus after bus."""
    frame = pd.read_parquet(fleet_day()).sort_values(["vehicle_id", "time"])
    return [msgspec.json.encode(record)[1:] for record in frame[COLUMNS[2:]].to_dict("records")]


class City:
    """Many buses, each somewhere else in the simulated day."""

    START = 1_702_000_000

    def __init__(self, buses=10_000):
        self.keys = [b"bus-%05d" % bus for bus in range(buses)]
        self._signals = _signals()
        self._places = np.random.default_rng(0).integers(0, len(self._signals) - 3600, buses).tolist()

    def message(self, bus, second):
        key, signals = self.keys[bus], self._signals[self._places[bus] + second]
        return key, b'{"vehicle_id":"%s","time":%d,%s' % (key, self.START + second, signals)

    def messages(self, seconds):
        return (self.message(bus, second) for second in range(seconds) for bus in range(len(self.keys)))


def producer(address):
    return Producer(
        {"bootstrap.servers": address, "partitioner": "murmur2", "enable.idempotence": True, "log_level": 0}
    )


def fill(site, messages):
    site.create_topics()
    sender, count = producer(site.kafka.broker), 0
    for count, (key, value) in enumerate(messages, 1):
        sender.produce(site.kafka.topic("telemetry"), value, key)
        if count % 50_000 == 0:
            sender.flush()
    sender.flush()
    return count


@contextmanager
def broker():
    with TemporaryDirectory() as folder, Broker(Path(folder)) as running:
        yield running.address, Path(folder)
