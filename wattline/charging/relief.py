"""Finding a bus to take over a block that its own cannot finish."""

from collections.abc import Iterable
from typing import Self

import msgspec

from wattline.charging.duties import Block
from wattline.charging.itinerary import UNPLANNED
from wattline.charging.planning import Plan


class Standing(msgspec.Struct, gc=False):
    """What a bus could offer when it was last planned. Energy is that above the reserve."""

    usable_kwh: float
    most_kwh: float
    """When it is full."""
    charge_kw: float
    """Into its battery, or 0 while it is out."""
    block_id: str | None
    departure: float | None
    block_kwh: float
    """The block that it is on, or else its next, and the most that it has yet to take."""

    @classmethod
    def of(cls, plan: Plan, efficiency: float) -> Self | None:
        """From a bus's `plan` and its charger's `efficiency`, or None if its place or its SOC is in doubt."""
        itinerary, current = plan.itinerary, plan.itinerary.current
        if plan.soc_pct is None or itinerary.is_stale or (current and current.id == UNPLANNED):
            return None
        block = current or next(iter(itinerary.coming), None)
        charge_kw = 0 if current else plan.charge_kw * efficiency
        most_kwh = plan.usable_kwh + max(plan.room_kwh, 0)
        name, departure = (block.id, block.departure) if block else (None, None)
        return cls(plan.usable_kwh, most_kwh, charge_kw, name, departure, plan.block_kwh)

    def charged_kwh(self, level_kwh: float, seconds: float) -> float:
        """What `level_kwh` becomes in that many `seconds` of charging flat out."""
        return min(level_kwh + self.charge_kw * max(seconds, 0) / 3600, self.most_kwh)


def find_relief(
    block: Block, own: Standing, others: Iterable[tuple[str, Standing]], now: float
) -> tuple[str, str] | None:
    """Choose a bus for a block, so that it and the bus relieved can both do what they are left with.

    Args:
        block: The block that is at risk.
        own: The standing of the bus that has it.
        others: The buses to choose from, each with its standing.
        now: The Unix time.

    Returns:
        A bus and a sentence of advice, or None. A free bus comes before an exchange, and then the fullest.

    >>> from wattline.charging.duties import Leg
    >>> tired, spare = Standing(20, 270, 0, "A", 0, 90), Standing(250, 270, 93, None, None, 0)
    >>> find_relief(Block("A", (Leg(0, 9000, km=90),)), tired, [("bus-9", spare)], now=60)
    ('bus-9', 'Send bus-9, which is free and has 160 kWh to spare.')
    """
    options = []
    for vehicle, other in others:
        spare_kwh = other.charged_kwh(other.usable_kwh, block.departure - now) - own.block_kwh
        if spare_kwh < 0:
            continue
        leaves = other.departure
        if leaves is None or (
            leaves >= block.arrival and other.charged_kwh(spare_kwh, leaves - block.arrival) >= other.block_kwh
        ):
            advice = f"Send {vehicle}, which is free and has {spare_kwh:.0f} kWh to spare."
            options.append((1, spare_kwh, vehicle, advice))
        elif own.charged_kwh(own.usable_kwh, leaves - now) >= other.block_kwh:
            advice = f"Swap it with {vehicle}, on block {other.block_id}: each has enough for the other's."
            options.append((0, spare_kwh, vehicle, advice))
    return max(options)[2:] if options else None
