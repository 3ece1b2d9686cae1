"""The commands that bring live feeds into Kafka."""

import os
import signal
import threading
from typing import TYPE_CHECKING, Annotated

import typer

from wattline.cli.options import Broker, Config, Dbc
from wattline.cli.serving import run_until_stopped, start_logging, until_stopped

if TYPE_CHECKING:
    from wattline.config import Settings
    from wattline.producers.bridges.send_queue import SendQueue


def _settings(config: Config, broker: Broker) -> "Settings":
    from wattline.config import load_settings

    start_logging()
    return load_settings(config).with_broker(broker)


def _send_queue(settings: "Settings") -> "SendQueue":
    from wattline.producers.bridges.send_queue import SendQueue

    # A signal reaches the main thread wherever it is waiting.
    return SendQueue(settings, on_failure=lambda: os.kill(os.getpid(), signal.SIGTERM))


def mqtt(
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="The MQTT broker.  [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, metavar="N")] = None,
    topic: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Such as fleet/{vehicle_id}/{signal}; repeatable.")
    ] = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Bring JSON messages in from an MQTT broker."""
    from wattline.producers.bridges.mqtt import Subscriber

    settings = _settings(config, broker).overriding("mqtt", host=host, port=port, topics=topic)
    subscriber = Subscriber(settings)
    with _send_queue(settings) as send_queue, until_stopped():
        subscriber.run(send_queue)


def gbt32960(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="To listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N")] = 32960,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Take GB/T 32960 terminals' connections."""
    from wattline.producers.bridges.gbt32960 import Platform

    settings = _settings(config, broker)
    with _send_queue(settings) as send_queue:
        run_until_stopped(Platform(settings, send_queue).serve(host, port))


def can(
    vehicle: Annotated[str, typer.Option(metavar="ID", help="This bus.")],
    channel: Annotated[str, typer.Option(metavar="NAME")] = "can0",
    interface: Annotated[str, typer.Option(metavar="NAME", help="One of python-can's.")] = "socketcan",
    dbc: Dbc = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Read the CAN interface of a gateway on the bus."""
    from wattline.producers.bridges.can import Gateway

    settings = _settings(config, broker).overriding("layout", dbc=dbc)
    gateway = Gateway(settings, vehicle, channel=channel, interface=interface)
    with _send_queue(settings) as send_queue, until_stopped():
        gateway.run(send_queue, threading.Event())
