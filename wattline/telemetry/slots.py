"""Which row of every table of state belongs to which vehicle."""

import zlib
from itertools import repeat

import numpy as np

from wattline.arrays import Array


class VehicleSlots:
    """Gives each of up to `limit` vehicles a slot, and reuses the slots of those that are released."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.restore([])

    def restore(self, ids: list[str | None]) -> None:
        """Start from these ids, by slot. None is a free slot."""
        self.ids = np.array(ids, dtype=object)
        self.phases = np.array([_phase(vehicle or "") for vehicle in ids])
        """From 0 to 1, fixed by the id. It spreads the fleet's once-a-minute work over the minute."""
        self.slot_of = {vehicle: slot for slot, vehicle in enumerate(ids) if vehicle is not None}

    def assign(self, vehicles: Array) -> tuple[Array, list[str]]:
        """Each vehicle's slot, or -1 for one that would exceed the limit; and the ids that have just got one."""
        slots = np.fromiter(map(self.slot_of.get, vehicles, repeat(-1)), np.int64, len(vehicles))
        unknown, newcomers = slots < 0, []
        if unknown.any() and len(self.slot_of) < self.limit:
            newcomers = list(dict.fromkeys(vehicles[unknown]))[: self.limit - len(self.slot_of)]
            shortage = len(self.slot_of) + len(newcomers) - len(self.ids)
            self.ids = np.concatenate([self.ids, np.full(max(shortage, 0), None)])
            free = np.flatnonzero(np.equal(self.ids, np.array(None)))[: len(newcomers)]
            self.phases = np.resize(self.phases, len(self.ids))
            self.ids[free], self.phases[free] = newcomers, list(map(_phase, newcomers))
            self.slot_of.update(zip(newcomers, free.tolist(), strict=True))
            slots[unknown] = list(map(self.slot_of.get, vehicles[unknown], repeat(-1)))
        return slots, newcomers

    def room_for(self, vehicles: Array) -> int:
        """How many of these records' vehicles, from the first on, have a slot or can be given one."""
        free = max(self.limit - len(self.slot_of), 0)
        if free >= len(vehicles) or free >= len(set(vehicles.tolist()).difference(self.slot_of)):
            return len(vehicles)
        newcomers = [vehicle for vehicle in dict.fromkeys(vehicles) if vehicle not in self.slot_of]
        return int(np.argmax(vehicles == newcomers[free]))

    def occupied(self) -> Array:
        """The slots that are in use, in order."""
        return np.array(sorted(self.slot_of.values()), np.int64)

    def release(self, slots: Array) -> None:
        """Free these slots. The caller resets their rows."""
        for vehicle in self.ids[slots]:
            del self.slot_of[vehicle]
        self.ids[slots] = None


def _phase(vehicle: str) -> float:
    return zlib.crc32(vehicle.encode()) / 2**32
