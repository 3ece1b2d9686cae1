"""Following the live topics into a history."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from wattline.config import Settings
from wattline.history.archive import ROLES, Archive
from wattline.history.files import writing
from wattline.io.writing import explained
from wattline.kafka.consumer import OutputConsumer, RawSubscription
from wattline.kafka.topics import ensure_topics

log = logging.getLogger(__name__)

_PAUSE_S = 0.5
"""Between fetches that find little. Nobody waits for these rows, and larger fetches cost less."""


async def archive(history: Path, settings: Settings, every_s: float, *, once: bool = False) -> None:
    """Keep the topics in a history until cancelled. What was read since the last commit is read again next time.

    Args:
        history: Its folder, which need not exist.
        settings: The Kafka connection, the worker's settings and the retention.
        every_s: How often to commit. The first commit comes as soon as it has caught up.
        once: Whether to end with that first commit.
    """
    topic_ids = {role: topic.id for role, topic in ensure_topics(settings.kafka, ROLES).items()}
    with writing(history, settings.fleet.timezone, "archive") as writer:
        writer.commit()
        kept, due, has_caught_up = Archive(writer, settings, topic_ids), time.monotonic() + every_s, False

        # A failed write must end the job, and not pass for a lost broker.
        def take(role: str, partition: int, messages: list[Any]) -> None:
            with explained(history):
                kept.take(role, partition, messages)

        def commit_if_due() -> None:
            nonlocal due, has_caught_up
            is_first = consumer.is_current.is_set() and not has_caught_up
            if is_first or kept.is_full or time.monotonic() >= due:
                with explained(history):
                    kept.commit(time.time())
                due = time.monotonic() + every_s
            if is_first:
                has_caught_up = True
                log.info("%s has caught up with the topics.", history)
                if once:
                    following.cancel()

        subscriptions = {role: RawSubscription(partial(take, role), kept.offsets(role)) for role in ROLES}
        consumer = OutputConsumer(settings.kafka, subscriptions, on_answer=commit_if_due, pause_s=_PAUSE_S)
        following = asyncio.create_task(consumer.run())
        with suppress(asyncio.CancelledError):
            await following
