"""The whole live system on one machine, as processes that start and stop together."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from wattline.errors import WattlineError
from wattline.history.layout import MANIFEST
from wattline.jobs.demo_fleet import MODEL, SETTINGS, set_up
from wattline.kafka.broker import free_port, prepare

log = logging.getLogger(__name__)

_PATIENCE_S = 300
"""For a part to start. Chosen to outlast a first run's compiling on a slow machine."""
_ARCHIVE_EVERY_S = 20
"""Far oftener than usual, so that a trip's power can be opened at once."""


class _Processes(ExitStack):
    """Runs programs in `folder`, each with a log there, and ends them all when it is left."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._running = folder, dict[str, subprocess.Popen[bytes]]()
        # The user's own settings must not point simulated buses at a real cluster.
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("WATTLINE_")}

    def start(self, name: str, *command: str) -> None:
        with (self._folder / f"{name}.log").open("wb") as file:
            process = subprocess.Popen(
                command, env=self._environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        self._running[name] = self.enter_context(process)
        self.callback(process.kill)  # Nothing that it holds is kept.

    def said(self, name: str) -> str:
        return (self._folder / f"{name}.log").read_text(encoding="utf-8", errors="replace")

    def wait_until(self, is_done: Callable[[], object], what: str, patience_s: float = _PATIENCE_S) -> None:
        deadline = time.monotonic() + patience_s
        while not is_done():
            for name, process in self._running.items():
                if process.poll():
                    raise WattlineError(f"The demo's {name} has stopped. It said:\n{self.said(name)[-1500:]}")
            if time.monotonic() > deadline:
                raise WattlineError(f"{what} did not start in {patience_s:.0f} s.")
            time.sleep(0.2)


def run(port: int, announce: Callable[[str], None]) -> None:
    """Run a broker, a worker, a simulated fleet, the archive, the scheduler and the page, until interrupted.

    Args:
        port: The page's, on loopback, or 0 for a free one.
        announce: Given the page's address once it answers.

    Raises:
        WattlineError: If Java is missing, the port is taken, or a part stops.
    """
    try:
        port = free_port(port)
    except OSError:
        raise WattlineError(f"Port {port} is in use. Choose another with --port.") from None
    with tempfile.TemporaryDirectory(prefix="wattline-demo-") as name, _Processes(folder := Path(name)) as processes:
        broker_port, demo, history = free_port(), folder / "demo", folder / "history"
        processes.start("broker", *prepare(broker_port, folder / "kafka"))
        log.info("Starting a broker, and training on a simulated week")
        set_up(demo)
        processes.wait_until(lambda: "Server started" in processes.said("broker"), "The broker")

        def start(part: str, *arguments: object) -> None:
            shared = "--broker", f"127.0.0.1:{broker_port}", "--config", demo / SETTINGS
            processes.start(part, sys.executable, "-m", "wattline", *map(str, (*arguments, *shared)))

        log.info("Starting a worker, the fleet, the archive, the scheduler and the page")
        start("worker", "worker", "--model", demo / MODEL)
        start("fleet", "demo", "--live", "--part", "fleet", "--out", demo)
        start("archive", "archive", history, "--every", _ARCHIVE_EVERY_S)
        start("scheduler", "schedule")
        processes.wait_until((history / MANIFEST).exists, "The archive")
        start("page", "serve", "--history", history, "--port", port)
        processes.wait_until(lambda: "The fleet page is at" in processes.said("page"), "The page")
        announce(f"http://127.0.0.1:{port}/")
        processes.wait_until(lambda: False, "", float("inf"))
