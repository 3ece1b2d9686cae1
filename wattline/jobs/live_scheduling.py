"""The job behind a live `wattline schedule`: from the charging topic to the schedule topic."""

import asyncio
import logging
import time
from pathlib import Path
from typing import Any

import msgspec
from aiokafka.errors import KafkaError

from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.io.times import from_stamp
from wattline.io.writing import InputFiles
from wattline.jobs.scheduling import destination, write_rows
from wattline.kafka.consumer import OutputConsumer, Subscription
from wattline.kafka.producer import Message, Producer
from wattline.kafka.summaries import SummaryWriter
from wattline.scheduling.reading import read_site
from wattline.scheduling.scheduler import Scheduler
from wattline.scheduling.site import STEP_S, Site
from wattline.schemas.requests import VALID_S, Request
from wattline.schemas.schedule import BusSchedule
from wattline.stream.reloading import ReloadingFile

log = logging.getLogger(__name__)

_LEAST_REST_S, _REST_FACTOR = 0.5, 4
"""Between plans it rests for several times what the last took, so that a large fleet uses a fifth of a core."""
_REPLAN_S = STEP_S // 3
"""With no news, plans and rows are still renewed this often, which is as often as requests are worked out."""
_TIMEOUT_S = 10.0
"""Chosen to outlast a change of leader."""


class LiveScheduler:
    """Plans again whenever requests change. All that it needs after a restart is in the rows that it publishes.

    Args:
        settings: The broker, and the depots' limits and tariffs.
        out: A folder in which to keep the current plan and its OCPP profiles, if any.
        inputs: Files that must not be overwritten.
    """

    def __init__(self, settings: Settings, out: Path | None = None, inputs: InputFiles = ()) -> None:
        self._kafka = settings.kafka
        self._results = out and destination(out, [*settings.files(), *inputs])
        self._sites = ReloadingFile(
            "prices and other load",
            settings.schedule.files(),
            lambda: {depot: read_site(settings, depot) for depot in (None, *settings.schedule.depots)},
        )
        self._scheduler = Scheduler(settings, self._site_of)
        self._requests = Subscription(Request, self._hear)
        self._consumer = OutputConsumer(
            settings.kafka, {"charging": self._requests, "schedule": Subscription(BusSchedule, self._recover)}
        )
        self._summaries, self._producer = SummaryWriter(settings.kafka), Producer(settings.kafka, _TIMEOUT_S)
        self._news: dict[str, tuple[Request, float]] = {}
        self._written_at: dict[str, float] = {}
        self._published: dict[str, Any] = {}
        self._planned_at: float | None = None

    async def run(self) -> None:
        """Plan and publish until cancelled."""
        watching = self._sites.watch(lambda _: "Took up the new prices and other load.")
        await asyncio.gather(self._consumer.run(), self._summaries.run(), watching, self._keep_planning())

    def _site_of(self, depot: str | None) -> Site:
        return self._sites.value.get(depot, self._sites.value[None])

    def _hear(self, request: Request) -> None:
        self._news[request.vehicle_id] = request, self._requests.written_at

    def _recover(self, row: BusSchedule) -> None:
        if not self._written_at:  # Later rows are its own.
            self._scheduler.restore(row)

    async def _keep_planning(self) -> None:
        await self._consumer.is_current.wait()
        log.info("Planning from %s", self._kafka.topic("charging"))
        while await self._consumer.is_current.wait():
            began, news, self._news = time.monotonic(), self._news, {}
            for vehicle, (request, written_at) in news.items():
                if self._scheduler.take(request):
                    self._written_at[vehicle] = written_at
            if self._written_at:
                now = self._now()
                is_due = self._planned_at is None or now // _REPLAN_S != self._planned_at // _REPLAN_S
                if news or is_due:
                    await self._renew(now, is_due)
            await asyncio.sleep(max(_LEAST_REST_S, _REST_FACTOR * (time.monotonic() - began)))

    def _now(self) -> float:
        """The data's clock: the latest of the recent requests' times, each run on since it was written."""
        recently, buses = max(self._written_at.values()) - VALID_S, self._scheduler.buses
        ahead_s = (from_stamp(buses[bus].request.issued) - at for bus, at in self._written_at.items() if at >= recently)
        return float(int(time.time() + max(ahead_s)))

    async def _renew(self, now: float, is_due: bool) -> None:
        self._planned_at = now
        rows = await asyncio.to_thread(self._scheduler.plan, now)
        changed = [
            row
            for row in rows
            if self._published.get(row.vehicle_id) != _essence(row) or (is_due and row.flags != "withdrawn")
        ]
        if not changed:
            return
        self._summaries.put(self._scheduler.buses[row.vehicle_id].charge_plan(row) for row in changed)
        try:
            await asyncio.to_thread(self._publish, changed)
        except (KafkaError, WattlineError) as error:
            log.warning("Cannot publish the plan, and trying again: %s", error)
            self._planned_at = None
        else:
            self._published |= {row.vehicle_id: _essence(row) for row in changed}

    def _publish(self, rows: list[BusSchedule]) -> None:
        topic = self._kafka.topic("schedule")
        self._producer.send([Message(topic, row.vehicle_id, msgspec.json.encode(row)) for row in rows])
        if self._results:
            with self._results.staged() as folder:
                write_rows(folder, [bus.schedule for bus in self._scheduler.buses.values() if bus.schedule])


def _essence(row: BusSchedule) -> Any:
    """What a reader must be told of. A period that is under way starts anew with each plan, which is no news."""
    periods = [(one.start if one.start > row.issued else None, one.end, one.kw) for one in row.periods]
    return periods, row.depot, row.shortfall_kwh, row.flags, row.period_peak_kw
