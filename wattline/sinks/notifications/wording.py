"""A digest as the plain text that a person reads."""

import re
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from wattline.sinks.notifications.notices import Notice
from wattline.sinks.notifications.outbox import Change, Digest

_FULL_LINES, _NAMES = 10, 200
"""For each section, and then for each kind. Chosen so that a storm still fits on a screen or two."""
_MAX_NAME, _MAX_SENTENCE = 80, 500
"""Chosen to hold any real name or alert, and to bound what a faulty one can add."""
_PLAIN_NAME = re.compile(r"[\w .#/-]{1,40}")


class Message(NamedTuple):
    """What is sent. Its `level` is one of Apprise's types: failure, warning or success."""

    title: str
    body: str
    level: str


def compose(digest: Digest, zone: str) -> Message:
    """Word a `digest`, with the critical first and its times in `zone`."""
    sections = {
        "New": [change for change in digest.changes if change.latest.is_raised],
        "Still in force": [Change(notice, notice, 1) for notice in digest.reminders],
        "Cleared": [change for change in digest.changes if not change.latest.is_raised],
    }
    sections = {name: sorted(changes, key=_urgency) for name, changes in sections.items() if changes}
    body = "\n\n".join("\n".join([f"{name}:", *_lines(changes, zone)]) for name, changes in sections.items())
    in_force = {
        change.latest.severity for changes in sections.values() for change in changes if change.latest.is_raised
    }
    level = "failure" if "critical" in in_force else "warning" if in_force else "success"
    counts = ", ".join(f"{len(changes)} {name.lower()}" for name, changes in sections.items())
    first = next(iter(sections.values()))[0].latest
    # Not every service escapes a title, so only a plain name goes in one.
    subject = f"{_kind(first)}, {first.vehicle_id or 'fleet'}"
    subject = subject if all(map(_PLAIN_NAME.fullmatch, subject.split(", ", 1))) else "alerts"
    return Message(f"Wattline: {subject} ({counts})", body, level)


def _urgency(change: Change) -> tuple[bool, bool, str, str]:
    notice = change.latest
    return notice.severity != "critical", notice.vehicle_id is not None, notice.time, notice.key


def _lines(changes: list[Change], zone: str) -> list[str]:
    lines = [_line(change, zone) for change in changes[:_FULL_LINES]]
    rest = defaultdict(list)
    for change in changes[_FULL_LINES:]:
        rest[_kind(change.latest)].append(_name(change.latest))
    for kind, names in rest.items():
        more = f" and {len(names) - _NAMES} more" if len(names) > _NAMES else ""
        lines.append(f"Also {kind}: {', '.join(names[:_NAMES])}{more}.")
    return lines


def _line(change: Change, zone: str) -> str:
    latest, raised, times = change
    when = [f"since {_clock(raised.time, zone)}"] if raised else []
    when += [] if latest.is_raised else [f"until {_clock(latest.time, zone)}"]
    again = f", the last of {times} times" if times > 1 else ""
    depot = f" ({_as_text(latest.depot, _MAX_NAME)})" if latest.depot else ""
    advice = _as_text(raised.message, _MAX_SENTENCE) if raised else ""
    advice = f"It said: {advice}" if advice and not latest.is_raised else advice
    severity = _as_text(latest.severity, _MAX_NAME).capitalize()
    return f"{severity}: {_name(latest)}{depot}, {_kind(latest)} {' '.join(when)}{again}. {advice}".rstrip()


def _name(notice: Notice) -> str:
    return _as_text(notice.vehicle_id or "fleet", _MAX_NAME)


def _kind(notice: Notice) -> str:
    return _as_text(notice.kind, _MAX_NAME).replace("_", " ")


def _clock(stamp: str, zone: str) -> str:
    try:
        return datetime.fromisoformat(stamp).astimezone(ZoneInfo(zone)).strftime("%d %b %H:%M %Z")
    except (ValueError, OverflowError):
        return _as_text(stamp, _MAX_NAME)


def _as_text(text: str, length: int) -> str:
    """One line, in which no "@" can summon a chat's members. Apprise escapes HTML and Markdown."""
    line = "".join(letter if letter.isprintable() else " " for letter in text[:length])
    return line.replace("@", "@\N{ZERO WIDTH SPACE}")
