"""Requests as VDV 463 messages. Each message is the whole list, and a request left out of one is cancelled."""

import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from wattline.config import Vdv463
from wattline.io.times import DAY_S, as_stamp, from_stamp
from wattline.schemas.requests import Request

SUBPROTOCOL = "v1.463.vdv.de"
REQUEST, RESPONSE, ERROR = 1, 2, 3
BOOT, INFORMATION, REQUESTS = "BootNotification", "ProvideChargingInformation", "ProvideChargingRequests"

# These limits are from EVtivity's "Bus Depot Systems", each less a margin for the envelope or for clocks that differ.
_MAX_LIST_BYTES = (1 << 20) - 1024
_MAX_AHEAD_S = 7 * DAY_S - 3600
_MAX_ID_LENGTH = 255


class RequestList(NamedTuple):
    """The entries of one list, and the reason for each request that it cannot hold. Both are by bus."""

    entries: dict[str, dict[str, Any]]
    left_out: dict[str, str]

    @property
    def payload(self) -> dict[str, Any]:
        """The payload of its ProvideChargingRequests message, in order of bus."""
        return {"chargingRequestList": [self.entries[vehicle] for vehicle in sorted(self.entries)]}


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


def request_list(requests: Iterable[Request], rules: Vdv463, now: float) -> RequestList:
    """Make the list that a depot would accept.

    A depot refuses the whole of a list that is too long, so buses with a VIN go first, and then the earliest to leave.

    Args:
        requests: One for each bus. Those that are withdrawn are dropped.
        rules: The VINs, and the longest list.
        now: The Unix time at which it is sent.
    """

    def rank(request: Request) -> tuple[bool, bool, str, str]:
        departure = _valid_departure(request, now)
        return request.vehicle_id not in rules.vins, departure is None, departure or "", request.vehicle_id

    made, size = RequestList({}, {}), 0
    for request in sorted((one for one in requests if not one.is_withdrawn), key=rank):
        entry = _entry(request, rules.vin(request.vehicle_id), now)
        entry_size = len(msgspec.json.encode(entry)) + 1
        if len(entry["vehicleId"]) > _MAX_ID_LENGTH:
            made.left_out[request.vehicle_id] = "its id is too long to send, and needs a VIN in vdv463.vins"
        elif len(made.entries) >= rules.max_requests or size + entry_size > _MAX_LIST_BYTES:
            made.left_out[request.vehicle_id] = "the list is full, and needs a bridge for each depot (--depot)"
        else:
            made.entries[request.vehicle_id] = entry
            size += entry_size
    return made


def whole_message(requests: list[Request], rules: Vdv463) -> list[Any]:
    """The message for a file: the `requests` under these `rules`, as of the newest. Its id depends on them alone."""
    issued = max((request.issued for request in requests), default=as_stamp(0))
    payload = request_list(requests, rules, from_stamp(issued)).payload
    return message(
        REQUEST, rules.presystem_id, issued, str(uuid.uuid5(uuid.NAMESPACE_URL, repr(payload))), REQUESTS, payload
    )


def _entry(request: Request, vin: str, now: float) -> dict[str, Any]:
    # The schemas would let through a minimum above the maximum, and an arrival after the departure.
    highest = _percent(request.max_target_soc_pct)
    data: dict[str, Any] = {"minTargetSoc": min(_percent(request.min_target_soc_pct), highest), "maxTargetSoc": highest}
    if request.arrival_soc_pct is not None:
        data["expectedSocAtArrival"] = _percent(request.arrival_soc_pct)
    # One id for each stay in the depot, so that a revision changes a request and does not replace it.
    if departure := _valid_departure(request, now):
        data["requestedTimeForDeparture"] = departure
        stay = f"{request.next_block_id}:{departure[:10]}"
    else:
        data["adHocCharging"] = True
        stay = f"ad hoc:{as_stamp(now)[:10]}"  # A depot ends an ad hoc request after a day.
    if not departure or request.expected_arrival < departure:
        data["expectedArrivalTimeAtChargingPoint"] = request.expected_arrival
    return {
        "vehicleId": vin,
        "chargingRequestId": uuid.uuid5(uuid.NAMESPACE_URL, f"wattline:{request.vehicle_id}:{stay}").urn,
        "chargingRequestData": data,
    }


def _valid_departure(request: Request, now: float) -> str | None:
    try:
        ahead_s = from_stamp(request.next_departure or "") - now
    except ValueError:
        return None
    return request.next_departure if 0 < ahead_s <= _MAX_AHEAD_S else None


def _percent(value: float) -> float:
    return min(max(value, 0.0), 100.0)
