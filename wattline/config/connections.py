"""The settings of each network connection: Kafka, MQTT, GB/T 32960, VDV 463 and federated learning."""

import ipaddress
import ssl
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from wattline.config.section import Count, Positive, Section
from wattline.errors import WattlineError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Login(Section):
    username: str | None = None
    password: SecretStr | None = None
    ca_file: Path | None = None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both username and password, or neither")
        return self


class Link(Login):
    tls: bool | None = None
    """Defaults to on where there is a certificate file or a login."""
    cert_file: Path | None = None
    key_file: Path | None = None

    def tls_context(self, *, has_exposed_login: bool) -> ssl.SSLContext | None:
        if not (self.ca_file or self.cert_file or has_exposed_login if self.tls is None else self.tls):
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            section = type(self).__name__.lower()
            raise WattlineError(f"Cannot load {section}.ca_file, cert_file or key_file: {error}.") from None
        return context


class Kafka(Link):
    broker: str = "127.0.0.1:9092"
    """HOST:PORT, or several joined by commas."""
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "wattline"
    """Starts each topic's name, and is the workers' consumer group."""
    topics: dict[str, str] = Field(default_factory=dict)
    """By role, such as `trips`: names that replace `<prefix>.<role>`."""
    partitions: Count = 4
    """For topics that do not exist yet."""
    replication: Count | None = None
    """For topics that do not exist yet. Defaults to three, or as many brokers as there are."""
    sasl_mechanism: Literal["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"] = "SCRAM-SHA-512"

    def topic(self, role: str) -> str:
        return self.topics.get(role) or f"{self.prefix}.{role}"


class Mqtt(Link):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(gt=0, le=65535)] | None = None
    """Defaults to 1883, or 8883 with TLS."""
    topics: Annotated[tuple[str, ...], Field(min_length=1)] = ("fleet/{vehicle_id}", "fleet/{vehicle_id}/{signal}")
    client_id: str | None = None
    """Names the session in which the broker keeps messages. Defaults to `<kafka.prefix>-bridge`."""
    version: Literal["5", "3.1.1"] = "5"


class Gbt32960(Section):
    vins: tuple[str, ...] = ()
    """If any are given, no others are taken."""
    max_connections: Count = 900
    """A process may usually hold 1,024 files open."""
    max_frame_bytes: Annotated[int, Field(ge=64, le=65_560)] = 16_384
    idle_s: Positive = 300


class Vdv463(Login):
    username: Annotated[str, Field(pattern="^[^:]*$")] | None = None
    url: str | None = None
    presystem_id: str = "urn:wattline"
    every_s: Positive = 10
    """The least time between two lists."""


class Federation(Section):
    ca_file: Path | None = None
    """For a client: who vouches for the server, if not the system's own authorities."""
    cert_file: Path | None = None
    key_file: Path | None = None
    token: SecretStr | None = None
    """What a client must know to take part."""
    timeout_s: Positive = 600
    """How long the server waits for clients to join, and for each answer."""
