"""The Faust app. Its events are whole fetches, since Faust spends more on a message than the engine does."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import faust

from wattline.config import Kafka, Settings
from wattline.kafka.topics import client_options

_FETCH_BYTES = 2 << 20


class WholeFetches:
    """A Faust `ConsumerScheduler` that yields one stand-in per partition, whose value is the fetched list."""

    def iterate(self, records: Mapping[Any, list[Any]]) -> Iterator[tuple[Any, Any]]:
        for partition, messages in records.items():
            if messages:
                yield partition, replace(messages[-1], key=None, value=messages, headers=())


class _FetchSchema(faust.Schema):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


def build_app(
    settings: Settings,
    scratch: str,
    on_fetch: Callable[[list[Any]], Awaitable[None]],
    on_assigned: Callable[[set[int]], None],
) -> Any:
    kafka, session_s = settings.kafka, settings.worker.session_timeout_s
    app = faust.App(
        kafka.prefix,
        broker=[f"kafka://{address}" for address in client_options(kafka)["bootstrap_servers"]],
        broker_credentials=_credentials(kafka),
        broker_session_timeout=session_s,
        broker_heartbeat_interval=session_s / 12,
        broker_rebalance_timeout=3 * session_s,
        broker_request_timeout=4 * session_s,
        ConsumerScheduler=WholeFetches,
        consumer_max_fetch_size=_FETCH_BYTES,
        datadir=scratch,
        stream_buffer_maxsize=2,
        stream_recovery_delay=0,
        stream_wait_empty=False,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        # Faust's own server listens on every interface.
        web_enabled=False,
    )
    # The journal commits offsets, in the transaction that saves the state they belong to.
    telemetry = app.topic(kafka.topic("telemetry"), schema=_FetchSchema(), acks=False)

    async def process(fetches: AsyncIterable[list[Any]]) -> None:
        async for messages in fetches:
            await on_fetch(messages)

    async def assigned(_: Any, partitions: set[Any], **__: Any) -> None:
        on_assigned({partition.partition for partition in partitions})

    app.agent(telemetry)(process)
    app.on_partitions_assigned.connect(assigned)
    return app


async def start(app: Any, settings: Settings) -> None:
    """Start the app, with the consumer options that Faust has no setting for."""
    thread = app.consumer._thread
    create = thread._create_worker_consumer

    def create_adjusted(transport: Any) -> Any:
        consumer = create(transport)
        consumer._isolation_level = "read_committed"
        # A step and its transaction cost much the same for one record as for hundreds, so the broker gathers them.
        consumer._fetch_max_wait_ms = int(1000 * settings.worker.commit_every_s)
        consumer._fetch_min_bytes = _FETCH_BYTES // 2
        return consumer

    thread._create_worker_consumer = create_adjusted
    await app.start()


def _credentials(kafka: Kafka) -> Any:
    options = client_options(kafka)
    context = options["ssl_context"]
    if kafka.username is None:
        return context and faust.SSLCredentials(context)
    # Without the context here, Faust would log in over plain text.
    return faust.SASLCredentials(
        username=kafka.username,
        password=options["sasl_plain_password"],
        mechanism=kafka.sasl_mechanism,
        ssl_context=context,
    )
