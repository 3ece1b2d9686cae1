"""Faust as its manual teaches it: an agent that takes one record at a time, and a table."""

import sys
import tempfile
from collections import defaultdict

import faust
from river.drift import PageHinkley

from benchmarks.peers.tracking import Tracker

bundle, broker, source, sink = sys.argv[1:]
tracker, detectors = Tracker(bundle), defaultdict(PageHinkley)
app = faust.App(
    sink,
    broker=f"kafka://{broker}",
    datadir=tempfile.mkdtemp(),
    topic_partitions=4,
    producer_linger=0.005,
    stream_recovery_delay=0,
    web_enabled=False,
)
power, totals = app.topic(sink), app.Table("totals", default=float)


@app.agent(app.topic(source))
async def score(records):
    async for record in records:
        for row in tracker.process([record], totals):
            detector = detectors[row["vehicle_id"]]
            detector.update(row["measured_kw"] - row["lightgbm_kw"])
            row["drift"] = detector.drift_detected
            await power.send(key=row["vehicle_id"].encode(), value=row)


faust.Worker(app, loglevel="warning", quiet=True).execute_from_commandline()
