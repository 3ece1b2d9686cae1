"""Records per CPU second on one broker, from a full topic, at default settings (simulated data)."""

import sys
import time
from contextlib import closing

import msgspec
import pandas as pd
import psutil
from cluster import Site
from kafka import KafkaConsumer, TopicPartition

from benchmarks import agreement, workload

WINDOW_S = 20
PEERS = {
    "Quix Streams, hand-batched": ("quix", {}),
    "Faust, per record": ("faust", {}),
    "Faust, without XGBoost": ("faust", {"LIGHTGBM_ONLY": "1"}),
}


def partitions(site, topic):
    return [TopicPartition(topic, number) for number in range(site.kafka.partitions)]


def rate(site, process, topic, total):
    """From its first outputs until nine tenths of them, or the end of the window, so without start-up."""
    watched, samples = psutil.Process(process.pid), []
    with closing(KafkaConsumer(bootstrap_servers=site.kafka.broker)) as consumer:
        while not samples or (samples[-1][0] < 0.9 * total and samples[-1][2] < samples[0][2] + WINDOW_S):
            time.sleep(0.25)
            assert process.poll() is None, process.log
            if count := sum(consumer.end_offsets(partitions(site, topic)).values()):
                samples.append((count, sum(watched.cpu_times()[:2]), time.monotonic()))
    process.kill()
    records, cpu_s, wall_s = (last - first for first, last in zip(samples[0], samples[-1], strict=True))
    return records / cpu_s, records / wall_s


def first_rows(site, topic, each=20_000):
    rows = []
    with closing(KafkaConsumer(bootstrap_servers=site.kafka.broker, consumer_timeout_ms=1000)) as consumer:
        for partition in partitions(site, topic):
            consumer.assign([partition])
            consumer.seek_to_beginning()
            rows += [msgspec.json.decode(message.value) for _, message in zip(range(each), consumer, strict=False)]
    return pd.DataFrame(rows)


def run_peer(site, name, environment, model):
    """Start a peer on this site's input, and return it with the topic that it writes."""
    with Site(site.kafka.broker, site.folder) as own:
        own.create_topics()
    sink, module = own.kafka.topic("power"), f"benchmarks.peers.with_{name}"
    return site.spawn(
        sys.executable,
        "-m",
        module,
        model,
        site.kafka.broker,
        site.kafka.topic("telemetry"),
        sink,
        OMP_NUM_THREADS="1",
        **environment,
    ), sink


def show(label, rates, note=""):
    print(f"  {label:30} {rates[0]:9,.0f} per CPU s {rates[1]:9,.0f} per s  {note}", flush=True)


def main():
    model = workload.model()
    shapes = {
        "30 buses, a day": workload.day_messages,
        "10,000 buses, 200 s": lambda: workload.City().messages(200),
    }
    with workload.broker() as (address, folder):
        for shape, messages in shapes.items():
            print(shape)
            with Site(address, folder, {}) as site:
                total, power = workload.fill(site, messages()), site.kafka.topic("power")
                ours = rate(site, site.worker(model), power, total)
                show("Wattline", ours)
                rows = first_rows(site, power)
                for title, (name, environment) in PEERS.items():
                    peer, sink = run_peer(site, name, environment, model)
                    theirs = rate(site, peer, sink, total)
                    agreed = agreement.check(rows, first_rows(site, sink))
                    show(title, theirs, f"{ours[0] / theirs[0]:.1f}x; {agreed:,} rows agree")
            with Site(address, folder, {}) as site:
                total = workload.fill(site, messages())
                worker = site.worker(workload.model("default"))
                show("Wattline, the default recipe", rate(site, worker, site.kafka.topic("power"), total))

        print("wattline produce --speed max, start-up included")
        for pack in (50, 1):
            with Site(address, folder, {}) as site:
                began = time.monotonic()
                assert site.run("produce", workload.fleet_day(), "--speed", "max", "--pack", pack).wait() == 0
                total = len(pd.read_parquet(workload.fleet_day(), columns=["time"]))
                print(f"  --pack {pack:<3} {total / (time.monotonic() - began):9,.0f} per s", flush=True)
                if pack > 1:
                    show("a worker on those", rate(site, site.worker(model), site.kafka.topic("power"), total))
