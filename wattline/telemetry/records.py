"""A batch of records as columns, and the account of those that were refused."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from wattline.arrays import Array
from wattline.io.names import as_seen
from wattline.schemas.rejections import Rejection
from wattline.telemetry.signals import WIDTH

MAX_NAME_LENGTH = 128
_QUOTED_LENGTH = 1000


def quoted(raw: bytes | str) -> str:
    """The start of some input, as text for a rejection."""
    start = raw[:_QUOTED_LENGTH]
    return start if isinstance(start, str) else start.decode(errors="replace")


class Labels(dict[float, str]):
    """Names by a number made from their text, so that routes and sources fit in numeric columns."""

    def key(self, name: str) -> float:
        """The number for `name`, which is remembered."""
        key = float(int.from_bytes(hashlib.blake2b(name.encode(), digest_size=6).digest()))
        self[key] = name
        return key

    def keys_of(self, names: Sequence[object]) -> Array:
        """The number for each of `names`, or NaN where it is missing or blank."""
        seen = {name: "" if name is None else as_seen(str(name)) for name in set(names)}
        known = {name: self.key(text) if text else np.nan for name, text in seen.items()}
        return np.fromiter(map(known.__getitem__, names), float, len(names))


@dataclass
class Records:
    """Records as they arrived, with a row for each."""

    vehicle: Array
    """Ids, as Python strings."""
    time: Array
    """Unix seconds."""
    values: Array
    """A column for each signal; NaN where the record has none."""
    origin: Array
    """Two columns: the key of the source, and the position in it."""
    labels: Labels = field(default_factory=Labels)
    rejected: list[Rejection] = field(default_factory=list)
    """What was refused on the way to this batch."""

    @classmethod
    def build(cls, vehicle: Array, time: Array, source: str, position: Array, values: Array | None = None) -> Self:
        """Records from one `source`, each at its `position` there. With no `values`, every signal is missing."""
        labels = Labels()
        origin = np.empty((len(time), 2))
        origin[:, 0], origin[:, 1] = labels.key(source), position
        if values is None:
            values = np.full((len(time), WIDTH), np.nan)
        return cls(vehicle, time, values, origin, labels)

    @classmethod
    def concat(cls, batches: Iterable[Self]) -> Self:
        """The records and rejections of these batches, one after another."""
        parts = list(batches)
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.vehicle for part in parts]),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.origin for part in parts]),
            Labels(item for part in parts for item in part.labels.items()),
            [rejection for part in parts for rejection in part.rejected],
        )

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Array | slice) -> Self:
        """Some of the rows, without the rejections, which must be counted only once."""
        return type(self)(self.vehicle[rows], self.time[rows], self.values[rows], self.origin[rows], self.labels)

    def only_rejections(self) -> Self:
        """The rejections, with no records."""
        return replace(self[:0], rejected=self.rejected)

    def in_time_order(self) -> Self:
        """The same batch sorted by time, with equal times in their order of arrival."""
        if (np.diff(self.time) >= 0).all():
            return self
        return replace(self[np.argsort(self.time, kind="stable")], rejected=self.rejected)
