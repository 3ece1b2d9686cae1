"""The power paper's comparison of models: its Eq. 14 and its five boosters, fitted to its inputs."""

import time
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.features.rows import Features
from wattline.models import physics
from wattline.models.fitting import subset
from wattline.models.groundwork import BLOCKS, MIN_ROWS, describe
from wattline.models.learners import BOOSTERS, PUBLISHED, check_usable, is_installed
from wattline.models.learners.contract import Boosting, Samples
from wattline.models.learners.tuning import check_trials, tune
from wattline.models.recipes import EFFORT, RECIPES
from wattline.models.training import efforts
from wattline.study.diagnosis import by_fleet_size, day_counts
from wattline.study.model_errors import ModelErrors
from wattline.study.readings import features_of

EQ14 = "eq14"
PREFIX = "paper_"


@dataclass(frozen=True)
class ComparisonOptions:
    """Which boosters to compare, and how to set them. A bad option raises `WattlineError`."""

    learners: Collection[str] = ()
    """None named means all that are installed."""
    trials: int = 0
    """Of random search for each. Without any, they have Table 3's settings."""

    def __post_init__(self) -> None:
        check_trials(self.trials)
        for name in self.learners:
            check_usable(name)

    @property
    def names(self) -> list[str]:
        """The boosters to fit, in the order of `BOOSTERS`."""
        return [name for name in BOOSTERS if (name in self.learners if self.learners else is_installed(name))]


@dataclass
class PaperComparison:
    """Fits the paper's models to the `train` readings, and scores them on `test`."""

    options: ComparisonOptions
    train: pd.DataFrame
    test: pd.DataFrame
    announce: Callable[[str], None]
    _settings: dict[str, Boosting] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.train) < MIN_ROWS:
            raise WattlineError(f"The study would train on {len(self.train)} readings of power, and needs {MIN_ROWS}.")
        inputs = describe(features_of(self.train))
        self._effort = next(iter(efforts(inputs)), None)
        self._train_rows, self._test_rows = (
            inputs.filled(features_of(table), self._effort) for table in (self.train, self.test)
        )
        names = (self._effort if name == EFFORT else name for name in RECIPES["paper"].features)
        self._inputs = [name for name in names if name and np.ptp(self._train_rows[name]) > 0]
        if not self._inputs:
            raise WattlineError("None of the paper's inputs varies in these recordings, so there is nothing to study.")

    @property
    def models(self) -> list[str]:
        """The names of its models, each of which gets a column `NAME_kw`."""
        return [EQ14, *(PREFIX + name for name in self.options.names)]

    def run(self) -> dict[str, Any]:
        """Fit each model, and add its column to both tables.

        Returns the inputs, each fit's settings, and the accuracy with less data and with one vehicle's.
        """
        everything, fits = np.arange(len(self.train)), {}
        coefficients = physics.fit("paper", self._train_rows, self.train["measured_kw"].to_numpy(), ())
        for table, rows in ((self.train, self._train_rows), (self.test, self._test_rows)):
            table[f"{EQ14}_kw"] = physics.power_kw("paper", coefficients, rows)
        for name in self.options.names:
            self._settings[name] = self._choose_settings(name)
            self.announce(f"Fitting {BOOSTERS[name].title}")
            began, samples = time.perf_counter(), self._samples(name, everything)
            forest = BOOSTERS[name].fit(samples, None, self._settings[name]).forest
            settings = {key: asdict(self._settings[name])[key] for key in ("depth", *BOOSTERS[name].ranges)}
            fits[PREFIX + name] = {"rows": len(samples.target), "seconds": time.perf_counter() - began, **settings}
            self.train[f"{PREFIX}{name}_kw"] = forest.predict(self._columns(self._train_rows))
            self.test[f"{PREFIX}{name}_kw"] = forest.predict(self._columns(self._test_rows))
        return {
            "inputs": self._inputs,
            "eq14_coefficients": coefficients,
            "fits": fits,
            "by_training_size": self._by_training_size(),
            "by_fleet_size": self._by_fleet_size(),
        }

    def _columns(self, rows: Features) -> Array:
        return np.array([rows[name] for name in self._inputs])

    def _samples(self, learner: str, chosen: Array) -> Samples:
        chosen = subset(chosen, BOOSTERS[learner].max_rows)
        target = self.train["measured_kw"].to_numpy()[chosen]
        return Samples(self._columns(self._train_rows)[:, chosen].T, target, self._inputs)

    def _choose_settings(self, name: str) -> Boosting:
        learner = BOOSTERS[name]
        if not self.options.trials:
            return learner.paper
        self.announce(f"Tuning {learner.title}")
        count = len(self.train)
        earlier, latest = (self._samples(name, part) for part in np.split(np.arange(count), [count - count // BLOCKS]))
        return tune(learner, learner.paper, earlier, latest, self.options.trials)

    def _refitted(self, learners: list[str], chosen: Array) -> ModelErrors:
        """The test readings, as predicted by learners that saw only these training rows."""
        table = self.test.copy(deep=False)
        for name in learners if len(chosen) < len(self.train) else ():
            booster = BOOSTERS[name].fit(self._samples(name, chosen), None, self._settings[name])
            table[f"{PREFIX}{name}_kw"] = booster.forest.predict(self._columns(self._test_rows))
        return ModelErrors.of(table, [PREFIX + name for name in learners])

    def _by_training_size(self) -> list[dict[str, Any]]:
        """On the latest days of training, or on its latest parts where it has too few days."""
        self.announce("Training on less")
        learners = [name for name in self.options.names if name in PUBLISHED] or self.options.names[:1]
        days, everything, rows = pd.factorize(self.train["day"], sort=True)[0], np.arange(len(self.train)), []
        if days.max() >= 2:
            parts = [np.flatnonzero(days > days.max() - count) for count in day_counts(int(days.max()) + 1)]
        else:
            parts = [everything[-len(everything) // divisor :] for divisor in (8, 4, 2, 1)]
        for part in parts:
            size = {"days": len(np.unique(days[part])), "hours": float(self.train["dt_s"].iloc[part].sum() / 3600)}
            if len(part) >= MIN_ROWS:
                rows.append(size | self._refitted(learners, part).scored([PREFIX + name for name in learners]))
        return rows

    def _by_fleet_size(self) -> list[dict[str, Any]]:
        counts = self.train["vehicle_id"].value_counts()
        tested = counts[counts.index.isin(self.test["vehicle_id"].unique()) & (counts >= MIN_ROWS)]
        vehicle = (tested if len(tested) else counts).index[0]
        if self.test["vehicle_id"].nunique() < 2 or counts[vehicle] < MIN_ROWS:
            return []
        self.announce("Training on one vehicle")
        errors = self._refitted(self.options.names, np.flatnonzero(self.train["vehicle_id"] == vehicle))
        return [{"trained_on": vehicle, **row} for row in by_fleet_size(errors, self.models[1:], vehicle)]
