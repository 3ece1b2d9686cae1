"""Where a bus is, and the blocks that it has ahead: its roster or its usual duty, corrected for how far it has got.

The constants are chosen from how depots work, and are not fitted.
"""

from dataclasses import dataclass
from itertools import zip_longest

from msgspec.structs import replace

from wattline.charging.dispatch import LAYOVER_S, LONGEST_DELAY_S, Dispatch
from wattline.charging.duties import Block, Leg, day_of
from wattline.charging.usual_duty import ENOUGH_DAYS, UsualDuty
from wattline.charging.vehicle_history import EARLY_S, LONG_GAP_S, YARD_KM, VehicleHistory
from wattline.io.times import DAY_S

LOST_AFTER_S = 3 * DAY_S
"""Longer than a weekend. After this much silence, nothing is known of a bus."""
UNPLANNED = "unplanned"
"""The id of the way home that a bus which moves with no block is taken to have left."""
_HORIZON_S = 2 * DAY_S
"""Tonight's charge can make up for a short stay tomorrow, but hardly for one after that."""
_LOOK_AHEAD_S = 14 * DAY_S
"""How far to look for a next block beyond the horizon. It spans a holiday."""
_OVERDUE_S, _LEAVING_S = 300, 1800
"""How soon a bus that has not left is taken to leave: on a rostered block, and on an inferred one."""
_WAY_HOME_S, _WAY_HOME_KM = 1800, 10.0
"""Half an hour at a town's 20 km/h."""
_SWITCHED_OFF_S = 180
"""A bus that has stopped, and then misses this many seconds of statuses, is not just at a red light."""
_UNHEARD_DUTY_S = 1800
"""A parked bus that stays silent for this much of a rostered block may be out with its modem dead."""
_DONE_SHARE, _LAST_OUTING_S = 0.75, 2 * 3600
"""A parked bus is done for the day once it has driven this share of its usual distance, or has less time left."""


