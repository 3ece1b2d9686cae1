"""JSON messages on named topics, as records."""

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from wattline.config import Column, Settings
from wattline.errors import WattlineError
from wattline.io.cells import BLANKS
from wattline.io.times import TimeReader, from_digits
from wattline.producers.layouts import SignalSource, source_of
from wattline.producers.positions import from_gcj02, split_positions
from wattline.producers.vocabulary import parse_heading
from wattline.telemetry.records import MAX_NAME_LENGTH
from wattline.telemetry.signals import NAMES

_MAX_NESTING = 8
"""Bounds recursion. Chosen well above the two or three levels of an ordinary payload."""
_MAX_KEY_LENGTH = 256
"""A longer key, with its parents, is no signal's. Chosen far above real ones, to bound the cache of meanings."""
_VALUE_KEYS = ("value", "val", "v")
_GROUPS = frozenset(
    {
        *("data", "payload", "values", "fields", "tags", "signals", "telemetry", "state", "vehicle", "bus", "can"),
        *("bms", "battery", "pack", "gps", "gnss", "position", "location"),
    }
)
"""Keys under which a usual name, such as `voltage`, still means the vehicle's own signal."""
_TEXTS = ("vehicle_id", "time", "date", "position", "route_id")
_POSITION = ("latitude", "longitude")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")


class PayloadError(ValueError):
    """A message, or an element of one, that gives no record: the `reason`, the `detail`, and its `text`."""

    def __init__(self, reason: str, detail: str, text: bytes = b"") -> None:
        super().__init__(detail)
        self.reason, self.text = reason, text


_Value = tuple[str, Any, SignalSource | None]
"""A key, its value, and how that is converted."""


