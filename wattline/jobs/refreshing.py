"""Training into a folder that may hold a bundle: the better one stays, and the one replaced can be restored."""

import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wattline.arrays import Array
from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.features.calendar import read_weather
from wattline.features.frame import Frame
from wattline.io.writing import Destination
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.training import TrainingData
from wattline.models.bundle import MANIFEST, Bundle, check_replaceable
from wattline.models.groundwork import MIN_ROWS
from wattline.models.router import ModelRouter
from wattline.models.training import Options, fit_bundle
from wattline.models.training_sample import TooLittleDataError, usable_part
from wattline.schemas.flags import Flag
from wattline.telemetry.records import Records

_PREVIOUS = ".previous"
_LATEST_SHARE = 0.2
"""The same share that training holds out to validate with."""
_TOLERANCE = 0.01
"""Chosen so that a tie goes to the bundle with the fresher data."""


@dataclass
class Outcome:
    """What came of training into a folder."""

    bundle: Bundle
    """The one that the folder now holds."""
    is_kept: bool = False
    """Whether that is the old one."""
    comparison: str = ""
    """How the two compared, as a sentence. Empty if they were not compared."""


def train_into(
    out: Path, batches: Iterable[Records], settings: Settings, options: Options, force: bool, progress: Progress = QUIET
) -> Outcome:
    """Fit a bundle and save it, unless the folder holds a better one.

    Args:
        out: The bundle's folder.
        batches: The records, with each vehicle's in order.
        settings: Say how they are aligned, and give the fleet's calendar and weather.
        options: The recipe, the inputs and the learner.
        force: Replace the old bundle without comparing them.
        progress: Told how far it has got.

    Returns:
        The bundle that `out` holds, and why.
    """
    check_replaceable(out)
    old, data = _bundle_in(out), TrainingData(batches, settings, progress)
    outcome = Outcome(data.fit(options)) if force or not old else _better(old, data, options)
    if not outcome.is_kept:
        with _together(out):
            if old and old.id != outcome.bundle.id:
                _copy(old, out, out / _PREVIOUS)
            outcome.bundle.save(out)
    return outcome


def restore(folder: Path) -> Bundle:
    """Swap the bundle in `folder` with the one that it replaced, and return that one. A second call undoes it."""
    if not (folder / _PREVIOUS).is_dir():
        raise WattlineError(f"{folder}: has no previous bundle. One is kept each time `wattline train` replaces one.")
    previous = Bundle.load(folder / _PREVIOUS)
    with _together(folder):
        if current := _bundle_in(folder):
            _copy(current, folder, folder / _PREVIOUS)
        _copy(previous, folder / _PREVIOUS, folder)
    return previous


def _bundle_in(folder: Path) -> Bundle | None:
    with suppress(WattlineError):
        return Bundle.load(folder)
    return None


def _together(folder: Path) -> AbstractContextManager[Path]:
    """The bundles that are written inside this block take their places at its end, or none does."""
    return Destination(folder, "bundles").staged()


def _copy(bundle: Bundle, source: Path, target: Path) -> None:
    with Destination(target, "bundle").staged(last=MANIFEST) as new:
        for name in (*bundle.manifest.files, MANIFEST):
            shutil.copyfile(source / Path(name).name, new / Path(name).name)


def _better(old: Bundle, data: TrainingData, options: Options) -> Outcome:
    """The two are judged on readings that neither was fitted on, or where there are none, on ones that both were."""
    latest = usable_part(data.sample.frame)
    latest = latest.take(np.arange(len(latest))[-int(_LATEST_SHARE * len(latest)) :])
    old_errors, is_seen = _errors_kw(old, data, latest)
    new = None
    if (~is_seen).sum() >= min(MIN_ROWS, len(latest)):
        latest, old_errors, which = latest.take(~is_seen), old_errors[~is_seen], "held-out readings"
        earlier = int((data.sample.frame.time < latest.time[0]).sum())
        try:
            rival = fit_bundle(data.sample.earliest(earlier), options, data.settings.fleet, data.progress.begin)
        except TooLittleDataError:
            return Outcome(old, True, "There is too little data to hold some out, and compare the bundles on it.")
    else:
        rival = new = data.fit(options)
        which = "readings, which both were trained on"
    new_errors, _ = _errors_kw(rival, data, latest)
    new_kw, old_kw = (float(np.sqrt(np.mean(errors**2))) for errors in (new_errors, old_errors))
    comparison = f"RMSE on the latest {len(latest):,} {which}: {new_kw:.2f} kW new, {old_kw:.2f} kW old."
    if not new_kw <= (1 + _TOLERANCE) * old_kw:
        return Outcome(old, True, comparison)
    return Outcome(new or data.fit(options), False, comparison)


def _errors_kw(bundle: Bundle, data: TrainingData, frame: Frame) -> tuple[Array, Array]:
    """The bundle's error at each row of `frame`, and whether it was trained on that one."""
    fleet = data.settings.fleet
    router = ModelRouter(bundle, fleet, weather=read_weather(fleet.weather))
    prediction = router.predict(frame, data.sample.vehicles[frame.slot])
    return prediction["predicted_kw"] - frame["power_kw"], prediction["flags"] & Flag.seen_in_training.value > 0
