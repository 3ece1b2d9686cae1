"""What the commands that run until they are stopped share."""

import logging
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_REPEAT_AFTER_S = 30


def start_logging() -> None:
    """Timestamped lines on stderr. A client that has lost its broker would repeat itself many times a second."""
    last_shown: dict[tuple[str, int], float] = {}

    def is_news(record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        if not record.name.startswith("wattline") and record.created - last_shown.get(place, 0) < _REPEAT_AFTER_S:
            return False
        last_shown[place] = record.created
        return True

    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", force=True)
    logging.root.handlers[0].addFilter(is_news)


@contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C and SIGTERM are how a server is meant to end."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def run_until_stopped(job: Coroutine[Any, Any, None]) -> None:
    import asyncio

    with until_stopped():
        asyncio.run(job)
