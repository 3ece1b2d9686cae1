"""Quix Streams, hand-batched by 1,000 over its own consumer and producer, with state in memory."""

import sys
from collections import defaultdict

import orjson
from quixstreams import Application

from benchmarks.peers.tracking import Tracker

bundle, broker, source, sink = sys.argv[1:]
tracker, totals = Tracker(bundle), defaultdict(float)
app = Application(broker, consumer_group=sink, auto_offset_reset="earliest", producer_extra_config={"linger.ms": 20})

with app.get_consumer(auto_commit_enable=True) as consumer, app.get_producer() as producer:
    consumer.subscribe([source])
    while True:
        if messages := consumer.consume(1000, timeout=0.1):
            for row in tracker.process([orjson.loads(message.value()) for message in messages], totals):
                producer.produce(sink, orjson.dumps(row), row["vehicle_id"].encode())
            consumer.store_offsets(message=messages[-1])
