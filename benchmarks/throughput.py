"""Records per CPU second on one broker, from a full topic, at default settings (simulated data)."""

import subprocess
import sys
import time
from contextlib import closing

import msgspec
import pandas as pd
import psutil
from cluster import Site
from kafka import KafkaConsumer, TopicPartition

from benchmarks import agreement, workload
from wattline.kafka.broker import KAFKA_VERSION, kafka_jars
from wattline.kafka.connection import admin_client

WINDOW_S = 40
PEERS = {
    "Quix Streams with lleaves": ("quix", {}, 3),
    "Kafka Streams, no model": ("kafka_streams", {}, 3),
    "Faust, per record": ("faust", {}, 1),
    "Faust, without XGBoost": ("faust", {"LIGHTGBM_ONLY": "1"}, 1),
}
"""Each one's name, environment and number of runs."""
SHAPES = {"30 buses, a day": workload.day_messages, "10,000 buses, 400 s": lambda: workload.City().messages(400)}


def partitions(site, topic):
    return [TopicPartition(topic, number) for number in range(site.kafka.partitions)]


def rate(site, topic, total):
    """Until nine tenths of the outputs, or the end of the window. The first half is left out, as a JVM warms up."""
    processes = [process for process in site.processes if process.poll() is None]
    watched, samples = [psutil.Process(process.pid) for process in processes], []
    with closing(KafkaConsumer(bootstrap_servers=site.kafka.broker)) as consumer:
        while not samples or (samples[-1][0] < 0.9 * total and samples[-1][2] < samples[0][2] + WINDOW_S):
            time.sleep(0.25)
            assert all(process.poll() is None for process in processes), processes[0].log
            if count := sum(consumer.end_offsets(partitions(site, topic)).values()):
                samples.append((count, sum(sum(one.cpu_times()[:2]) for one in watched), time.monotonic()))
    for process in processes:
        process.kill()
    records, cpu_s, wall_s = (last - first for first, last in zip(samples[len(samples) // 2], samples[-1], strict=True))
    return records / cpu_s, records / wall_s


def first_rows(site, topic, each=20_000):
    rows = []
    with closing(KafkaConsumer(bootstrap_servers=site.kafka.broker, consumer_timeout_ms=1000)) as consumer:
        for partition in partitions(site, topic):
            consumer.assign([partition])
            consumer.seek_to_beginning()
            rows += [msgspec.json.decode(message.value) for _, message in zip(range(each), consumer, strict=False)]
    return pd.DataFrame(rows)


def kafka_streams():
    """The command that runs the Java peer."""
    jar = workload.FOLDER / f"kafka-streams-{KAFKA_VERSION}.jar"
    if not jar.exists():
        artifact = f"-Dartifact=org.apache.kafka:kafka-streams:{KAFKA_VERSION}"
        subprocess.run(["mvn", "-q", "dependency:copy", artifact, f"-DoutputDirectory={jar.parent}"], check=True)
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
    return "java", "-cp", f"{kafka_jars()}/*:{jar}", quiet, "benchmarks/peers/WithKafkaStreams.java"


def run(source, total, name, model, environment, workers=1):
    """One contender on the input of the site `source`: its rates, and its first rows."""
    with Site(source.kafka.broker, source.folder, {}) as site:
        site.create_topics()
        topics = source.kafka.topic("telemetry"), site.kafka.topic("power")
        if name == "wattline":
            for _ in range(workers):
                site.worker(model, WATTLINE_KAFKA__TOPICS__TELEMETRY=topics[0], **environment)
        elif name == "kafka_streams":
            site.spawn(*kafka_streams(), site.kafka.broker, *topics, site.folder)
        else:
            command = sys.executable, "-m", f"benchmarks.peers.with_{name}", model, site.kafka.broker
            site.spawn(*command, *topics, OMP_NUM_THREADS="1", **environment)
        result = rate(site, topics[1], total), first_rows(site, topics[1])
        # Each run writes over a gigabyte.
        with admin_client(site.kafka) as admin:
            admin.delete_topics([topics[1]])
        return result


def median_run(runs, *arguments):
    return sorted((run(*arguments) for _ in range(runs)), key=lambda result: result[0])[runs // 2]


def show(label, rates, note=""):
    print(f"  {label:30} {rates[0]:9,.0f} per CPU s {rates[1]:9,.0f} per s  {note}", flush=True)


def compare(site, total, model):
    ours, rows = median_run(3, site, total, "wattline", model, {})
    show("Wattline", ours)
    show("Wattline, two workers", median_run(3, site, total, "wattline", model, {}, 2)[0])
    for title, (name, environment, runs) in PEERS.items():
        theirs, their_rows = median_run(runs, site, total, name, model, environment)
        show(title, theirs, f"{ours[0] / theirs[0]:.2f}x; {agreement.check(rows, their_rows, model):,} rows agree")


def main():
    model = workload.model()
    with workload.broker() as (address, folder):
        for shape, messages in SHAPES.items():
            print(shape)
            with Site(address, folder, {}) as site:
                total = workload.fill(site, messages())
                compare(site, total, model)
                show("Wattline, the default recipe", run(site, total, "wattline", workload.model("default"), {})[0])

        print("wattline produce --speed max, start-up included")
        for pack in (50, 1):
            with Site(address, folder, {}) as site:
                began = time.monotonic()
                assert site.run("produce", workload.fleet_day(), "--speed", "max", "--pack", pack).wait() == 0
                total = len(pd.read_parquet(workload.fleet_day(), columns=["time"]))
                print(f"  --pack {pack:<3} {total / (time.monotonic() - began):9,.0f} per s", flush=True)
                if pack > 1:
                    site.worker(model)
                    show("a worker on those", rate(site, site.kafka.topic("power"), total))
