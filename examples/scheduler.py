"""A small charging scheduler: it shares a depot's power among the buses that need it most urgently.

python examples/scheduler.py 127.0.0.1:9092 600
"""

import json
import sys
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from kafka import KafkaConsumer


def allocate(requests: Iterable[dict[str, Any]], limit_kw: float) -> dict[str, float]:
    """Power from the grid for each bus in the depot, serving first those with the least time to spare."""

    def latest_start(request: dict[str, Any]) -> float:
        leaves = request["next_departure"]
        return datetime.fromisoformat(leaves).timestamp() - 60 * request["charging_minutes"] if leaves else float("inf")

    waiting = [request for request in requests if request["state"] != "in_service" and request["grid_kwh"] > 0]
    power_kw: dict[str, float] = {}
    for request in sorted(waiting, key=latest_start):
        power_kw[request["vehicle_id"]] = min(request["max_charge_kw"], limit_kw - sum(power_kw.values()))
    return {vehicle: kw for vehicle, kw in power_kw.items() if kw > 0}


def main(broker: str, limit_kw: str, topic: str = "wattline.charging") -> None:
    consumer = KafkaConsumer(
        topic, bootstrap_servers=broker, auto_offset_reset="earliest", isolation_level="read_committed"
    )
    requests, shown = {}, None
    while True:
        batches = consumer.poll(1000).values()
        requests.update((message.key, json.loads(message.value)) for batch in batches for message in batch)
        if not batches and (plan := allocate(requests.values(), float(limit_kw))) != shown:
            print(json.dumps(shown := plan), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
