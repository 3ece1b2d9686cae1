"""Training and replay."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from wattline.config import Settings
from wattline.features.alignment import Aligner
from wattline.features.audit import Audit
from wattline.features.frame import Frame
from wattline.jobs.progress import QUIET, Progress
from wattline.kernels import Array
from wattline.models.bundle import Bundle
from wattline.models.training import Options, TooLittleDataError, fit_bundle
from wattline.telemetry.cleaning import Quality
from wattline.telemetry.records import Records
from wattline.telemetry.resampling import Resampler

if TYPE_CHECKING:
    from wattline.engine.core import Engine
    from wattline.engine.fleet import FleetStage
    from wattline.engine.outputs import Output
    from wattline.report.digest import Digest

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_EARLIEST_SHARE = 0.6


def train(batches: Iterable[Records], settings: Settings, options: Options, progress: Progress = QUIET) -> Bundle:
    frame, vehicles, quality = align_all(batches, settings, progress)
    if quality.rejected:
        reasons = ", ".join(f"{count} {reason}" for reason, count in quality.rejected.most_common())
        log.warning("Left out of training: %s. `wattline replay` lists them.", reasons)
    return fit_bundle(frame, vehicles, options, settings.fleet, progress.begin)


def _train_on_earliest(
    batches: Iterable[Records], settings: Settings, options: Options, progress: Progress = QUIET
) -> Bundle:
    """For a replay that was given no model. The later part is left unseen, to judge the model by."""
    frame, vehicles, _ = align_all(batches, settings, progress)
    earliest = np.sort(np.argsort(frame.time, kind="stable")[: int(_EARLIEST_SHARE * len(frame))])
    try:
        return fit_bundle(frame.take(earliest), vehicles, options, settings.fleet, progress.begin)
    except TooLittleDataError:
        if len(frame):
            log.warning("Too little measured power to train on; predicting for a typical 12 m bus.")
        return Bundle.untrained()


def align_all(batches: Iterable[Records], settings: Settings, progress: Progress) -> tuple[Frame, Array, Quality]:
    resampler, aligner = Resampler(settings), Aligner(settings.alignment.max_step_s)
    frames = [aligner.align(resampler.push(records).rows) for records in progress.follow("Reading", _ahead(batches))]
    frames.append(aligner.align(resampler.flush().rows))
    audit, frame = Audit(), Frame.concat(frames)
    audit.add(frame)
    audit.check(resampler.quality, getattr(batches, "title", "The recordings"))
    _warn_of_suspects(audit, resampler.registry.ids.tolist())
    return frame, resampler.registry.ids, resampler.quality


def _warn_of_suspects(audit: Audit, vehicles: list[str | None]) -> None:
    for vehicle, problems in audit.suspects(vehicles).items():
        log.warning("Results for %r will be wrong: %s", vehicle, " Also, ".join(problems))


def replay(
    batches: Iterable[Records],
    model: Bundle | Options,
    settings: Settings,
    out: Path | None = None,
    subject: str = "Replay",
    progress: Progress = QUIET,
    on_output: Callable[["Output"], None] | None = None,
) -> tuple["Digest", dict[str, Any]]:
    """Run the engine over the batches, and return their digest and its summary.

    Given options in place of a bundle, it first trains one, and so reads the batches twice.
    """
    # Imported here so that training need not load River, nor the report its templates.
    from wattline.charging.desk import Orders
    from wattline.charging.experts import Experts
    from wattline.engine.core import Engine
    from wattline.engine.fleet import FleetStage
    from wattline.engine.lineup import Lineup
    from wattline.report.digest import Digest
    from wattline.report.folder import writing
    from wattline.report.page import write_page

    with writing(out) if out else nullcontext() as folder:
        zone = settings.fleet.timezone or (model.manifest.timezone if isinstance(model, Bundle) else "UTC")
        orders, stage = Orders.read(settings, zone), FleetStage(settings, experts=Experts.load(settings.charging))
        stage.take(orders)
        bundle = model if isinstance(model, Bundle) else _train_on_earliest(batches, settings, model, progress)
        audit, vehicles = Audit(), list[str | None]()
        engine = Engine(Lineup.configured(bundle, settings.fleet), settings, audit.add)
        digest = Digest(zone)
        # Reading, the engine and writing each have a thread, and spend most of their time outside the interpreter.
        for output in _ahead(_outputs(engine, stage, progress.follow("Replaying", _ahead(batches)), vehicles)):
            digest.add(output)
            if folder:
                folder.add(output)
            if on_output:
                on_output(output)
        engine.quality.check_some_used(subject, digest.first_rejections)
        audit.check(engine.quality, subject)
        _warn_of_suspects(audit, vehicles)
        _warn_if_mostly_gaps(digest, settings)
        for bus, duties in orders.schedule.duties.items():
            if bus and digest.requests[bus].telemetry_as_of is None:
                log.warning("%s: these recordings hold nothing of bus %r.", duties[0].place, bus)
        summary = digest.summary(bundle.id, engine.quality)
        if folder:
            progress.begin("Writing the report")
            folder.finish(digest, summary, settings.vdv463.presystem_id)
            write_page(folder.path / "report.html", digest, summary, subject)
    return digest, summary


def _warn_if_mostly_gaps(digest: "Digest", settings: Settings) -> None:
    coverage = [trip.coverage for trip in digest.segments("trip") if trip.coverage]
    if coverage and np.median(coverage) < 0.1:
        log.warning(
            "Most trips are nine tenths gaps, which add no energy. If this feed reports less often than every "
            "%g s, raise alignment.max_step_s.",
            settings.alignment.max_step_s,
        )


def _ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Another thread makes each item while the one before it is in use."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(remaining, 1))
        while ready := coming.result():
            coming = pool.submit(list, islice(remaining, 1))
            yield ready.pop()


def _outputs(
    engine: "Engine", stage: "FleetStage", batches: Iterable[Records], vehicles: list[str | None]
) -> Iterator["Output"]:
    """It fills in `vehicles`, by slot, before the engine forgets them."""
    from wattline.jobs.backlog import Backlog

    def by_vehicle() -> Iterator["Output"]:
        yield from map(engine.step, batches)
        vehicles.extend(engine.registry.ids.tolist())
        yield engine.finish()

    backlog = Backlog()
    for output in by_vehicle():
        backlog.add(output)
        yield output
    for summaries in backlog.in_time_order():
        yield stage.step(summaries, issuing=False)
    yield stage.finish()
