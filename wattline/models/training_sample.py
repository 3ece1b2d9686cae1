"""What training holds of its recordings: every second of short ones, and samples of long ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wattline.arrays import Array, Columns
from wattline.errors import WattlineError
from wattline.features.frame import Frame
from wattline.features.rows import take
from wattline.models.groundwork import MIN_ROWS
from wattline.models.sampling import Sampler, draws

MAX_SECONDS = 400_000
"""Chosen to bound time and memory. Neighbouring seconds are so alike that more rows add little else."""
_MAX_STRETCH_ROWS, _STRETCH_S = 400_000, 1800
"""Chosen: half an hour is three times as long as errors stay alike, and the held-out fifth has some forty of them."""
_MAX_TRACK_ROWS, _TRACK_S = 1_000_000, 600
"""Chosen: some 7,000 km of town driving, in pieces far longer than the 200 m that a grade is fitted over."""
_PART_ROWS = 50_000
"""Chosen so that a part's features take little memory."""
_BREAK_S = 3600
"""Chosen: a longer break in a vehicle's readings ends an interval of training data."""


class TooLittleDataError(WattlineError):
    """There is not enough measured power to learn from."""


@dataclass
class TrainingSample:
    """Aligned seconds to train on, with what a sample of single seconds cannot show."""

    frame: Frame
    """Every second that is not suspect. Of too many, a uniform sample of those with usable power, in time order."""
    vehicles: Array
    """The id of each slot."""
    stretches: Frame | None
    """Where `frame` is a sample: whole stretches of usable seconds, in time order, to show how long errors last.

    They have single precision, to save memory."""
    tracks: Columns
    """Whole stretches of driving: `slot`, `time`, `latitude`, `longitude` and `altitude_m`."""
    intervals: Array
    """Of every usable reading, kept or not: rows of a slot, a first second and a last."""
    readings: int
    """How many usable readings it stands for."""

    @classmethod
    def of(cls, frames: Iterable[tuple[Frame, Array]]) -> Self:
        """The sample of these `frames`, each of which comes with the id of every slot so far. There must be one."""
        seconds, stretches, tracks = Sampler(MAX_SECONDS), Sampler(_MAX_STRETCH_ROWS), Sampler(_MAX_TRACK_ROWS)
        intervals = np.empty((0, 3))
        for frame, vehicles in frames:
            ids, sound, usable = vehicles[frame.slot], frame["suspect"] == 0, _is_usable(frame)
            # A second with no usable power is the first to go.
            seconds.add(vars(frame), draws(ids, frame.time) + ~usable, sound)
            narrow = replace(frame, matrix=frame.matrix.astype(np.float32))
            stretches.add(vars(narrow), draws(ids, frame.time, _STRETCH_S), usable)
            track = {name: frame[name] for name in ("latitude", "longitude", "altitude_m")}
            driving = sound & np.isfinite(frame["latitude"] + frame["longitude"]) & (frame["moving"] > 0)
            tracks.add(track | {"slot": frame.slot, "time": frame.time}, draws(ids, frame.time, _TRACK_S), driving)
            intervals = _merged(np.vstack([intervals, np.c_[frame.slot, frame.time, frame.time][usable]]))
        sample = cls(Frame(**seconds.columns()), vehicles, None, tracks.columns(), intervals, stretches.offered)
        if sample.readings >= MIN_ROWS and not seconds.is_whole:
            sample.stretches = usable_part(Frame(**stretches.columns()))
            sample.frame = usable_part(sample.frame)
        return sample

    def earliest(self, count: int) -> Self:
        """The sample that ends with the earliest `count` rows of its frame."""
        if self.stretches is None:
            rows = np.sort(np.argsort(self.frame.time, kind="stable")[:count])
            return self.of([(self.frame.take(rows), self.vehicles)])
        end = self.frame.time[count]
        return type(self)(
            self.frame.take(slice(count)),
            self.vehicles,
            self.stretches.take(slice(np.searchsorted(self.stretches.time, end))),
            take(self.tracks, self.tracks["time"] < end),
            np.minimum(self.intervals, [np.inf, np.inf, end - 1])[self.intervals[:, 1] < end],
            self.readings * count // len(self.frame),
        )

    def further_seconds(self) -> Iterator[Frame]:
        """The seconds of its stretches that its frame lacks, a part at a time."""
        if self.stretches is None:
            return
        held, own = (frame.slot * 1e10 + frame.time for frame in (self.frame, self.stretches))
        rows = np.flatnonzero(~np.isin(own, held))
        for start in range(0, len(rows), _PART_ROWS):
            yield _widened(self.stretches.take(rows[start : start + _PART_ROWS]))

    def trained_on(self) -> dict[str, list[tuple[float, float]]]:
        """For each vehicle's id, the first and last second of each interval of its usable readings."""
        found: dict[str, list[tuple[float, float]]] = {}
        for slot, first, last in self.intervals.tolist():
            found.setdefault(self.vehicles[int(slot)], []).append((first, last))
        return found


def usable_part(frame: Frame) -> Frame:
    """The rows of `frame` with trusted measured power off the charger, in time order.

    Too few raise `TooLittleDataError`.
    """
    usable = np.flatnonzero(_is_usable(frame))
    if len(usable) < MIN_ROWS:
        raise TooLittleDataError(
            f"The recordings hold {len(usable)} readings of power off the charger, and training needs {MIN_ROWS}. "
            "Power comes from power_kw, from pack_voltage_v and pack_current_a, or from energy_kwh."
        )
    rows = usable[np.lexsort((frame.slot[usable], frame.time[usable]))]
    return frame if np.array_equal(rows, np.arange(len(frame))) else frame.take(rows)


def between(frame: Frame, first: float, last: float) -> Frame:
    """The rows of `frame` from the Unix time `first` to `last`, in double precision."""
    return _widened(frame.take((frame.time >= first) & (frame.time <= last)))


def _widened(frame: Frame) -> Frame:
    return replace(frame, matrix=frame.matrix.astype(float))


def _is_usable(frame: Frame) -> Array:
    return np.isfinite(frame["power_kw"]) & (frame["on_charge"] == 0) & (frame["suspect"] == 0)


def _merged(intervals: Array) -> Array:
    """Rows of a slot, a first second and a last, sorted, with those that no break separates joined."""
    if not len(intervals):
        return intervals
    slot, first, last = intervals.T
    # Firsts and lasts can be sorted apart: a break is where all the intervals that have begun have also ended.
    slot, first, last = np.sort(slot), first[np.lexsort((first, slot))], last[np.lexsort((last, slot))]
    breaks = (np.diff(slot) != 0) | (first[1:] - last[:-1] > _BREAK_S)
    starts = np.append(True, breaks)
    return np.c_[slot[starts], first[starts], last[np.append(breaks, True)]]
