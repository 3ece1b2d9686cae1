"""Adding recordings to a history.

Their seconds join the stored ones. Each stage then goes back to its checkpoint before the first day whose input has
changed, and runs on from there. So the result does not depend on the order in which recordings are added.
"""

import logging
import tempfile
import time
from collections.abc import Iterable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from wattline.charging.inputs import PlanningInputs, check_zone
from wattline.charging.saved_models import SavedModels
from wattline.config import Settings
from wattline.engine.fleet import FleetStage
from wattline.engine.vehicles import Engine
from wattline.errors import WattlineError
from wattline.history.files import Writer, writing
from wattline.history.intake import Intake, add_records
from wattline.history.layout import RECORDS, day_of
from wattline.history.records import read_records
from wattline.history.runs import END, SUMMARIES, Runs, read_summaries
from wattline.history.tables import expire
from wattline.io.read_ahead import read_ahead
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.record_checks import check_records
from wattline.jobs.sources import local_zone
from wattline.jobs.training import train_on_earliest, warn_of_suspects
from wattline.models.bundle import Bundle
from wattline.models.router import ModelRouter
from wattline.models.training import Options
from wattline.schemas.batch import Batch
from wattline.schemas.fields import UNTRAINED
from wattline.telemetry.records import Records

log = logging.getLogger(__name__)

_MODEL = "state/model"


def check_options(out: object, until: object) -> None:
    """Raise `WattlineError` if a replay into a history is also given `out` or `until`."""
    if out or until:
        raise WattlineError("--into takes neither --out nor --until. For a history's report, run `wattline report`.")


def describe(added: dict[str, Any], history: Path) -> str:
    """A sentence for people about what `add` gave as `added` for this `history`."""
    if not (days := added["days_run"]):
        return f"Nothing was new to {history}."
    span = str(days[0]) if len(days) == 1 else f"{days[0]} to {days[-1]}"
    return f"Added to {history}, and worked out {span} with the bundle {added['model']}."


def add(
    batches: Iterable[Records],
    model: Bundle | Options,
    settings: Settings,
    history: Path,
    subject: str = "Replay",
    progress: Progress = QUIET,
) -> dict[str, Any]:
    """Add recordings to a history: all of them, or after any failure none.

    Args:
        batches: The records, with each vehicle's in order.
        model: A bundle, which the history keeps for the next time. Given options, it uses the one that it has kept,
            or else trains one with them.
        settings: The engine's, the duties to plan from, and the retention.
        history: Its folder, which need not exist.
        subject: What messages call the recordings.
        progress: Told how far it has got.

    Returns:
        The `model`'s id, the `days` that the recordings cover, the `days_run` again or for the first time, and the
        counts of `records`.
    """
    zone = local_zone(batches, settings)
    planning = PlanningInputs.read(settings, zone)
    with writing(history, zone, "replay") as writer:
        intake = add_records(writer, progress.follow("Reading", read_ahead(batches)), settings)
        intake.quality.check_some_used(subject, intake.rejected)
        check_records(intake.quality, intake.rejected, subject)
        if intake.expired:
            log.warning("Left out up to %s, since the history no longer keeps those days' seconds.", intake.expired[-1])
        bundle = _bundle(writer, model, batches, settings, progress)
        check_zone(settings, zone, bundle.manifest.timezone, is_live=False)
        days = writer.days(RECORDS, intake.changed[0]) if intake.changed else []
        runs, router = Runs(writer, "engine"), ModelRouter.configured(bundle, settings.fleet)
        if days:
            _run_engine(writer, runs, days, Engine(router, settings), intake, subject, progress)
            progress.begin("Planning")
            _run_fleet_stage(writer, runs.first_changed_summaries(), router, planning, settings)
        expire(writer, settings.history.per_second_days, day_of(time.time(), zone))
        runs.forget_before(writer.manifest().expired_before or date.min)
        writer.commit()
    return {"model": bundle.id, "days": intake.days, "days_run": days, "records": intake.quality.as_dict()}


def _bundle(
    writer: Writer, model: Bundle | Options, batches: Iterable[Records], settings: Settings, progress: Progress
) -> Bundle:
    if isinstance(model, Options):
        if writer.names(_MODEL):
            return Bundle.load(writer.root / _MODEL)
        model = train_on_earliest(batches, settings, model, progress)
        if model.id == UNTRAINED:  # The next recordings may be enough to train on.
            return model
    if _is_kept(writer, model):
        return model
    writer.clear(_MODEL)
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        for path in Path(folder).glob("[!.]*"):
            writer.create(f"{_MODEL}/{path.name}").write_bytes(path.read_bytes())
    return model


def _is_kept(writer: Writer, bundle: Bundle) -> bool:
    """Whether the history holds this `bundle` whole. That is far quicker to check than it is to save."""
    try:
        kept = Bundle.load(writer.root / _MODEL)
    except WattlineError:
        return False
    # Files that hold the same trees need not have the same bytes.
    return (
        replace(kept.manifest, files=bundle.manifest.files) == bundle.manifest and kept.fleet_json == bundle.fleet_json
    )


def _run_engine(
    writer: Writer, runs: Runs, days: list[date], engine: Engine, intake: Intake, subject: str, progress: Progress
) -> None:
    if saved := runs.rewind(days[0]):
        engine.restore(saved)
    for day in days:
        records = read_ahead(read_records(list(map(writer.path, writer.parts(RECORDS, day))), day))
        runs.run(day, read_ahead(map(engine.step, progress.follow(f"Replaying {day}", records))), engine.save)
    audit = engine.audit()
    audit.check(intake.quality, subject)
    warn_of_suspects(audit, engine.slots.ids.tolist())
    runs.run(END, [engine.finish()])


def _run_fleet_stage(
    writer: Writer, first: date, router: ModelRouter, planning: PlanningInputs, settings: Settings
) -> None:
    saved_models, runs = SavedModels.load(settings.charging), Runs(writer, "fleet")

    def restored(saved: bytes | None) -> FleetStage:
        stage = FleetStage(settings, saved, saved_models)
        stage.take(planning)
        if not saved:
            stage.start_from(router)
        return stage

    saved = runs.rewind(first)
    for day in writer.days(SUMMARIES, first):
        # Restored for every day, so that it is no matter which of them were run together.
        stage = restored(saved)
        output, saved = stage.step(read_summaries(writer, day), issuing=False), stage.save()
        # The day's last requests are issued after the save, since issuing them changes the state.
        runs.run(day, [output, Batch(charging=stage.finish().rows("charging"))], partial(bytes, saved))
    runs.run(END, [restored(saved).finish()])
