"""Noticing that the broker, the workers or the feed have stopped, which they cannot say themselves."""

from collections.abc import Callable

import msgspec

from wattline.config import Notify
from wattline.io.times import as_stamp
from wattline.sinks.notifications.notices import Notice

_UNSURE_AFTER_S = 5.0
"""The broker is asked every 2 s. Once two answers are missing, silence from behind it proves nothing."""
_ADVICE = {
    "broker_down": "Kafka does not answer, so no alert can be raised. Check the broker and the network.",
    "workers_down": "No worker is running, so no alert is raised and no request renewed. Start `wattline worker`.",
    "feed_down": "No bus is being heard. Check the telematics feed and its bridge.",
}


class SignOfLife(msgspec.Struct):
    """Any message of the summaries topic. A worker writes a tick there every few seconds, even when no bus talks."""

    tick: float | None = None
    type: str | None = None
    is_silent: bool = False

    @property
    def disproves(self) -> str | None:
        """The kind of notice that it shows not to hold, if any."""
        if self.tick is not None:
            return "workers_down"
        return "feed_down" if self.type == "Status" and not self.is_silent else None


class Watchdog:
    """Raises a notice for the first of broker, workers and feed that is silent, and clears it when that is heard.

    Args:
        rules: How long each may be silent.
        history: By kind, its last raising and any clearing after it. It is kept up to date, to be saved.
        emit: Takes each new notice.
        now: The Unix time, from which silences are first counted.
    """

    def __init__(
        self, rules: Notify, history: dict[str, list[Notice]], emit: Callable[[Notice], None], now: float
    ) -> None:
        self._rules, self._history, self._emit = rules, history, emit
        self._silent_since = dict.fromkeys(_ADVICE, now)
        self._parked_at = now

    def hear(self, kind: str, now: float) -> None:
        """Note a sign of life, at the Unix time `now`, from the part that the notice `kind` is about."""
        self._silent_since[kind] = now
        if self._is_raised(kind):
            self._history[kind].append(self._notice(kind, "cleared", now))
            self._emit(self._history[kind][-1])

    def check(self, now: float, *, is_in_service: bool, is_feed_reported: bool) -> None:
        """Raise what is due.

        Args:
            now: The Unix time.
            is_in_service: Whether any bus is taken to be out. A fleet that is parked may be quiet for much longer.
            is_feed_reported: Whether the workers' own alert about the feed is in force, which needs no second.
        """
        rules, since = self._rules, self._silent_since
        if now - since["broker_down"] > min(_UNSURE_AFTER_S, rules.stopped_after_s):
            since["workers_down"] = since["feed_down"] = now
        if now - since["workers_down"] > rules.stopped_after_s or is_feed_reported:
            since["feed_down"] = now
        if not is_in_service:
            self._parked_at = now
        feed_s = rules.feed_silent_s if now - self._parked_at > rules.feed_silent_s else rules.parked_silent_s
        for kind in _ADVICE:
            limit_s = feed_s if kind == "feed_down" else rules.stopped_after_s
            if now - since[kind] > limit_s and not self._is_raised(kind):
                self._history[kind] = [self._notice(kind, "raised", since[kind])]
                self._emit(self._history[kind][-1])

    def first_raised(self) -> str | None:
        """The kind of the notice in force that explains any others, or None."""
        return next(filter(self._is_raised, _ADVICE), None)

    def _is_raised(self, kind: str) -> bool:
        return kind in self._history and self._history[kind][-1].is_raised

    @staticmethod
    def _notice(kind: str, event: str, time: float) -> Notice:
        return Notice(
            source="watchdog",
            vehicle_id=None,
            time=as_stamp(time),
            kind=kind,
            event=event,
            severity="critical",
            depot=None,
            message=_ADVICE[kind],
        )
