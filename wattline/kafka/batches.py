"""Filling aiokafka's record batches."""

from collections.abc import Iterable, Sequence
from itertools import count, repeat, takewhile
from time import time
from typing import Any

BATCH_BYTES = 900 << 10
"""Below the 1 MiB that a broker takes in one batch by default."""

Headers = list[tuple[str, bytes]]


def filled_batch(
    producer: Any, keys: Sequence[bytes | None], values: Sequence[bytes], headers: Iterable[Headers] | None = None
) -> Any:
    """A batch for an `AIOKafkaProducer`, with as many of these messages as fit, and at least the first."""
    batch, now_ms = producer.create_batch(), int(1000 * time())
    # The public `append` only wraps this one, and would double the time.
    appended = map(batch._builder.append, count(), repeat(now_ms), keys, values, headers or repeat([]))
    batch._relative_offset = sum(1 for _ in takewhile(bool, appended))
    return batch
