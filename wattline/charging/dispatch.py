"""The blocks that buses are really on, where that differs from the roster.

The constants are chosen from how depots work, and are not fitted.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from wattline.charging.duties import Block, Schedule
from wattline.schemas.summaries import Status

LONGEST_DELAY_S = 4 * 3600
"""A bus that is later than this has more likely been taken off its block."""
LAYOVER_S = 1200
"""A bus that has stood for longer than this usual layover has stopped work."""
OFF_ROUTE_S, OFF_ROUTE_KM = 600, 2.0
"""Longer and further than a driver takes to put a wrong sign right."""


class Swap(msgspec.Struct, gc=False):
    """A bus is running this `block`, which the roster gives to `owner`."""

    owner: str
    block: Block
    displaced: tuple[Block, ...] = ()
    """Its own blocks that it can no longer start. They are taken to fall to the owner."""


@dataclass
class Dispatch:
    """The `schedule`, with the `swaps` that have been noticed, by the bus that took the block."""

    schedule: Schedule
    swaps: dict[str, Swap]

    def has_duties(self, vehicle: str) -> bool:
        """Whether `vehicle` is in the roster, or has taken a block."""
        return vehicle in self.schedule.duties or vehicle in self.swaps

    def blocks(self, vehicle: str, start: float, end: float) -> list[Block]:
        """The blocks of `vehicle` that arrive after `start` and leave before `end`, in order, with Unix times."""
        blocks = self.schedule.blocks(vehicle, start, end)
        if not self.swaps:
            return blocks
        for lost in (swap for swap in self.swaps.values() if swap.owner == vehicle):
            blocks = [block for block in blocks if block != lost.block]
            blocks += [new for new in lost.displaced if not any(_overlap(new, block) for block in blocks)]
        if taken := self.swaps.get(vehicle):
            blocks = [*(block for block in blocks if not _overlap(block, taken.block)), taken.block]
        within = (block for block in blocks if block.arrival > start and block.departure < end)
        return sorted(within, key=lambda block: block.departure)

    def abandoned_block(self, vehicle: str, status: Status, now: float) -> Block | None:
        """The block that the roster has `vehicle` driving `now`, if its last `status` shows that it is not."""
        for block in self.schedule.blocks(vehicle, now, now):
            stood_s = (now if status.is_standing else status.time) - (status.moved_at or 0)
            is_due_to_move = any(leg.start + OFF_ROUTE_S <= now < leg.end for leg in block.legs)
            if is_off_route(status, block) or (stood_s >= LAYOVER_S and is_due_to_move):
                return block
        return None

    def reassign(self, status: Status, abandoned: Iterable[tuple[str, Block]], now: float, by_motion: bool) -> bool:
        """Give a bus that is not on its block the one that it seems to be on.

        Args:
            status: The bus's latest.
            abandoned: The blocks whose rostered buses are not on them, each after its bus.
            now: The Unix time.
            by_motion: Whether it has driven with no block for so long that one with no route will do.

        Returns:
            Whether there is such a block. Of several, the last to end is taken, which is the cautious choice.
        """
        vehicle, route = status.vehicle_id, status.route_id
        taken = [(swap.owner, swap.block) for swap in self.swaps.values()]
        if route is not None and vehicle in self.swaps:
            del self.swaps[vehicle]
            if any(route in block.routes for block in self.schedule.blocks(vehicle, now, now)):
                return True
        fitting = [
            (owner, block)
            for owner, block in abandoned
            if owner != vehicle and block.arrival > now and (owner, block) not in taken
            if route in block.routes or (by_motion and not is_off_route(status, block))
        ]
        if not fitting:
            return False
        owner, block = max(fitting, key=lambda pair: (route in pair[1].routes, pair[1].arrival))
        displaced = (own for own in self.schedule.blocks(vehicle, now, block.arrival) if own.departure > now)
        self.swaps[vehicle] = Swap(owner, block, tuple(displaced))
        return True

    def forget_swaps(self, now: float) -> None:
        """Drop the swaps that are long over at the Unix time `now`, and those that the roster no longer bears out."""
        for vehicle, swap in list(self.swaps.items()):
            is_rostered = swap.block in self.schedule.blocks(swap.owner, swap.block.departure, swap.block.arrival)
            last_arrival = max(block.arrival for block in (swap.block, *swap.displaced))
            if not is_rostered or now > last_arrival + LONGEST_DELAY_S:
                del self.swaps[vehicle]


def is_off_route(status: Status, block: Block) -> bool:
    """Whether a bus's `status` shows it driving a route that is none of those which `block` names."""
    routes = block.routes
    return status.activity == "trip" and status.route_id is not None and bool(routes) and status.route_id not in routes


def _overlap(one: Block, other: Block) -> bool:
    return one.departure < other.arrival and other.departure < one.arrival
