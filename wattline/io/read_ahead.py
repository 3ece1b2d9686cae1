"""Prefetching an iterator's items on another thread."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same `items`, each made on another thread while the one before it is in use.

    >>> list(read_ahead(range(3)))
    [0, 1, 2]
    """
    remaining = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(remaining, 1))
        while ready := coming.result():
            coming = pool.submit(list, islice(remaining, 1))
            yield ready.pop()