class PayloadDecoder:
    """Turns MQTT messages with JSON payloads into records.

    Args:
        settings: `mqtt.topics` gives the topics' patterns, and the layout maps the payloads' keys.

    >>> list(PayloadDecoder(Settings()).records("fleet/bus-07/soc", b"87", arrival=1700000040))
    [{'vehicle_id': 'bus-07', 'time': 1700000040, 'soc_pct': 87.0}]
    """

    def __init__(self, settings: Settings) -> None:
        layout = self._layout = settings.layout
        self._max_bytes = settings.worker.max_message_bytes
        self._times = TimeReader(layout.timezone or settings.fleet.zone, layout.time_format, "time")
        self._mapped = {column.column: (name, source_of(name, column)) for name, column in layout.signals.items()}
        self._patterns = [re.compile(_as_regex(topic)) for topic in settings.mqtt.topics]
        self.filters = [re.sub(r"\{\w+\}", "+", topic) for topic in settings.mqtt.topics]
        self._meaning = lru_cache(10_000)(self._look_up)

    def records(self, topic: str, payload: bytes, arrival: float | None) -> Iterator[dict[str, Any] | PayloadError]:
        """Decode one message.

        Args:
            topic: Its topic, which may name the vehicle and the signal.
            payload: A JSON object, an array of them, or a bare value.
            arrival: The Unix seconds to use if it has no time, or None for a message that may be old.

        Yields:
            A record for each element, or the error for which that element or the whole message is rejected. The
            elements that are not objects, or are empty, share one error.
        """
        if len(payload) > self._max_bytes:
            yield PayloadError("oversized", f"{len(payload)} bytes, and the limit is {self._max_bytes}", payload)
            return
        try:
            parsed = json.loads(payload)
        except (ValueError, RecursionError) as error:
            yield PayloadError("malformed", str(error), payload)
            return
        named = next((found.groupdict() for pattern in self._patterns if (found := pattern.fullmatch(topic))), {})
        elements = [one for one in parsed if one and isinstance(one, dict)] if isinstance(parsed, list) else [parsed]
        if isinstance(parsed, list) and (len(elements) < len(parsed) or not parsed):
            detail = f"{len(parsed) - len(elements)} of the array's {len(parsed)} elements are not records"
            yield PayloadError("malformed", detail if parsed else "an empty array", payload)
        for one in elements:
            try:
                yield self._record(
                    self._known(one, named.get("signal", "")[:_MAX_KEY_LENGTH]), named.get("vehicle_id"), arrival
                )
            except PayloadError as error:
                yield PayloadError(error.reason, str(error), payload if one is parsed else _as_json(one) or payload)

    def _known(self, message: Any, signal: str) -> dict[str, _Value]:
        """The message's recognised values, by meaning. Of two keys with one meaning, the less nested wins."""
        known: dict[str, _Value] = {}
        for key, value in _flattened(message if isinstance(message, dict) else {"value": message}):
            name, source = self._meaning(signal if signal and key in _VALUE_KEYS else key)
            if name is None or value is None or (isinstance(value, str) and value.strip().lower() in BLANKS):
                continue
            if name not in known or key.count(".") < known[name][0].count("."):
                known[name] = key, value, source
                continue
            first_key, first_value, _ = known[name]
            if key.count(".") == first_key.count(".") and value != first_value and source:
                raise PayloadError("malformed", f"{first_key!r:.60} and {key!r:.60} could both be {name}; map one")
        return known

    def _record(self, known: dict[str, _Value], vehicle: str | None, arrival: float | None) -> dict[str, Any]:
        texts = {name: str(known[name][1]) for name in _TEXTS if name in known}
        for name, text in texts.items():
            if len(text) > MAX_NAME_LENGTH and name != "vehicle_id":
                raise PayloadError("malformed", f"its {name} is longer than {MAX_NAME_LENGTH} characters")
        # The topic's vehicle wins over the payload's, since that is what a broker's access list controls.
        vehicle = vehicle or texts.get("vehicle_id")
        if not vehicle or len(vehicle) > MAX_NAME_LENGTH or not vehicle.isprintable():
            raise PayloadError("no_vehicle", "neither the topic nor the message names a usable vehicle")
        if "date" in texts and _TIME_OF_DAY.match(texts.get("time", "")):
            texts["time"] = f"{texts['date']} {texts['time']}"
        if (time := self._seconds(texts["time"]) if "time" in texts else arrival) is None:
            raise PayloadError("bad_time", "it is retained or repeated, and does not say when it was measured")

        signals: dict[str, Any] = {}
        for name, (_, value, source) in known.items():
            if name == "route_id":
                signals |= {name: texts[name]} if texts[name].isprintable() else {}
            elif source and name == "charging":
                signals[name] = str(value).lower().removesuffix(".0") in map(str.lower, source.column.true_values)
            elif source and math.isfinite(number := _number(value)) and number not in source.column.missing:
                signals[name] = number * source.scale + source.offset
        self._convert_position(signals, texts.get("position"))
        if not signals:
            raise PayloadError("no_signal", "holds no known signal; see layout.signals")
        return {"vehicle_id": vehicle, "time": time, **signals}

    def _convert_position(self, signals: dict[str, Any], both: str | None) -> None:
        if both:
            pair = split_positions([both], longitude_first=self._layout.longitude_first, unreadable=math.nan)[0]
            signals |= dict(zip(_POSITION, pair.tolist(), strict=True)) if np.isfinite(pair).all() else {}
        if self._layout.datum == "gcj02" and signals.keys() & _POSITION:
            if not signals.keys() >= set(_POSITION):
                raise PayloadError("malformed", "on the datum gcj02, latitude and longitude must come together")
            shifted = from_gcj02(*(np.array(signals[name]) for name in _POSITION))
            signals |= dict(zip(_POSITION, map(float, shifted), strict=True))

    def _seconds(self, text: str) -> float:
        try:
            seconds = _number(text)
            if math.isnan(seconds) or self._layout.time_format:
                seconds = float(self._times.read([text])[0])
            elif len(text) == len("YYYYMMDDhhmmss") and text.isdecimal():
                seconds = float(from_digits(np.array([seconds]), self._times.zone)[0])
        except WattlineError as error:
            raise PayloadError("bad_time", str(error)) from None
        if not math.isfinite(seconds):
            raise PayloadError("bad_time", "its time cannot be read; see layout.time_format")
        return seconds

    def _look_up(self, key: str) -> tuple[str | None, SignalSource | None]:
        if key in self._mapped:
            return self._mapped[key]
        if key in (self._layout.time, self._layout.vehicle_id, "ts"):
            return "vehicle_id" if key == self._layout.vehicle_id else "time", None
        *groups, leaf = key.lower().split(".")
        # The voltage under `aux`, or the speed under `fan`, is not the vehicle's.
        is_vehicles = _GROUPS.issuperset(groups) or leaf in NAMES
        heading = parse_heading(key) or (parse_heading(leaf) if is_vehicles else None)
        if heading is None or heading.meaning in self._layout.signals:
            return None, None
        if heading.meaning in ("time", "date", "vehicle_id", "position"):
            return heading.meaning, None
        try:
            return heading.meaning, source_of(heading.meaning, Column(column=key, unit=heading.unit))
        except WattlineError:
            return None, None


def _as_regex(topic: str) -> str:
    wildcards = {"+": "[^/]*", "#": ".*", "{vehicle_id}": "(?P<vehicle_id>[^/]+)", "{signal}": "(?P<signal>[^/]+)"}
    levels = topic.split("/")
    if (
        any(set(level) & set("{}+#") and level not in wildcards for level in levels)
        or max(map(levels.count, list(wildcards)[1:])) > 1
    ):
        raise WattlineError(
            f"mqtt.topics: in {topic!r}, a level may be +, #, {{vehicle_id}}, {{signal}} or plain text."
        )
    return "/".join(wildcards.get(level) or re.escape(level) for level in levels)


def _flattened(message: dict[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth > _MAX_NESTING:
        raise PayloadError("malformed", f"it is nested more than {_MAX_NESTING} deep")
    for key, value in message.items():
        if len(prefix) + len(key) > _MAX_KEY_LENGTH:
            continue
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        elif not (isinstance(value, list) and any(isinstance(one, list | dict) for one in value)):
            yield prefix + key, value


def _as_json(element: Any) -> bytes | None:
    try:
        return json.dumps(element).encode()
    except RecursionError:
        return None


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
