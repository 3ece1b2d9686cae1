"""Reading a depot's ProvideChargingInformation message, in versions 1.0 to 2.0 of VDV 463.

Only the fields that Wattline uses are declared, and others are ignored.
"""

import logging
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, field

log = logging.getLogger(__name__)

_MAX_TEXT_LENGTH = 200
"""Of a depot's own words. Chosen to hold a sentence, and to keep alerts and logs short."""
_FAILED = ("Faulted", "ChargingRejectedTechnically", "ChargingImpossible")
"""The standard's statuses of a point, a process and a vehicle that mean that no charge can flow."""


class _Part(msgspec.Struct, rename="camel"):
    pass


class _Fault(_Part):
    charging_point_fault_code: str | None = None
    charging_station_fault_code: str | None = None
    fault_text: str | None = None

    @property
    def text(self) -> str | None:
        code = self.charging_point_fault_code or self.charging_station_fault_code
        return None if code == "NoFaultKnown" else ", ".join(filter(None, (code, self.fault_text)))


class _Battery(_Part):
    state_of_charge: Annotated[float, Meta(ge=0, le=100)] | None = None


class _Vehicle(_Part):
    vehicle_id: str | None = None
    vehicle_charging_status: str | None = None
    traction_battery_info: _Battery | None = None


class _Predicted(_Part):
    predicted_time: Annotated[datetime, Meta(tz=True)] | None = None


class _Prediction(_Part):
    charging_prediction_data_min_soc: _Predicted | None = None
    charging_prediction_data_min_target_soc: _Predicted | None = None
    """Its name from version 2."""


class Process(_Part):
    """A charge that is under way or scheduled."""

    charging_request_id: str | None = None
    process_status: str | None = None
    charging_prediction_data: _Prediction | None = None

    @property
    def ready_at(self) -> float | None:
        """The Unix time at which the depot expects to reach the minimum target, if it says."""
        data = self.charging_prediction_data
        predicted = data and (data.charging_prediction_data_min_soc or data.charging_prediction_data_min_target_soc)
        return predicted.predicted_time.timestamp() if predicted and predicted.predicted_time else None


class Point(_Part):
    """A charging point, with the bus that is plugged into it and those that are due to be."""

    charging_point_id: str = ""
    charging_point_status: str | None = None
    charging_point_fault_info: _Fault | None = None
    vehicle_info: _Vehicle | None = None
    process: Process | None = field(default=None, name="chargingProcessInfo")
    scheduled: list[Process] | None = field(default=None, name="scheduledChargingProcessList")

    @property
    def vin(self) -> str | None:
        """The depot's id for the bus that is plugged in."""
        return self.vehicle_info.vehicle_id if self.vehicle_info else None

    @property
    def soc_pct(self) -> float | None:
        """The SOC of the bus that is plugged in."""
        battery = self.vehicle_info and self.vehicle_info.traction_battery_info
        return battery.state_of_charge if battery else None

    @property
    def status(self) -> str | None:
        """The status of the charge that is under way, such as "Charging" or "Queued"."""
        of_vehicle = self.vehicle_info.vehicle_charging_status if self.vehicle_info else None
        if self.process is None or of_vehicle == "ChargingImpossible":
            return of_vehicle
        return self.process.process_status


class _Station(_Part):
    # A station's status is no evidence, since one faulted point makes it "Faulted".
    charging_station_fault_info: _Fault | None = None
    charging_point_info_list: list[Any] = []


class _Depot(_Part):
    charging_station_info_list: list[Any] = []


class _Rejected(_Part):
    charging_request_id: str
    reason: str = ""


class _Payload(_Part):
    depot_info_list: list[Any]
    rejected_charging_request_info_list: list[Any] | None = None


class Information(NamedTuple):
    """What one message says."""

    points: list[tuple[Point, str | None]]
    """Each charging point, with what is wrong with it or its station."""
    rejections: dict[str, str]
    """The depot's reason, by the id of each request that it says it refused."""


def read_information(payload: Any) -> Information | None:
    """Read a message's decoded `payload`. Unreadable parts are logged and skipped; if all of it is, return None.

    >>> point = {"chargingPointId": "A/1", "chargingPointStatus": "Faulted"}
    >>> depots = [{"chargingStationInfoList": [{"chargingPointInfoList": [point]}]}]
    >>> [fault for _, fault in read_information({"depotInfoList": depots}).points]
    ['A/1: Faulted']
    """
    whole = next(_readable([payload], _Payload), None)
    if whole is None:
        return None
    points = [
        (point, _fault(point, station))
        for depot in _readable(whole.depot_info_list, _Depot)
        for station in _readable(depot.charging_station_info_list, _Station)
        for point in _readable(station.charging_point_info_list, Point)
    ]
    rejected = _readable(whole.rejected_charging_request_info_list or [], _Rejected)
    return Information(
        points, {one.charging_request_id: short_text(one.reason) or "no reason given" for one in rejected}
    )


def short_text(text: str) -> str:
    """A depot's `text` as one short line of printable characters."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:_MAX_TEXT_LENGTH]).strip()


def _fault(point: Point, station: _Station) -> str | None:
    faults = (point.charging_point_fault_info, station.charging_station_fault_info)
    found = [fault.text for fault in faults if fault and fault.text]
    found += [status for status in (point.charging_point_status, point.status) if status and status in _FAILED]
    return short_text(f"{point.charging_point_id}: {found[0]}") if found else None


_P = TypeVar("_P", bound=_Part)


def _readable(parts: list[Any], kind: type[_P]) -> Iterator[_P]:
    errors = []
    for part in parts:
        try:
            yield msgspec.convert(part, kind)
        except msgspec.ValidationError as error:
            errors.append(str(error))
    if errors:
        log.warning("%d parts of the depot's information are passed over: %s", len(errors), short_text(errors[0]))
