"""Faust as its manual teaches it: an agent that takes one record at a time, and a table."""

import sys
import tempfile

import faust

from benchmarks.peers.tracking import Tracker

bundle, broker, source, sink = sys.argv[1:]
tracker = Tracker(bundle)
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
            await power.send(key=row["vehicle_id"].encode(), value=row)


faust.Worker(app, loglevel="warning", quiet=True).execute_from_commandline()
