"""The way into Kafka for live feeds: a bounded backlog that is sent, and sent again, until Kafka has it."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Self

import msgspec
from kafka import KafkaProducer
from kafka.errors import KafkaError

from wattline.config import Kafka
from wattline.kafka.topics import client_options, ensure_topics
from wattline.schemas.rejections import Rejection
from wattline.telemetry.wire import MAX_PACK

log = logging.getLogger(__name__)

MAX_BACKLOG = 100_000
_BATCH = 5000
_PATIENCE_MS = 15_000
_DRAINING_S = 10.0

Item = dict[str, Any] | Rejection


class Outlet:
    def __init__(self, kafka: Kafka, limit: int = MAX_BACKLOG) -> None:
        ensure_topics(kafka, ["rejected"])
        self._kafka, self._limit = kafka, limit
        self._backlog: deque[tuple[Sequence[Item], Future[None]]] = deque()
        self._size = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: not self._size, _DRAINING_S):
                log.warning(
                    "Leaving with %d records that Kafka has not taken. None of them was acknowledged.", self._size
                )

    def submit(self, items: Sequence[Item], *, wait: bool = True) -> Future[None]:
        """Done, in the order of submission, once Kafka has them. Unless told not to, it waits for room."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with self._changed:
            self._changed.wait_for(lambda: self._size < self._limit or not wait)
            self._backlog.append((items, done))
            self._size += max(len(items), 1)
            self._changed.notify_all()
        return done

    def _run(self) -> None:
        producer = None
        while True:
            batch, count = self._next_batch()
            messages = list(self._messages([item for items, _ in batch for item in items]))
            while True:
                try:
                    producer = producer or self._connect()
                    deliveries = [producer.send(*message) for message in messages]
                    producer.flush(2 * _PATIENCE_MS / 1000)
                    for delivery in deliveries:
                        delivery.get(0)
                    break
                except (KafkaError, OSError) as error:
                    # What is sent twice counts once, so a fresh start is always safe.
                    log.warning("Kafka has not taken %d waiting records; trying again after %r", self._size, error)
                    with suppress(KafkaError):
                        producer = producer and producer.close(timeout=0)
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
            self._changed.wait_for(lambda: self._backlog)
            while self._backlog and count < _BATCH:
                batch.append(self._backlog.popleft())
                count += max(len(batch[-1][0]), 1)
        return batch, count

    def _connect(self) -> Any:
        timeouts = {
            "max_block_ms": _PATIENCE_MS,
            "request_timeout_ms": _PATIENCE_MS // 2,
            "delivery_timeout_ms": _PATIENCE_MS,
        }
        options = {"acks": "all", "batch_size": 256 << 10, "reconnect_backoff_max_ms": 1000, "metrics_enabled": False}
        return KafkaProducer(**client_options(self._kafka), **timeouts, **options)

    def _messages(self, items: list[Item]) -> Iterator[tuple[str, bytes, bytes | None]]:
        by_vehicle = defaultdict(list)
        for item in items:
            if isinstance(item, Rejection):
                key = item.vehicle_id.encode() if item.vehicle_id else None
                yield self._kafka.topic("rejected"), msgspec.json.encode(item), key
            else:
                by_vehicle[item["vehicle_id"]].append(item)
        for vehicle, records in by_vehicle.items():
            for start in range(0, len(records), MAX_PACK):
                value = records[start : start + MAX_PACK] if len(records) > 1 else records[0]
                yield self._kafka.topic("telemetry"), msgspec.json.encode(value), vehicle.encode()
