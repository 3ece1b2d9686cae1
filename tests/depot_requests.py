"""Charging requests as the fleet stage would write them, for the scheduler's tests and benchmark."""

from wattline.io.times import as_stamp
from wattline.schemas.requests import VALID_S, Request

CAPACITY_KWH, EFFICIENCY = 300, 0.93


def request(bus, now, soc_pct, departure, *, target_pct=80, state="charging", arrival=None, **fields):
    """For a bus in service, `soc_pct` is the lower bound on its arrival."""
    battery_kwh = max(target_pct - soc_pct, 0) * CAPACITY_KWH / 100
    known = {
        "vehicle_id": bus,
        "state": state,
        "issued": as_stamp(now),
        "telemetry_as_of": as_stamp(now),
        "valid_until": as_stamp(now + VALID_S),
        "soc_pct": soc_pct,
        "soc_source": "measured",
        "capacity_kwh": CAPACITY_KWH,
        "capacity_source": "configured",
        "expected_arrival": as_stamp(arrival or now),
        "arrival_soc_lower_pct": soc_pct,
        "next_departure": departure and as_stamp(departure),
        "min_target_soc_pct": target_pct,
        "max_target_soc_pct": 100,
        "battery_kwh": battery_kwh,
        "grid_kwh": battery_kwh / EFFICIENCY,
        "max_charge_kw": 100,
        "charging_minutes": 0.6 * battery_kwh / EFFICIENCY,
        "feasible": True,
        "shortfall_kwh": 0,
        "failing_blocks": [],
        "flags": "",
        "revision": 0,
    }
    return Request(**dict.fromkeys(Request.__struct_fields__) | known | fields)
