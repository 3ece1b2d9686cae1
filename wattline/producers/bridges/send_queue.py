"""The bridges' way into Kafka: a bounded queue that a background thread sends, retrying until Kafka has it."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Self

from kafka.errors import KafkaError

from wattline.config import Kafka
from wattline.kafka.producer import Producer
from wattline.kafka.topics import ensure_topics
from wattline.schemas.rejections import Rejection
from wattline.telemetry.wire import MAX_PACK, pack

log = logging.getLogger(__name__)

MAX_QUEUED_RECORDS = 100_000
"""Bounds memory while Kafka is down. A judgement: 100 s of a thousand buses at 1 Hz."""
_BATCH_RECORDS = 5000
"""Sent before waiting for Kafka. Chosen to share out a round trip, yet be cheap to send again."""
_DELIVERY_TIMEOUT_MS = 15_000
"""After this the producer is replaced. Chosen to outlast the election of a new partition leader."""
_DRAIN_TIMEOUT_S = 10.0
"""How long leaving waits for the queue to empty. A judgement: the time that `docker stop` allows."""

Item = dict[str, Any] | Rejection
"""A record, with at least `vehicle_id` and `time`, or a rejection."""


class SendQueue:
    """Sends records and rejections to Kafka at least once. Leaving its `with` block waits for the queue to empty.

    Args:
        kafka: The connection's settings. The telemetry and rejected topics are created if they are missing.
        limit: The number of waiting items at which `submit` blocks.
    """

    def __init__(self, kafka: Kafka, limit: int = MAX_QUEUED_RECORDS) -> None:
        ensure_topics(kafka, ["rejected"])
        self._kafka, self._limit = kafka, limit
        self._waiting: deque[tuple[Sequence[Item], Future[None]]] = deque()
        self._size = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: not self._size, _DRAIN_TIMEOUT_S):
                log.warning(
                    "Leaving with %d records that Kafka has not taken. None of them was acknowledged.", self._size
                )

    def submit(self, items: Sequence[Item], *, wait: bool = True) -> Future[None]:
        """Queue records and rejections.

        Args:
            items: What to send. It may be empty.
            wait: Whether to block while the queue is full. A caller that does not must limit itself.

        Returns:
            A future that is done once Kafka has the items. Futures finish in the order of submission.
        """
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with self._changed:
            self._changed.wait_for(lambda: self._size < self._limit or not wait)
            self._waiting.append((items, done))
            self._size += max(len(items), 1)
            self._changed.notify_all()
        return done

    def _run(self) -> None:
        producer = None
        while True:
            batch, count = self._next_batch()
            while True:
                try:
                    producer = producer or Producer(self._kafka, _DELIVERY_TIMEOUT_MS)
                    self._send(producer, [item for items, _ in batch for item in items])
                    break
                except (KafkaError, OSError) as error:
                    # What is sent twice counts once, so a fresh start is always safe.
                    log.warning("Kafka has not taken %d waiting records; trying again after %r", self._size, error)
                    if producer:
                        with suppress(KafkaError):
                            producer.close(timeout_s=0)
                    producer = None
                    time.sleep(1)
            for _, done in batch:
                done.set_result(None)
            with self._changed:
                self._size -= count
                self._changed.notify_all()

    def _next_batch(self) -> tuple[list[tuple[Sequence[Item], Future[None]]], int]:
        batch, count = [], 0
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            while self._waiting and count < _BATCH_RECORDS:
                batch.append(self._waiting.popleft())
                count += max(len(batch[-1][0]), 1)
        return batch, count

    def _send(self, producer: Producer, items: list[Item]) -> None:
        by_vehicle = defaultdict(list)
        for item in items:
            if isinstance(item, Rejection):
                producer.send_rejection(item)
            else:
                by_vehicle[item["vehicle_id"]].append(item)
        topic = self._kafka.topic("telemetry")
        for vehicle, records in by_vehicle.items():
            for value in pack(records, min(len(records), MAX_PACK)):
                producer.send(topic, vehicle, value)
        producer.confirm()
