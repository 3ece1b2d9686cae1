"""10,000 buses at 1 Hz through one worker at default settings: latency, memory and takeover (simulated data).

Latency runs from the sending of the record that completes a second to that second's arrival at a
read_committed consumer. The broker, the fleet and the consumer share the machine with the worker.
"""

import gc
import os
import time
from datetime import datetime

import msgspec
import numpy as np
import psutil
from cluster import Site
from confluent_kafka import Consumer

from benchmarks import workload

RUN_S = int(os.environ.get("BENCH_LIVE_S", 60))
SOAK_RUNS = int(os.environ.get("BENCH_SOAK_RUNS", 10))
COMPLETED_AFTER_S = 7
"""A second is complete once two records agree that it ended more than the disorder bound of 5 s ago."""
GROUP = 100
"""Buses that report together, a hundredth of a second after the group before."""


class Traffic:
    def __init__(self, site):
        self._city, self._topic = workload.City(), site.kafka.topic("telemetry")
        self._producer = workload.producer(site.kafka.broker)
        options = {"group.id": "watch", "auto.offset.reset": "earliest", "isolation.level": "read_committed"}
        self._consumer = Consumer(
            {"bootstrap.servers": site.kafka.broker, "fetch.wait.max.ms": 20, "log_level": 0} | options
        )
        self._consumer.subscribe([site.kafka.topic("power")])
        self._groups = len(self._city.keys) // GROUP
        self._sent_at, self._began = [], time.monotonic()

    def run(self, seconds):
        """Rows of the time of arrival and the latency, for one bus in ten."""
        arrivals, until = [], time.monotonic() + seconds
        while (now := time.monotonic()) < until:
            while len(self._sent_at) < (now - self._began) * self._groups:
                second, group = divmod(len(self._sent_at), self._groups)
                self._sent_at.append(time.monotonic())
                for bus in range(group * GROUP, (group + 1) * GROUP):
                    key, value = self._city.message(bus, second)
                    self._producer.produce(self._topic, value, key)
            self._producer.poll(0)
            for message in self._consumer.consume(2000, 0.005):
                if message.key().endswith(b"0"):
                    stamp = datetime.fromisoformat(msgspec.json.decode(message.value())["time"]).timestamp()
                    second, group = int(stamp) - self._city.START, int(message.key()[4:]) // GROUP
                    now = time.monotonic()
                    arrivals.append((now, now - self._sent_at[(second + COMPLETED_AFTER_S) * self._groups + group]))
        return np.array(arrivals)


def main():
    model = workload.model()
    with workload.broker() as (address, folder), Site(address, folder, {}) as site:
        worker = site.worker(model)
        worker.wait_for(r"(?s)(Serving.*){4}")
        traffic, watched, latencies = Traffic(site), psutil.Process(worker.pid), []
        gc.freeze()
        traffic.run(60)  # A new broker spends its first minute compiling itself, on both cores.
        for run in range(1, SOAK_RUNS + 1):
            watched.cpu_percent()
            latencies.append(traffic.run(RUN_S)[:, 1] * 1000)
            middle, high = np.percentile(latencies[-1], [50, 99])
            memory = f"{watched.memory_info().rss / 1e6:4.0f} MB, {watched.cpu_percent():.0f}% of a core"
            print(f"to {run * RUN_S:4} s: p50 {middle:4.0f} ms, p99 {high:4.0f} ms, {memory}", flush=True)
        print(f"Over the soak: p99 {np.percentile(np.concatenate(latencies), 99):.0f} ms")

        for _ in range(2):
            worker.kill()
            killed_at, worker = time.monotonic(), site.worker(model)
            arrived_at, latency = traffic.run(25).T
            delayed = arrived_at[latency > 1] - killed_at
            print(
                f"kill -9 and a new worker: output after {delayed.min():.1f} s, caught up after {delayed.max():.1f} s"
            )
