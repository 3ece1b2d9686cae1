"""An engine's state as bytes: a zstd-compressed NumPy archive, which holds no pickles."""

import io

import cramjam
import msgspec
import numpy as np

from wattline.engine.core import Engine
from wattline.formats import decode_stored
from wattline.telemetry.signals import ROUTE

FORMAT = 1


class _Names(msgspec.Struct):
    format: int
    vehicles: list[str | None]
    models: list[str]
    labels: list[tuple[float, str]]


def save(engine: Engine) -> bytes:
    _forget_unused_labels(engine)
    names = _Names(FORMAT, engine.registry.ids.tolist(), engine.model_ids().tolist(), list(engine.labels.items()))
    archive = io.BytesIO()
    arrays = {name: table.saved() for name, table in engine.state.items()}
    np.savez(archive, allow_pickle=False, names=np.frombuffer(msgspec.json.encode(names), np.uint8), **arrays)
    return bytes(cramjam.zstd.compress(archive.getbuffer(), level=1))


def restore(engine: Engine, saved: bytes) -> None:
    """Put saved state into a new engine."""
    with np.load(io.BytesIO(bytes(cramjam.zstd.decompress(saved)))) as archive:
        names = decode_stored(archive["names"].tobytes(), _Names, FORMAT, "The saved state")
        for name, table in engine.state.items():
            table.rows = archive[name].astype(table.rows.dtype)
    engine.registry.restore(names.vehicles)
    engine.labels.update(names.labels)
    engine.note_models(np.array(names.models, object))


def _forget_unused_labels(engine: Engine) -> None:
    """A feed that invents a route name for every run would otherwise grow the state for ever."""
    saved = {name: table.saved() for name, table in engine.state.items()}
    keys = [
        saved["samples"]["origin"][:, 0],
        saved["samples"]["values"][:, ROUTE],
        saved["segments"]["route"],
        saved["ledgers"]["route"],
    ]
    keys += [saved[tracks]["value"][:, ROUTE] for tracks in ("live_tracks", "late_tracks")]
    for key in engine.labels.keys() - set(np.unique(np.concatenate(keys)).tolist()):
        del engine.labels[key]
