"""Fetched messages as columns, since aiokafka's object for each message costs as much as the engine's work on it."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
from aiokafka.consumer.fetcher import FetchResult

from wattline.arrays import Array

CONTROL_HEADER = "wattline"
"""Marks a tick or a sign-off, so that other readers of the topic can skip it."""

_ENVELOPE = np.dtype(
    [("offset", "i8"), ("sent_s", "f8"), ("size", "i4"), ("has_key", "?"), ("is_control", "?")], align=True
)


@dataclass
class Fetch:
    """Consecutive messages of one partition."""

    values: list[bytes]
    """A null value is empty."""
    envelopes: Array
    """For each message: its `offset`, its timestamp as `sent_s`, its value's `size`, `has_key` and `is_control`."""

    @classmethod
    def of(cls, messages: Iterable[Any]) -> Self:
        """From aiokafka's records."""
        values, sizes, offsets, sent_ms, unkeyed, controls = [], [], [], [], [], []
        for index, message in enumerate(messages):
            values.append(value := message.value or b"")
            sizes.append(len(value))
            offsets.append(message.offset)
            sent_ms.append(message.timestamp or 0)
            if not message.key:
                unkeyed.append(index)
            if message.headers and CONTROL_HEADER in dict(message.headers):
                controls.append(index)
        envelopes = np.zeros(len(values), _ENVELOPE)
        envelopes["offset"], envelopes["sent_s"], envelopes["size"] = offsets, np.array(sent_ms) / 1000, sizes
        envelopes["has_key"] = True
        envelopes["has_key"][unkeyed], envelopes["is_control"][controls] = False, True
        return cls(values, envelopes)

    @classmethod
    def concat(cls, fetches: Sequence[Self]) -> Self:
        """The messages of these fetches, one after another."""
        if len(fetches) == 1:
            return fetches[0]
        envelopes = np.concatenate([np.empty(0, _ENVELOPE), *(fetch.envelopes for fetch in fetches)])
        return cls(list(chain.from_iterable(fetch.values for fetch in fetches)), envelopes)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Self:
        # Copying a list touches each of its objects.
        is_whole = rows.indices(len(self)) == (0, len(self), 1)
        return self if is_whole else type(self)(self.values[rows], self.envelopes[rows])

    def offset(self, index: int) -> int:
        """Of the message at `index`."""
        return int(self.envelopes["offset"][index])

    def index_of(self, offset: int) -> int:
        """Of the first message at or after `offset`."""
        return int(np.searchsorted(self.envelopes["offset"], offset))

    @property
    def size(self) -> int:
        """The bytes in its values."""
        return int(self.envelopes["size"].sum())


def fetch_as_columns(consumer: Any) -> None:
    """Make an `AIOKafkaConsumer`, not yet started, give a `Fetch` wherever it would give a list of records."""
    start = consumer.start

    async def start_adjusted() -> None:
        await start()
        consumer._fetcher._records = _Results(consumer._fetcher._records)

    consumer.start = start_adjusted


class _Results(OrderedDict[Any, Any]):
    """Where aiokafka keeps each partition's answer from the broker until it is asked for."""

    def __setitem__(self, partition: Any, result: Any) -> None:
        if isinstance(result, FetchResult):
            result.getall = partial(_take_all, partition, result)
        super().__setitem__(partition, result)


def _take_all(partition: Any, result: Any, _: int | None) -> Fetch:
    """aiokafka still checks the CRCs and leaves out aborted transactions. Only the last copy of each record goes."""
    if not result.check_assignment(partition) or not result.has_more():
        return Fetch.of([])
    records = result._partition_records
    records._consumer_record = lambda _, record: record
    fetch = Fetch.of(records._records_iterator)
    result._update_position()
    result._partition_records = None
    return fetch
