"""Requests as VDV 463 messages. Each message is the whole list, and a request left out of one is cancelled."""

import uuid
from collections.abc import Iterable
from typing import Any

from wattline.schemas.requests import Request

SUBPROTOCOL = "v1.463.vdv.de"
REQUEST, RESPONSE, ERROR = 1, 2, 3
BOOT, INFORMATION, REQUESTS = "BootNotification", "ProvideChargingInformation", "ProvideChargingRequests"


def message(kind: int, presystem: str, time: str, identifier: str, action: str, payload: dict[str, Any]) -> list[Any]:
    return [kind, "BMS", presystem, time, identifier, action, payload]


def request_list(requests: Iterable[Request]) -> dict[str, Any]:
    return {"chargingRequestList": [_entry(request) for request in sorted(requests, key=lambda one: one.vehicle_id)]}


def whole_message(requests: list[Request], presystem: str) -> list[Any]:
    """With an id that depends on its contents alone, for a file."""
    payload = request_list(requests)
    identifier = str(uuid.uuid5(uuid.NAMESPACE_URL, repr(payload)))
    return message(REQUEST, presystem, max(request.issued for request in requests), identifier, REQUESTS, payload)


def _entry(request: Request) -> dict[str, Any]:
    # The schemas would let through a minimum above the maximum, and an arrival after the departure.
    highest = _percent(request.max_target_soc_pct)
    data: dict[str, Any] = {"minTargetSoc": min(_percent(request.min_target_soc_pct), highest), "maxTargetSoc": highest}
    if request.arrival_soc_pct is not None:
        data["expectedSocAtArrival"] = _percent(request.arrival_soc_pct)
    if request.next_departure:
        data["requestedTimeForDeparture"] = request.next_departure
    if not request.next_departure or request.expected_arrival < request.next_departure:
        data["expectedArrivalTimeAtChargingPoint"] = request.expected_arrival
    # One id for each stay in the depot, so that a revision changes a request and does not replace it.
    stay = f"wattline:{request.vehicle_id}:{request.next_block_id}:{(request.next_departure or '')[:10]}"
    return {
        "vehicleId": request.vehicle_id,
        "chargingRequestId": uuid.uuid5(uuid.NAMESPACE_URL, stay).urn,
        "chargingRequestData": data,
    }


def _percent(value: float) -> float:
    return min(max(value, 0.0), 100.0)
