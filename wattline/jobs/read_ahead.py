"""Overlapping the making of items with their use."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, each made on another thread while the one before it is in use."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(remaining, 1))
        while ready := coming.result():
            coming = pool.submit(list, islice(remaining, 1))
            yield ready.pop()
