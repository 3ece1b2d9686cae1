"""Running recordings through the engine, with no broker."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wattline.charging.inputs import PlanningInputs, check_zone
from wattline.charging.saved_models import SavedModels
from wattline.config import Settings
from wattline.engine.fleet import FleetStage
from wattline.engine.vehicles import Engine
from wattline.errors import WattlineError
from wattline.io.read_ahead import read_ahead
from wattline.io.times import as_stamp
from wattline.io.writing import Destination, InputFiles, as_json
from wattline.jobs.backlog import Backlog
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.record_checks import check_records
from wattline.jobs.reporting import report_on
from wattline.jobs.sources import local_zone
from wattline.jobs.training import train_on_earliest, warn_of_suspects
from wattline.models.bundle import Bundle
from wattline.models.router import ModelRouter
from wattline.models.training import Options
from wattline.schemas.batch import Batch
from wattline.schemas.registry import engine_outputs
from wattline.schemas.summaries import Status
from wattline.sinks import Sink, vdv463
from wattline.sinks.folder import FolderSink
from wattline.sinks.replay_summary import ReplaySummary
from wattline.sinks.revisions import last_revisions
from wattline.state import migrations
from wattline.study.report.source import read_folder
from wattline.telemetry.records import Records
from wattline.web.report.writing import FILES

log = logging.getLogger(__name__)

_VDV463, _SUMMARY = "vdv463.json", "summary.json"
_CUT_S = 60
"""A bus that was heard within a status of `until` has been cut off, and has not fallen silent."""


def destination(out: Path, inputs: InputFiles = ()) -> Destination:
    """The folder `out`, once it is known that a replay would replace none of `inputs` there, nor a user's file."""
    found = Destination(out, "replay", inputs)
    found.check([*(output.file for output in engine_outputs().values()), _VDV463, *FILES, _SUMMARY])
    return found


def replay(
    batches: Iterable[Records],
    model: Bundle | Options,
    settings: Settings,
    out: Destination | None = None,
    subject: str = "Replay",
    progress: Progress = QUIET,
    sinks: Sequence[Sink] = (),
    until: float | None = None,
) -> tuple[ReplaySummary, dict[str, Any]]:
    """Run the engine and then the fleet stage over recordings.

    Args:
        batches: The records, with each vehicle's in order.
        model: A bundle, or the options to train one with. Training reads the batches too.
        settings: The engine's, and the duties to plan from.
        out: Where to write the files and the report, if anywhere.
        subject: What messages and the report call the recordings.
        progress: Told how far it has got.
        sinks: Each is given every row, and of those that are revised only the last.
        until: A Unix time. Later records are left out, and the clock runs on to it.

    Returns:
        What the terminal shows, and the contents of `summary.json`.
    """
    zone, batches = local_zone(batches, settings), batches if until is None else _Until(batches, until)
    if isinstance(model, Bundle):
        check_zone(settings, zone, model.manifest.timezone, is_live=False)
    planning, stage = (
        PlanningInputs.read(settings, zone),
        FleetStage(settings, saved_models=SavedModels.load(settings.charging)),
    )
    stage.take(planning)
    with ExitStack() as stack:
        folder = stack.enter_context(out.staged(last=_SUMMARY)) if out else None
        bundle = model if isinstance(model, Bundle) else train_on_earliest(batches, settings, model, progress)
        overview = ReplaySummary(zone)
        engine = Engine(ModelRouter.configured(bundle, settings.fleet), settings)
        stage.start_from(engine.router)
        files = stack.enter_context(ExitStack())
        sinks = [overview, *sinks, *([files.enter_context(FolderSink(folder))] if folder else [])]
        # Reading, the engine and writing each have a thread, and spend most of their time outside the interpreter.
        outputs = _both_stages(engine, stage, progress.follow("Replaying", read_ahead(batches)), subject, until)
        for batch in last_revisions(read_ahead(outputs)):
            for sink in sinks:
                sink.write(batch)
        engine.quality.check_some_used(subject, overview.first_rejections)
        check_records(engine.quality, overview.first_rejections, subject)
        _warn_if_mostly_gaps(overview, settings)
        _warn_of_absent_buses(overview, planning)
        summary = overview.summary(bundle.id, engine.quality)
        if folder:
            progress.begin("Writing the report")
            message = vdv463.whole_message(list(overview.requests.values()), settings.vdv463)
            (folder / _VDV463).write_bytes(as_json(message))
            (folder / _SUMMARY).write_bytes(as_json({"format": migrations.OUTPUTS.version} | summary))
            files.close()
            report_on(read_folder(folder, subject), folder, settings)
    return overview, summary


@dataclass
class _Until:
    """The records of `batches` up to a Unix `time`. Like them, it can be read again."""

    batches: Iterable[Records]
    time: float

    def __iter__(self) -> Iterator[Records]:
        count = 0
        for records in self.batches:
            kept = replace(records[~(records.time > self.time)], rejected=records.rejected)
            count += len(kept)
            yield kept
        if not count:
            raise WattlineError(f"--until: the recordings begin after {as_stamp(self.time)}.")


def _both_stages(
    engine: Engine, stage: FleetStage, batches: Iterable[Records], subject: str, until: float | None
) -> Iterator[Batch]:
    """The engine's batches, and then the fleet stage's. It refuses a `subject` with a wrong sign or unit."""

    def by_vehicle() -> Iterator[Batch]:
        yield from map(engine.step, batches)
        audit = engine.audit()
        audit.check(engine.quality, subject)
        warn_of_suspects(audit, engine.slots.ids.tolist())
        yield engine.finish()

    backlog = Backlog()
    for batch in by_vehicle():
        backlog.write(batch)
        yield batch
    for summaries in backlog.in_time_order():
        for summary in summaries:
            if isinstance(summary, Status) and until is not None and summary.time > until - _CUT_S:
                summary.is_silent = False
        yield stage.step(summaries, issuing=False)
    if until is not None:
        yield stage.run_clock(until)
    yield stage.finish()


def _warn_if_mostly_gaps(overview: ReplaySummary, settings: Settings) -> None:
    coverage = [trip.coverage for trip in overview.segments("trip") if trip.coverage]
    if coverage and np.median(coverage) < 0.1:
        log.warning(
            "Most trips are nine tenths gaps, and so estimated. If this feed reports less often than every "
            "%g s, raise alignment.max_step_s.",
            settings.alignment.max_step_s,
        )


def _warn_of_absent_buses(overview: ReplaySummary, planning: PlanningInputs) -> None:
    for bus, duties in planning.schedule.duties.items():
        if bus in overview.requests and overview.requests[bus].telemetry_as_of is None:
            log.warning("%s: these recordings hold nothing of bus %r.", duties[0].place, bus)
