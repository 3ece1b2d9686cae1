"""Training a bundle on recordings."""

import logging
from collections.abc import Callable, Iterable, Iterator

from wattline.arrays import Array
from wattline.charging.inputs import PlanningInputs
from wattline.config import Settings
from wattline.engine.fleet import FleetStage
from wattline.features.alignment import Aligner
from wattline.features.audit import Audit
from wattline.features.frame import Frame
from wattline.io.read_ahead import read_ahead
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.record_checks import check_records
from wattline.jobs.summarising import Summariser
from wattline.models.bundle import Bundle
from wattline.models.training import Options, fit_bundle
from wattline.models.training_sample import TooLittleDataError, TrainingSample
from wattline.telemetry.cleaning import Quality
from wattline.telemetry.records import Records
from wattline.telemetry.resampling import Resampler

log = logging.getLogger(__name__)


_EARLIEST_SHARE = 0.6
"""Chosen to train on most of the recordings, and still leave a large part to judge the model by."""


class TrainingData:
    """Records, read and aligned for training.

    Args:
        batches: The records, with each vehicle's in order.
        settings: Say how they are aligned, and give the fleet's calendar and weather.
        progress: Told how far it has got.
    """

    def __init__(self, batches: Iterable[Records], settings: Settings, progress: Progress = QUIET) -> None:
        self.settings, self.progress, self._summariser = settings, progress, Summariser(settings)
        self.sample, quality = read_sample(batches, settings, progress, self._summariser.add)
        if quality.rejected:
            reasons = ", ".join(f"{count} {reason}" for reason, count in quality.rejected.most_common())
            log.warning("Left out of training: %s. `wattline replay` lists them.", reasons)

    def fit(self, options: Options) -> Bundle:
        """The bundle that these `options` give on all of the data. Call it once."""
        bundle = fit_bundle(self.sample, options, self.settings.fleet, self.progress.begin)
        stage = FleetStage(self.settings)
        stage.take(PlanningInputs(zone=self.settings.fleet.zone))
        for summaries in self._summariser.in_time_order():
            stage.learn(summaries)
        bundle.fleet_json = stage.learnt()
        return bundle


def train_on_earliest(
    batches: Iterable[Records], settings: Settings, options: Options, progress: Progress = QUIET
) -> Bundle:
    """A bundle fitted on the earliest part of `batches`. With too little, a typical bus's."""
    sample, _ = read_sample(batches, settings, progress)
    count = len(sample.frame)
    sample = sample.earliest(int(_EARLIEST_SHARE * count))
    try:
        return fit_bundle(sample, options, settings.fleet, progress.begin)
    except TooLittleDataError:
        if count:
            log.warning("Too little measured power to train on; predicting for a typical 12 m bus.")
        return Bundle.untrained()


def read_sample(
    batches: Iterable[Records],
    settings: Settings,
    progress: Progress,
    on_read: Callable[[Records], Records] = lambda one: one,
) -> tuple[TrainingSample, Quality]:
    """Of `batches`, each shown to `on_read`: the seconds to learn from, and the records' counts."""
    resampler, aligner = Resampler(settings), Aligner()

    def aligned() -> Iterator[tuple[Frame, Array]]:
        # Only reading has a thread of its own, since fitting cannot use the memory that another thread has freed.
        for records in map(on_read, progress.follow("Reading", read_ahead(batches))):
            yield aligner.align(resampler.push(records).rows), resampler.slots.ids
        yield aligner.align(resampler.flush().rows), resampler.slots.ids

    sample, audit = TrainingSample.of(aligned()), aligner.audit()
    subject = getattr(batches, "title", "The recordings")
    check_records(resampler.quality, (), subject)
    audit.check(resampler.quality, subject)
    warn_of_suspects(audit, sample.vehicles.tolist())
    if sample.readings > len(sample.frame):
        log.warning("Sampled %s of %s readings to train on.", f"{len(sample.frame):,}", f"{sample.readings:,}")
    return sample, resampler.quality


def warn_of_suspects(audit: Audit, vehicles: list[str | None]) -> None:
    """Log a warning for each vehicle whose signals `audit` finds at odds. `vehicles` gives each slot's id."""
    for vehicle, problems in audit.suspects(vehicles).items():
        log.warning("Results for %r will be wrong: %s", vehicle, " Also, ".join(problems))
