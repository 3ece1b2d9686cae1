"""A checkpoint: every table of an engine, as zstd-compressed MessagePack that holds no code."""

from typing import Self

import cramjam
import msgspec
import numpy as np

from wattline.state import migrations
from wattline.state.rows import StoredRows
from wattline.state.tables import State

_LABELLED = ("route_id", "source")
"""The last part of the name of each column that holds the key of a label."""


class Checkpoint(msgspec.Struct, kw_only=True):
    """The state of one engine's vehicles."""

    format: int = migrations.CHECKPOINT.version
    vehicles: list[str | None]
    """By slot."""
    models: list[str]
    """By slot: the id of the bundle that was scoring it."""
    labels: list[tuple[float, str]]
    """The names of routes and sources, by the keys that stand for them in tables."""
    tables: dict[str, StoredRows]
    evicted: dict[str, tuple[float, float]] = {}
    """The first and last second of each vehicle that has been forgotten."""

    def encode(self) -> bytes:
        """The checkpoint as bytes."""
        return bytes(cramjam.zstd.compress(msgspec.msgpack.encode(self), level=1))

    @classmethod
    def decode(cls, saved: bytes) -> Self:
        """The checkpoint that this or any earlier version saved."""
        content, place = bytes(cramjam.zstd.decompress(saved)), "The saved state"
        if content.startswith(b"PK"):  # Format 1 was a zip file.
            return migrations.CHECKPOINT.upgrade(content, 1, cls, place)
        return migrations.CHECKPOINT.decode(content, cls, place, msgspec.msgpack)

    def restore(self, state: State) -> None:
        """Fill these tables. One that the checkpoint lacks stays blank."""
        for name in state.keys() & self.tables.keys():
            state[name].restore(self.tables[name])


def labels_in(tables: dict[str, StoredRows]) -> set[float]:
    """The keys of the labels that these tables refer to."""
    keys = [table.column(name) for table in tables.values() for name in table.columns if name.endswith(_LABELLED)]
    return set(np.unique(np.concatenate(keys)).tolist())
