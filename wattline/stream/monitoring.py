"""The log, Prometheus metrics, and a health check that means progress."""

import logging
from collections import Counter as Tally
from collections.abc import Callable, Sequence

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from wattline.config import Worker
from wattline.errors import WattlineError
from wattline.schemas.batch import Batch
from wattline.sinks.messages import Messages

log = logging.getLogger(__name__)

_DEFAULT_PORT = 9464


class Metrics:
    """A worker's Prometheus metrics."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._records = Counter("wattline_records", "Records, by their fate", ["outcome"], registry=registry)
        self._rejected = Counter("wattline_rejected", "Rejected records", ["reason"], registry=registry)
        self._published = Counter("wattline_published", "Messages published", ["topic"], registry=registry)
        self.recoveries = Counter(
            "wattline_recoveries", "Restarts of a partition after a Kafka error", registry=registry
        )
        self.latency = Histogram(
            "wattline_latency_seconds",
            "From the sending of a transaction's oldest input to its commit",
            buckets=(0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10, 60, 600),
            registry=registry,
        )
        self.lag, self.checkpoint_age, self.vehicles = self.by_partition = [
            Gauge(f"wattline_{name}", meaning, ["partition"], registry=registry)
            for name, meaning in {
                "lag_messages": "Input messages not yet processed",
                "checkpoint_age_seconds": "Time since the last checkpoint, or since the partition was taken over",
                "vehicles": "Vehicles with state",
            }.items()
        ]

    def count(self, used: int, duplicates: int, outputs: Sequence[Batch], sent: dict[str, Messages]) -> None:
        """Count one transaction: the records that it took, and what it published."""
        self._records.labels("used").inc(used)
        self._records.labels("duplicate").inc(duplicates)
        for role, (keys, _) in sent.items():
            self._published.labels(role).inc(len(keys))
        for output in outputs:
            for reason, count in Tally(rejection.reason for rejection in output.rows("rejected")).items():
                self._records.labels("rejected").inc(count)
                self._rejected.labels(reason).inc(count)


async def serve(
    worker: Worker, metrics: Metrics, refresh: Callable[[], None], problems: Callable[[], list[str]]
) -> web.AppRunner:
    """Serve the metrics, after calling `refresh`, and a health check that fails while there are `problems`."""

    async def show_metrics(_: web.Request) -> web.Response:
        refresh()
        return web.Response(body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def show_health(_: web.Request) -> web.Response:
        found = problems()
        return web.json_response({"healthy": not found, "problems": found}, status=503 if found else 200)

    application = web.Application()
    application.add_routes([web.get("/metrics", show_metrics), web.get("/health", show_health)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    # Several workers on one machine must start with no further settings.
    for port in (_DEFAULT_PORT, 0) if worker.http_port is None else (worker.http_port,):
        try:
            await web.TCPSite(runner, worker.http_host, port).start()
        except OSError as error:
            reason = error.strerror
        else:
            log.info("Metrics and health are at http://%s:%d/metrics and /health", *runner.addresses[0][:2])
            return runner
    raise WattlineError(f"Cannot listen on {worker.http_host}:{port} ({reason}). Change worker.http_port.")
