"""The fetches that wait for one partition's task, and the flow control that bounds them."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from wattline.kafka.fetches import Fetch

_FULL_BYTES = 2 << 20
"""One fetch at its largest, so that the next is ready when the task is."""
_WAIT_S = 0.5
"""For room. A healthy task makes some sooner, and Faust is slow to resume a partition once it is paused."""


class FetchQueue:
    """Faust hands every partition's fetches to one agent, so a full queue must not keep that agent waiting long."""

    def __init__(self, set_paused: Callable[[bool], None]) -> None:
        """`set_paused` stops or resumes the fetching of this partition alone."""
        self.delivered = 0
        """The offset after the last message that has been fetched."""
        self._fetches: deque[Fetch] = deque()
        self._bytes = 0
        self._set_paused, self._is_paused = set_paused, False
        self._has_room = asyncio.Event()

    def __bool__(self) -> bool:
        return bool(self._fetches)

    async def put(self, fetch: Fetch) -> None:
        """Queue a fetch, and pause the partition if its task is not keeping up.

        A fetch that comes in spite of the pause is dropped, to be read again.
        """
        if self._bytes >= _FULL_BYTES and not self._is_paused:
            self._has_room.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_room.wait(), _WAIT_S)
        self.delivered = max(self.delivered, fetch.offset(-1) + 1)
        is_full = self._bytes >= _FULL_BYTES
        if not (is_full and self._is_paused):
            self._fetches.append(fetch)
            self._bytes += fetch.size
        if is_full:
            self._is_paused = True
            self._set_paused(True)

    def take(self, start: int) -> tuple[Fetch, int]:
        """The queued messages that follow on from the offset `start` without a break, and the offset after them."""
        taken = []
        while self._fetches and self._fetches[0].offset(0) <= start:
            fetch = self._fetches.popleft()
            self._bytes -= fetch.size
            taken.append(fetch[fetch.index_of(start) :])
            start = max(start, fetch.offset(-1) + 1)
        if self._bytes < _FULL_BYTES:
            self._has_room.set()
            if self._is_paused:
                self._is_paused = False
                self._set_paused(False)
        return Fetch.concat(taken), start
