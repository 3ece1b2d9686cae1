"""Reaching a Kafka cluster, and creating Wattline's topics on it."""

import socket
import time
from collections.abc import Iterable
from contextlib import closing
from typing import Any, NamedTuple

from kafka import KafkaAdminClient
from kafka.errors import KafkaError, TopicAlreadyExistsError

from wattline.config import Kafka
from wattline.errors import WattlineError

OUTPUTS = ("power", "trips", "stops", "drift", "charging", "rejected")
STATE_OF = {"telemetry": "state", "summaries": "fleet_state"}
"""Each topic that workers read, with the one that holds what they made of it."""
WRITTEN = (*OUTPUTS, "summaries", *STATE_OF.values())

_COMPACTED = {"cleanup.policy": "compact"}
_CONFIGS = {
    "trips": _COMPACTED,
    "stops": _COMPACTED,
    "charging": _COMPACTED,
    "drift": {"retention.ms": "-1"},  # An alarm is raised once, and may stay in force for months.
    **dict.fromkeys(STATE_OF.values(), _COMPACTED | {"segment.bytes": str(64 << 20), "segment.ms": "3600000"}),
}
_SINGLE = frozenset({"summaries", "fleet_state"})
"""The fleet stage must see every vehicle, so these have one partition."""
_TIMEOUT_S = 5


class Topic(NamedTuple):
    partitions: int
    id: str
    """Differs once the topic has been deleted and made again."""


def client_options(kafka: Kafka) -> dict[str, Any]:
    """The connection's keyword arguments, which kafka-python and aiokafka name alike."""
    context = kafka.tls_context(has_exposed_login=bool(kafka.username))
    options: dict[str, Any] = {
        "bootstrap_servers": [f"{host}:{port}" for host, port in _addresses(kafka)],
        "security_protocol": ("SASL_" if kafka.username else "") + ("SSL" if context else "PLAINTEXT"),
        "ssl_context": context,
    }
    if kafka.password is not None:
        options["sasl_mechanism"], options["sasl_plain_username"] = kafka.sasl_mechanism, kafka.username
        options["sasl_plain_password"] = kafka.password.get_secret_value()
    return options


def _addresses(kafka: Kafka) -> list[tuple[str, int]]:
    parts = [address.strip().rpartition(":") for address in kafka.broker.split(",")]
    if not all(
        host and not set(host) & set("@/") and port.isdecimal() and int(port) < 65536 for host, _, port in parts
    ):
        # Not echoed, since a mistaken URL may hold a password.
        raise WattlineError("Give the broker as HOST:PORT, such as 127.0.0.1:9092.")
    return [(host, int(port)) for host, _, port in parts]


def check_reachable(kafka: Kafka) -> None:
    """Kafka's clients retry for minutes, and a mistyped address should fail at once."""
    for host, port in _addresses(kafka):
        try:
            socket.create_connection((host.strip("[]"), port), _TIMEOUT_S).close()
            return
        except OSError as error:
            reason = error.strerror or str(error)
    raise WattlineError(
        f"No Kafka broker answers at {kafka.broker} ({reason}). Check --broker, or start one with `wattline broker`."
    )


def ensure_topics(kafka: Kafka, roles: Iterable[str]) -> dict[str, Topic]:
    """Create the telemetry topic and these others where missing, and describe them by role."""
    check_reachable(kafka)
    timeouts = {"bootstrap_timeout_ms": _TIMEOUT_S * 1000, "request_timeout_ms": _TIMEOUT_S * 3000}
    try:
        with closing(KafkaAdminClient(**client_options(kafka), **timeouts)) as admin:
            replication = kafka.replication or min(3, len(admin.describe_cluster()["brokers"]))
            topics = _ensure(admin, kafka, ["telemetry"], kafka.partitions, replication)
            return topics | _ensure(admin, kafka, list(roles), topics["telemetry"].partitions, replication)
    except KafkaError as error:
        raise WattlineError(
            f"Cannot set up topics on {kafka.broker}: {error}. Check the address, and the TLS and login settings."
        ) from None


def _ensure(admin: Any, kafka: Kafka, roles: list[str], partitions: int, replication: int) -> dict[str, Topic]:
    deadline = time.monotonic() + 3 * _TIMEOUT_S
    while True:
        found = {
            topic["name"]: Topic(len(topic["partitions"]), str(topic.get("topic_id")))
            for topic in admin.describe_topics()
            if topic["partitions"]
        }
        missing = [role for role in roles if not found.get(kafka.topic(role))]
        if not missing:
            return {role: found[kafka.topic(role)] for role in roles}
        if time.monotonic() > deadline:
            raise WattlineError(f"The topic {kafka.topic(missing[0])} does not appear on {kafka.broker}.")
        wanted = {
            kafka.topic(role): {
                "num_partitions": 1 if role in _SINGLE else partitions,
                "replication_factor": replication,
                "configs": _CONFIGS.get(role, {}),
            }
            for role in missing
        }
        try:
            admin.create_topics(wanted)
        except TopicAlreadyExistsError:
            time.sleep(0.1)  # Another process is creating them too.
