"""The bridges' way into Kafka: a bounded queue that a background thread sends, retrying until Kafka has it."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
from aiokafka.errors import KafkaError

from wattline.config import Settings
from wattline.kafka.connection import check_authorised
from wattline.kafka.producer import InvalidRecordError, Message, Producer, rejection_message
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
_LULL_S, _MAX_LULLS = 0.002, 25
"""A batch gathers until nothing more comes for this long, or for 50 ms. Chosen to delay no answer by much."""
_DELIVERY_TIMEOUT_S = 15.0
"""After this the producer connects anew. Chosen to outlast the election of a new partition leader."""
_DRAIN_TIMEOUT_S = 10.0
"""How long leaving waits for the queue to empty. A judgement: the time that `docker stop` allows."""

Item = dict[str, Any] | Rejection
"""A record, with at least `vehicle_id` and `time`, or a rejection."""


@dataclass
class _Batch:
    """The submissions that are sent together."""

    items: list[Item] = field(default_factory=list)
    size: int = 0
    """Its items, where an empty submission counts as one."""
    done: Future[None] = field(default_factory=Future)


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
        self._waiting: deque[_Batch] = deque()
        self._size = 0
        self._throttle, self._period_ends = RejectionThrottle(), time.monotonic() + PERIOD_S
        self._producer = Producer(settings.kafka, _DELIVERY_TIMEOUT_S)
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
            else:
                self._producer.close()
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
            while wait and self._size >= self._limit and not self._failure:
                self._changed.wait()
            return self._append(self._throttled(items))

    def _throttled(self, items: Sequence[Item]) -> list[Item]:
        return [item for item in items if not isinstance(item, Rejection) or self._throttle.admit(item)]

    def _append(self, items: Sequence[Item]) -> Future[None]:
        if not self._waiting or self._waiting[-1].size >= _BATCH_RECORDS:
            self._waiting.append(_Batch())
            self._waiting[-1].done.set_running_or_notify_cancel()
            self._changed.notify_all()
        batch, size = self._waiting[-1], max(len(items), 1)
        batch.items += items
        batch.size += size
        self._size += size
        return batch.done

    def _end_period(self) -> None:
        self._period_ends = time.monotonic() + PERIOD_S
        if counts := self._throttle.end_period():
            self._append(counts)

    def _run(self) -> None:
        try:
            while True:
                batch = self._next_batch()
                self._deliver(self._messages(batch.items))
                batch.done.set_result(None)
                with self._changed:
                    self._size -= batch.size
                    self._changed.notify_all()
        except Exception as error:  # Whatever ends this thread must end the bridge, or it would stall unseen.
            with self._changed:
                self._failure = error
                self._changed.notify_all()
            self._on_failure()

    def _next_batch(self) -> _Batch:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, self._period_ends - time.monotonic())
            if time.monotonic() >= self._period_ends:
                self._end_period()
            if not self._waiting:
                return _Batch()
            for _ in range(_MAX_LULLS):
                size = self._waiting[0].size
                if size >= _BATCH_RECORDS or (not self._changed.wait(_LULL_S) and self._waiting[0].size == size):
                    break
            return self._waiting.popleft()

    def _messages(self, items: Sequence[Item], pack_size: int = MAX_PACK) -> list[Message]:
        telemetry = self._kafka.topic("telemetry")
        messages, by_vehicle = [], defaultdict(list)
        for item in items:
            if isinstance(item, Rejection):
                messages.append(rejection_message(self._kafka, item))
            else:
                by_vehicle[item["vehicle_id"]].append(item)
        for vehicle, records in by_vehicle.items():
            values = pack(records, min(len(records), pack_size), self._max_bytes)
            messages += [Message(telemetry, vehicle, value) for value in values]
        return messages

    def _deliver(self, messages: list[Message]) -> None:
        while messages:
            refused: list[tuple[Message, Exception]] = []
            try:
                self._producer.send(messages, refused)
            except (KafkaError, OSError) as error:
                check_authorised(self._kafka, error)
                # What is sent twice counts once, so a fresh start is always safe.
                log.warning("Kafka has not taken %d waiting records; trying again after %r", self._size, error)
                time.sleep(1)
            else:
                messages = [one for refusal in refused for one in self._instead_of(*refusal)]

    def _instead_of(self, refused: Message, error: Exception) -> list[Message]:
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
        with self._changed:
            return self._messages(self._throttled([rejection]))
