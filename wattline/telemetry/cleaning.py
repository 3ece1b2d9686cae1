"""Masking the values that cannot be true, and refusing the records that cannot be placed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.io.times import DAY_S
from wattline.schemas.rejections import Rejection
from wattline.state.kernels import as_input, kernel
from wattline.telemetry.records import MAX_NAME_LENGTH, Records, quoted
from wattline.telemetry.signals import HIGH, LATITUDE, LONGITUDE, LOW, NAMES, WIDTH
from wattline.telemetry.wire import as_objects

VERDICTS = ("good", "sentinel", "impossible", "zero_position", "unreadable")
_GOOD, _SENTINEL, _IMPOSSIBLE, _ZERO_POSITION, _UNREADABLE = range(len(VERDICTS))

UNREADABLE = -np.inf
"""What a reader puts in place of a cell that is not a number, for it to be counted here."""
SENTINEL = 65535.0

# Fields of all ones, at the scales that gateways use. Within a signal's range they may be true readings.
_SENTINELS = np.array([254, 255, 1310.7, 6553.4, 6553.5, 65.535, 65534, 65535, 4294967295, -9999, -32768])


@dataclass
class Quality:
    """An account of every record: `used + duplicates + rejected` is all that arrived."""

    used: int = 0
    late: int = 0
    """Of those used, the ones that filled a gap after the fact."""
    duplicates: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    values: Array = field(default_factory=lambda: np.zeros((WIDTH, len(VERDICTS)), np.int64))

    def by_signal(self) -> dict[str, dict[str, int]]:
        """How many of each signal's values got each verdict."""
        return {
            name: dict(zip(VERDICTS, counts, strict=True))
            for name, counts in zip(NAMES, self.values.tolist(), strict=True)
            if any(counts)
        }

    def check_some_used(self, subject: str, first_rejections: Sequence[Rejection]) -> None:
        """Raise an error that names the likely cause, if no record of `subject` was used."""
        if not self.used:
            why = "".join(
                f" The first: {one.source}, line {one.position}: {one.detail}." for one in first_rejections[:1]
            )
            raise WattlineError(f"{subject}: not one record could be used.{why}")

    def as_dict(self) -> dict[str, object]:
        """The counts, as a summary shows them."""
        return {
            "used": self.used,
            "late": self.late,
            "duplicates": self.duplicates,
            "rejected": dict(self.rejected),
            "signals": self.by_signal(),
        }


def refuse(records: Records, rows: Array, reason: str, detail: str) -> Records:
    """Move the rows in a mask from the batch to its rejections."""
    if not rows.any():
        return records
    bad = records[rows]
    objects = as_objects(bad.vehicle, bad.time, bad.values, bad.labels)
    rejections = [
        Rejection(
            reason=reason,
            detail=detail,
            source=bad.labels.get(source, ""),
            position=int(position),
            vehicle_id=record.vehicle_id[:MAX_NAME_LENGTH] or None,
            record=quoted(msgspec.json.encode(record)),
        )
        for record, (source, position) in zip(objects, bad.origin.tolist(), strict=True)
    ]
    return replace(records[~rows], rejected=records.rejected + rejections)


def refuse_future(records: Records, received_at: Array | float) -> Records:
    """For whoever receives records, since the engine itself has no clock to compare them with."""
    ahead = records.time > received_at + DAY_S
    return refuse(records, ahead, "future_time", "stamped more than a day after it was received")


def clean(records: Records, quality: Quality) -> Records:
    """Refuse records that are unusable as a whole, and blank values that are no reading, counting them in `quality`."""
    records = refuse(records, ~((records.time >= 0) & (records.time < 1e10)), "bad_time", "not a usable time")
    records = refuse(records, records.vehicle == "", "no_vehicle", "the vehicle id is empty")
    values = np.empty(records.values.shape)
    empty = np.empty(len(records), np.bool_)
    _mask(as_input(records.values), values, empty, quality.values)
    if not empty.any():
        return replace(records, values=values)
    records = refuse(records, empty, "no_signal", "holds no known signal with a possible value")
    return replace(records, values=values[~empty])


@kernel
def _mask(raw: Array, values: Array, empty: Array, counts: Array) -> None:
    for row in range(len(raw)):
        no_fix = raw[row, LATITUDE] == 0 and raw[row, LONGITUDE] == 0
        empty[row] = True
        for column in range(WIDTH):
            value = raw[row, column]
            values[row, column] = np.nan
            if np.isnan(value):
                continue
            if no_fix and column in (LATITUDE, LONGITUDE):
                verdict = _ZERO_POSITION
            elif LOW[column] <= value <= HIGH[column] and value != SENTINEL:
                verdict = _GOOD
                values[row, column] = value
                empty[row] = False
            else:
                verdict = _UNREADABLE if value == UNREADABLE else _IMPOSSIBLE
                for known in range(len(_SENTINELS)):
                    if abs(value - _SENTINELS[known]) < 1e-6:
                        verdict = _SENTINEL
            counts[column, verdict] += 1
