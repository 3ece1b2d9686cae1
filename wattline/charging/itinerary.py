"""The blocks that a bus is on and has ahead: its roster or its usual duty, corrected for how far it has got.

The constants are chosen from how depots work, and are not fitted.
"""

from dataclasses import dataclass
from itertools import zip_longest

from msgspec.structs import replace

from wattline.charging.duties import Block, Leg, Schedule, day_of
from wattline.charging.vehicle_history import LONG_GAP_S, VehicleHistory
from wattline.io.times import DAY_S

_HORIZON_S = 2 * DAY_S
"""Tonight's charge can make up for a short stay tomorrow, but hardly for one after that."""
_LOOK_AHEAD_S = 14 * DAY_S
"""How far to look for a next block beyond the horizon. It spans a holiday."""
_LONGEST_DELAY_S = 4 * 3600
"""A bus that is later than this has more likely been taken off its block."""
_HOME_AFTER_S = 1200
"""A bus that has stood for longer than this usual layover, after it was due back, is back."""
_YARD_KM = 1.0
"""Less than this is shunting in the depot."""
_OVERDUE_S, _LEAVING_S = 300, 1800
"""How soon a bus that has not left is taken to leave: on a rostered block, and on an inferred one."""
_WAY_HOME_S, _WAY_HOME_KM = 1800, 10.0
"""What a bus that moves with no block is taken to have left: half an hour at a town's 20 km/h."""


@dataclass
class Itinerary:
    """One bus's blocks at one moment, as `begun`, `current` and `coming`.

    Args:
        vehicle: Its id.
        history: Its progress, and its usual duty.
        schedule: The fleet's duties.
        zone: The time zone of its usual duty.
        now: The Unix time.
        is_stale: Whether it has been silent for too long to say where it is.
    """

    vehicle: str
    history: VehicleHistory
    schedule: Schedule
    zone: str
    now: float
    is_stale: bool
    is_inferred: bool = False
    """Set if the blocks come from its usual duty."""

    def __post_init__(self) -> None:
        status = self.history.status
        self._heard = status.time if status else self.now
        since = max(self._heard, self.now - _HORIZON_S)
        blocks = self._rostered(since) or self._usual(since)
        self.begun = [block for block in blocks if block.departure <= self.now]
        """Those that it has been on since it was last heard."""
        self.coming = blocks[len(self.begun) :]
        if not self.begun and not self.is_stale and status and (status.moved_at or 0) >= status.time - 60:
            end = min([self.now + _WAY_HOME_S, *(block.departure for block in self.coming)])
            self.begun = [
                Block("unplanned", (Leg(self._heard, end, _WAY_HOME_KM * (end - self._heard) / _WAY_HOME_S),))
            ]

    @property
    def current(self) -> Block | None:
        """The block that it is on now, if any."""
        return self.begun[-1] if self.begun and self.begun[-1].arrival > self.now else None

    def _rostered(self, since: float) -> list[Block]:
        blocks = self.schedule.blocks(self.vehicle, since - _LONGEST_DELAY_S, self.now + _HORIZON_S)
        if self.vehicle in self.schedule.duties and not (blocks and blocks[-1].departure > self.now):
            later = self.schedule.blocks(self.vehicle, self.now + _HORIZON_S, self.now + _LOOK_AHEAD_S)
            busy_until = max(blocks[-1].arrival if blocks else 0, self.now)
            # A roster that has run out must not leave the bus uncharged.
            blocks += later[:1] or [block for block in self._usual(since) if block.departure > busy_until]
        delayed = [self._delayed(block, following) for block, following in zip_longest(blocks, blocks[1:])]
        return sorted((block for block in delayed if block.arrival > since), key=lambda block: block.departure)

    def _delayed(self, block: Block, following: Block | None) -> Block:
        """The block, moved later by as much as the bus is behind on its distance."""
        status, start = self.history.status, self.history.block_start
        if not (status and start and start.departure == block.departure <= status.time):
            return block
        if status.gap_s - start.gap_s > LONG_GAP_S:
            return block
        done_km, is_due_back = status.km - start.km, status.time >= block.arrival
        is_home = status.activity == "charging" or status.time - (status.moved_at or 0) > _HOME_AFTER_S
        if is_due_back and is_home:
            return block
        if done_km < _YARD_KM and status.activity != "trip":
            return block if self.is_stale else block.shifted(self.now + _OVERDUE_S - block.departure)
        for leg in block.legs:
            if done_km < leg.km:
                due = leg.start + (leg.end - leg.start) * done_km / leg.km
                latest_s = following.departure - block.arrival if following else _LONGEST_DELAY_S
                return block.shifted(min(max(status.time - due, 0), latest_s, _LONGEST_DELAY_S))
            done_km -= leg.km
        return block

    def _usual(self, since: float) -> list[Block]:
        today, status = self.history.today, self.history.status
        days = range(day_of(since, self.zone) - 1, day_of(self.now + _HORIZON_S, self.zone) + 1)
        blocks = [
            block for day in days if (block := self.history.usual_block(day, self.zone)) and block.arrival > since
        ]
        self.is_inferred = bool(blocks)
        is_out = status and today and status.activity != "charging" and status.time - today.arrival < _HOME_AFTER_S
        if blocks and blocks[0].departure <= self._heard:
            [leg] = blocks[0].legs
            is_parked = not (is_out or self.is_stale)
            # In the depot during its usual hours, it may yet go out for what is left of them, or of its distance.
            start = self.now + _LEAVING_S if is_parked else self._heard
            left = max((leg.end - start) / (leg.end - leg.start), 1 - (today.km if today else 0) / leg.km)
            rest = replace(leg, start=start, km=left * leg.km, hours=left * (leg.hours or 0))
            blocks[:1] = [replace(blocks[0], legs=(rest,))] if start < leg.end else []
        return blocks
