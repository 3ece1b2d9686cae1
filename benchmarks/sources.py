"""Each reader and bridge beside the bare library calls under it (simulated data, and repeats of the Leaf's drive)."""

import io
import json
import socket
import threading
import time
import timeit
import zipfile
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import can
import cantools
import pandas as pd
import psutil
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
from cluster import Site, wait_until
from kafka import KafkaProducer
from packets import report
from paho.mqtt import client as paho
from python_calamine import CalamineWorkbook

from benchmarks import recordings, workload
from benchmarks.timing import WATTLINE, measured
from wattline import Settings
from wattline.config import load_settings
from wattline.kafka.broker import free_port
from wattline.producers.bridges.can import Gateway
from wattline.producers.bridges.send_queue import SendQueue
from wattline.producers.files import Recordings

MESSAGES = 50_000


def show(label, ours_s, bare_s, count):
    print(f"{label:12} {count / ours_s:10,.0f} per s, {ours_s / bare_s:4.1f}x the bare library's time", flush=True)


def read(path, settings):
    return sum(map(len, Recordings(path, settings)))


def bare_can(frames, dbc):
    wanted = {
        one.frame_id: one
        for one in cantools.database.load_file(dbc, strict=False).messages
        if one.frame_id in (474, 475)
    }
    return [wanted[frame.arbitration_id].decode(frame.data) for frame in frames if frame.arbitration_id in wanted]


def drives(count):
    once = list(can.LogReader(recordings.folder() / "can" / "leaf_drive.log"))
    for _ in range(count):
        for frame in once:
            frame.timestamp += 31
            yield frame


def readers(folder, leaf):
    rows, dbc = pd.read_parquet(workload.fleet_day())[:200_000], leaf.layout.dbc[0]
    rows.to_csv(folder / "a.csv", index=False)
    rows.to_parquet(folder / "a.parquet")
    rows.to_json(folder / "a.jsonl", orient="records", lines=True)
    rows[:50_000].to_excel(folder / "a.xlsx", index=False)
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(folder / "a.csv", "a.csv")
    one_thread = {"read_options": pyarrow.csv.ReadOptions(use_threads=False)}
    bare = {
        "csv": lambda path: pyarrow.csv.read_csv(path, **one_thread),
        "zip": lambda path: pyarrow.csv.read_csv(io.BytesIO(zipfile.Path(path, "a.csv").read_bytes()), **one_thread),
        "parquet": lambda path: pyarrow.parquet.read_table(path, use_threads=False),
        "jsonl": lambda path: pyarrow.json.read_json(path, pyarrow.json.ReadOptions(use_threads=False)),
        "xlsx": lambda path: CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python(),
    }
    for kind in ("log", "asc", "blf", "mf4"):
        with can.Logger(folder / f"a.{kind}") as log:
            for frame in drives(1 if kind == "mf4" else 3):
                log(frame)
        bare[kind] = lambda path: bare_can(can.LogReader(path), dbc)
    for kind, call in bare.items():
        path, settings = folder / f"a.{kind}", leaf if kind in ("log", "asc", "blf", "mf4") else Settings()
        times = (
            min(timeit.repeat(job, number=1, repeat=2)) for job in (partial(read, path, settings), partial(call, path))
        )
        show(kind, *times, read(path, settings))

    for count in (5, 50):
        with can.Logger(folder / "long.log") as log:
            for frame in drives(count):
                log(frame)
        megabytes = measured(*WATTLINE, "inspect", folder / "long.log", "--config", folder / "leaf.toml").megabytes
        print(f"Inspecting {count} drives in one log: {megabytes:.0f} MB")


def bare_kafka(site, values):
    producer = KafkaProducer(bootstrap_servers=site.kafka.broker, acks="all", linger_ms=5, batch_size=256 << 10)
    for value in values:
        producer.send(site.kafka.topic("rejected"), value, b"bus")
    producer.close()


def cpu_s(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def mqtt(site):
    port = free_port()
    (site.folder / "m.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n")
    site.spawn("mosquitto", "-c", site.folder / "m.conf").wait_for("running")
    bridge = site.run("bridge", "mqtt", "--port", port)
    bridge.wait_for("Subscribed")
    rows = pd.read_parquet(workload.fleet_day())[:MESSAGES].to_json(orient="records", lines=True)
    (site.folder / "rows").write_text(rows)

    def publish(topic):
        site.spawn("sh", "-c", f"mosquitto_pub -p {port} -q 1 -t {topic} -l < {site.folder}/rows")

    before = cpu_s(bridge)
    publish("fleet/bus")
    wait_until(lambda: len(site.records()) >= MESSAGES, "the bridge")
    ours_s, got = cpu_s(bridge) - before, []
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: got.append(json.dumps(json.loads(message.payload)).encode())
    client.connect("127.0.0.1", port)
    client.subscribe("bare", 1)
    client.loop(0.5)
    began = time.process_time()
    publish("bare")
    while len(got) < MESSAGES:
        client.loop()
    bare_kafka(site, got)
    show("MQTT, CPU", ours_s, time.process_time() - began, MESSAGES)


def gbt32960(site):
    bridge = site.run("bridge", "gbt32960", "--port", 0)
    terminal = socket.create_connection(("127.0.0.1", int(bridge.wait_for(r"on 127\.0\.0\.1:(\d+)")[1])))
    frames, received = [report(second % 3600) for second in range(MESSAGES)], 0
    began = time.perf_counter()
    threading.Thread(target=terminal.sendall, args=[b"".join(frames)]).start()
    while received < 31 * MESSAGES:
        received += len(terminal.recv(1 << 16))
    ours_s = time.perf_counter() - began
    show("GB/T 32960", ours_s, timeit.timeit(lambda: bare_kafka(site, frames), number=1), MESSAGES)


def gateway(site, leaf):
    frames, stop = (
        [
            can.Message(
                **{name: getattr(one, name) for name in ("timestamp", "arbitration_id", "is_extended_id", "data")}
            )
            for one in drives(3)
        ],
        threading.Event(),
    )
    bridge, spent = Gateway(leaf, "leaf", channel="bench", interface="virtual"), []

    def run(send_queue):
        bridge.run(send_queue, stop)
        spent.append(time.thread_time())

    with (
        SendQueue(Settings(kafka=site.kafka)) as send_queue,
        can.Bus("bench", "virtual", preserve_timestamps=True) as sender,
    ):
        reading = threading.Thread(target=run, args=[send_queue])
        reading.start()
        time.sleep(1)
        with can.Bus("bench", "virtual") as receiver:
            for frame in frames:
                sender.send(frame)
            time.sleep(3)
            stop.set()
            reading.join()
            began = time.thread_time()
            bare_can(iter(lambda: receiver.recv(0), None), leaf.layout.dbc[0])
    show("CAN, CPU", spent[0], time.thread_time() - began, len(frames))


def main():
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        text = Path("configs/leaf.toml").read_text().replace("leaf.dbc", str(recordings.folder() / "can" / "leaf.dbc"))
        (folder / "leaf.toml").write_text(text)
        leaf = load_settings(folder / "leaf.toml")
        readers(folder, leaf)
    with workload.broker() as (address, folder):
        for bridge in (mqtt, gbt32960, lambda site: gateway(site, leaf)):
            with Site(address, folder, {}) as site:
                bridge(site)
