"""A federated learner for a table, of which each client holds some rows."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import msgspec
import numpy as np

from wattline.errors import WattlineError
from wattline.models.forest import NODE, Forest
from wattline.models.learners import LEARNERS
from wattline.models.learners.contract import TreeModel
from wattline.models.learners.dense import HIDDEN, Dense, fit_linear
from wattline.models.learners.descent import Trainer
from wattline.models.learners.scikit import fit_tree
from wattline.models.network import Network
from wattline.models.stopping import Stopping
from wattline.models.tabular.dataset import Dataset
from wattline.models.tabular.error_distribution import BINS, ErrorDistribution
from wattline.models.tabular.inputs import InputColumn, is_number
from wattline.models.tabular.preparation import Category, Number, Preparation
from wattline.models.tabular.trained import Metadata, TrainedLearner
from wattline.study.federated.averaging import Candidate, average
from wattline.study.federated.client import TRAINING_ENDS, VALIDATION_ENDS, Client, Count, Errors
from wattline.study.federated.client_pool import ClientPool, answers
from wattline.study.tables.attribution import Attribution

log = logging.getLogger(__name__)

_MIN_SHARED_ROWS = 5
"""A word, or a column's moments, that fewer rows share would give those rows away. Five is a usual threshold."""
_RANGE_SDS = 3
"""Standard deviations that count as within training, by the usual rule. The extremes would reveal single rows."""


class TableOutline(msgspec.Struct):
    """A client's columns, in sums and counts."""

    target: str
    timezone: str
    columns: list[InputColumn]
    moments: dict[str, tuple[Count, float, float]]
    """For the target and each numeric input: the count, the sum, and the sum of squares."""
    words: dict[str, dict[str, int]]


class SharedLearner(msgspec.Struct):
    """A learner as a message: its metadata, and either a network or the nodes of one tree."""

    metadata: Metadata
    network: Network | None = None
    tree: list[tuple[int, int, int, bool, float]] = []

    def __post_init__(self) -> None:
        width = max(len(self.metadata.preparation.titles), 1)
        leads_down = all(
            feature < 0 or (feature < width and index < left < right < len(self.tree))
            for index, (feature, left, right, _, _) in enumerate(self.tree)
        )
        if not (self.network.sizes[0] == width if self.network else self.tree and leads_down):
            raise ValueError("the model does not fit its inputs")

    def trained(self) -> TrainedLearner:
        """It as a learner that can predict and be saved."""
        if self.network:
            return TrainedLearner(self.metadata, Dense(self.network))
        width = max(len(self.metadata.preparation.titles), 1)
        return TrainedLearner(
            self.metadata, TreeModel(Forest(np.array(self.tree, NODE), np.zeros(1, int), width, 0.0, True))
        )


class TableClient(Client):
    """A client with some rows of a table, split into `train`, `validation` and `test`."""

    hidden = HIDDEN

    def __init__(self, name: str, train: Dataset, validation: Dataset, test: Dataset) -> None:
        super().__init__(name, f"table of {train.target_name}")
        self._train, self._validation, self._test = train, validation, test

    @classmethod
    def of(cls, name: str, dataset: Dataset) -> Self:
        """The client with this `name`, whose `dataset` is split in order of rank."""
        return cls(name, *map(dataset.take, dataset.cut([TRAINING_ENDS, VALIDATION_ENDS])))

    @classmethod
    def pooled(cls, clients: list[Self]) -> Self:
        """One client with the rows of all these `clients`, each row in the same part as before."""
        parts = zip(*((client._train, client._validation, client._test) for client in clients), strict=True)
        return cls("pooled", *(Dataset.joined(list(own)) for own in parts))

    @property
    def rows(self) -> int:
        """How many rows it trains on."""
        return len(self._train)

    @answers
    def outline(self) -> TableOutline:
        """Its columns, with the sums and counts of its training rows."""
        train, moments, words = self._train, {}, {}
        for name, values in (train.inputs | {train.target_name: train.target}).items():
            if not is_number(values):
                words[name] = {
                    word: count for word, count in sorted(Counter(values).items()) if count >= _MIN_SHARED_ROWS
                }
            elif len(known := values[np.isfinite(values)]) >= _MIN_SHARED_ROWS:
                moments[name] = (len(known), float(known.sum()), float(known @ known))
        return TableOutline(train.target_name, train.zone, train.columns, moments, words)

    @answers
    def ready(self, preparation: Preparation, centre: float, scale: float) -> None:
        """Set up its trainer with the shared `preparation`, and the target's `centre` and `scale`."""
        parts = (self._train, self._validation)
        self._trainer = Trainer(*(preparation.samples(one.inputs, (one.target - centre) / scale) for one in parts))

    @answers
    def score_on_test(self, model: SharedLearner) -> Errors:
        """The errors of a `model` on its test rows."""
        return self._errors(model, self._test)

    @answers
    def train_alone(self, stopping: Stopping) -> list[Candidate[SharedLearner]]:
        """The federated paper's four learners, on its own rows. `stopping` is for the MLP."""
        models = [train(ClientPool.of_one(self), stopping, lambda _: None)[0]]
        metadata = models[0].metadata
        samples = metadata.preparation.samples(self._train.inputs, self._train.target)
        for name in ("elastic-net", "omp"):
            linear = fit_linear(samples, None, LEARNERS[name].settings)
            models.append(SharedLearner(msgspec.structs.replace(metadata, learner=name), linear.network))
        tree = fit_tree(samples, None, None).forest.nodes.tolist()
        models.append(SharedLearner(msgspec.structs.replace(metadata, learner="tree"), tree=tree))
        return [
            Candidate(
                model.metadata.learner, model, self._errors(model, self._validation), self._errors(model, self._test)
            )
            for model in models
        ]

    @answers
    def error_sums(self, model: SharedLearner) -> list[float]:
        """`ErrorDistribution.sums` of a `model` on its test rows."""
        return ErrorDistribution.sums(model.trained().predict(self._test.inputs), self._test.target)

    @answers
    def error_counts(self, model: SharedLearner, distribution: ErrorDistribution) -> list[int]:
        """The histogram of a `model`'s errors on its test rows, in the bins of `distribution`."""
        return distribution.count(model.trained().predict(self._test.inputs), self._test.target)

    @answers
    def importance(self, model: SharedLearner) -> dict[str, dict[str, float] | None]:
        """The importance of each input to a `model` on its test rows, by method."""
        return Attribution(model.trained(), self._test).findings().get("importance", {})

    def _errors(self, model: SharedLearner, part: Dataset) -> Errors:
        """A column that this client lacks is blank."""
        preparation = model.metadata.preparation
        blanks = {name: np.full(len(part), np.nan) for name in preparation.names}
        return Errors.of(part.target, model.trained().predict(blanks | part.inputs))


