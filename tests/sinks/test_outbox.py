"""What a route is owed, how it is worded, and what the watchdog notices. Time is given, and nothing is sent."""

import random

import msgspec
import pytest

from wattline.config import Notify, Route
from wattline.io.times import as_stamp
from wattline.sinks.notifications.notices import Notice
from wattline.sinks.notifications.outbox import Outbox, OutboxState
from wattline.sinks.notifications.watchdog import Watchdog
from wattline.sinks.notifications.wording import compose


def notice(bus, event="raised", time=0, severity="critical", depot=None):
    fields = {"kind": "not_charging", "message": "Check the plug.", "severity": severity, "depot": depot}
    return Notice(vehicle_id=bus, time=as_stamp(time), event=event, **fields)


def outbox(state=None, **route):
    return Outbox(Route(url="json://localhost", **route), Notify(), state or OutboxState())


def deliver(box, now):
    """The buses that had changed, and those that it was reminded of."""
    if (digest := box.due(now)) is None:
        return None
    box.confirm(digest, now)
    return [change.latest.vehicle_id for change in digest.changes], [one.vehicle_id for one in digest.reminders]


def test_a_route_gets_its_severity_and_its_depot_and_what_has_no_depot():
    box = outbox(severity="critical", depots=["north"])
    for one in (
        notice("here", depot="north"),
        notice("there", depot="south"),
        notice("there", "cleared", depot="south"),
        notice("mild", severity="warning", depot="north"),
        notice(None),
    ):
        box.add(one, 0)
    assert deliver(box, 30) == (["here", None], [])
    box.add(notice("here", "cleared", depot="south"), 40)
    assert deliver(box, 70) == (["here"], [])


def test_a_storm_is_one_short_message_that_names_its_buses():
    box = outbox()
    for number in range(5000):
        box.add(notice(f"bus-{number:04}"), number / 200)
    assert box.due(29) is None
    message = compose(box.due(30), "Europe/Zurich")
    assert (message.title, message.level) == ("Wattline: not charging, bus-0000 (5000 new)", "failure")
    assert "Critical: bus-0000, not charging since 01 Jan 01:00 CET. Check the plug." in message.body
    assert message.body.endswith("bus-0209 and 4790 more.") and len(message.body) < 4000


def test_what_stays_in_force_is_repeated_together_by_severity():
    box = outbox()
    box.add(notice("a"), 0)
    box.add(notice("mild", severity="warning"), 0)
    deliver(box, 30)
    box.add(notice("b"), 1000)
    deliver(box, 1030)
    assert [deliver(box, now) for now in (3600, 3630, 4700)] == [None, ([], ["a", "b"]), None]
    box.add(notice("a", "cleared"), 5000)
    deliver(box, 5030)
    assert deliver(box, 86_430) == ([], ["mild", "b"])


def test_a_new_route_is_spared_the_past_but_not_what_it_missed_since():
    history = [notice("old", time=1), notice("old", "cleared", 2), notice("standing", time=3)]
    state = OutboxState()
    (first := outbox(state)).catch_up(history, 0, skips_past=True)
    assert deliver(first, 30) == (["standing"], [])
    history += [notice("brief", time=60), notice("brief", "cleared", 120)]
    (second := outbox(state)).catch_up(history, 100, skips_past=True)
    assert compose(second.due(130), "UTC").body == (
        "Cleared:\nCritical: brief, not charging since 01 Jan 00:01 UTC until 01 Jan 00:02 UTC. "
        "It said: Check the plug."
    )


@pytest.mark.parametrize("seed", range(10))
def test_each_raising_is_told_once_through_restarts_and_slow_or_failed_sends(seed):
    rng, history, raised, told = random.Random(seed), [], set(), []
    box, sending = outbox(state := OutboxState()), None
    for now in range(0, 3000, 5):
        if (draw := rng.random()) < 0.5:
            raised ^= {bus := rng.choice("abcd")}
            history.append(notice(bus, "raised" if bus in raised else "cleared", now))
            box.add(history[-1], now)
        elif draw < 0.55:
            box, sending = outbox(state := msgspec.json.decode(msgspec.json.encode(state), type=OutboxState)), None
            box.catch_up(history, now)
        elif sending and draw < 0.8:
            box.confirm(sending, now)
            told, sending = told + sending.changes, None
        else:
            sending = box.due(now)
    told += last.changes if (last := box.due(now, at_once=True)) else []
    assert sum(change.times_raised for change in told) == sum(one.is_raised for one in history)
    assert {change.latest.key: change.latest for change in told} == {one.key: one for one in history}


@pytest.mark.parametrize(
    ("heard", "is_in_service", "is_feed_reported", "expected"),
    [
        (["broker_down", "workers_down", "feed_down"], True, False, []),
        ([], True, False, [("broker_down", 121)]),
        (["broker_down"], True, False, [("workers_down", 121)]),
        (["broker_down", "workers_down"], True, False, [("feed_down", 901)]),
        (["broker_down", "workers_down"], False, False, []),
        (["broker_down", "workers_down"], True, True, []),
    ],
)
def test_only_the_first_silent_part_is_blamed(heard, is_in_service, is_feed_reported, expected):
    seen, now = [], 0
    watchdog = Watchdog(Notify(), {}, lambda one: seen.append((one.kind, now)), 0)
    for now in range(2000):
        for kind in heard:
            watchdog.hear(kind, now)
        watchdog.check(now, is_in_service=is_in_service, is_feed_reported=is_feed_reported)
    assert seen == expected


def test_a_quiet_night_does_not_count_against_the_morning():
    seen = []
    watchdog = Watchdog(Notify(), {}, seen.append, 0)
    for now, is_in_service, count in ((30_000, False, 0), (30_800, True, 0), (31_000, True, 1)):
        watchdog.hear("broker_down", now)
        watchdog.hear("workers_down", now)
        watchdog.check(now, is_in_service=is_in_service, is_feed_reported=False)
        assert len(seen) == count
    watchdog.hear("feed_down", 32_000)
    assert [(one.kind, one.event) for one in seen] == [("feed_down", "raised"), ("feed_down", "cleared")]
