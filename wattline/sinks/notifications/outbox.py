"""What one route has been told, and what it is still owed. There is no I/O here, and no clock."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from wattline.config import Notify, Route
from wattline.sinks.notifications.notices import Notice


class Told(msgspec.Struct):
    """The last `notice` of one condition that a route was sent, and the Unix time at which it was last sent."""

    notice: Notice
    at: float


class OutboxState(msgspec.Struct):
    """All that is saved for a route. What it is owed is worked out again from the outputs, which never expire."""

    told: dict[str, Told] = {}
    """By the notice's key."""
    has_begun: bool = False


class Change(NamedTuple):
    """All the events of one condition since the route was last told of it."""

    latest: Notice
    raised: Notice | None
    """The last time that it was raised, if it was."""
    times_raised: int


class Digest(NamedTuple):
    """The contents of one message."""

    changes: list[Change]
    reminders: list[Notice]


class Outbox:
    """Gathers a route's notices into digests. However long the route is down, it holds one change for each condition.

    Args:
        route: Which notices are wanted.
        rules: How long to gather for, and when to repeat.
        state: What it carries on from, and keeps up to date.

    >>> outbox = Outbox(Route(url="json://localhost"), Notify(group_s=30), OutboxState())
    >>> for bus in ("bus-1", "bus-2"):
    ...     fields = dict(time="2024-01-15T01:00:00Z", kind="not_charging", severity="critical", depot=None, message="")
    ...     outbox.add(Notice(vehicle_id=bus, event="raised", **fields), now=0)
    >>> outbox.due(now=10), len(outbox.due(now=30).changes)
    (None, 2)
    """

    def __init__(self, route: Route, rules: Notify, state: OutboxState) -> None:
        self._route, self._rules, self._state = route, rules, state
        self._changes: dict[str, Change] = {}
        self._gathering_since = 0.0
        self._in_force: dict[str, Notice] = {}

    def catch_up(self, history: Iterable[Notice], now: float, *, skips_past: bool = False) -> None:
        """Take the notices that were there at the start, less those that the route has been told of.

        Args:
            history: Each condition's notices from its first, in order.
            now: The Unix time.
            skips_past: Whether a route that is new is spared the conditions that have already ended.
        """
        latest = {}
        for notice in history:
            self.add(notice, now)
            latest[notice.key] = notice
            if (told := self._state.told.get(notice.key)) and told.notice.is_same_event(notice):
                self._changes.pop(notice.key, None)
        if skips_past and not self._state.has_begun:
            for key in latest.keys() & self._changes.keys():
                if latest[key].is_raised:
                    self._changes[key] = Change(latest[key], latest[key], 1)
                else:
                    self._state.told[key] = Told(self._changes.pop(key).latest, now)
            self._state.has_begun = True

    def add(self, notice: Notice, now: float) -> None:
        """Take a `notice` that came at the Unix time `now`, if it is one for this route."""
        # A clearing goes wherever its raising went, even if the bus has since changed depots.
        if notice.is_raised and self._wants(notice):
            self._in_force[notice.key] = notice
        elif notice.is_raised or not self._in_force.pop(notice.key, None):
            return
        if not self._changes:
            self._gathering_since = now
        _, raised, times = self._changes.get(notice.key, (None, None, 0))
        self._changes[notice.key] = Change(notice, notice if notice.is_raised else raised, times + notice.is_raised)

    def due(self, now: float, *, at_once: bool = False) -> Digest | None:
        """What to send at the Unix time `now`, or None. With `at_once`, it does not wait for more to gather."""
        if self._changes and not at_once and 0 <= now - self._gathering_since < self._rules.group_s:
            return None
        standing = [notice for key, notice in self._in_force.items() if key not in self._changes]
        # One that is due brings the rest of its severity with it, so that reminders come as one message.
        severities = {notice.severity for notice in standing if self._is_due_again(notice, now)}
        digest = Digest(list(self._changes.values()), [one for one in standing if one.severity in severities])
        return digest if digest.changes or digest.reminders else None

    def confirm(self, digest: Digest, now: float) -> None:
        """Note that `digest` was delivered at the Unix time `now`. What came while it was being sent is still owed."""
        for notice in (*(change.latest for change in digest.changes), *digest.reminders):
            self._state.told[notice.key] = Told(notice, now)
        for sent in digest.changes:
            change = self._changes.pop(sent.latest.key)
            if change is not sent:
                times = change.times_raised - sent.times_raised
                self._changes[sent.latest.key] = Change(change.latest, change.raised if times else None, times)
        self._gathering_since = now

    def _wants(self, notice: Notice) -> bool:
        route = self._route
        # What has no depot goes to every route, or nobody might be told.
        is_here = not route.depots or notice.depot is None or notice.depot in route.depots
        return is_here and route.severity in ("warning", notice.severity)

    def _is_due_again(self, notice: Notice, now: float) -> bool:
        every_s = self._rules.repeat_critical_s if notice.severity == "critical" else self._rules.repeat_warning_s
        return now - self._state.told[notice.key].at >= every_s
