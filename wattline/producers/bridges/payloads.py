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
from wattline.producers.layouts import Source, source_of
from wattline.producers.positions import from_gcj02
from wattline.producers.vocabulary import understand
from wattline.telemetry.records import MAX_NAME_LENGTH
from wattline.times import TimeReader

_MAX_NESTING = 8
_VALUE_KEYS = ("value", "val", "v")


class PayloadError(ValueError):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Payloads:
    def __init__(self, settings: Settings) -> None:
        layout = self._layout = settings.layout
        self._max_bytes = settings.worker.max_message_bytes
        self._times = TimeReader(layout.timezone or settings.fleet.timezone or "UTC", layout.time_format, "time")
        self._mapped = {column.column: (name, source_of(name, column)) for name, column in layout.signals.items()}
        self._patterns = [re.compile(_as_regex(topic)) for topic in settings.mqtt.topics]
        self.filters = [re.sub(r"\{\w+\}", "+", topic) for topic in settings.mqtt.topics]
        self._meaning = lru_cache(10_000)(self._look_up)

    def records(self, topic: str, payload: bytes, arrival: float | None) -> list[dict[str, Any]]:
        """`arrival` stands in for a missing time. It is None for a message that may be old."""
        if len(payload) > self._max_bytes:
            raise PayloadError("oversized", f"{len(payload)} bytes, and the limit is {self._max_bytes}")
        try:
            parsed = json.loads(payload)
        except (ValueError, RecursionError) as error:
            raise PayloadError("malformed", str(error)) from None
        named = next((found.groupdict() for pattern in self._patterns if (found := pattern.fullmatch(topic))), {})
        return [
            self._record(one, named, arrival) for one in (parsed if isinstance(parsed, list) and parsed else [parsed])
        ]

    def _record(self, message: Any, named: dict[str, str], arrival: float | None) -> dict[str, Any]:
        record: dict[str, Any] = {"vehicle_id": named.get("vehicle_id"), "time": arrival}
        for key, value in _flattened(message if isinstance(message, dict) else {"value": message}):
            name, source = self._meaning(named["signal"] if "signal" in named and key in _VALUE_KEYS else key)
            if value is None or name is None:
                continue
            if name == "time":
                record[name] = self._seconds(value)
            elif name in ("vehicle_id", "route_id"):
                # The topic's word on the vehicle stands, since that is what a broker's access list controls.
                record[name] = record.get(name) or str(value)
            elif source and name == "charging":
                record[name] = str(value).lower().removesuffix(".0") in map(str.lower, source.column.true_values)
            elif source and math.isfinite(number := _number(value)) and number not in source.column.missing:
                record[name] = number * source.scale + source.offset

        vehicle = record["vehicle_id"]
        if not vehicle or len(vehicle) > MAX_NAME_LENGTH or not vehicle.isprintable():
            raise PayloadError("no_vehicle", "neither the topic nor the message names a usable vehicle")
        if record["time"] is None:
            raise PayloadError("bad_time", "it is retained or repeated, and does not say when it was measured")
        if len(record) == 2:
            raise PayloadError("no_signal", "holds no known signal; see layout.signals")
        if not record.get("route_id", "").isprintable():
            del record["route_id"]
        if self._layout.datum == "gcj02" and "latitude" in record and "longitude" in record:
            shifted = from_gcj02(np.array(record["latitude"]), np.array(record["longitude"]))
            record["latitude"], record["longitude"] = map(float, shifted)
        return record

    def _seconds(self, value: Any) -> float:
        try:
            seconds = _number(value)
            seconds = (
                float(self._times.read([str(value)])[0]) if math.isnan(seconds) or self._layout.time_format else seconds
            )
        except WattlineError as error:
            raise PayloadError("bad_time", str(error)) from None
        if not math.isfinite(seconds):
            raise PayloadError("bad_time", "its time cannot be read; see layout.time_format")
        return seconds

    def _look_up(self, key: str) -> tuple[str | None, Source | None]:
        if key in self._mapped:
            return self._mapped[key]
        if key in (self._layout.time, self._layout.vehicle_id, "ts"):
            return "vehicle_id" if key == self._layout.vehicle_id else "time", None
        heading = understand(key) or understand(key.rpartition(".")[2])
        if heading is None or heading.meaning in (*self._layout.signals, "date", "position"):
            return None, None
        if heading.meaning in ("time", "vehicle_id"):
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
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
