"""The notifier: an outbox and a service for each route, and the state that they share."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from wattline.config import Notify, Route
from wattline.errors import WattlineError
from wattline.sinks.notifications.delivery import DeliveryError, Service
from wattline.sinks.notifications.notices import Notice
from wattline.sinks.notifications.outbox import Outbox, OutboxState
from wattline.sinks.notifications.state_file import read_state, write_state
from wattline.sinks.notifications.wording import Message, compose

log = logging.getLogger(__name__)

_POLL_S = 0.25
"""Chosen to add no delay that a person would notice."""
_RETRY_S, _LONGEST_RETRY_S = 1.0, 120.0
"""The wait doubles between these, so that a blip costs a second and a service that limits its rate is let alone."""
_ATTEMPTS = 3
"""For a run that ends. What it could not send is sent by the next."""


class Notifier:
    """Delivers notices to routes, at least once. A route that fails holds up no other.

    A message is sent first and recorded afterwards, so a crash between the two repeats it and never loses it.

    Args:
        routes: By name.
        rules: How long to gather for, and when to repeat.
        zone: The time zone that messages give times in.
        path: The state's file. It need not exist.
    """

    def __init__(self, routes: Mapping[str, Route], rules: Notify, zone: str, path: Path) -> None:
        self._zone, self._path = zone, path
        self.state = read_state(path)
        self._services = {name: Service(name, route) for name, route in routes.items()}
        self._outboxes = {
            name: Outbox(route, rules, self.state.outboxes.setdefault(name, OutboxState()))
            for name, route in routes.items()
        }

    def catch_up(self, history: list[Notice], *, skips_past: bool = False) -> None:
        """Give every route the `history` that was there at the start. See `Outbox.catch_up` for `skips_past`."""
        for outbox in self._outboxes.values():
            outbox.catch_up(history, time.time(), skips_past=skips_past)

    def add(self, notice: Notice) -> None:
        """Give every route a new `notice`."""
        for outbox in self._outboxes.values():
            outbox.add(notice, time.time())

    def preview(self) -> Iterator[tuple[str, Message]]:
        """The name of each route that is owed a message now, with that message."""
        for name, outbox in self._outboxes.items():
            if digest := outbox.due(time.time(), at_once=True):
                yield name, compose(digest, self._zone)

    def save(self) -> None:
        """Write the state. A failure is only logged, since people must be told even when a disk is full."""
        try:
            write_state(self._path, self.state)
        except WattlineError as error:
            log.warning("%s A restart may repeat messages.", error)

    async def run(self) -> None:
        """Send each route's messages as they fall due, and retry those that fail, until cancelled."""
        await asyncio.gather(*map(self._serve, self._outboxes))

    async def flush(self) -> None:
        """Send all that is owed now. If a route fails several times, raise `WattlineError` once the rest are done."""
        results = await asyncio.gather(*(self._deliver(name, _ATTEMPTS) for name in self._outboxes))
        if failed := [name for name, is_done in zip(self._outboxes, results, strict=True) if not is_done]:
            raise WattlineError(f"Nothing reached {', '.join(failed)}. Run this again to send what is still owed.")

    async def _serve(self, name: str) -> None:
        while True:
            if self._outboxes[name].due(time.time()):
                await self._deliver(name, None)
            await asyncio.sleep(_POLL_S)

    async def _deliver(self, name: str, attempts: int | None) -> bool:
        """Each attempt carries all that is owed by then."""
        outbox, retry_s, failures = self._outboxes[name], _RETRY_S, 0
        while digest := outbox.due(time.time(), at_once=True):
            message = compose(digest, self._zone)
            try:
                await asyncio.to_thread(self._services[name].send, message)
            except DeliveryError as error:
                log.warning("%s", error)
                if (failures := failures + 1) == attempts:
                    return False
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
            else:
                outbox.confirm(digest, time.time())
                self.save()
                log.info("Sent to %s: %s", name, message.title)
                break
        return True
