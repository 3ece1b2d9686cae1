"""Requests as VDV 463 messages. Each message is the whole list, and a request left out of one is cancelled."""

import uuid
from collections.abc import Iterable
from typing import Any

from wattline.schemas.requests import Request

SUBPROTOCOL = "v1.463.vdv.de"
REQUEST, RESPONSE, ERROR = 1, 2, 3
BOOT, INFORMATION, REQUESTS = "BootNotification", "ProvideChargingInformation", "ProvideChargingRequests"


def message(kind: int, presystem: str, time: str, identifier: str, action: str, payload: dict[str, Any]) -> list[Any]:
    """One message, as the array that the standard's MessageStructure schema gives.

    Args:
        kind: `REQUEST`, `RESPONSE` or `ERROR`.
        presystem: The id by which the depot knows Wattline.
        time: When it is sent, in ISO 8601.
        identifier: A request's UUID, which its answer repeats.
        action: Such as `BOOT`.
        payload: The action's contents.

    >>> message(REQUEST, "wattline", "2024-01-15T06:00:00Z", "id", BOOT, {"presystem": "BMS"})
    [1, 'BMS', 'wattline', '2024-01-15T06:00:00Z', 'id', 'BootNotification', {'presystem': 'BMS'}]
    """
    return [kind, "BMS", presystem, time, identifier, action, payload]


def request_list(requests: Iterable[Request]) -> dict[str, Any]:
    """The payload of a ProvideChargingRequests message with these `requests`, in order of vehicle."""
    return {"chargingRequestList": [_entry(request) for request in sorted(requests, key=lambda one: one.vehicle_id)]}


def whole_message(requests: list[Request], presystem: str) -> list[Any]:
    """A message from `presystem` with all the `requests`, for a file. Its id depends on its contents alone."""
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
