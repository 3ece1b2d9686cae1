"""What each bus is to drive, and when."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import accumulate, pairwise
from zoneinfo import ZoneInfo

import msgspec

from wattline.errors import WattlineError
from wattline.io.times import DAY_S, as_stamp, clock_at

LONGEST_BLOCK_S = 2 * DAY_S
MAX_BLOCK_KM = 2000
"""Both are chosen beyond any real block, to catch a wrong date or a distance in metres."""
_CLOCK_CHANGE_S = 3600


class Leg(msgspec.Struct, gc=False, frozen=True):
    """Driving with no chance to charge, from `start` to `end` in seconds."""

    start: float
    end: float
    km: float
    route: str | None = None
    climb_m: float = 0
    charger_kw: float = 0
    """Of a charger that the bus waits at until its next leg."""
    hours: float | None = None
    """The time switched on, where that is less than from start to end."""


class Block(msgspec.Struct, gc=False, frozen=True):
    """A bus's legs from leaving the depot until coming back."""

    id: str
    legs: tuple[Leg, ...]
    spread: float = 0
    """How much longer than this, as a share, it may turn out to be."""
    kwh_per_km: float | None = None
    temp_c: float | None = None
    """What it has used on past days, and at what temperature, if it is inferred from those."""

    @property
    def is_inferred(self) -> bool:
        """Whether it comes from a bus's past days. No other block has a spread."""
        return self.spread > 0

    @property
    def routes(self) -> set[str]:
        """Those that its legs name."""
        return {leg.route for leg in self.legs if leg.route}

    @property
    def departure(self) -> float:
        """The start of its first leg."""
        return self.legs[0].start

    @property
    def arrival(self) -> float:
        """The end of its last leg."""
        return self.legs[-1].end

    def shifted(self, by_s: float) -> "Block":
        """The same block, `by_s` seconds later."""
        legs = tuple(msgspec.structs.replace(leg, start=leg.start + by_s, end=leg.end + by_s) for leg in self.legs)
        return msgspec.structs.replace(self, legs=legs)


class Days(msgspec.Struct, frozen=True):
    """The days on which a duty runs, as in a GTFS calendar. Days are local, and counted from 1970.

    >>> mondays = Days(weekdays=frozenset({0}), removed=frozenset({11}))
    >>> [day for day in range(20) if day in mondays]
    [4, 18]
    """

    weekdays: frozenset[int] = frozenset(range(7))
    """Monday is 0."""
    first: int = 0
    last: int = 10**6
    added: frozenset[int] = frozenset()
    removed: frozenset[int] = frozenset()

    @classmethod
    def only(cls, day: int) -> "Days":
        """A calendar of just that `day`."""
        return cls(first=day, last=day)

    def __contains__(self, day: int) -> bool:
        is_regular = self.first <= day <= self.last and (day + 3) % 7 in self.weekdays
        return day in self.added or (is_regular and day not in self.removed)

    def sample_days(self, near: int = 0) -> set[int]:
        """Two weeks of its days, as `near` that day as it runs, and all its added days."""
        first = max(min(near, self.last - 13), self.first)
        return {*range(first, min(first + 14, self.last + 1)), *self.added}


class Duty(msgspec.Struct, frozen=True):
    """A block, and the days on which it runs."""

    block: Block
    """With its times counted from the start of a service day."""
    days: Days
    place: str
    """The file and line that it came from, for errors."""


@lru_cache(1024)
def day_start(day: int, zone: str) -> float:
    """The Unix time at which a service `day` starts in the time `zone`.

    As in GTFS, it is noon less twelve hours, which is midnight but for the days on which the clocks change.
    """
    return (datetime(1970, 1, 1, 12, tzinfo=ZoneInfo(zone)) + timedelta(day)).timestamp() - DAY_S / 2


