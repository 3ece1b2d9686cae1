"""How to read the topics: this shares a depot's power among the buses that need it most urgently.

python examples/scheduler.py 127.0.0.1:9092 600

For a plan that heeds prices, the peak and later arrivals, use `wattline schedule`.
"""

import json
import sys
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from kafka import KafkaConsumer


def allocate(requests: Iterable[dict[str, Any]], limit_kw: float, unpowered: Collection[str] = ()) -> dict[str, float]:
    """Power from the grid for each bus in the depot, serving first those with the least time to spare.

    A bus that is not plugged in, or is `unpowered` though it is, has only what the others leave.
    """

    def priority(request: dict[str, Any]) -> tuple[bool, float]:
        is_idle = request["state"] != "charging" or request["vehicle_id"] in unpowered
        leaves = datetime.fromisoformat(request["next_departure"]).timestamp() if request["next_departure"] else 1e18
        return is_idle, leaves - 60 * request["charging_minutes"]

    waiting = [request for request in requests if request["state"] != "in_service" and request["grid_kwh"] > 0]
    power_kw: dict[str, float] = {}
    for request in sorted(waiting, key=priority):
        power_kw[request["vehicle_id"]] = min(request["max_charge_kw"], limit_kw - sum(power_kw.values()))
    return {vehicle: kw for vehicle, kw in power_kw.items() if kw > 0}


def main(broker: str, limit_kw: str, topic: str = "wattline.charging") -> None:
    topics = topic, topic.removesuffix("charging") + "alerts"
    consumer = KafkaConsumer(
        *topics, bootstrap_servers=broker, auto_offset_reset="earliest", isolation_level="read_committed"
    )
    requests, last_events, shown = {}, {}, None
    while True:
        messages = [message for batch in consumer.poll(1000).values() for message in batch]
        for message in messages:
            row = json.loads(message.value)
            if message.topic == topic:
                requests[row["vehicle_id"]] = row
            elif row["kind"] == "not_charging":
                last_events[row["vehicle_id"]] = row["event"]
        unpowered = {vehicle for vehicle, event in last_events.items() if event == "raised"}
        if not messages and (plan := allocate(requests.values(), float(limit_kw), unpowered)) != shown:
            print(json.dumps(shown := plan), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
