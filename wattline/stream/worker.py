"""The worker process: Faust hands it partitions and fetches, and it keeps each partition running."""

import asyncio
import gc
import logging
import os
import signal
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from aiokafka.errors import KafkaError
from faust.exceptions import ProducerSendError
from faust.types import TP

from wattline.charging.saved_models import SavedModels
from wattline.charging.service import PlanningInputs
from wattline.config import Settings
from wattline.engine.vehicles import Engine
from wattline.errors import WattlineError
from wattline.kafka.topics import WRITTEN, ensure_topics
from wattline.models.bundle import MANIFEST, Bundle
from wattline.models.router import ModelRouter
from wattline.stream import monitoring
from wattline.stream.app import build_app, start
from wattline.stream.partition_task import PartitionTask
from wattline.stream.processors import Context, SummaryProcessor, TelemetryProcessor
from wattline.stream.reloading import ReloadingFile
from wattline.stream.transactions import check_unchanged
from wattline.telemetry.records import Records
from wattline.telemetry.signals import WIDTH
from wattline.telemetry.wire import CONTROL_HEADER, Control

log = logging.getLogger(__name__)

_WATCH_EVERY_S = 1.0
_LEAVING_S = 5.0
_MISSED_TICKS = 6
_SUMMARIES_EVERY_S = 0.5


def run(model: Path | None, settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Any other ending raises, and writes no checkpoint."""
    fleet, charging = settings.fleet, settings.charging
    manifests = [folder / MANIFEST for folder in (model, *fleet.models.values()) if folder]
    router = ReloadingFile("models", [*manifests, fleet.weather], lambda: _load_router(model, settings))
    zone = fleet.timezone or router.value.bundles[0].manifest.timezone
    duties = [charging.roster, charging.gtfs, charging.assignments, fleet.weather]
    orders = ReloadingFile("duties", duties, lambda: PlanningInputs.read(settings, zone))
    experts = SavedModels.load(charging)
    topics = ensure_topics(settings.kafka, WRITTEN)
    check_unchanged(
        settings.kafka, topics["telemetry"], topics["telemetry"]._replace(partitions=topics["state"].partitions)
    )
    _warm_up(router.value, settings)
    gc.freeze()  # A full collection of the libraries' objects would stall every partition.
    worker, status = _Worker(Context(settings, topics, router, orders, experts, monitoring.Metrics())), 1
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
        self._topic = context.settings.kafka.topic("telemetry")
        self._partitions: dict[int, PartitionTask] = {}
        self._fleet_stage: PartitionTask | None = None
        """It runs wherever the first partition of the telemetry does."""
        self._has_joined = False
        self._app: Any = None

    @property
    def _running(self) -> list[PartitionTask]:
        return [*self._partitions.values(), *filter(None, [self._fleet_stage])]

    def _start(self, partition: PartitionTask) -> PartitionTask:
        partition.task.add_done_callback(self._end_if_failed)
        return partition

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = loop.create_future()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._end)
        server = await monitoring.serve(self._settings.worker, self._context.metrics, self._measure, self._problems)
        with tempfile.TemporaryDirectory() as scratch:
            self._app = build_app(self._settings, scratch, self._on_fetch, self._on_assigned)
            chores = [
                asyncio.create_task(chore)
                for chore in (self._run_faust(), self._tick(), self._watch_files(), self._watch_topic())
            ]
            for chore in chores:
                chore.add_done_callback(self._end_if_failed)
            try:
                await self._ended
                await self._checkpoint_all()
            finally:
                for task in (*chores, *(partition.task for partition in self._running)):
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

    async def _run_faust(self) -> None:
        await start(self._app, self._settings)
        while not (self._app.crashed or self._app.should_stop):
            await asyncio.sleep(_WATCH_EVERY_S)
        raise RuntimeError("Faust has stopped; the log above says why")

    async def _checkpoint_all(self) -> None:
        log.info("Writing checkpoints and leaving")
        for partition in self._running:
            partition.leave()
        if self._partitions:
            await asyncio.wait([partition.task for partition in self._running], timeout=_LEAVING_S)

    def _on_assigned(self, numbers: set[int]) -> None:
        """A partition that stays keeps its engine. Had another worker held it meanwhile, it would be fenced."""
        self._has_joined = True
        # Any beyond the known count are left for `_watch_topic` to report.
        numbers &= set(range(self._context.topics["telemetry"].partitions))
        if self._ended.done():
            return
        for number in self._partitions.keys() - numbers:
            self._partitions.pop(number).task.cancel()
        for number in numbers - self._partitions.keys():
            self._partitions[number] = self._start(PartitionTask(TelemetryProcessor, number, self._context))
        if 0 in numbers and not self._fleet_stage:
            self._fleet_stage = self._start(PartitionTask(SummaryProcessor, 0, self._context, _SUMMARIES_EVERY_S))
        elif 0 not in numbers and self._fleet_stage:
            self._fleet_stage.task.cancel()
            self._fleet_stage = None
        log.info("Assigned partitions %s of %s", sorted(numbers), self._topic)

    async def _on_fetch(self, messages: list[Any]) -> None:
        if partition := self._partitions.get(messages[0].partition):
            await partition.offer(messages)

    async def _tick(self) -> None:
        """Put the wall clock into the input, where a rerun will find it in the same place."""
        while True:
            await asyncio.sleep(self._settings.worker.tick_every_s)
            value = msgspec.json.encode(Control(tick=round(time.time(), 3)))
            headers = [(CONTROL_HEADER, b"")]
            try:
                for partition in self._running:
                    await self._app.producer.send_and_wait(
                        partition.topic, None, value, partition.number, None, headers
                    )
            except (KafkaError, ProducerSendError) as error:
                log.warning("A tick was not written: %r", error)

    async def _watch_files(self) -> None:
        await asyncio.gather(
            self._context.router.watch(lambda new: f"Now scoring with {', '.join(one.id for one in new.bundles)}"),
            self._context.orders.watch(lambda new: f"Now planning with duties for {len(new.schedule.duties)} buses"),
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
        assigned = self._app.consumer.assignment() if self._partitions else set()
        for number, partition in self._partitions.items():
            metrics.checkpoint_age.labels(number).set(time.monotonic() - partition.checkpointed_at)
            metrics.vehicles.labels(number).set(partition.vehicles)
            if TP(self._topic, number) in assigned:
                end = self._app.consumer.highwater(TP(self._topic, number)) or 0
                metrics.lag.labels(number).set(max(end - partition.applied, 0))

    def _problems(self) -> list[str]:
        """Ticks pass through every partition even when no bus is talking, so a still one is a stuck one."""
        if not self._has_joined:
            return ["has not joined the consumer group"]
        limit_s = _MISSED_TICKS * self._settings.worker.tick_every_s
        return [
            f"{partition.name} has made no progress for {still_s:.0f} s"
            for partition in self._running
            if (still_s := time.monotonic() - partition.progressed_at) > limit_s
        ]
