"""The bridges' way into Kafka: a bounded queue that a background thread sends, retrying until Kafka has it."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec
from kafka.errors import InvalidRecordError, KafkaError

from wattline.config import Settings
from wattline.kafka.connection import check_authorised
from wattline.kafka.producer import Producer
from wattline.kafka.topics import ensure_topics
from wattline.producers.bridges.throttling import PERIOD_S, RejectionThrottle
from wattline.schemas.rejections import Rejection
from wattline.telemetry.records import quoted
from wattline.telemetry.wire import MAX_PACK, pack

log = logging.getLogger(__name__)

MAX_QUEUED_RECORDS = 100_000
"""Bounds memory while Kafka is down. A judgement: 100 s of a thousand buses at 1 Hz."""
_BATCH_RECORDS = 5000
"""Sent before waiting for Kafka. Chosen to share out a round trip, yet be cheap to send again."""
_DELIVERY_TIMEOUT_MS = 15_000
"""After this the producer is replaced. Chosen to outlast the election of a new partition leader."""
_PRODUCER_OPTIONS = {"enable_idempotence": False, "max_in_flight_requests_per_connection": 1}
"""An idempotent producer fails every message once one is refused. With one request at a time, order is still kept."""
_DRAIN_TIMEOUT_S = 10.0
"""How long leaving waits for the queue to empty. A judgement: the time that `docker stop` allows."""

Item = dict[str, Any] | Rejection
"""A record, with at least `vehicle_id` and `time`, or a rejection."""


class _Message(NamedTuple):
    topic: str
    key: str | None
    value: bytes


class SendQueue:
    """Sends records and rejections to Kafka at least once. Leaving its `with` block waits for the queue to empty.

    A record that Kafka will never take becomes a rejection, and a flood of rejections becomes a count.

    Args:
        settings: The connection, and the limit on a message's size. Missing topics are created.
        limit: The number of waiting items at which `submit` blocks.
        on_failure: Called from the sending thread when nothing more can be sent, as when access is refused. It is to
            end the `with` block, which then raises the error.
    """

    def __init__(
        self, settings: Settings, limit: int = MAX_QUEUED_RECORDS, on_failure: Callable[[], None] = lambda: None
    ) -> None:
        ensure_topics(settings.kafka, ["rejected"])
        self._kafka, self._max_bytes = settings.kafka, settings.worker.max_message_bytes
        self._limit, self._on_failure = limit, on_failure
        self._waiting: deque[tuple[Sequence[Item], Future[None]]] = deque()
        self._size = 0
        self._throttle, self._period_ends = RejectionThrottle(), time.monotonic() + PERIOD_S
        self._producer: Producer | None = None
        self._failure: Exception | None = None
        self._changed = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._end_period()
            if not self._changed.wait_for(lambda: not self._size or self._failure, _DRAIN_TIMEOUT_S):
                log.warning(
                    "Leaving with %d records that Kafka has not taken. None of them was acknowledged.", self._size
                )
        if self._failure:
            raise self._failure

    def submit(self, items: Sequence[Item], *, wait: bool = True) -> Future[None]:
        """Queue records and rejections.

        Args:
            items: What to send. It may be empty.
            wait: Whether to block while the queue is full. A caller that does not must limit itself.

        Returns:
            A future that is done once Kafka has the items. Futures finish in the order of submission.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._size < self._limit or not wait or self._failure)
            return self._append(self._throttled(items))

    def _throttled(self, items: Sequence[Item]) -> list[Item]:
        with self._changed:
            return [item for item in items if not isinstance(item, Rejection) or self._throttle.admit(item)]

    def _append(self, items: Sequence[Item]) -> Future[None]:
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        self._waiting.append((items, done))
        self._size += max(len(items), 1)
        self._changed.notify_all()
        return done

    def _end_period(self) -> None:
        self._period_ends = time.monotonic() + PERIOD_S
        if counts := self._throttle.end_period():
            self._append(counts)

    def _run(self) -> None:
        try:
            while True:
                batch, count = self._next_batch()
                self._deliver(self._messages([item for items, _ in batch for item in items]))
                for _, done in batch:
                    done.set_result(None)
                with self._changed:
                    self._size -= count
                    self._changed.notify_all()
        except Exception as error:  # Whatever ends this thread must end the bridge, or it would stall unseen.
            with self._changed:
                self._failure = error
                self._changed.notify_all()
            self._on_failure()

    def _next_batch(self) -> tuple[list[tuple[Sequence[Item], Future[None]]], int]:
        batch, count = [], 0
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, self._period_ends - time.monotonic())
            if time.monotonic() >= self._period_ends:
                self._end_period()
            while self._waiting and count < _BATCH_RECORDS:
                batch.append(self._waiting.popleft())
                count += max(len(batch[-1][0]), 1)
        return batch, count

    def _messages(self, items: Sequence[Item], pack_size: int = MAX_PACK) -> list[_Message]:
        telemetry, rejected = self._kafka.topic("telemetry"), self._kafka.topic("rejected")
        messages, by_vehicle = [], defaultdict(list)
        for item in items:
            if isinstance(item, Rejection):
                messages.append(_Message(rejected, item.vehicle_id, msgspec.json.encode(item)))
            else:
                by_vehicle[item["vehicle_id"]].append(item)
        for vehicle, records in by_vehicle.items():
            values = pack(records, min(len(records), pack_size), self._max_bytes)
            messages += [_Message(telemetry, vehicle, value) for value in values]
        return messages

    def _deliver(self, messages: list[_Message]) -> None:
        while messages:
            refusals: dict[_Message, Exception] = {}
            try:
                self._producer = self._producer or Producer(self._kafka, _DELIVERY_TIMEOUT_MS, **_PRODUCER_OPTIONS)
                for message in messages:
                    self._producer.send(*message, on_refusal=partial(refusals.__setitem__, message))
                self._producer.confirm()
                messages = []
            except (KafkaError, OSError) as error:
                check_authorised(self._kafka, error)
                # What is sent twice counts once, so a fresh start is always safe.
                log.warning("Kafka has not taken %d waiting records; trying again after %r", self._size, error)
                if self._producer:
                    with suppress(KafkaError):
                        self._producer.close(timeout_s=0)
                self._producer = None
                messages = [message for message in messages if message not in refusals]
                time.sleep(1)
            for message, refusal in refusals.items():
                messages += self._instead_of(message, refusal)

    def _instead_of(self, refused: _Message, error: Exception) -> list[_Message]:
        """Packed records are tried one by one, and a single record is rejected."""
        if refused.topic != self._kafka.topic("telemetry"):
            log.warning("Kafka refuses a rejection (%r): %s", error, quoted(refused.value))
            return []
        if isinstance(records := msgspec.json.decode(refused.value), list):
            return self._messages(records, pack_size=1)
        rejection = Rejection(
            reason="malformed" if isinstance(error, InvalidRecordError) else "oversized",
            detail=f"Kafka refuses it: {error}",
            source=refused.topic,
            position=-1,
            vehicle_id=refused.key,
            record=quoted(refused.value),
        )
        return self._messages(self._throttled([rejection]))
