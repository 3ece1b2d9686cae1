"""A model bundle: a folder of data, none of which runs code on load."""

import hashlib
import shutil
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Self

import msgspec

from wattline.errors import WattlineError
from wattline.features.slope import SlopeGrid
from wattline.formats import decode_stored
from wattline.models.forest import Forest
from wattline.models.learners import PUBLISHED
from wattline.models.physics import EFFORTS, TYPICAL_BUS
from wattline.models.predictor import Inputs, Predictor, Stage

FORMAT = 1
MANIFEST = "manifest.json"
UNTRAINED = "untrained"
_GRID = "slope.npz"


class Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    id: str = ""
    recipe: str
    without: list[str] = []
    timezone: str = "UTC"
    holidays: list[date] = []
    inputs: Inputs
    stages: list[Stage]
    blend: dict[str, float]
    trained_on: dict[str, list[tuple[float, float]]] = {}
    """For each vehicle, the first and last second of each stretch of training data."""
    rows: int = 0
    validation: dict[str, dict[str, float]] = {}
    """RMSE in kW by stage and model, on data that was held out of a trial fit."""
    files: dict[str, str] = {}
    """The SHA-256 of every other file."""


@dataclass
class Bundle:
    manifest: Manifest
    forests: dict[str, dict[str, Forest]] = field(default_factory=dict)
    grid: SlopeGrid | None = None
    native_models: dict[str, bytes] = field(default_factory=dict)
    """Each library's own model file, by file name."""

    def __post_init__(self) -> None:
        manifest = self.manifest
        self.predictor = Predictor(manifest.inputs, manifest.stages, self.forests, manifest.blend)
        if not manifest.id:
            parts = [msgspec.json.encode(manifest), *self.native_models.values()]
            manifest.id = hashlib.sha256(b"".join(parts)).hexdigest()[:12]

    @property
    def id(self) -> str:
        return self.manifest.id

    @classmethod
    def untrained(cls) -> Self:
        """The physics of a typical 12 m bus, for a fleet that has no measured power to learn from yet."""
        stages = [Stage(effort, "drivetrain", TYPICAL_BUS) for effort in (*EFFORTS, None)]
        return cls(Manifest(id=UNTRAINED, recipe="default", inputs=Inputs(), stages=stages, blend={"physics": 1}))

    def save(self, folder: Path) -> None:
        """Write the bundle beside the folder and then swap it in, so that no reader sees half of one."""
        check_replaceable(folder)
        folder = folder.resolve()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            for name, content in self.native_models.items():
                (new / name).write_bytes(content)
            for stage, forests in self.forests.items():
                for learner, forest in forests.items():
                    forest.save(new / f"{stage}.{learner}.npz")
            if self.grid:
                self.grid.save(new / _GRID)
            self.manifest.files = {path.name: _digest(path.read_bytes()) for path in sorted(new.iterdir())}
            (new / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(self.manifest)))
            if folder.exists():
                ours = {MANIFEST, *_read_manifest(folder).files} if (folder / MANIFEST).exists() else set()
                for path in folder.iterdir():
                    if path.name not in ours:
                        shutil.move(path, new)
                folder.rename(Path(scratch, "old"))
            new.rename(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        manifest = _read_manifest(folder)
        try:
            native_models = {}
            for name, digest in manifest.files.items():
                content = (folder / Path(name).name).read_bytes()
                if _digest(content) != digest:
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
        return cls(manifest, forests, grid, native_models)


def check_replaceable(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        _read_manifest(folder)
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise WattlineError(f"{folder}: exists, and is not a model bundle. Choose a new or empty folder.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_manifest(folder: Path) -> Manifest:
    try:
        return decode_stored((folder / MANIFEST).read_bytes(), Manifest, FORMAT, folder)
    except OSError:
        raise WattlineError(f"{folder}: no model bundle here. Make one with `wattline train`.") from None
    except msgspec.DecodeError as error:
        raise WattlineError(f"{folder / MANIFEST}: not a bundle's manifest ({error}).") from None
