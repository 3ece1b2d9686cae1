"""The fetches that wait for one partition's task, and the flow control that bounds them."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

_FULL_BYTES = 2 << 20
"""One fetch at its largest, so that the next is ready when the task is."""
_WAIT_S = 0.5
"""For room. A healthy task makes some sooner, and Faust is slow to resume a partition once it is paused."""

offset_of, size_of = attrgetter("offset"), attrgetter("serialized_value_size")


class FetchQueue:
    """Faust hands every partition's fetches to one agent, so a full queue must not keep that agent waiting long."""

    def __init__(self, set_paused: Callable[[bool], None]) -> None:
        """`set_paused` stops or resumes the fetching of this partition alone."""
        self.delivered = 0
        """The offset after the last message that has been fetched."""
        self._fetches: deque[list[Any]] = deque()
        self._bytes = 0
        self._set_paused, self._is_paused = set_paused, False
        self._has_room = asyncio.Event()

    def __bool__(self) -> bool:
        return bool(self._fetches)

    async def put(self, messages: list[Any]) -> None:
        """Queue a fetch. If the task is not keeping up, pause the partition and drop the fetch, to be read again."""
        if self._bytes >= _FULL_BYTES and not self._is_paused:
            self._has_room.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_room.wait(), _WAIT_S)
        self.delivered = max(self.delivered, messages[-1].offset + 1)
        if self._bytes >= _FULL_BYTES:
            self._is_paused = True
            self._set_paused(True)
        else:
            self._fetches.append(messages)
            self._bytes += sum(map(size_of, messages))

    def take(self, start: int) -> tuple[list[Any], int]:
        """The queued messages that follow on from the offset `start` without a break, and the offset after them."""
        messages: list[Any] = []
        while self._fetches and self._fetches[0][0].offset <= start:
            fetch = self._fetches.popleft()
            self._bytes -= sum(map(size_of, fetch))
            messages += fetch[bisect_left(fetch, start, key=offset_of) :]
            start = max(start, fetch[-1].offset + 1)
        if self._bytes < _FULL_BYTES:
            self._has_room.set()
            if self._is_paused:
                self._is_paused = False
                self._set_paused(False)
        return messages, start
