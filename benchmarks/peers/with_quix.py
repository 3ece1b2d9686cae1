"""Quix Streams' own consumer and producer, with batches of 4,000 scored as columns and LightGBM compiled by lleaves.

It is at least once, keeps its state in memory, and watches no drift.
"""

import sys
from collections import defaultdict

import orjson
from quixstreams import Application

from benchmarks.peers.tracking import Tracker

bundle, broker, source, sink = sys.argv[1:]
tracker, totals = Tracker(bundle), defaultdict(float)
tracker.models.use_lleaves()
app = Application(broker, consumer_group=sink, auto_offset_reset="earliest", producer_extra_config={"linger.ms": 20})


with app.get_consumer(auto_commit_enable=True) as consumer, app.get_producer() as producer:
    consumer.subscribe([source])
    produce = producer._producer.produce  # Quix's own `produce` polls after every message.
    while True:
        if messages := consumer.consume(4000, timeout=0.1):
            # Wattline's runs have left their ticks in the topic.
            records = [record for message in messages if "tick" not in (record := orjson.loads(message.value()))]
            for row in tracker.process(records, totals) if records else ():
                produce(sink, orjson.dumps(row), row["vehicle_id"])
            producer.poll(0)
            consumer.store_offsets(message=messages[-1])
