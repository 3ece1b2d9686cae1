"""The settings of each network connection: Kafka, MQTT, GB/T 32960, VDV 463 and federated learning."""

import ipaddress
import ssl
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from wattline.config.section import Count, Positive, Section
from wattline.errors import WattlineError


def is_loopback(host: str) -> bool:
    """Return whether `host`, a name or an address, is this machine's loopback interface. No name is looked up.

    >>> is_loopback("[::1]"), is_loopback("0.0.0.0")
    (True, False)
    """
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Login(Section):
    """A username and password, and the certificate authority that the server is checked against."""

    username: str | None = None
    password: SecretStr | None = None
    ca_file: Path | None = None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both username and password, or neither")
        return self


class Link(Login):
    """The settings that Kafka and MQTT connections share: a login, TLS and a client certificate."""

    tls: bool | None = None
    """Defaults to on where there is a certificate file or a login."""
    cert_file: Path | None = None
    key_file: Path | None = None

    def tls_context(self, *, has_exposed_login: bool) -> ssl.SSLContext | None:
        """Build the connection's TLS context.

        Args:
            has_exposed_login: Whether a password would cross the network. That turns TLS on, unless `tls` is set.

        Returns:
            The context, or None for a connection without TLS.
        """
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
    """The `[kafka]` settings: the cluster, and the names and sizes of the topics."""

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
        """Return the name of the topic that has this `role`.

        >>> kafka = Kafka(topics={"trips": "bus-trips"})
        >>> kafka.topic("trips"), kafka.topic("power")
        ('bus-trips', 'wattline.power')
        """
        return self.topics.get(role) or f"{self.prefix}.{role}"


class Mqtt(Link):
    """The `[mqtt]` settings: the broker and the topics that the MQTT bridge reads."""

    host: str = "127.0.0.1"
    port: Annotated[int, Field(gt=0, le=65535)] | None = None
    """Defaults to 1883, or 8883 with TLS."""
    topics: Annotated[tuple[str, ...], Field(min_length=1)] = ("fleet/{vehicle_id}", "fleet/{vehicle_id}/{signal}")
    client_id: str | None = None
    """Names the session in which the broker keeps messages. Defaults to `<kafka.prefix>-bridge`."""
    version: Literal["5", "3.1.1"] = "5"


class Gbt32960(Section):
    """The `[gbt32960]` settings: whom the GB/T 32960 bridge accepts, and its limits."""

    vins: tuple[str, ...] = ()
    """The VINs to accept. When it is empty, every VIN is."""
    max_connections: Count = 900
    """Chosen to stay under the usual limit of 1,024 open files for a process."""
    max_frame_bytes: Annotated[int, Field(ge=64, le=65_560)] = 16_384
    """At most what the protocol allows: 65,535 bytes of data, and 25 of header and checksum."""
    idle_s: Positive = 300
    """A connection with no good frame for this long is closed."""


class Vdv463(Login):
    """The `[vdv463]` settings: the depot's charging management system, to which requests are sent."""

    username: Annotated[str, Field(pattern="^[^:]*$")] | None = None
    url: str | None = None
    presystem_id: str = "urn:wattline"
    every_s: Positive = 10
    """The least time between two lists."""
    vins: dict[str, Annotated[str, Field(min_length=1, max_length=255)]] = Field(default_factory=dict)
    """The id by which the depot knows each bus, usually its VIN. A bus that has none is sent under its own id."""
    max_requests: Count = 2000
    """In one list. It is the limit in EVtivity's "Bus Depot Systems"."""
    lists_requests: bool = True
    """Whether the depot's information shows each request that it accepted, so that one it lacks was refused."""
    listed_within_s: Positive = 120
    """How long the depot may take to show a request. Chosen as four of EVtivity's default intervals."""

    @model_validator(mode="after")
    def _vins_differ(self) -> Self:
        for vin, count in Counter(self.vins.values()).most_common(1):
            if count > 1:
                raise ValueError(f"vins gives {vin!r} to more than one bus")
        return self

    def vin(self, vehicle: str) -> str:
        """Return the id by which the depot knows the bus with the id `vehicle`."""
        return self.vins.get(vehicle, vehicle)


class Federation(Section):
    """The `[federation]` settings: how a federated server and its clients authenticate and wait for each other."""

    ca_file: Path | None = None
    """For a client: the certificate authority that the server is checked against, if not the system's own."""
    cert_file: Path | None = None
    key_file: Path | None = None
    token: SecretStr | None = None
    """What a client must know to take part."""
    timeout_s: Positive = 600
    """How long the server waits for clients to join, and for each answer."""
