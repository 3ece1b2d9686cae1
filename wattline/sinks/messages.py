"""Outputs as Kafka messages."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from wattline.schemas.batch import Batch

_encode = msgspec.json.Encoder().encode


class Messages(NamedTuple):
    """Messages for one topic."""

    keys: list[bytes | None]
    values: list[bytes]


class MessageSink:
    """Gathers the messages of one transaction."""

    def __init__(self) -> None:
        self.messages = defaultdict[str, Messages](lambda: Messages([], []))
        """By the role of their topic."""

    def write(self, batch: Batch) -> None:
        """Encode each row as JSON under its key, and each summary under its vehicle."""
        topics = {name: (batch.keys(name), batch.iter_rows(name)) for name in batch}
        if batch.summaries:
            topics["summaries"] = [summary.vehicle_id for summary in batch.summaries], iter(batch.summaries)
        for role, (keys, rows) in topics.items():
            self.messages[role].keys.extend([key.encode() if key else None for key in keys])
            self.messages[role].values.extend(map(_encode, rows))
