"""A bus's schedule as the payload of OCPP's SetChargingProfile, for a charger management system to apply.

That system knows where the bus is plugged in, and puts the real connector in place of number 1.
"""

import zlib
from typing import Any

from wattline.io.times import from_stamp
from wattline.schemas.schedule import BusSchedule


def profile_16(row: BusSchedule) -> dict[str, Any]:
    """Return the OCPP 1.6 request that holds a charger to the schedule in `row`."""
    profile = {"chargingProfileId": _profile_id(row), **_validity(row), "chargingSchedule": _schedule(row)}
    return {"connectorId": 1, "csChargingProfiles": profile}


def profile_201(row: BusSchedule) -> dict[str, Any]:
    """Return the OCPP 2.0.1 request that holds a charger to the schedule in `row`."""
    number = _profile_id(row)
    profile = {"id": number, **_validity(row), "chargingSchedule": [{"id": number, **_schedule(row)}]}
    return {"evseId": 1, "chargingProfile": profile}


def _profile_id(row: BusSchedule) -> int:
    """The same for each of a bus's profiles, so that a new one replaces the last. It fits a signed 32-bit integer."""
    return zlib.crc32(row.vehicle_id.encode()) >> 1


def _validity(row: BusSchedule) -> dict[str, Any]:
    # A TxProfile would need the transaction's id, which only the management system has.
    kind = {"stackLevel": 0, "chargingProfilePurpose": "TxDefaultProfile", "chargingProfileKind": "Absolute"}
    return kind | {"validFrom": row.arrival, "validTo": row.departure}


def _schedule(row: BusSchedule) -> dict[str, Any]:
    start = from_stamp(row.arrival)
    duration_s = int(from_stamp(row.departure) - start)
    watts_from = {0: 0}
    for period in row.periods:
        watts_from[int(from_stamp(period.start) - start)] = int(1000 * period.kw)
        watts_from[int(from_stamp(period.end) - start)] = 0
    changes: list[dict[str, int]] = []
    for second, watts in watts_from.items():
        if not changes or (watts != changes[-1]["limit"] and second < duration_s):
            changes.append({"startPeriod": second, "limit": watts})
    return {
        "startSchedule": row.arrival,
        "duration": duration_s,
        "chargingRateUnit": "W",
        "chargingSchedulePeriod": changes,
    }
