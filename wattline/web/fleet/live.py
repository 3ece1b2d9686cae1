"""Following the topics for the page, and telling which part of the system has stopped."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from wattline.config import Notify, Settings
from wattline.io.times import DAY_S
from wattline.kafka.consumer import OutputConsumer, Subscription
from wattline.schemas.registry import OUTPUTS
from wattline.sinks.notifications.watchdog import SignOfLife, Watchdog
from wattline.web.fleet.view import FleetView

log = logging.getLogger(__name__)

_RECENT_POWER_S = 300
_RECENT_SEGMENTS_S = 2 * DAY_S
"""How far back power, trips and stops are read at the start. Chosen to fill the page without reading whole topics."""
_MISSED_TICKS, _LEAST_SILENCE_S = 3, 6
"""A worker has stopped after this many ticks, or three of the broker's answers. A screen can say so far sooner than
`notify` would wake someone."""
_CHECK_EVERY_S, _TIDY_EVERY_S = 0.5, 3600


class LiveFleet:
    """Keeps a `view` of the topics that `settings` name, and watches the broker, the workers and the feed."""

    def __init__(self, settings: Settings) -> None:
        self.view = view = FleetView(settings.kafka.prefix, settings.fleet.zone, settings, is_live=True)
        stopped_s = max(_MISSED_TICKS * settings.worker.tick_every_s, _LEAST_SILENCE_S)
        quiet_s = view.silent_after_s
        rules = Notify(stopped_after_s=stopped_s, feed_silent_s=quiet_s, parked_silent_s=quiet_s)
        self._watchdog = Watchdog(rules, {}, lambda _: None, time.time())
        self._heard: set[str] = set()
        handlers: dict[str, tuple[Callable[[Any, float], None], float | None]] = {
            "charging": (view.add_request, None),
            "power": (self._take_power, _RECENT_POWER_S),
            "schedule": (lambda row, _: view.add_schedule(row), None),
            **dict.fromkeys(("alerts", "drift"), (lambda row, _: view.add_notice(row), None)),
            **dict.fromkeys(("trips", "stops"), (lambda row, _: view.add_segment(row), _RECENT_SEGMENTS_S)),
        }
        subscriptions = {name: _subscription(OUTPUTS[name].row_type, *rest) for name, rest in handlers.items()}
        subscriptions["summaries"] = Subscription(SignOfLife, lambda sign: self._hear(sign.disproves), recent_s=1)
        self._consumer = OutputConsumer(settings.kafka, subscriptions)
        self._consumer.on_answer = lambda: self._hear("broker_down")

    def condition(self) -> str:
        """The first of `broker_down`, `workers_down` and `feed_down` that holds; or `connecting`, or `live`."""
        if stopped := self._watchdog.first_raised():
            return stopped
        if not (self._consumer.is_current.is_set() and "workers_down" in self._heard):
            return "connecting"
        # Nothing is taken on trust after a start, or when the workers have just come back.
        return "live" if self.view.is_feed_heard() else "feed_down"

    async def run(self) -> None:
        """Follow the topics until cancelled."""
        await asyncio.gather(self._consumer.run(), self._watch(), self._tidy())

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            self._watchdog.check(time.time(), is_in_service=True, is_feed_reported=False)

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_EVERY_S)
            self.view.forget_strays()

    def _hear(self, kind: str | None) -> None:
        if kind:
            self._heard.add(kind)
            self._watchdog.hear(kind, time.time())

    def _take_power(self, power: Any, published_at: float) -> None:
        self.view.add_power(power, published_at)
        self._hear("feed_down")


def _subscription(row_type: type, handle: Callable[[Any, float], None], recent_s: float | None) -> Subscription:
    def take(row: Any) -> None:
        try:
            handle(row, min(subscription.written_at, time.time()))
        except (ValueError, OverflowError) as error:
            log.warning("A %s row is passed over: %s", row_type.__name__, error)

    subscription = Subscription(row_type, take, recent_s)
    return subscription
