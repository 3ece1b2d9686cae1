"""The worker process: Faust hands it partitions and fetches, and it keeps a task running for each partition."""

import asyncio
import gc
import logging
import os
import signal
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from aiokafka.errors import KafkaError
from faust.exceptions import ProducerSendError
from faust.types import TP

from wattline.charging.inputs import PlanningInputs, check_zone
from wattline.charging.saved_models import SavedModels
from wattline.config import Settings
from wattline.engine.vehicles import Engine
from wattline.errors import WattlineError
from wattline.kafka.connection import check_authorised
from wattline.kafka.fetches import CONTROL_HEADER, Fetch
from wattline.kafka.groups import wait_for_coordinators
from wattline.kafka.topic_checks import check_access, check_unchanged, prepare_topics
from wattline.kafka.topics import ensure_topics
from wattline.models.bundle import MANIFEST, Bundle
from wattline.models.router import ModelRouter
from wattline.stream import monitoring
from wattline.stream.app import build_app, run_app
from wattline.stream.partition_task import PartitionTask
from wattline.stream.processors import Context, Processor, SummaryProcessor, TelemetryProcessor
from wattline.stream.reloading import ReloadingFile
from wattline.telemetry.records import Records
from wattline.telemetry.signals import WIDTH
from wattline.telemetry.wire import Control

log = logging.getLogger(__name__)

_LEAVING_S = 5.0
"""For last checkpoints, and again for Faust to stop. Together they are within Kubernetes' 30 s of grace."""
_MISSED_TICKS = 6
"""Before a partition counts as stuck: by default, half a minute, which is longer than a rebalance."""


def run(model: Path | None, settings: Settings) -> None:
    """Serve with the bundle in `model` until SIGTERM or SIGINT. Any other ending raises, and writes no checkpoint."""
    fleet, charging = settings.fleet, settings.charging
    manifests = [folder / MANIFEST for folder in (model, *fleet.models.values()) if folder]
    router = ReloadingFile("models", [*manifests, fleet.weather], lambda: _load_router(model, settings))
    check_zone(settings, fleet.zone, router.value.bundles[0].manifest.timezone, is_live=True)
    duties = [charging.roster, charging.gtfs, charging.assignments, charging.availability, fleet.weather]
    planning = ReloadingFile("duties", duties, lambda: PlanningInputs.read(settings, fleet.zone))
    saved_models = SavedModels.load(charging)
    topics = prepare_topics(settings.kafka)
    wait_for_coordinators(settings.kafka)
    check_access(settings.kafka)
    _warm_up(router.value, settings)
    gc.freeze()  # A full collection of the libraries' objects would stall every partition.
    client_id = f"{settings.kafka.prefix}-worker-{uuid.uuid4().hex[:12]}"
    context = Context(settings, topics, router, planning, saved_models, monitoring.Metrics(), client_id)
    worker, status = _Worker(context), 1
    try:
        asyncio.new_event_loop().run_until_complete(worker.serve())
        status = 0
    except WattlineError:
        status = 2
        raise
    finally:
        # While the broker is away, Faust's tasks and its consumer's thread never end.
        last_resort = threading.Timer(2, os._exit, [status])
        last_resort.daemon = True
        last_resort.start()


def _warm_up(router: ModelRouter, settings: Settings) -> None:
    """Compile every kernel before joining the group, where a long pause would look like death."""
    engine = Engine(router, settings)
    one = np.ones(1)
    engine.step(Records.build(np.array(["bus"], object), one, "warm-up", one, np.ones((1, WIDTH))))
    engine.finish()


def _load_router(model: Path | None, settings: Settings) -> ModelRouter:
    router = ModelRouter.configured(Bundle.load(model) if model else Bundle.untrained(), settings.fleet)
    for bundle in router.bundles:
        bundle.predictor.prepare()
    return router