@dataclass
class Itinerary:
    """One bus's blocks at one moment, as `begun`, `current` and `coming`.

    Args:
        vehicle: Its id.
        history: Its progress.
        dispatch: The fleet's duties.
        usual: What it does where it has no rostered duty, if anything.
        zone: The time zone of its usual duty.
        now: The Unix time.
        stale_after_s: For how long a bus may be silent before its last status needs interpreting.
    """

    vehicle: str
    history: VehicleHistory
    dispatch: Dispatch
    usual: UsualDuty | None
    zone: str
    now: float
    stale_after_s: float
    is_waiting: bool = False
    """Set if it is parked in its usual hours, so that its next block is only what it may yet go out for."""

    def __post_init__(self) -> None:
        history = self.history
        self.heard = heard = history.heard_at or self.now
        """When it, or its charger, last reported."""
        self.is_silent = self.now - heard >= self.stale_after_s
        self.is_lost = self.now - heard >= LOST_AFTER_S
        self.is_parked = self.is_silent and history.has_stopped and not self.is_lost and not self._is_due_out()
        """Whether it is silent because it is switched off."""
        self.is_stale = self.is_silent and not self.is_parked
        """Whether it is out of contact, and so taken to keep to its duties."""
        since = max(heard, self.now - _HORIZON_S) if self.is_stale and not self.is_lost else self.now
        blocks = self._rostered(since) or self._usual(since)
        self.begun = [block for block in blocks if block.departure <= self.now]
        """Those that it has been on since it was last heard."""
        self.coming = blocks[len(self.begun) :]
        if not self.begun and self._is_on_the_road():
            end = min([self.now + _WAY_HOME_S, *(block.departure for block in self.coming)])
            self.begun = [Block(UNPLANNED, (Leg(heard, end, _WAY_HOME_KM * (end - heard) / _WAY_HOME_S),))]
        self.current = self.begun[-1] if self.begun and self.begun[-1].arrival > self.now else None
        """The block that it is on now, if any."""

    def is_guess(self, block: Block) -> bool:
        """Whether `block` is inferred from too few days to be relied on."""
        return block.is_inferred and self.usual is not None and self.usual.days < ENOUGH_DAYS

    def _is_on_the_road(self) -> bool:
        status, today = self.history.status, self.history.today
        usual_km = self.usual.block.legs[0].km if self.usual and not self.dispatch.has_duties(self.vehicle) else 0
        if today and today.km < _DONE_SHARE * usual_km and self._is_working():
            return True  # A late shift is still out after its usual hours, and has layovers like any other.
        is_quiet = (status is not None and status.is_silent) or self.now - self.heard >= _SWITCHED_OFF_S
        is_off = self.is_silent or (self.history.has_stopped and is_quiet)
        return not is_off and status is not None and (status.moved_at or 0) >= self.heard - 60

    def _is_working(self) -> bool:
        status, today = self.history.status, self.history.today
        return bool(status and today and status.activity != "charging" and self.now - today.arrival < LAYOVER_S)

    def _is_due_out(self) -> bool:
        blocks = self.dispatch.blocks(self.vehicle, self.heard, self.now)
        spans = ((block.departure, block.arrival) for block in blocks if not self._is_finished(block))
        return any(min(end, self.now) - max(start, self.heard) >= _UNHEARD_DUTY_S for start, end in spans)

    def _done_km(self, block: Block) -> float | None:
        status, start = self.history.status, self.history.block_start
        if status and start and start.departure == block.departure and status.gap_s - start.gap_s <= LONG_GAP_S:
            return status.km - start.km
        return None

    def _is_finished(self, block: Block) -> bool:
        return (self._done_km(block) or 0) >= max(sum(leg.km for leg in block.legs) - YARD_KM, YARD_KM)

    def _rostered(self, since: float) -> list[Block]:
        if not self.dispatch.has_duties(self.vehicle) and not self.dispatch.swaps:
            return []
        blocks = self.dispatch.blocks(self.vehicle, since - LONGEST_DELAY_S, self.now + _HORIZON_S)
        if self.dispatch.has_duties(self.vehicle) and not (blocks and blocks[-1].departure > self.now):
            later = self.dispatch.blocks(self.vehicle, self.now + _HORIZON_S, self.now + _LOOK_AHEAD_S)
            busy_until = max(blocks[-1].arrival if blocks else 0, self.now)
            # A roster that has run out must not leave the bus uncharged.
            blocks += later[:1] or [block for block in self._usual(since) if block.departure > busy_until]
        delayed = [
            self._delayed(block, following)
            for block, following in zip_longest(blocks, blocks[1:])
            if not (self.is_parked and self._is_finished(block))
        ]
        return sorted((block for block in delayed if block.arrival > since), key=lambda block: block.departure)

    def _delayed(self, block: Block, following: Block | None) -> Block:
        """The block, moved later by as much as the bus is behind on its distance."""
        status, done_km = self.history.status, self._done_km(block)
        if status is None or block.departure > self.now:
            return block
        seen_at = self.now if self.is_parked else status.time
        is_home = status.activity == "charging" or seen_at - (status.moved_at or 0) > LAYOVER_S
        if seen_at >= block.arrival and is_home:
            return block
        has_left = (status.moved_at or 0) > block.departure - EARLY_S if done_km is None else done_km >= YARD_KM
        if not has_left and (status.activity != "trip" or self.is_parked):
            return block if self.is_stale else block.shifted(self.now + _OVERDUE_S - block.departure)
        if done_km is None or status.time < block.departure:
            return block
        for leg in block.legs:
            if done_km < leg.km:
                due = leg.start + (leg.end - leg.start) * done_km / leg.km
                latest_s = following.departure - block.arrival if following else LONGEST_DELAY_S
                return block.shifted(min(max(status.time - due, 0), latest_s, LONGEST_DELAY_S))
            done_km -= leg.km
        return block

    def _usual(self, since: float) -> list[Block]:
        if self.usual is None:
            return []
        days = range(day_of(since, self.zone) - 2, day_of(self.now + _HORIZON_S, self.zone) + 1)
        blocks = [block for day in days if (block := self.usual.on(day, self.zone)).arrival > since]
        if blocks[0].departure <= since:
            blocks[:1] = self._rest_of(blocks[0], since)
        return blocks

    def _rest_of(self, block: Block, since: float) -> list[Block]:
        """What is left of its usual hours, or of its usual distance if that is more and there is time for it."""
        today, [leg] = self.history.today, block.legs
        is_in_depot = self.is_lost or not (self._is_working() or self.is_stale)
        start = self.now + _LEAVING_S if is_in_depot else since
        done = today.km / leg.km if today and today.arrival > leg.start else 0
        left_s, usual_s = leg.end - start, leg.end - leg.start
        if is_in_depot and (done >= _DONE_SHARE or left_s < min(_LAST_OUTING_S, usual_s / 2)):
            return []
        self.is_waiting = is_in_depot
        left = max(left_s / usual_s, min(1 - done, left_s / 3600 / (leg.hours or usual_s / 3600)))
        return [replace(block, legs=(replace(leg, start=start, km=left * leg.km, hours=left * (leg.hours or 0)),))]
