"""What a depot's replies say of each bus, as reports for the fleet stage."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from wattline.config import Vdv463
from wattline.schemas.summaries import ChargerReport
from wattline.sinks.vdv463 import RequestList
from wattline.sinks.vdv463_information import Information

_RENEW_S = 120.0
"""A report that says something is repeated this often, well within the time after which a bus's SOC is stale."""
_NAMED_FAULTS = 5
"""Chosen to keep an alert short when a whole depot fails."""


class Reporter:
    """Compares the list that was sent with what the depot says, and gives a `ChargerReport` for each bus that changed.

    Before version 2 of the standard, a depot confirms a list even when it refuses a request in it. The only sign is
    that the request never appears in its information.

    Args:
        rules: The VINs, and how long the depot has to show a request.
        depot: The depot's name, if the bridge serves only one.
    """

    def __init__(self, rules: Vdv463, depot: str | None = None) -> None:
        self._rules, self._depot = rules, depot
        self._other_faults: str | None = None
        self._sent = RequestList({}, {})
        self._error: str | None = None
        self._unlisted_since: dict[str, float | None] = {}
        """By request id: when it was first confirmed, or None once the depot has shown it."""
        self._reported: dict[str, ChargerReport] = {}

    def take_answer(self, sent: RequestList, error: str | None, now: float) -> list[ChargerReport]:
        """Note that the list `sent` was confirmed, or refused with `error`, at the Unix time `now`.

        Returns:
            A report for each bus that is newly known to have no request at the depot.
        """
        self._sent, self._error = sent, error
        ids = () if error else map(_id_of, sent.entries.values())
        self._unlisted_since = {request: self._unlisted_since.get(request, now) for request in ids}
        refusals = sent.left_out | dict.fromkeys(sent.entries if error else (), f"the list was refused ({error})")
        reports = [
            replace(self._last(vehicle), time=now, soc_pct=None, refusal=refusal)
            for vehicle, refusal in refusals.items()
            if refusal != self._last(vehicle).refusal
        ]
        self._reported |= {report.vehicle_id: report for report in reports}
        return reports

    def take_information(self, information: Information, now: float) -> list[ChargerReport]:
        """Return the reports that follow from `information`, which came at the Unix time `now`."""
        reports = {vehicle: ChargerReport(vehicle, now) for vehicle in (*self._sent.entries, *self._sent.left_out)}
        others = self._report_others(self._read_points(information, reports), now)
        for vehicle, report in list(reports.items()):
            is_known, report.refusal = self._refusal(vehicle, information, now)
            if not is_known and vehicle not in self._reported and _is_blank(report):
                del reports[vehicle]  # After a restart, it would clear an alert that is about to be raised again.
        gone = [ChargerReport(vehicle, now) for vehicle in sorted(self._reported.keys() - reports.keys())]
        for report in gone:
            del self._reported[report.vehicle_id]
        return [*gone, *self._changed(reports), *others]

    def _read_points(self, information: Information, reports: dict[str, ChargerReport]) -> list[str]:
        """Fill in the `reports`, and return the faults of the points that none of their buses is at or due at."""
        by_vin = {self._rules.vin(vehicle): report for vehicle, report in reports.items()}
        by_request = {_id_of(entry): reports[vehicle] for vehicle, entry in self._sent.entries.items()}
        for point, fault in information.points:
            for process in filter(None, (*(point.scheduled or ()), point.process)):
                if (request := process.charging_request_id or "") in by_request:
                    self._unlisted_since[request] = None
                    by_request[request].ready_at = process.ready_at
                    by_request[request].fault = fault
        # The point that a bus is plugged into counts for more than one that it was due at.
        for point, fault in information.points:
            request = (point.process and point.process.charging_request_id) or ""
            if report := by_vin.get(point.vin or "") or by_request.get(request):
                report.soc_pct, report.fault = point.soc_pct, fault
                report.is_charging, report.is_queued = point.status == "Charging", point.status == "Queued"
        of_buses = {report.fault for report in reports.values()}
        return sorted(fault for _, fault in information.points if fault and fault not in of_buses)

    def _report_others(self, faults: list[str], now: float) -> list[ChargerReport]:
        more = f"; and {len(faults) - _NAMED_FAULTS} more" if len(faults) > _NAMED_FAULTS else ""
        text = "; ".join(faults[:_NAMED_FAULTS]) + more
        # Until a list has been sent, no bus is known, and every fault would seem to be of this kind.
        if text == self._other_faults or not (self._sent.entries or self._sent.left_out):
            return []
        self._other_faults = text
        return [ChargerReport("", now, fault=text or None, depot=self._depot)]

    def _refusal(self, vehicle: str, information: Information, now: float) -> tuple[bool, str | None]:
        """Whether the fate of the bus's request is known, and why it was refused. Until it is, the last one stands."""
        if self._error or vehicle in self._sent.left_out:
            return True, self._last(vehicle).refusal
        entry = self._sent.entries[vehicle]
        if reason := information.rejections.get(_id_of(entry)):
            return True, reason
        since = self._unlisted_since[_id_of(entry)]
        if since is None or not self._rules.lists_requests:
            return True, None
        if now - since < self._rules.listed_within_s:
            return False, self._last(vehicle).refusal
        return True, f"the depot does not show it, and may not know the bus as {entry['vehicleId']} (see vdv463.vins)"

    def _changed(self, reports: dict[str, ChargerReport]) -> Iterator[ChargerReport]:
        for vehicle, report in reports.items():
            last = self._reported.get(vehicle)
            is_old = last and not _is_blank(last) and report.time - last.time >= _RENEW_S
            if last is None or is_old or replace(last, time=report.time) != report:
                self._reported[vehicle] = report
                yield report

    def _last(self, vehicle: str) -> ChargerReport:
        return self._reported.get(vehicle) or ChargerReport(vehicle, 0)


def _id_of(entry: dict[str, Any]) -> str:
    return entry["chargingRequestId"]


def _is_blank(report: ChargerReport) -> bool:
    return report == ChargerReport(report.vehicle_id, report.time)
