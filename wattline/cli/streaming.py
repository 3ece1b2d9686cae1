"""The commands that use Kafka."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from wattline.cli.options import Assignments, Broker, Config, Files, Gtfs, Json, Roster
from wattline.cli.serving import start_logging
from wattline.errors import WattlineError

log = logging.getLogger(__name__)


def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 9092,
    folder: Annotated[
        Path | None,
        typer.Option("--dir", metavar="DIR", help="For its data.  [default: ~/.local/share/wattline/kafka]"),
    ] = None,
    config: Config = None,
) -> None:
    """Run a local Apache Kafka on loopback. Needs Java 17 and Maven."""
    from wattline.config import load_settings
    from wattline.kafka.broker import KAFKA_VERSION, default_folder, prepare

    load_settings(config)
    folder = folder or default_folder()
    command = prepare(port, folder)
    log.info("Starting Apache Kafka %s on 127.0.0.1:%d, with its data in %s", KAFKA_VERSION, port, folder)
    # Becoming Java, and not its parent, leaves no broker behind however this process is ended.
    os.execv(command[0], command)


def produce(
    files: Files,
    broker: Broker = None,
    speed: Annotated[str, typer.Option(metavar="N|max", help="A multiple of real time.")] = "1",
    pack: Annotated[
        int | None,
        typer.Option(metavar="N", help="At max speed, the most seconds in one message.  [default: 50]"),
    ] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Replay recordings into Kafka, resampled to 1 Hz."""
    from wattline.cli import results, terminal
    from wattline.config import load_settings
    from wattline.producers.files import Recordings
    from wattline.producers.sender import Sender

    try:
        multiple = None if speed.lower() == "max" else float(speed)
    except ValueError:
        raise WattlineError(f"--speed takes a number or max, and got {speed!r}.") from None
    settings = load_settings(config).with_broker(broker)
    recordings = Recordings(files, settings)
    sender = Sender(settings, multiple, pack)
    with terminal.ProgressBars(None if multiple else recordings.share_read) as progress:
        progress.begin("Sending")
        quality = sender.send(recordings.side_by_side() if multiple else recordings, progress.advance)
    result = {"sent": sender.sent, "records": quality.as_dict()}
    topic = settings.kafka.topic("telemetry")
    terminal.show(
        result,
        json,
        lambda: [f"Sent {sender.sent:,} seconds to {topic}.", results.record_counts(quality.as_dict())],
    )


def worker(
    model: Annotated[
        Path | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            envvar="WATTLINE_MODEL",
            help="Without one, it starts on a typical bus's physics.",
        ),
    ] = None,
    broker: Broker = None,
    roster: Roster = None,
    gtfs: Gtfs = None,
    assignments: Assignments = None,
    config: Config = None,
) -> None:
    """Process the telemetry topic. Start more to scale out."""
    from wattline.config import load_settings
    from wattline.kafka.connection import check_reachable

    settings = load_settings(config).with_broker(broker).with_duties(roster, gtfs, assignments)
    check_reachable(settings.kafka)

    from wattline.stream.worker import run

    start_logging()
    logging.getLogger("aiokafka").setLevel(logging.WARNING)  # Only it can say why a group keeps rebalancing.
    run(model, settings)
