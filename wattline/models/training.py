"""Fitting a bundle to aligned seconds: the slope grid, the road load, and a stage for each effort signal."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import UNSET

from wattline.config import Fleet
from wattline.errors import WattlineError, did_you_mean
from wattline.features.calendar import CALENDAR_FEATURES, Calendar, read_weather
from wattline.features.rows import INPUT_SIGNALS, OPTIONAL_SIGNALS, feature_rows
from wattline.io.times import DAY_S
from wattline.models import physics
from wattline.models.bundle import Bundle, Manifest
from wattline.models.fitting import StageFitter
from wattline.models.groundwork import MIN_ROWS, GroundworkFitter
from wattline.models.learners import BOOSTERS, check_usable
from wattline.models.learners.tuning import check_trials
from wattline.models.predictor import Inputs
from wattline.models.recipes import RECIPES
from wattline.models.training_sample import TrainingSample, usable_part
from wattline.telemetry.signals import NAMES

_MIN_DAYS_FOR_CALENDAR = 7
"""A week, so that working days and rest days have both been seen."""


@dataclass(frozen=True)
class Options:
    """The options of `wattline train`. A bad one raises `WattlineError`.

    >>> left_out = Options(without=["passengers"], also=["spare_1"]).left_out
    >>> "passengers" in left_out, "heating_kw" in left_out, "spare_1" in left_out
    (True, True, False)
    """

    recipe: str = "default"
    without: Collection[str] = ()
    """Signals to leave out."""
    dem: Path | None = None
    """An elevation file."""
    also: Collection[str] = ()
    """Optional inputs to use."""
    learner: str | None = None
    """The one that makes `predicted_kw`, in place of the recipe's choice."""
    trials: int = 0
    """Of random search."""

    @property
    def left_out(self) -> list[str]:
        """The signals that the model must not use: those named, and the optional ones that were not asked for."""
        return sorted({*self.without, *(set(OPTIONAL_SIGNALS) - set(self.also))})

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise WattlineError(f"Unknown recipe {self.recipe!r}; use {' or '.join(RECIPES)}.")
        for signal in self.without:
            if signal not in NAMES:
                hint = did_you_mean(signal, NAMES)
                raise WattlineError(
                    f"--without: {signal!r} is not a signal.{hint} Models use {', '.join(INPUT_SIGNALS)}."
                )
        for signal in set(self.also) - set(INPUT_SIGNALS):
            raise WattlineError(
                f"--with: {signal!r} is not an optional input. There is {', '.join(OPTIONAL_SIGNALS)}. Map any other "
                "column to spare_1 or spare_2, unless it comes from the meter."
            )
        if self.learner is not None:
            check_usable(self.learner)
        check_trials(self.trials)
        if self.dem and not self.dem.is_file():
            raise WattlineError(f"{self.dem}: no such file.")


def fit_bundle(sample: TrainingSample, options: Options, fleet: Fleet, announce: Callable[[str], None]) -> Bundle:
    """Train a model.

    Args:
        sample: Aligned seconds, with measured power.
        options: How to train.
        fleet: Gives the calendar and the weather.
        announce: Is told the name of each step as it begins.

    Returns:
        The bundle, not yet saved.

    Raises:
        TooLittleDataError: There are fewer than `MIN_ROWS` usable readings.
    """
    frame = usable_part(sample.frame)
    from wattline.features.slope_fitting import survey  # SciPy is slow to import, and replays do without it.

    announce("Mapping slopes")
    is_located = not {"latitude", "longitude"} & set(options.without)
    roads = survey(sample.tracks, options.dem, "altitude_m" not in options.without) if is_located else None

    calendar = Calendar(fleet.zone, fleet.holidays, read_weather(fleet.weather))
    features = partial(feature_rows, grid=None, calendar=calendar, without=options.left_out)
    rows = features(frame)
    for signal in options.also:
        if np.isfinite(frame[signal]).sum() < MIN_ROWS:
            raise WattlineError(f"--with: the recordings lack {signal}. Map a column to it under [layout.signals].")
    groundwork = GroundworkFitter(frame, rows, roads)
    final = groundwork.without(range(0))
    grid, inputs = final.grid, final.inputs

    recipe = RECIPES[options.recipe]
    if options.learner:
        recipe = replace(recipe, blend={options.learner: 1.0})
    if len(np.unique(frame.time // DAY_S)) < _MIN_DAYS_FOR_CALENDAR:
        # Within a few days the calendar only tells trees which hour of the recording they are in.
        recipe = replace(recipe, features=tuple(name for name in recipe.features if name not in CALENDAR_FEATURES))

    manifest = Manifest(
        recipe=options.recipe,
        without=options.left_out,
        timezone=calendar.zone,
        holidays=list(fleet.holidays),
        inputs=inputs,
        stages=[],
        blend=recipe.blend,
        trained_on=sample.trained_on(),
        rows=len(frame),
        sampled_from=sample.readings if sample.readings > len(frame) else UNSET,
    )
    forests, native_models = {}, {}
    for effort in (*efforts(inputs), None):
        announce(f"Fitting the model {'with ' + effort if effort else 'of road load'}")
        is_fallback = bool(manifest.stages) and not effort
        fitted = StageFitter(effort, frame, rows, groundwork, sample, features).fit(recipe, options.trials, is_fallback)
        stage = fitted.stage
        manifest.stages.append(stage)
        manifest.validation[stage.name] = fitted.rmse_kw
        if fitted.boosters:
            forests[stage.name] = {name: booster.forest for name, booster in fitted.boosters.items()}
        for name, booster in fitted.boosters.items():
            if booster.native:
                native_models[f"{stage.name}.{name}{BOOSTERS[name].suffix}"] = booster.native
    return Bundle(manifest, forests, grid if grid and grid.is_mapped else None, native_models)


def efforts(inputs: Inputs) -> list[physics.Effort]:
    """The effort signals among a fleet's `inputs`, best first."""
    return [effort for effort in physics.EFFORTS if effort in inputs.typical]
