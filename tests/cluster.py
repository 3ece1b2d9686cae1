"""A real Apache Kafka and real Wattline processes, for tests and benchmarks."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, closing

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from wattline.config import Kafka
from wattline.kafka.broker import free_port, prepare
from wattline.kafka.connection import client_options
from wattline.kafka.topics import ensure_topics, required_settings

# Shorter than the defaults, so that failures play out in seconds.
HURRIED = {
    "WATTLINE_WORKER__SESSION_TIMEOUT_S": "2.5",
    "WATTLINE_WORKER__CHECKPOINT_EVERY_S": "0.5",
    "WATTLINE_WORKER__TICK_EVERY_S": "0.5",
    "WATTLINE_TRIPS__SILENCE_S": "2",
}
# For a test that a busy machine must not upset with a rebalance, or with a silence in the feed.
STEADY = {"WATTLINE_WORKER__SESSION_TIMEOUT_S": "8"}
NEVER_SILENT = {"WATTLINE_TRIPS__SILENCE_S": "1e9"}
PATIENCE_S = 300
"""Only a test that fails waits this long. It outlasts compiling every kernel on a busy machine."""


def wait_until(condition, what, patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Broker:
    def __init__(self, folder, overrides=None, port=None):
        if not (shutil.which("java") and shutil.which("mvn")):
            pytest.skip("the broker tests need Java 17 and Maven, or WATTLINE_TEST_BROKER=HOST:PORT")
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._log = folder / "broker.log"
        self._command = prepare(self.port, folder, {"group.min.session.timeout.ms": "1000"} | (overrides or {}))

    def __enter__(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)
        wait_until(lambda: "Server started" in self._log.read_text() or self._process.poll(), "the broker")
        assert self._process.poll() is None, self._log.read_text()
        return self

    def send_signal(self, number):
        self._process.send_signal(number)

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


class Process(subprocess.Popen):
    def __init__(self, command, environment, log):
        self._log = log
        with log.open("w") as file:
            super().__init__(list(map(str, command)), env=environment, stdout=file, stderr=file)

    @property
    def log(self):
        return self._log.read_text()

    def exit_status(self):
        return self.wait(PATIENCE_S)

    def wait_for(self, pattern):
        def found():
            ended, match = self.poll() is not None, re.search(pattern, self.log)
            assert match or not ended, self.log
            return match

        return wait_until(found, f"{pattern!r} in the log")

    def get(self, path):
        url = self.wait_for(r"(http://\S+)/metrics")[1] + path
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name):
        """Summed over its labels."""
        return sum(float(line.split()[-1]) for line in self.get("/metrics")[1].splitlines() if line.startswith(name))


class Site(ExitStack):
    """One set of topics, under a prefix of its own, and the processes that use it."""

    def __init__(self, address, folder, environment=HURRIED, **kafka):
        super().__init__()
        self.folder = folder
        self.kafka = Kafka(broker=address, prefix=f"test-{uuid.uuid4().hex[:8]}", **kafka)
        named = {"broker": address, "prefix": self.kafka.prefix, **kafka}
        self.environment = {f"WATTLINE_KAFKA__{name.upper()}": str(value) for name, value in named.items()}
        self.environment |= environment
        self.processes = []
        self._consumers = {}

    def __exit__(self, error, *rest):
        for process in self.processes:
            process.kill()
            process.wait()
            if error:
                print(f"--- {process.args[3:]}\n{process.log[-3000:]}")
        return super().__exit__(error, *rest)

    def spawn(self, *command, **environment):
        log = self.folder / f"{self.kafka.prefix}-{len(self.processes)}.log"
        self.processes.append(Process(command, os.environ | self.environment | environment, log))
        return self.processes[-1]

    def run(self, *arguments, **environment):
        return self.spawn(sys.executable, "-m", "wattline", *arguments, **environment)

    def worker(self, model, **environment):
        return self.run("worker", "--model", model, **environment)

    def create_topics(self):
        return ensure_topics(self.kafka, required_settings())

    def producer(self, **options):
        self.create_topics()
        options = {"linger_ms": 5, "batch_size": 1 << 18, "reconnect_backoff_max_ms": 500} | options
        return self.enter_context(closing(KafkaProducer(**client_options(self.kafka), **options)))

    def send(self, records, producer=None, role="telemetry"):
        """Dicts go as JSON under their vehicle's key, and pairs as a raw key and value."""
        producer = producer or self.producer()
        pairs = (
            (record["vehicle_id"].encode(), json.dumps(record).encode()) if isinstance(record, dict) else record
            for record in records
        )
        deliveries = [producer.send(self.kafka.topic(role), value, key) for key, value in pairs]
        producer.flush()
        assert all(delivery.succeeded() for delivery in deliveries)

    def messages(self, role):
        """Everything committed to a topic so far."""
        topic = self.kafka.topic(role)
        if role not in self._consumers:
            count = (self.create_topics() | ensure_topics(self.kafka, [role]))[role].partitions
            consumer = KafkaConsumer(
                **client_options(self.kafka),
                isolation_level="read_committed",
                auto_offset_reset="earliest",
                fetch_max_wait_ms=20,
                max_poll_records=100_000,
            )
            consumer.assign([TopicPartition(topic, partition) for partition in range(count)])
            self._consumers[role] = self.enter_context(closing(consumer)), []
        consumer, seen = self._consumers[role]
        ends = consumer.end_offsets(list(consumer.assignment()))
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            seen += [message for batch in consumer.poll(100).values() for message in batch]
        return seen

    def values(self, role):
        return [json.loads(message.value) for message in self.messages(role)]

    def records(self):
        """Those on the telemetry topic, whether or not they came packed."""
        sent = (json.loads(message.value) for message in self.messages("telemetry") if not message.headers)
        return [record for value in sent for record in (value if isinstance(value, list) else [value])]

    def latest(self, *roles):
        return {segment["trip_id"]: segment for role in roles for segment in self.values(role)}
