"""What the commands that run until they are stopped share."""

import logging
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_REPEAT_AFTER_S = 30
"""Chosen so that a lasting fault stays in sight without flooding the log."""


def start_logging() -> None:
    """Log timestamped lines on stderr, and limit libraries' repeats, which come many times a second in an outage."""
    last_shown: dict[tuple[str, int], float] = {}

    def is_due(record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        if not record.name.startswith("wattline") and record.created - last_shown.get(place, 0) < _REPEAT_AFTER_S:
            return False
        last_shown[place] = record.created
        return True

    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", force=True)
    logging.root.handlers[0].addFilter(is_due)


@contextmanager
def until_stopped() -> Iterator[None]:
    """End the block quietly on Ctrl-C or SIGTERM, which are how a server is meant to end."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def run_until_stopped(job: Coroutine[Any, Any, None]) -> None:
    """Run the coroutine `job` until it ends, or until Ctrl-C or SIGTERM."""
    import asyncio

    with until_stopped():
        asyncio.run(job)