def train(
    pool: ClientPool, stopping: Stopping, announce: Callable[[str], None]
) -> tuple[SharedLearner, list[tuple[float, float]]]:
    """Train an MLP across a `pool` of clients until `stopping` says to end, and tell `announce`.

    Returns the learner, and its RMSE in each round.
    """
    announce("Averaging the MLP")
    outlines = list(pool.ask(TableClient.outline, lambda one: one.target in one.moments)().values())
    metadata = _metadata(outlines)
    target, width = _number(metadata.target, outlines), len(metadata.preparation.titles)
    pool.ask(TableClient.ready)(metadata.preparation, target.centre, target.scale)
    network, losses = average(pool, Network.random(width, TableClient.hidden), stopping)
    unscaled = network.unscaled(np.append(np.zeros(width), target.centre), np.append(np.ones(width), target.scale))
    return SharedLearner(metadata, unscaled), (target.scale * np.array(losses)).tolist()


def finish(pool: ClientPool, model: SharedLearner) -> tuple[TrainedLearner, dict[str, dict[str, float]]]:
    """The `model` with the distribution of its errors across the `pool`, and the mean importances by method."""
    sums = pool.ask(TableClient.error_sums, lambda sums: len(sums) == 5 and sums[0] > 0)(model)
    distribution = ErrorDistribution.from_sums(np.sum(list(sums.values()), axis=0).tolist())
    counts = pool.ask(TableClient.error_counts, lambda counts: len(counts) == BINS and min(counts) >= 0)(
        model, distribution
    )
    distribution.counts = np.sum(list(counts.values()), axis=0).tolist()
    own, names, importance = pool.ask(TableClient.importance)(model), model.metadata.preparation.names, {}
    for method in ("shap", "lime", "permutation"):
        sizes = {client: [one.get(name, 0) for name in names] for client in own if (one := own[client].get(method))}
        if sizes:
            ranked = sorted(zip(names, pool.mean(sizes).tolist(), strict=True), key=lambda pair: -pair[1])
            importance[method] = dict(ranked)
    return replace(
        model.trained(), metadata=msgspec.structs.replace(model.metadata, error_distribution=distribution)
    ), importance


def _number(name: str, outlines: list[TableOutline]) -> Number:
    count, total, squares = np.sum([one.moments[name] for one in outlines if name in one.moments], axis=0).tolist()
    mean = total / count
    spread = max(squares / count - mean**2, 0) ** 0.5
    return Number(name, fill=mean, centre=mean, scale=spread if spread > 1e-7 * abs(mean) else 1.0)


def _metadata(outlines: list[TableOutline]) -> Metadata:
    """The MLP's metadata, with the columns that every client has."""
    first = outlines[0]
    columns = [column for column in first.columns if all(column in outline.columns for outline in outlines)]
    for name in sorted({column.name for outline in outlines for column in outline.columns if column not in columns}):
        log.warning("%r is left out: not every client has it, or it is numbers at one and words at another.", name)
    names = [name for column in columns for name in column.inputs]
    numbers = [_number(name, outlines) for name in names if any(name in outline.moments for outline in outlines)]
    counts = {
        name: sum((Counter(outline.words.get(name, {})) for outline in outlines), Counter[str]()) for name in names
    }
    categories = [Category.commonest(name, own) for name, own in counts.items() if own]
    if not (numbers or categories):
        raise WattlineError("The clients' tables have no usable column in common.")
    return Metadata(
        learner="mlp",
        target=first.target,
        timezone=first.timezone,
        columns=columns,
        preparation=Preparation(numbers, categories),
        ranges={
            one.name: (one.centre - _RANGE_SDS * one.scale, one.centre + _RANGE_SDS * one.scale) for one in numbers
        },
    )
