"""Each learner on each fold, with everything that it learns from taken from that fold's training rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed

from wattline.arrays import Array
from wattline.models.learners import LEARNERS
from wattline.models.learners.contract import LARGE_ROWS, Model, Samples
from wattline.models.tabular.dataset import Dataset
from wattline.models.tabular.error_distribution import ErrorDistribution
from wattline.models.tabular.preparation import Preparation
from wattline.models.tabular.trained import Metadata, TrainedLearner, fit_model, ranges_of
from wattline.study.scores import paired_test, scores
from wattline.study.tables.protocols import Protocol

_LEVEL = 0.05
"""The usual level of significance."""
_PLAIN_R2 = 0.3
"""Chosen: noise does not explain this much of held-out rows, though a few large errors may spoil the t-test."""


@dataclass
class LearnerResult:
    """One learner's scores and predictions in each fold."""

    name: str
    folds: list[dict[str, Any]] = field(default_factory=list)
    predictions: list[Array] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)
    """The last fold's alone."""

    def summary(self) -> dict[str, Any]:
        """Its mean scores over the folds, with their spread.

        Times are the least, since the first fold pays for imports.
        """
        known = {name: [fold[name] for fold in self.folds if fold[name] is not None] for name in self.folds[0]}
        means = {name: float(np.mean(values)) if values else None for name, values in known.items()}
        means |= {name: min(known[name]) for name in ("train_s", "predict_us")}
        spreads = {
            f"{name}_sd": float(np.std(known[name], ddof=1)) if len(known[name]) > 1 else None
            for name in ("r2", "mae", "rmse")
        }
        folds = [{name: fold[name] for name in ("r2", "mae", "rmse")} for fold in self.folds]
        named = {"name": self.name, "title": LEARNERS[self.name].title}
        return named | means | spreads | {"folds": folds} | dict(self.models[0].details)


def _trial(name: str, samples: Samples, matrix: Array) -> tuple[Model, Array, dict[str, float]]:
    """A learner fitted to the samples, its predictions for the matrix, and the time that each took."""
    began = time.perf_counter()
    model = fit_model(name, samples, is_trial=True)
    fitted = time.perf_counter()
    predicted = model.predict(matrix)
    return (
        model,
        predicted,
        {"train_s": fitted - began, "predict_us": 1e6 * (time.perf_counter() - fitted) / len(matrix)},
    )


class Ranking:
    """Fits and scores each learner of a `protocol` on each fold of a `dataset`, and tells `announce` of each fit."""

    def __init__(self, dataset: Dataset, protocol: Protocol, announce: Callable[[str], None]) -> None:
        self.dataset, self._protocol = dataset, protocol
        self.entries = [LearnerResult(name) for name in protocol.learners]
        """Best first."""
        actual, means = [], []
        for fold, parts in enumerate(protocol.splits(dataset), 1):
            self.train, self.test = map(dataset.take, parts)
            self.preparation = protocol.prepare(self.train)
            samples = self.preparation.samples(self.train.inputs, self.train.target)
            matrix = self.preparation.matrix(self.test.inputs)
            actual.append(self.test.target)
            means.append(np.full(len(self.test.target), self.train.target.mean()))
            # Two at a time keep the cores busy, since many a fit uses only one. The slowest are listed last.
            jobs, entries = min(2, cpu_count()) if len(samples.target) > LARGE_ROWS else 1, self.entries[::-1]
            trials = Parallel(jobs, return_as="generator", batch_size=1, mmap_mode="c")(
                delayed(_trial)(entry.name, samples, matrix) for entry in entries
            )
            for entry in entries:
                announce(f"Fold {fold} of {protocol.folds}: {LEARNERS[entry.name].title}")
                model, predicted, times = next(trials)
                entry.models = [model]
                entry.predictions.append(predicted)
                entry.folds.append(scores(self.test.target, predicted) | times)
            next(trials, None)  # Lets joblib end the run, and delete its copy of the matrix.
        self.actual, self._means = np.concatenate(actual), np.concatenate(means)
        self.entries.sort(key=lambda entry: (-(entry.summary()["r2"] or 0), entry.summary()["rmse"]))

    def summaries(self) -> list[dict[str, Any]]:
        """Each learner's summary, best first, with `p` from a paired t-test of its folds' MSE against the winner's."""
        best, summaries = np.array([fold["mse"] for fold in self.entries[0].folds]), []
        for entry in self.entries:
            test = paired_test(best, np.array([fold["mse"] for fold in entry.folds]))
            summaries.append(entry.summary() | {"p": test["p"]})
        return summaries

    def beats_mean(self) -> bool:
        """Whether the best learner predicts better than its training rows' mean, by more than the luck of a winner."""
        best = self.entries[0]
        test = paired_test((np.concatenate(best.predictions) - self.actual) ** 2, (self._means - self.actual) ** 2)
        # One-sided, with Bonferroni's correction for the number of learners.
        is_significant = (test["t"] or 0) < 0 and test["p"] / 2 < _LEVEL / len(self.entries)
        r2 = best.summary()["r2"] or 0
        return r2 > _PLAIN_R2 or (r2 > 0 and is_significant)

    def last_fit(self, entry: LearnerResult) -> TrainedLearner:
        """The learner of this `entry` as it was fitted in the last fold, so that it has not seen `test`."""
        return self._trained(entry, self.train, self.preparation, entry.models[0])

    def winner(self) -> TrainedLearner:
        """The best learner, fitted again on every row."""
        entry, dataset = self.entries[0], self.dataset.take(np.argsort(self.dataset.ranks(), kind="stable"))
        preparation = self._protocol.prepare(dataset)
        model = fit_model(entry.name, preparation.samples(dataset.inputs, dataset.target))
        return self._trained(entry, dataset, preparation, model)

    def _trained(
        self, entry: LearnerResult, dataset: Dataset, preparation: Preparation, model: Model
    ) -> TrainedLearner:
        metadata = Metadata(
            learner=entry.name,
            target=dataset.target_name,
            timezone=dataset.zone,
            columns=[column for column in dataset.columns if set(column.inputs) & set(preparation.names)],
            preparation=preparation,
            ranges=ranges_of(dataset.inputs, preparation),
            error_distribution=ErrorDistribution.of(np.concatenate(entry.predictions), self.actual),
            trained_until=None if dataset.time is None else float(dataset.time.max()),
        )
        return TrainedLearner(metadata, model)
