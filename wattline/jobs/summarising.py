"""Running recordings through the engine for the sake of their summaries alone."""

from collections.abc import Iterator

from wattline.config import Settings
from wattline.engine.vehicles import Engine
from wattline.jobs.backlog import Backlog
from wattline.models.bundle import Bundle
from wattline.models.router import ModelRouter
from wattline.schemas.summaries import AnySummary
from wattline.telemetry.records import Records


class Summariser:
    """Gathers the summaries of records under these `settings`. It needs no bundle, since it is for measured energy."""

    def __init__(self, settings: Settings) -> None:
        self._engine, self._backlog = Engine(ModelRouter(Bundle.untrained(), settings.fleet), settings), Backlog()

    def add(self, records: Records) -> Records:
        """Take in `records`, with each vehicle's in order, and return them as they were."""
        self._backlog.write(self._engine.step(records))
        return records

    def in_time_order(self) -> Iterator[list[AnySummary]]:
        """End the input, and yield every summary in sorted lists. Call it once."""
        self._backlog.write(self._engine.finish())
        return self._backlog.in_time_order()
