"""A producer for a program that outlasts its broker's outages."""

from collections.abc import Iterator
from contextlib import contextmanager

from kafka.errors import KafkaError

from wattline.config import Kafka
from wattline.kafka.producer import Producer
from wattline.kafka.topics import ensure_topics

_TIMEOUT_MS = 10_000
"""Chosen to outlast a change of leader."""


class RenewingProducer:
    """Connects when it is first used, and afresh after a failure, which a `Producer` would raise for ever.

    Args:
        kafka: The connection's settings.
        role: That of the topic to be written, which is created if it is missing.
    """

    def __init__(self, kafka: Kafka, role: str) -> None:
        self._kafka, self._role = kafka, role
        self._producer: Producer | None = None

    @contextmanager
    def confirmed(self) -> Iterator[Producer]:
        """Yield a producer, and then wait until Kafka has all that it was given.

        Raises:
            KafkaError: If a message was not taken.
            WattlineError: If the broker cannot be reached.
        """
        if self._producer is None:
            ensure_topics(self._kafka, [self._role])
            self._producer = Producer(self._kafka, _TIMEOUT_MS)
        try:
            yield self._producer
            self._producer.confirm()
        except KafkaError:
            failed, self._producer = self._producer, None
            failed.close(0)
            raise
