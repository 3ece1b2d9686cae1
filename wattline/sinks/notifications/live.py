"""Following the topics on a notifier's behalf."""

import asyncio
import logging
import time

from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.kafka.connection import UnreachableError
from wattline.kafka.consumer import OutputConsumer, Subscription
from wattline.schemas.alerts import Alert
from wattline.schemas.drift import Drift
from wattline.schemas.requests import Request
from wattline.sinks.notifications.notices import Notice, as_notice
from wattline.sinks.notifications.notifier import Notifier
from wattline.sinks.notifications.watchdog import SignOfLife, Watchdog

log = logging.getLogger(__name__)

_CHECK_EVERY_S, _RETRY_S = 0.5, 5.0
"""Chosen to be small beside the silences that are looked for, and not to flood the log."""


class LiveSource:
    """Gives a notifier the alerts and drift alarms of the topics, and the watchdog's notices.

    Args:
        settings: The broker, and the rules under `notify`.
        notifier: Takes the notices, and holds the watchdog's state.
    """

    def __init__(self, settings: Settings, notifier: Notifier) -> None:
        self._kafka, self._notifier = settings.kafka, notifier
        self._watchdog = Watchdog(settings.notify, notifier.state.watchdog, self._emit, time.time())
        self._history: list[Alert | Drift] | None = []
        """Rows wait here until all that was on the topics at the start has been read."""
        self._depots: dict[str | None, str | None] = {}
        self._in_service: set[str] = set()
        self._is_feed_reported = False
        notifier.catch_up([notice for notices in notifier.state.watchdog.values() for notice in notices])

    async def read_once(self) -> None:
        """Give the notifier what is on the topics now."""
        consumer = self._consumer()
        reading = asyncio.create_task(consumer.run())
        await self._catch_up(consumer)
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)

    async def run(self) -> None:
        """Follow the topics until cancelled. A broker that is away, even at the start, is waited for and reported."""
        await asyncio.gather(self._follow(), self._watch())

    async def _follow(self) -> None:
        consumer, has_waited = None, False
        while consumer is None:
            try:
                consumer = await asyncio.to_thread(self._consumer)
            except WattlineError as error:
                # A broker that is starting takes connections before it answers. Any other error at once is a mistake.
                if not (has_waited := has_waited or isinstance(error, UnreachableError)):
                    raise
                log.warning("%s", error)
                await asyncio.sleep(_RETRY_S)
        consumer.on_answer = lambda: self._watchdog.hear("broker_down", time.time())
        reading = asyncio.create_task(consumer.run())
        await asyncio.gather(reading, self._begin(consumer))

    async def _begin(self, consumer: OutputConsumer) -> None:
        await self._catch_up(consumer)
        self._notifier.save()
        log.info("Following %s and %s", self._kafka.topic("alerts"), self._kafka.topic("drift"))

    async def _catch_up(self, consumer: OutputConsumer) -> None:
        await consumer.is_current.wait()
        self._notifier.catch_up(list(map(self._as_notice, self._history or ())), skips_past=True)
        self._history = None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            self._watchdog.check(
                time.time(), is_in_service=bool(self._in_service), is_feed_reported=self._is_feed_reported
            )

    def _consumer(self) -> OutputConsumer:
        subscriptions = {
            "alerts": Subscription(Alert, self._take_row),
            "drift": Subscription(Drift, self._take_row),
            "charging": Subscription(Request, self._take_request),
            "summaries": Subscription(SignOfLife, self._take_sign, recent_s=1),
        }
        return OutputConsumer(self._kafka, subscriptions)

    def _take_row(self, row: Alert | Drift) -> None:
        if row.kind == "feed_down":
            self._is_feed_reported = row.event == "raised"
        if self._history is None:
            self._notifier.add(self._as_notice(row))
        else:
            self._history.append(row)

    def _take_request(self, request: Request) -> None:
        self._depots[request.vehicle_id] = request.depot
        (self._in_service.add if request.state == "in_service" else self._in_service.discard)(request.vehicle_id)

    def _take_sign(self, sign: SignOfLife) -> None:
        if sign.disproves:
            self._watchdog.hear(sign.disproves, time.time())

    def _as_notice(self, row: Alert | Drift) -> Notice:
        return as_notice(row, self._depots.get(row.vehicle_id))

    def _emit(self, notice: Notice) -> None:
        log.warning("%s is %s", notice.kind, notice.event)
        self._notifier.add(notice)
        self._notifier.save()
