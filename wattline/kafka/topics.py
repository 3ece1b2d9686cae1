"""Wattline's topics: what each must be like, and creating those that are missing."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from kafka.errors import InvalidConfigurationError, PolicyViolationError, TopicAlreadyExistsError

from wattline.config import Kafka
from wattline.errors import WattlineError, did_you_mean
from wattline.kafka.connection import TIMEOUT_S, admin_client
from wattline.schemas.registry import COMPACTED, KEEPS_EVERY_MESSAGE, OUTPUTS, engine_outputs

STATE_OF = {"telemetry": "state", "summaries": "fleet_state"}
"""Each topic that workers read, with the one that holds what they made of it."""
SINGLE = frozenset({"summaries", "fleet_state"})
"""The fleet stage must see every vehicle, so only the first partition of these is used."""

# Only closed segments are compacted, and a checkpoint is written every few seconds. Some clusters refuse these.
_STATE_TUNING = {"segment.bytes": str(64 << 20), "segment.ms": "3600000"}


class Topic(NamedTuple):
    """A topic as the cluster has it."""

    partitions: int
    id: str
    """Differs once the topic has been deleted and made again."""


def required_settings() -> dict[str, Mapping[str, str]]:
    """The role of each topic that workers use, with the Kafka settings that its guarantees rest on."""
    of_consumers = OUTPUTS.keys() - engine_outputs().keys()
    return {role: settings for role, settings in _all_settings().items() if role not in of_consumers}


def _all_settings() -> dict[str, Mapping[str, str]]:
    outputs = {name: output.topic for name, output in OUTPUTS.items() if output.topic is not None}
    return dict.fromkeys(STATE_OF, KEEPS_EVERY_MESSAGE) | outputs | dict.fromkeys(STATE_OF.values(), COMPACTED)


def ensure_topics(kafka: Kafka, roles: Iterable[str]) -> dict[str, Topic]:
    """Create the telemetry topic and those of these `roles` where missing, and describe them by role."""
    known = _all_settings()
    for role in kafka.topics.keys() - known.keys():
        raise WattlineError(f"kafka.topics: there is no topic {role!r}.{did_you_mean(role, known)}")
    with admin_client(kafka) as admin:
        topics = _ensure(admin, kafka, ["telemetry"], kafka.partitions)
        return topics | _ensure(admin, kafka, list(roles), topics["telemetry"].partitions)


def _ensure(admin: Any, kafka: Kafka, roles: list[str], partitions: int) -> dict[str, Topic]:
    deadline = time.monotonic() + 3 * TIMEOUT_S
    while True:
        found = {
            topic["name"]: Topic(len(topic["partitions"]), str(topic.get("topic_id")))
            for topic in admin.describe_topics()
            if topic["partitions"]
        }
        missing = [role for role in roles if kafka.topic(role) not in found]
        if not missing:
            return {role: found[kafka.topic(role)] for role in roles}
        if time.monotonic() > deadline:
            raise WattlineError(f"The topic {kafka.topic(missing[0])} does not appear on {kafka.broker}.")
        replication = kafka.replication or min(3, len(admin.describe_cluster()["brokers"]))
        for role in missing:
            size = {"num_partitions": 1 if role in SINGLE else partitions, "replication_factor": replication}
            with suppress(TopicAlreadyExistsError):  # Another process is creating them too.
                _create(admin, kafka.topic(role), role, size)
        time.sleep(0.05)


def _create(admin: Any, name: str, role: str, size: dict[str, int]) -> None:
    required = dict(_all_settings()[role])
    if role in STATE_OF.values():
        with suppress(InvalidConfigurationError, PolicyViolationError):
            admin.create_topics({name: {**size, "configs": required | _STATE_TUNING}})
            return
    admin.create_topics({name: {**size, "configs": required}})
