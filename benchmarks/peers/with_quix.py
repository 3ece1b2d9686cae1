"""Quix Streams' own consumer and producer, with batches of 4,000 scored as columns and LightGBM compiled by lleaves.

It is at least once, keeps its state in memory, and watches no drift.
"""

import sys
from collections import defaultdict
from operator import itemgetter

import orjson
from quixstreams import Application

from benchmarks.peers.scoring import INPUTS, NativeModels

bundle, broker, source, sink = sys.argv[1:]
models, inputs, totals, last_rpm = NativeModels(bundle), itemgetter(*INPUTS), defaultdict(float), {}
models.use_lleaves()
app = Application(broker, consumer_group=sink, auto_offset_reset="earliest", producer_extra_config={"linger.ms": 20})


def process(records, produce):
    changes = []
    for record in records:
        vehicle, rpm = record["vehicle_id"], record["motor_speed_rpm"]
        changes.append(rpm - last_rpm.get(vehicle, rpm))
        last_rpm[vehicle] = rpm
    scores = models.score(list(map(inputs, records)), changes)
    for record, physics, lightgbm, xgboost in zip(records, *(kw.tolist() for kw in scores), strict=True):
        vehicle, measured = record["vehicle_id"], record["pack_voltage_v"] * record["pack_current_a"] / 1000
        totals[vehicle] = total = totals[vehicle] + measured / 3600
        row = {
            "vehicle_id": vehicle,
            "time": record["time"],
            "measured_kw": measured,
            "physics_kw": physics,
            "lightgbm_kw": lightgbm,
            "xgboost_kw": xgboost,
            "energy_kwh": total,
        }
        produce(sink, orjson.dumps(row), vehicle)


with app.get_consumer(auto_commit_enable=True) as consumer, app.get_producer() as producer:
    consumer.subscribe([source])
    while True:
        if messages := consumer.consume(4000, timeout=0.1):
            # Quix's own `produce` polls after every message.
            process([orjson.loads(message.value()) for message in messages], producer._producer.produce)
            producer.poll(0)
            consumer.store_offsets(message=messages[-1])
