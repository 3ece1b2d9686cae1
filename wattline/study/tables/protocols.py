"""How learners are compared: by default with no leak between training and test, or as each paper did it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError, did_you_mean
from wattline.models.fitting import subset
from wattline.models.tabular.dataset import Dataset
from wattline.models.tabular.preparation import Preparation, Preparing
from wattline.models.tabular.selection import prepare

_SEED = 42
"""The FT-Transformer paper's, which serves for every random split."""
_FIRST_TRAINING_SHARE = 0.5
"""Chosen, so that even the first fold by time trains on half of the table."""
_MAX_TEST_ROWS = 5000
"""In a fold. Chosen: KNN takes far longer to predict than to fit, and five such folds give an RMSE to about 1%."""


@dataclass(frozen=True)
class Protocol:
    """The learners to compare, how inputs are prepared for them, and how rows are split."""

    learners: tuple[str, ...]
    preparing: Preparing = field(default_factory=Preparing)
    folds: int = 5
    test_share: float | None = None
    """Makes each fold a random split of rows, whatever their times, and whether or not they repeat."""
    clock_only: bool = False
    """The inputs are the start's calendar and the durations, in seconds, which outweigh it among neighbours."""

    def inputs(self, dataset: Dataset) -> Dataset:
        """The `dataset` with only the columns that this protocol takes."""
        if not self.clock_only:
            return dataset
        names = [
            one.name for one in dataset.columns if one.kind == "duration" or (one.kind == "time" and not one.after)
        ]
        if not any(column.kind == "duration" for column in dataset.columns):
            names += [column.name for column in dataset.columns if column.after]
        if not names:
            raise WattlineError(f"{dataset.title}: this protocol takes times and durations, and the table has none.")
        return dataset.only(names, "not among the paper's inputs")

    def prepare(self, train: Dataset) -> Preparation:
        """A preparation fitted to the `train` rows alone."""
        preparation = prepare(train.inputs, train.target, self.preparing)
        durations = [column.inputs[0] for column in train.columns if column.kind == "duration" or column.after]
        for number in preparation.numbers:
            if self.clock_only and number.title in durations:
                number.scale = 1 / 3600
        return preparation

    def split_name(self, dataset: Dataset) -> str:
        """How it splits this `dataset`, in words for a report."""
        if self.test_share:
            return f"at random, {1 - self.test_share:.0%} for training, as in the paper"
        name = "at random, with repeated rows together" if dataset.time is None else "by time, training on the past"
        tested = len(dataset) * (1 if dataset.time is None else 1 - _FIRST_TRAINING_SHARE)
        return name + f", and scored on samples of {_MAX_TEST_ROWS:,}" * (tested > self.folds * _MAX_TEST_ROWS)

    def splits(self, dataset: Dataset) -> Iterator[tuple[Array, Array]]:
        """For each fold of `dataset`, the indices of the training rows, in order of rank, and of the test rows."""
        if self.test_share:
            from sklearn.model_selection import ShuffleSplit

            yield from ShuffleSplit(self.folds, test_size=self.test_share, random_state=_SEED).split(dataset.target)
        elif dataset.time is None:
            parts = dataset.cut(np.arange(1, max(self.folds, 2)) / max(self.folds, 2))
            for fold in range(min(self.folds, len(parts))):
                yield np.concatenate(parts[:fold] + parts[fold + 1 :]), subset(parts[fold], _MAX_TEST_ROWS)
        else:
            parts = dataset.cut(np.linspace(_FIRST_TRAINING_SHARE, 1, self.folds, endpoint=False))
            for fold in range(1, len(parts)):
                yield np.concatenate(parts[:fold]), subset(parts[fold], _MAX_TEST_ROWS)


PROTOCOLS = {
    "default": Protocol(("linear", "ridge", "tree", "knn", "extra-trees", "lightgbm", "xgboost")),
    "linear-ridge": Protocol(("linear", "ridge"), test_share=0.2),
    "charging-stacking": Protocol(
        ("knn", "knn-grid", "knn-random", "knn-optuna", "knn-swarm", "stack"),
        Preparing(winsorise=False, scale=False),
        folds=1,
        test_share=0.2,
        clock_only=True,
    ),
    "ft-transformer": Protocol(
        ("linear", "tree", "forest", "xgboost", "catboost", "mlp", "ft-transformer"),
        Preparing(select=True),
        folds=1,
        test_share=0.2,
    ),
    "federated": Protocol(("mlp", "tree", "elastic-net", "omp"), test_share=0.3),
}
"""But for the default, each follows the paper that docs/tables.md lists for it."""


def protocol_named(name: str) -> Protocol:
    """The protocol with this `name`. An unknown one raises `WattlineError`."""
    if name not in PROTOCOLS:
        raise WattlineError(
            f"Unknown protocol {name!r}.{did_you_mean(name, PROTOCOLS)} There are {', '.join(PROTOCOLS)}."
        )
    return PROTOCOLS[name]