class _Worker:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.settings
        self._tasks: dict[TP, PartitionTask] = {}
        self._has_joined = False
        self._app: Any = None

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = loop.create_future()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._end)
        server = await monitoring.serve(self._settings.worker, self._context.metrics, self._measure, self._problems)
        with tempfile.TemporaryDirectory() as scratch:
            self._app = build_app(self._settings, self._context.client_id, scratch, self)
            chores = [
                asyncio.create_task(chore)
                for chore in (
                    run_app(self._app, self._settings),
                    self._tick(),
                    self._watch_files(),
                    self._watch_topic(),
                )
            ]
            for chore in chores:
                chore.add_done_callback(self._end_if_failed)
            try:
                await self._ended
                log.info("Writing checkpoints and leaving")
                await self._halt_all(_LEAVING_S)
            finally:
                for task in (*chores, *(one.task for one in self._tasks.values())):
                    task.cancel()
                await asyncio.wait([asyncio.create_task(self._app.stop())], timeout=_LEAVING_S)
                await server.cleanup()

    def _end(self, error: BaseException | None = None) -> None:
        if self._ended.done():
            return
        if error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    def _end_if_failed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            self._end(task.exception())

    async def _halt_all(self, timeout_s: float) -> None:
        """A task that has no checkpoint in time loses nothing: its next owner has more input to run again."""
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(task.halt() for task in self._tasks.values())), timeout_s)

    async def on_revoked(self) -> None:
        await self._halt_all(self._settings.worker.session_timeout_s / 2)

    def on_assigned(self, partitions: set[TP]) -> None:
        """A partition that stays keeps its state. Had another worker held it meanwhile, it would be fenced."""
        self._has_joined = True
        if self._ended.done():
            return
        kafka = self._settings.kafka
        # Telemetry beyond the known count is left for `_watch_topic` to report.
        kinds: dict[TP, type[Processor]] = {
            TP(kafka.topic("telemetry"), number): TelemetryProcessor
            for number in range(self._context.topics["telemetry"].partitions)
        }
        kinds[TP(kafka.topic("summaries"), 0)] = SummaryProcessor
        for partition in self._tasks.keys() - partitions:
            self._tasks.pop(partition).task.cancel()
        for partition in kinds.keys() & partitions - self._tasks.keys():
            task = PartitionTask(kinds[partition], partition.partition, self._context, partial(self._pause, partition))
            task.task.add_done_callback(self._end_if_failed)
            self._tasks[partition] = task
        for task in self._tasks.values():
            task.resume()
        log.info("Assigned partitions: %s", ", ".join(sorted(task.name for task in self._tasks.values())) or "none")

    async def on_fetch(self, partition: TP, fetch: Fetch) -> None:
        if task := self._tasks.get(partition):
            await task.offer(fetch)

    def _pause(self, partition: TP, is_paused: bool) -> None:
        consumer = self._app.consumer
        # A rebalance pauses every partition, and then resumes those that are left.
        if not self._app.rebalancing and partition in consumer.assignment():
            (consumer.pause_partitions if is_paused else consumer.resume_partitions)([partition])

    async def _tick(self) -> None:
        """Put the wall clock into the input, where a rerun will find it in the same place."""
        while True:
            await asyncio.sleep(self._settings.worker.tick_every_s)
            value = msgspec.json.encode(Control(tick=round(time.time(), 3)))
            headers = [(CONTROL_HEADER, b"")]
            try:
                for topic, number in list(self._tasks):
                    await self._app.producer.send_and_wait(topic, None, value, number, None, headers)
            except (KafkaError, ProducerSendError) as error:
                check_authorised(self._settings.kafka, error)
                log.warning("A tick was not written: %r", error)

    async def _watch_files(self) -> None:
        await asyncio.gather(
            self._context.router.watch(lambda new: f"Now scoring with {', '.join(one.id for one in new.bundles)}"),
            self._context.duties.watch(lambda new: f"Now planning with duties for {len(new.schedule.duties)} buses"),
        )

    async def _watch_topic(self) -> None:
        kafka = self._settings.kafka
        while True:
            await asyncio.sleep(_MISSED_TICKS * self._settings.worker.tick_every_s)
            try:
                topics = await asyncio.to_thread(ensure_topics, kafka, [])
            except WattlineError:
                continue  # The broker is away, which the health check reports.
            check_unchanged(kafka, topics["telemetry"], self._context.topics["telemetry"])

    def _measure(self) -> None:
        metrics = self._context.metrics
        for gauge in metrics.by_partition:
            gauge.clear()
        assigned = self._app.consumer.assignment() if self._tasks else set()
        for partition, task in self._tasks.items():
            if partition.topic == self._settings.kafka.topic("telemetry"):
                metrics.checkpoint_age.labels(task.number).set(time.monotonic() - task.checkpointed_at)
                metrics.vehicles.labels(task.number).set(task.vehicles)
                if partition in assigned:
                    end = self._app.consumer.highwater(partition) or 0
                    metrics.lag.labels(task.number).set(max(end - task.applied, 0))

    def _problems(self) -> list[str]:
        """Ticks pass through every partition even when no bus is talking, so a still one is a stuck one."""
        if not self._has_joined:
            return ["has not joined the consumer group"]
        limit_s = _MISSED_TICKS * self._settings.worker.tick_every_s
        return [
            f"{partition.name} has made no progress for {still_s:.0f} s"
            for partition in self._tasks.values()
            if (still_s := time.monotonic() - partition.progressed_at) > limit_s
        ]
