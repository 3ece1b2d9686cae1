"""A model bundle: a folder of data, none of which runs code on load."""

import hashlib
import zipfile
import zlib
from dataclasses import dataclass, field
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Self

import msgspec

from wattline.errors import WattlineError
from wattline.features.slope import SlopeGrid
from wattline.io.ownership import digest
from wattline.io.writing import Destination, as_json
from wattline.models.forest import Forest
from wattline.models.learners import PUBLISHED
from wattline.models.physics import EFFORTS, TYPICAL_BUS
from wattline.models.predictor import PARKED_S, Inputs, Predictor, Stage
from wattline.schemas.fields import UNTRAINED
from wattline.state import migrations

MANIFEST = "manifest.json"
_GRID = "slope.npz"
_FLEET = "fleet.json"
_TYPICAL_LIMITS_KW = (-400.0, 400.0)
"""A round figure above the motors and auxiliaries of city buses, articulated ones too."""


class Manifest(msgspec.Struct, kw_only=True):
    """The content of a bundle's `manifest.json`: all of the model but its trees and its slope grid."""

    format: int = migrations.BUNDLE.version
    id: str = ""
    """A digest of the model, which every output row names."""
    recipe: str
    without: list[str] = []
    """Signals that are left out of the model."""
    timezone: str = "UTC"
    holidays: list[date] = []
    inputs: Inputs
    stages: list[Stage]
    blend: dict[str, float]
    """Each learner's share of `predicted_kw`."""
    trained_on: dict[str, list[tuple[float, float]]] = {}
    """For each vehicle, the first and last second of each interval of training data."""
    rows: int = 0
    """How many readings it was trained on."""
    sampled_from: int | msgspec.UnsetType = msgspec.UNSET
    """How many readings there were, if `rows` is a sample of them."""
    validation: dict[str, dict[str, float]] = {}
    """RMSE in kW by stage and model, on data that was held out of a trial fit."""
    files: dict[str, str] = {}
    """The SHA-256 of every other file."""


@dataclass
class Bundle:
    """A model of pack power, with all that is needed to score telemetry.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Bundle.untrained().save(folder)
    ...     Bundle.load(folder).id
    'untrained'
    """

    manifest: Manifest
    forests: dict[str, dict[str, Forest]] = field(default_factory=dict)
    """By stage, then by learner."""
    grid: SlopeGrid | None = None
    native_models: dict[str, bytes] = field(default_factory=dict)
    """Each library's own model file, by file name."""
    fleet_json: bytes = b""
    """The energy forecasters, battery capacities and working days that the fleet stage learnt in training."""

    def __post_init__(self) -> None:
        manifest = self.manifest
        self.predictor = Predictor(manifest.inputs, manifest.stages, self.forests, manifest.blend)
        manifest.id = manifest.id or _content_id(manifest, self.native_models)

    @property
    def id(self) -> str:
        """The short digest that names this model in every output."""
        return self.manifest.id

    @classmethod
    def untrained(cls) -> Self:
        """The physics of a typical 12 m bus, for a fleet that has no measured power to learn from yet."""
        stages = [
            Stage(effort, "drivetrain", TYPICAL_BUS, limits_kw=_TYPICAL_LIMITS_KW, parked_after_s=PARKED_S)
            for effort in (*EFFORTS, None)
        ]
        return cls(Manifest(id=UNTRAINED, recipe="default", inputs=Inputs(), stages=stages, blend={"physics": 1}))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the bundle into `folder`, in place of any bundle that is there. Other files stay."""
        with Destination(Path(folder), "bundle").staged(last=MANIFEST) as new:
            for name, content in self.native_models.items():
                (new / name).write_bytes(content)
            for stage, forests in self.forests.items():
                for learner, forest in forests.items():
                    forest.save(new / f"{stage}.{learner}.npz")
            if self.grid:
                self.grid.save(new / _GRID)
            if self.fleet_json:
                (new / _FLEET).write_bytes(self.fleet_json)
            self.manifest.files = {path.name: digest(path) for path in sorted(new.iterdir())}
            (new / MANIFEST).write_bytes(as_json(self.manifest))

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """The bundle in `folder`, of this format or an earlier one.

        Raises:
            WattlineError: There is none, it is damaged, or a later Wattline wrote it.
        """
        folder = Path(folder)
        manifest = _read_manifest(folder)
        try:
            native_models = {}
            for name, sha256 in manifest.files.items():
                content = (folder / Path(name).name).read_bytes()
                if hashlib.sha256(content).hexdigest() != sha256:
                    raise ValueError(f"{name} is not the file that the manifest lists")
                if not name.endswith(".npz"):
                    native_models[Path(name).name] = content
            learners = dict.fromkeys((*PUBLISHED, *manifest.blend))
            forests = {
                stage.name: {name: Forest.load(folder / f"{stage.name}.{name}.npz") for name in learners}
                for stage in manifest.stages
                if stage.features and not stage.network
            }
            grid = SlopeGrid.load(folder / _GRID) if _GRID in manifest.files else None
        except (OSError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise WattlineError(f"{folder}: the bundle is damaged ({error}). Copy or train it again.") from None
        fleet_json = native_models.pop(_FLEET, b"")
        return cls(manifest, forests, grid, native_models, fleet_json)


def check_replaceable(folder: Path) -> None:
    """Raise `WattlineError` now if a bundle could not be saved in `folder` later."""
    Destination(folder, "bundle").check([MANIFEST, _GRID, _FLEET])


def _content_id(manifest: Manifest, native_models: dict[str, bytes]) -> str:
    return hashlib.sha256(b"".join([msgspec.json.encode(manifest), *native_models.values()])).hexdigest()[:12]


def _read_manifest(folder: Path) -> Manifest:
    try:
        return migrations.BUNDLE.decode((folder / MANIFEST).read_bytes(), Manifest, folder)
    except OSError:
        raise WattlineError(f"{folder}: no model bundle here. Make one with `wattline train`.") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise WattlineError(f"{folder / MANIFEST}: not a bundle's manifest ({error}).") from None
