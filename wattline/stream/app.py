"""The Faust app. Its events are whole fetches, since Faust spends more on a message than the engine does."""

import asyncio
from collections.abc import AsyncIterable, Iterator, Mapping
from typing import Any, Protocol

import faust
from aiokafka import ConsumerRecord
from faust.types import TP

from wattline.config import Kafka, Settings
from wattline.kafka.connection import check_authorised, client_options
from wattline.kafka.fetches import Fetch, fetch_as_columns
from wattline.kafka.topics import STATE_OF

_FETCH_BYTES = 2 << 20
"""For each partition: about 5,000 records, over which the fixed cost of a step is a few percent."""
_CHECK_EVERY_S = 1.0


class WholeFetches:
    """A Faust `ConsumerScheduler` that yields one stand-in per partition, whose value holds its whole fetch."""

    def iterate(self, fetches: Mapping[Any, Fetch]) -> Iterator[tuple[Any, Any]]:
        """Yield each partition that has messages in this fetch, with its stand-in."""
        for partition, fetch in fetches.items():
            value = TP(*partition), fetch
            yield partition, ConsumerRecord(*partition, fetch.offset(-1), 0, 0, None, value, None, -1, fetch.size, ())


class _FetchSchema(faust.Schema):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class Listener(Protocol):
    """What the app hands its input and its rebalances to."""

    async def on_fetch(self, partition: TP, fetch: Fetch) -> None:
        """Take one fetch of one partition."""

    async def on_revoked(self) -> None:
        """A rebalance waits for this. Any partition may then go to another worker."""

    def on_assigned(self, partitions: set[Any]) -> None:
        """A rebalance has ended, and left this worker with these partitions."""


def build_app(settings: Settings, client_id: str, scratch: str, listener: Listener) -> Any:
    """An app with two agents, for the telemetry and for the summaries.

    Args:
        settings: For the cluster, and the group's timeouts.
        client_id: Tells this worker from the group's other members.
        scratch: A folder for Faust, which insists on one.
        listener: Is given what the agents receive.

    Returns:
        The `faust.App`, not yet started.
    """
    kafka, session_s = settings.kafka, settings.worker.session_timeout_s
    app = faust.App(
        kafka.prefix,
        broker=[f"kafka://{address}" for address in client_options(kafka)["bootstrap_servers"]],
        broker_client_id=client_id,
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

    async def process(fetches: AsyncIterable[tuple[TP, Fetch]]) -> None:
        async for partition, fetch in fetches:
            await listener.on_fetch(partition, fetch)

    async def revoked(*_: Any, **__: Any) -> None:
        await listener.on_revoked()

    async def assigned(_: Any, partitions: set[Any], **__: Any) -> None:
        listener.on_assigned(partitions)

    for role in STATE_OF:
        # Offsets are not acknowledged, since they are committed in the transaction that saves their state.
        app.agent(app.topic(kafka.topic(role), schema=_FetchSchema(), acks=False), name=role)(process)
    app.on_partitions_revoked.connect(revoked)
    app.on_partitions_assigned.connect(assigned)
    return app


async def run_app(app: Any, settings: Settings) -> None:
    """Run the app until it is cancelled, with the consumer options that Faust has no setting for."""
    thread, consumers = app.consumer._thread, []
    create = thread._create_worker_consumer

    def create_adjusted(transport: Any) -> Any:
        consumer = create(transport)
        consumer._isolation_level = "read_committed"
        # A step and its transaction cost much the same for one record as for hundreds, so the broker gathers them.
        consumer._fetch_max_wait_ms = int(1000 * settings.worker.commit_every_s)
        consumer._fetch_min_bytes = _FETCH_BYTES // 2
        fetch_as_columns(consumer)
        consumers.append(consumer)
        return consumer

    thread._create_worker_consumer = create_adjusted
    starting = asyncio.ensure_future(app.start())
    try:
        while not (app.crashed or app.should_stop or (starting.done() and starting.exception())):
            # aiokafka keeps a refusal by the group for its next caller, and Faust never asks for it.
            for consumer in consumers:
                check_authorised(settings.kafka, getattr(consumer._coordinator, "_pending_exception", None))
            await asyncio.sleep(_CHECK_EVERY_S)
    finally:
        starting.cancel()
    error = app.crash_reason or (starting.exception() if starting.done() else None)
    check_authorised(settings.kafka, error)
    raise RuntimeError("Faust has stopped") from error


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
