"""The producer through which `wattline produce` and the bridges write to Kafka."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from kafka import KafkaProducer
from kafka.errors import InvalidRecordError, MessageSizeTooLargeError, RecordListTooLargeError, UnknownError

from wattline.config import Kafka
from wattline.kafka.connection import client_options
from wattline.schemas.rejections import Rejection
from wattline.schemas.summaries import AnySummary

_MAX_UNCONFIRMED_BYTES = 8 << 20
"""Bounds memory when Kafka is slow. Chosen as 32 batches, so that waiting for them is a small part of the time."""
_BATCH_BYTES = 256 << 10
"""Chosen to hold several packed messages, which the default of 16 KiB does not, within a broker's limit of 1 MB."""
_MAX_RECONNECT_WAIT_MS = 1000
"""Chosen so that sending resumes within a second of a broker's return."""
_REFUSALS = (MessageSizeTooLargeError, RecordListTooLargeError, InvalidRecordError)
"""The errors that are a message's own fault, so that sending it again cannot help."""

OnRefusal = Callable[[Exception], None]


class Producer:
    """A Kafka producer with a bounded buffer, which raises an error for any message that Kafka did not take.

    kafka-python's own neither bounds its buffer nor reports a failed send unless it is asked.

    Args:
        kafka: The connection's settings. The topics must exist.
        timeout_ms: How long a message may take to be delivered, or None for kafka-python's defaults.
        **options: Further arguments for `KafkaProducer`.
    """

    def __init__(self, kafka: Kafka, timeout_ms: int | None = None, **options: Any) -> None:
        if timeout_ms:
            options.update(max_block_ms=timeout_ms, request_timeout_ms=timeout_ms // 2, delivery_timeout_ms=timeout_ms)
        # Longer than the delivery timeout, so that a message's own error is the one that is raised.
        self._confirm_timeout_s = 2 * timeout_ms / 1000 if timeout_ms else None
        self._kafka = kafka
        self._unconfirmed: list[tuple[Any, OnRefusal | None]] = []
        self._unconfirmed_bytes = 0
        self._client = KafkaProducer(
            **client_options(kafka),
            acks="all",
            batch_size=_BATCH_BYTES,
            reconnect_backoff_max_ms=_MAX_RECONNECT_WAIT_MS,
            metrics_enabled=False,
            **options,
        )

    def send(
        self,
        topic: str,
        key: str | None,
        value: bytes,
        headers: list[tuple[str, bytes]] | None = None,
        *,
        on_refusal: OnRefusal | None = None,
    ) -> Any:
        """Queue a message, and wait only if the buffer is full.

        Args:
            topic: The topic's full name.
            key: Chooses the partition.
            value: The message.
            headers: Its Kafka headers.
            on_refusal: Is given the error, which is then not raised, if Kafka will never take this message. It
                needs the option `enable_idempotence=False`, or one refusal fails all later messages alike.

        Returns:
            kafka-python's future for its delivery, or None if it was refused at once.

        Raises:
            KafkaError: If this message or an earlier one is known to have failed.
        """
        try:
            delivery = self._client.send(topic, value, key.encode() if key else None, headers)
        except _REFUSALS as error:
            if not on_refusal:
                raise
            on_refusal(error)
            return None
        self._keep(delivery, len(value), on_refusal)
        return delivery

    def _keep(self, delivery: Any, size: int, on_refusal: OnRefusal | None = None) -> None:
        self._unconfirmed.append((delivery, on_refusal))
        self._unconfirmed_bytes += size
        if self._unconfirmed[0][0].failed() or self._unconfirmed_bytes > _MAX_UNCONFIRMED_BYTES:
            self.confirm()

    def send_summary(self, summary: AnySummary) -> None:
        """Queue `summary` for the fleet stage, which reads only the first partition of its topic."""
        value = msgspec.json.encode(summary)
        self._keep(self._client.send(self._kafka.topic("summaries"), value, partition=0), len(value))

    def send_rejection(self, rejection: Rejection) -> None:
        """Queue `rejection` for the topic of rejected records, keyed by its vehicle."""
        self.send(self._kafka.topic("rejected"), rejection.vehicle_id, msgspec.json.encode(rejection))

    def confirm(self) -> None:
        """Wait until Kafka has every message sent so far.

        Raises:
            KafkaError: If one of them failed or timed out.
        """
        # kafka-python's flush gives up if a batch is split to fit the broker's limit. Its messages are still sent.
        with suppress(UnknownError):
            self._client.flush(self._confirm_timeout_s)
        for delivery, on_refusal in self._unconfirmed:
            try:
                if not delivery.succeeded():
                    delivery.get(self._confirm_timeout_s)
            except _REFUSALS as error:
                if not on_refusal:
                    raise
                on_refusal(error)
        self._unconfirmed, self._unconfirmed_bytes = [], 0

    def close(self, timeout_s: float) -> None:
        """Disconnect, after giving queued messages up to `timeout_s` to be sent."""
        self._client.close(timeout=timeout_s)
