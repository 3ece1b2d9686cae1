"""Outputs as Kafka messages."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from wattline.engine.outputs import Output, as_rows
from wattline.stream.journal import Messages
from wattline.summaries import SUMMARY_TYPES

_encode = msgspec.json.Encoder().encode
_KEYED_BY = {"trips": "trip_id", "stops": "trip_id"}


def as_messages(outputs: Sequence[Output]) -> dict[str, Messages]:
    """Keys and JSON values, by the role of their topic."""
    messages: dict[str, tuple[list[bytes | None], list[bytes]]] = {}

    def add(role: str, keys: Iterable[bytes | None], rows: Sequence[object]) -> None:
        if rows:
            known_keys, values = messages.setdefault(role, ([], []))
            known_keys += keys
            values += map(_encode, rows)

    for output in outputs:
        for role, columns in output.tables.items():
            add(role, map(str.encode, columns[_KEYED_BY.get(role, "vehicle_id")].tolist()), output.rows(role))
        summaries = [row for name, columns in output.summaries.items() for row in as_rows(SUMMARY_TYPES[name], columns)]
        listed: dict[str, Sequence[Any]] = {
            "drift": output.drift,
            "charging": output.requests,
            "rejected": output.rejected,
        }
        for role, rows in (listed | {"summaries": summaries}).items():
            add(role, (row.vehicle_id.encode() if row.vehicle_id else None for row in rows), rows)
    return dict(messages)