@lru_cache(1 << 16)
def moment_at(day: int, clock_s: float, zone: str) -> float:
    """The Unix time at which the clocks of `zone` first show `clock_s` seconds after the midnight that begins `day`."""
    return (datetime(1970, 1, 1, tzinfo=ZoneInfo(zone)) + timedelta(day, clock_s)).timestamp()


def day_of(time: float, zone: str) -> int:
    """The local day in `zone`, counted from 1970, on which the Unix `time` falls."""
    return int(clock_at(time, zone) // DAY_S)


class Schedule(msgspec.Struct):
    """Every vehicle's duties, and the time zone that they are written in.

    >>> daily = Duty(Block("A", (Leg(6 * 3600, 9 * 3600, km=60),)), Days(), "roster.csv, line 2")
    >>> [block.departure / 3600 for block in Schedule("UTC", {"bus-7": [daily]}).blocks("bus-7", 0, 2 * DAY_S)]
    [6.0, 30.0]
    """

    zone: str = "UTC"
    duties: dict[str, list[Duty]] = {}
    """By vehicle. Those that no vehicle is assigned to are under ''."""
    is_by_clock: bool = False
    """Whether times are readings of the local clock, as in a roster, and not time elapsed, as in GTFS."""

    def on(self, vehicle: str, day: int) -> Iterator[Block]:
        """The blocks of `vehicle` on the service `day`, with Unix times."""
        return (self._placed(duty.block, day) for duty in self.duties[vehicle] if day in duty.days)

    def blocks(self, vehicle: str, start: float, end: float) -> list[Block]:
        """The blocks of `vehicle` that arrive after `start` and leave before `end`, in order, with Unix times."""
        if vehicle not in self.duties:
            return []
        days = range(day_of(start - LONGEST_BLOCK_S, self.zone), day_of(end, self.zone) + 2)
        found = [
            block
            for day in days
            for origin in [day_start(day, self.zone)]
            for duty in self.duties[vehicle]
            if start - _CLOCK_CHANGE_S - duty.block.arrival < origin < end + _CLOCK_CHANGE_S - duty.block.departure
            if day in duty.days and (block := self._placed(duty.block, day)).arrival > start and block.departure < end
        ]
        return sorted(found, key=lambda block: block.departure)

    def _placed(self, block: Block, day: int) -> Block:
        midnight = moment_at(day, 0, self.zone)
        if not self.is_by_clock:
            return block.shifted(day_start(day, self.zone))
        if moment_at(day, LONGEST_BLOCK_S, self.zone) - midnight == LONGEST_BLOCK_S:
            return block.shifted(midnight)
        # A time in the hour that spring skips falls an hour later, so what follows it may have to wait.
        times = accumulate(
            (moment_at(day, time, self.zone) for leg in block.legs for time in (leg.start, leg.end)), max
        )
        legs = tuple(msgspec.structs.replace(leg, start=next(times), end=next(times)) for leg in block.legs)
        return msgspec.structs.replace(block, legs=legs)

    def check_no_overlap(self) -> None:
        """Raise a `WattlineError` that names both rows, if any vehicle has two blocks at once."""
        for vehicle, duties in self.duties.items():
            if not vehicle:
                continue
            sampled = {day + step for duty in duties for day in duty.days.sample_days() for step in (-1, 0, 1)}
            spans = sorted(
                (origin + duty.block.departure, origin + duty.block.arrival, index)
                for index, duty in enumerate(duties)
                for day in (sampled if duty.days.first < duty.days.last or duty.days.added else [duty.days.first])
                if day in duty.days
                for origin in [day * DAY_S]
            )
            for (_, arrival, earlier), (departure, _, later) in pairwise(spans):
                if departure < arrival:
                    one, other = duties[earlier], duties[later]
                    raise WattlineError(
                        f"{other.place}: {vehicle} leaves on block {other.block.id} at {as_stamp(departure)[11:16]}, "
                        f"before it is back from block {one.block.id} ({one.place})."
                    )
