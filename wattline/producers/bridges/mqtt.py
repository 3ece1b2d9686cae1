"""From an MQTT broker. A message is acknowledged only once Kafka has it, so the broker keeps it until then."""

import logging
import queue
import time
from typing import Any

from wattline.config import Settings, is_loopback
from wattline.errors import WattlineError, require
from wattline.producers.bridges.payloads import PayloadDecoder, PayloadError
from wattline.producers.bridges.send_queue import Item, SendQueue
from wattline.schemas.rejections import Rejection
from wattline.telemetry.records import quoted

log = logging.getLogger(__name__)

_IN_FLIGHT = 10_000
"""MQTT 5's Receive Maximum. A judgement: two of the send queue's batches, so that one fills while one is sent."""
_SESSION_S = 7 * 86_400
"""How long the broker keeps messages while the bridge is down. Chosen to outlast a long weekend's outage."""


class Subscriber:
    """The MQTT bridge: subscribes at QoS 1 with a persistent session, and sends each message's records.

    Args:
        settings: The `mqtt` section names the broker and the topics, and the layout maps the payloads' keys.
    """

    def __init__(self, settings: Settings) -> None:
        require("paho", "mqtt")
        from paho.mqtt import client, enums

        self._settings = mqtt = settings.mqtt
        self._payloads = PayloadDecoder(settings)
        self._refusals: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._has_connected, self._connection_number, self._count = False, 0, 0
        protocol = client.MQTTv5 if mqtt.version == "5" else client.MQTTv311
        self._client = client.Client(
            enums.CallbackAPIVersion.VERSION2,
            mqtt.client_id or f"{settings.kafka.prefix}-bridge",
            clean_session=None if mqtt.version == "5" else False,
            protocol=protocol,
            manual_ack=True,
        )
        self._context = mqtt.tls_context(has_exposed_login=bool(mqtt.username) and not is_loopback(mqtt.host))
        if self._context:
            self._client.tls_set_context(self._context)
        if mqtt.password is not None:
            self._client.username_pw_set(mqtt.username, mqtt.password.get_secret_value())
        self._client.reconnect_delay_set(1, 30)

    def run(self, send_queue: SendQueue) -> None:
        """Submit records to `send_queue` until interrupted, reconnecting whenever the broker is lost.

        Raises:
            WattlineError: If the broker cannot be reached at first, or refuses the login or a topic.
        """
        client, mqtt, self._send_queue = self._client, self._settings, send_queue
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_disconnect = self._on_message, self._on_disconnect
        port = mqtt.port or (8883 if self._context else 1883)
        try:
            client.connect(mqtt.host, port, **self._session())
        except OSError as error:
            raise WattlineError(
                f"No MQTT broker answers at {mqtt.host}:{port} ({error}). See the [mqtt] settings."
            ) from None
        client.loop_start()
        raise WattlineError(self._refusals.get())

    def _session(self) -> dict[str, Any]:
        from paho.mqtt.packettypes import PacketTypes
        from paho.mqtt.properties import Properties

        if self._settings.version != "5":
            return {}
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval, properties.ReceiveMaximum = _SESSION_S, _IN_FLIGHT
        return {"clean_start": False, "properties": properties}

    def _on_connect(self, client: Any, _: Any, __: Any, reason: Any, ___: Any) -> None:
        if not reason.is_failure:
            self._has_connected = True
            client.subscribe([(topic, 1) for topic in self._payloads.filters])
        elif not self._has_connected:
            self._refusals.put(
                f"The MQTT broker refused the connection: {reason}. Check mqtt.username and mqtt.version."
            )

    def _on_subscribe(self, _: Any, __: Any, ___: int, reasons: list[Any], ____: Any) -> None:
        for topic, reason in zip(self._payloads.filters, reasons, strict=False):
            if reason.is_failure:
                self._refusals.put(f"The MQTT broker refused the topic {topic}: {reason}.")
        log.info("Subscribed to %s", ", ".join(self._payloads.filters))

    def _on_disconnect(self, _: Any, __: Any, ___: Any, reason: Any, ____: Any) -> None:
        self._connection_number += 1
        if self._has_connected:
            log.warning("Lost the MQTT broker (%s); trying again", reason)

    def _on_message(self, client: Any, _: Any, message: Any) -> None:
        self._count += 1
        arrival = None if message.retain or message.dup else round(time.time(), 3)
        place: dict[str, Any] = {"source": quoted(f"mqtt {message.topic}"), "position": self._count}
        items: list[Item] = [
            Rejection(reason=one.reason, detail=str(one), record=quoted(one.text), **place)
            if isinstance(one, PayloadError)
            else one
            for one in self._payloads.records(message.topic, message.payload, arrival)
        ]
        connection_number = self._connection_number
        # On a new connection its number may be another message's. This one then comes again, and counts once.
        self._send_queue.submit(items).add_done_callback(
            lambda _: connection_number == self._connection_number and client.ack(message.mid, message.qos)
        )
