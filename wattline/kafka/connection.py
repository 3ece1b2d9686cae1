"""Reaching a Kafka cluster, and saying why it cannot be reached."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from wattline.config import Kafka
from wattline.errors import WattlineError

TIMEOUT_S = 5
"""For a broker to take a connection: long for a network, and short for a person who mistyped its address."""

# Kafka's error codes, which kafka-python and aiokafka both give as `errno`.
_REFUSED = {29: "a topic", 30: "the consumer group", 31: "an operation on the cluster", 53: "a transactional id"}


class UnreachableError(WattlineError):
    """No broker takes a connection."""


class NotAuthorisedError(WattlineError):
    """The cluster's access rules refuse something. Trying again cannot help."""

    def __init__(self, kafka: Kafka, what: str) -> None:
        super().__init__(
            f"Kafka at {kafka.broker} refuses access to {what}. Let this login create, read and write Wattline's "
            f"topics, and use the group {kafka.prefix} and the transactional ids {kafka.prefix}-*."
        )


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
    """Raise `UnreachableError` unless a broker takes a connection. Kafka's own clients would retry for minutes."""
    for host, port in _addresses(kafka):
        try:
            socket.create_connection((host.strip("[]"), port), TIMEOUT_S).close()
            return
        except OSError as error:
            reason = error.strerror or str(error)
    raise UnreachableError(
        f"No Kafka broker answers at {kafka.broker} ({reason}). Check --broker, or start one with `wattline broker`."
    )


def check_authorised(kafka: Kafka, error: BaseException | None) -> None:
    """Raise `NotAuthorisedError` if `error`, or one of its causes, is the cluster's refusal of access."""
    while error:
        if not isinstance(error, OSError) and (what := _REFUSED.get(getattr(error, "errno", 0))):
            raise NotAuthorisedError(kafka, f"{what} ({error})") from None
        error = error.__cause__ or error.__context__


@contextmanager
def explained_errors(kafka: Kafka, cure: str = "") -> Iterator[None]:
    """Turn any error of kafka-python's inside the block into a `WattlineError`, which ends with the `cure`."""
    try:
        yield
    except KafkaError as error:
        check_authorised(kafka, error)
        raise WattlineError(f"Cannot use Kafka at {kafka.broker}: {error}. {cure}".strip()) from None


@contextmanager
def admin_client(kafka: Kafka) -> Iterator[Any]:
    """A `KafkaAdminClient`. Any error of Kafka's inside the block becomes a `WattlineError`."""
    check_reachable(kafka)
    timeouts = {"bootstrap_timeout_ms": TIMEOUT_S * 1000, "request_timeout_ms": TIMEOUT_S * 3000}
    with explained_errors(kafka), ExitStack() as stack:
        with explained_errors(kafka, "Check the address, and the TLS and login settings."):
            admin = stack.enter_context(closing(KafkaAdminClient(**client_options(kafka), **timeouts)))
            admin.describe_cluster()
        yield admin
