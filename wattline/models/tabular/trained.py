"""A learner fitted to a table, and the folder that it is saved as."""

import zipfile
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.io.ownership import digest
from wattline.io.writing import Destination, as_json
from wattline.models.fitting import subset
from wattline.models.learners import LEARNERS, MODEL_TYPES
from wattline.models.learners.contract import LARGE_ROWS, Model, Samples, TreeModel
from wattline.models.tabular.error_distribution import ErrorDistribution
from wattline.models.tabular.inputs import InputColumn, Inputs, is_number
from wattline.models.tabular.preparation import Preparation
from wattline.state import migrations

METADATA = "learner.json"
_VALIDATION_SHARE = 0.15
"""Of the rows, or of `LARGE_ROWS`, for early stopping. Chosen small, since tables often are."""
_RANGE_MARGIN = 0.05
"""Of an input's range in training: how far beyond it a row still counts as within. Chosen as a small margin."""


class Metadata(msgspec.Struct, kw_only=True):
    """The content of `learner.json`: what a learner takes, how that is prepared, and where its model is."""

    format: int = migrations.LEARNER.version
    learner: str
    target: str
    timezone: str
    columns: list[InputColumn]
    preparation: Preparation
    ranges: dict[str, tuple[float, float]] = {}
    """Of each numeric input in training."""
    error_distribution: ErrorDistribution | None = None
    """On held-out rows."""
    trained_until: float | None = None
    """The latest start of a training row, in Unix seconds."""
    kind: str = ""
    """Of the model: a key of `MODEL_TYPES`."""
    file: str = ""
    sha256: str = ""


@dataclass(frozen=True)
class TrainedLearner:
    """A model that was fitted to a table, with what is needed to apply it to another."""

    metadata: Metadata
    model: Model

    def predict(self, inputs: Inputs) -> Array:
        """A prediction for each row of `inputs`, which are by name."""
        return self.model.predict(self.metadata.preparation.matrix(inputs))

    def is_beyond(self, inputs: Inputs) -> Array:
        """A mask of the rows of `inputs` with a number outside its range in training, or a word never seen."""
        metadata = self.metadata
        numbers = [
            np.abs(inputs[name] - (low + high) / 2) > (0.5 + _RANGE_MARGIN) * (high - low)
            for name, (low, high) in metadata.ranges.items()
        ]
        return np.any([*numbers, *(~one.values(inputs).any(axis=1) for one in metadata.preparation.categories)], axis=0)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write it into `folder`, in place of any learner that is there.

        The metadata goes last, and names the model's file by its content, so no reader sees half of a learner.
        """
        with Destination(Path(folder), "learner").staged(last=METADATA) as new:
            model = new / f"model{self.model.suffix}"
            self.model.save(model)
            sha256 = digest(model)
            name = model.rename(model.with_stem(f"model-{sha256[:12]}")).name
            (new / METADATA).write_bytes(
                as_json(msgspec.structs.replace(self.metadata, kind=self.model.kind, file=name, sha256=sha256))
            )

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """The learner in `folder`, of this format or an earlier one.

        Raises:
            WattlineError: There is none, it is damaged, or a later Wattline wrote it.
        """
        folder = Path(folder)
        metadata = _read_metadata(folder)
        path = folder / Path(metadata.file).name
        try:
            if digest(path) != metadata.sha256:
                raise ValueError(f"{path.name} is not the file that {METADATA} lists")
            return cls(metadata, MODEL_TYPES[metadata.kind].load(path))
        except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise WattlineError(f"{folder}: the learner is damaged ({error}). Copy or train it again.") from None


def fit_model(name: str, samples: Samples, is_trial: bool = False) -> Model:
    """The learner with this `name`, fitted to `samples` that are in order of rank.

    One that stops early validates on the last of them. A booster is then fitted again on all, with that many trees,
    unless this `is_trial` on a large table, where those few rows add next to nothing.
    """
    learner = LEARNERS[name]
    if learner.max_rows:
        samples = samples.take(subset(np.arange(len(samples.target)), learner.max_rows))
    if not learner.stops_early:
        return learner.fit(samples, None, learner.settings)
    cut = len(samples.target) - max(int(_VALIDATION_SHARE * min(len(samples.target), LARGE_ROWS)), 1)
    model = learner.fit(samples.take(slice(cut)), samples.take(slice(cut, None)), learner.settings)
    if not isinstance(model, TreeModel):
        return model
    trees = len(model.forest.roots)
    if not is_trial or len(samples.target) <= LARGE_ROWS:
        model = learner.fit(samples, None, replace(learner.settings, trees=trees))
    return replace(model, details={"settings": {"trees": trees}})


def ranges_of(inputs: Inputs, preparation: Preparation) -> dict[str, tuple[float, float]]:
    """The least and greatest value among `inputs` of each numeric one that `preparation` uses."""
    numbers = (name for name in preparation.names if is_number(inputs[name]))
    return {name: (float(np.nanmin(inputs[name])), float(np.nanmax(inputs[name]))) for name in numbers}


def check_replaceable(folder: Path) -> None:
    """Raise `WattlineError` now if a learner could not be saved in `folder` later."""
    Destination(folder, "learner").check([METADATA])


def _read_metadata(folder: Path) -> Metadata:
    try:
        return migrations.LEARNER.decode((folder / METADATA).read_bytes(), Metadata, folder)
    except OSError:
        hint = f" Did you mean {folder / 'learner'}?" if (folder / "learner" / METADATA).exists() else ""
        raise WattlineError(f"{folder}: no saved learner here; `wattline compare --out` makes one.{hint}") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise WattlineError(f"{folder / METADATA}: not a saved learner's metadata ({error}).") from None
