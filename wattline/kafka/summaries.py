"""Telling the fleet stage something from outside the workers."""

import asyncio
import logging
from collections.abc import Iterable

import msgspec
from aiokafka.errors import KafkaError

from wattline.config import Kafka
from wattline.errors import WattlineError
from wattline.kafka.producer import Message, Producer
from wattline.kafka.topics import ensure_topics
from wattline.schemas.summaries import AnySummary

log = logging.getLogger(__name__)

_TIMEOUT_S, _RETRY_S = 10.0, 5.0
"""Chosen to outlast a change of leader, and to notice a broker's return soon without flooding the log."""


class SummaryWriter:
    """Writes summaries, of a kind in which each replaces its bus's last, without holding up the caller.

    While the broker is away it keeps the latest for each bus.

    Args:
        kafka: The broker and the topics' names.
    """

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._waiting: dict[str, AnySummary] = {}
        self._has_work = asyncio.Event()
        self._producer: Producer | None = None

    def put(self, summaries: Iterable[AnySummary]) -> None:
        """Queue these `summaries`."""
        for summary in summaries:
            self._waiting[summary.vehicle_id] = summary
            self._has_work.set()

    async def run(self) -> None:
        """Write what is queued, at least once, until cancelled."""
        while await self._has_work.wait():
            self._has_work.clear()
            taken, self._waiting = self._waiting, {}
            try:
                await asyncio.to_thread(self._write, taken.values())
            except (KafkaError, WattlineError) as error:
                log.warning("Cannot write to %s, and trying again: %s", self._kafka.topic("summaries"), error)
                self._waiting = taken | self._waiting
                self._has_work.set()
                await asyncio.sleep(_RETRY_S)

    def _write(self, summaries: Iterable[AnySummary]) -> None:
        if self._producer is None:
            ensure_topics(self._kafka, ["summaries"])
            self._producer = Producer(self._kafka, _TIMEOUT_S)
        topic = self._kafka.topic("summaries")
        self._producer.send([Message(topic, None, msgspec.json.encode(summary)) for summary in summaries])
