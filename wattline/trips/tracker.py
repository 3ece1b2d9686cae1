"""Trips, idle spells and charging sessions, as columns."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from wattline.arrays import Array, Columns
from wattline.config import TYPICAL_CAPACITY_KWH, Settings
from wattline.features.frame import BY_SOC, Frame
from wattline.models.predictor import Prediction
from wattline.schemas.batch import as_times, nan_as_none
from wattline.schemas.flags import Flag
from wattline.schemas.summaries import Status
from wattline.state.rows import Field, RowType
from wattline.state.tables import Pool, State, VehicleTable
from wattline.telemetry.records import Labels
from wattline.trips import ledger, segmenting

_KINDS = np.array(ledger.KINDS, object)


@dataclass
class SegmentUpdates:
    segments: Array
    ledgers: Array


class TripTracker:
    def __init__(self, settings: Settings) -> None:
        self._rules = ledger.RUN.blank.copy()
        for name, value in (*settings.trips, *settings.alignment):
            if name in (self._rules.dtype.names or ()):
                self._rules[name] = value
        self._capacity_of = {
            name: one.capacity_kwh for name, one in settings.fleet.vehicles.items() if one.capacity_kwh
        }
        self._ledgers = VehicleTable(ledger.LEDGER)
        self._segments = Pool(*ledger.SEGMENT)
        self.state: State = {"ledgers": self._ledgers, "segments": self._segments}

    def assign(
        self, frame: Frame, phase: Array, kw: dict[str, Array], flags: Array, prediction: Prediction, vehicles: Array
    ) -> tuple[Array, SegmentUpdates]:
        """The readings, which now name their segments, and whatever is due to be reported."""
        readings = np.empty(len(frame), ledger.READING)
        columns = {
            "slot": frame.slot,
            "late": frame.late,
            "flags": flags,
            "period": np.floor(frame.time / self._rules["report_every_s"] + phase),
            "start": frame.time + 1 - frame.dt,
            "end": frame.time + 1,
            "route_id": frame["route_id"],
            "soc": frame["soc_pct"],
            "grade": prediction["grade"],
            "ambient": prediction["ambient_temp_c"],
            **{name: frame[name] for name in ("speed_ms", "moving", "on_charge")},
            **{name: kw[name] for name in ("measured", "predicted", "physics")},
            "unmeasured": np.where(frame["on_charge"] > 0, 0, kw["adapted"]),
            "odometer": frame["odometer_km"],
            "capacity_kwh": self._capacities_kwh(vehicles),
        }
        for name, column in columns.items():
            readings[name] = column
        by_soc = frame["energy_source"] == BY_SOC
        readings["unmeasured"][by_soc] = (frame["soc_fall_pct"] / frame.dt * 36 * readings["capacity_kwh"])[by_soc]
        self._segments.reserve(3 * len(frame))
        return readings, self._run(segmenting.assign, frame.slot, readings)

    def _capacities_kwh(self, vehicles: Array) -> Array | float:
        if not self._capacity_of:
            return TYPICAL_CAPACITY_KWH
        return np.fromiter(map(self._capacity_of.get, vehicles, repeat(TYPICAL_CAPACITY_KWH)), float, len(vehicles))

    def close(self, slots: Array, *, final: bool) -> SegmentUpdates:
        return self._run(segmenting.close, slots, slots, final)

    def _run(self, step: Callable[..., None], slots: Array, *inputs: Any) -> SegmentUpdates:
        self._ledgers.reserve(slots.max(initial=-1) + 1)
        # A reading can close one segment, change another, supersede one, and bring two estimates.
        reports = np.empty(5 * len(slots) + 2 * self._segments.used, self._segments.rows.dtype)
        statuses = np.empty(len(slots), ledger.LEDGER.dtype)
        run = self._rules.copy()
        step(self._ledgers.rows, self._segments.rows, reports, statuses, run, *inputs)
        return SegmentUpdates(reports[: run["reports"][0]], statuses[: run["statuses"][0]])


def segment_ids(vehicles: Array, kind: Array, opened: Array) -> Array:
    """Ids such as `B183-trip-20211005T135423Z`, which a rerun arrives at again."""
    stamps = np.datetime_as_string(as_times(opened), timezone="UTC").tolist()
    ids = [
        f"{vehicle}-{name}-{stamp.replace('-', '').replace(':', '')}"
        for vehicle, name, stamp in zip(vehicles, _KINDS[kind], stamps, strict=True)
    ]
    return np.array(ids, object)


class IdCache:
    """Each vehicle's latest segment id, so that ids are written once and not for every second."""

    def __init__(self) -> None:
        self._entries = VehicleTable(RowType(Field("key", default=np.nan), Field("id", "O", None)))

    def forget(self, slots: Array) -> None:
        self._entries.reset(slots)

    def ids(self, readings: Array, vehicles: Array) -> Array:
        slot, key = readings["slot"], readings["opened"] * len(_KINDS) + readings["kind"]
        self._entries.reserve(len(vehicles))
        entries = self._entries.rows
        ids = entries["id"][slot]
        unknown = np.flatnonzero(entries["key"][slot] != key)
        if len(unknown):
            packed = (key[unknown].astype(np.int64) * len(vehicles)) + slot[unknown]
            _, first, which = np.unique(packed, return_index=True, return_inverse=True)
            new = readings[unknown[first]]
            new_ids = segment_ids(vehicles[new["slot"]], new["kind"], new["opened"])
            ids[unknown] = new_ids[which]
            entries["key"][new["slot"]], entries["id"][new["slot"]] = key[unknown[first]], new_ids
        return ids


def segment_columns(segments: Array, vehicles: Array, labels: Labels) -> Columns:
    vehicle = vehicles[segments["slot"]]
    totals = dict(zip(ledger.TOTALS, segments["totals"].T, strict=True))
    merged = np.isfinite(segments["successor_opened"])
    is_gap = segments["flags"] & Flag.gap.value > 0
    successor = np.full(len(segments), None)
    successor[merged] = segment_ids(
        vehicle[merged], segments["successor_kind"][merged], segments["successor_opened"][merged]
    )
    totals["energy_kwh"] = _used_kwh(totals) + totals["charging_kwh"]
    with np.errstate(invalid="ignore"):
        totals["ambient_temp_c"] = (totals["degree_s"] / totals["thermometer_s"]).round(2)
    totals["climb_m"] = totals["climb_m"].round(1)
    totals["measured_kwh"] = np.where((totals["measured_s"] > 0) | merged, totals["measured_kwh"], np.nan)
    totals["coverage"] = totals["measured_s"] / (segments["end"] - segments["start"])
    return {
        "vehicle_id": vehicle,
        "trip_id": segment_ids(vehicle, segments["kind"], segments["opened"])
        + np.where(is_gap, "-gap", "").astype(object),
        "kind": _KINDS[segments["kind"]],
        "route_id": np.array(list(map(labels.get, segments["route_id"].tolist())), object),
        "soc_start_pct": segments["soc_start"],
        "soc_end_pct": segments["soc_end"],
        "superseded_by": successor,
        **{name: segments[name] for name in ("revision", "closed")},
        **{name: as_times(segments[name]) for name in ("start", "end", "arrived")},
        **{name: values.round(9) for name, values in totals.items()},
    }


def status_columns(ledgers: Array, vehicles: Array, labels: Labels) -> Columns:
    totals = dict(zip(ledger.TOTALS, ledgers["totals"].T, strict=True))
    totals |= {"km": totals["distance_km"], "kwh": _used_kwh(totals), "charged_kwh": -totals["charging_kwh"]}
    return {
        "vehicle_id": vehicles[ledgers["slot"]],
        "time": ledgers["as_of"].copy(),
        "activity": _KINDS[ledgers["kind"]],
        "began": ledgers["opened"].copy(),
        "route_id": np.array(list(map(labels.get, ledgers["route_id"].tolist())), object),
        "soc_pct": nan_as_none(ledgers["soc"]),
        **{name: nan_as_none(ledgers[name]) for name in ("moved_at", "soc_as_of")},
        **{name: ledgers[name].copy() for name in ("since", "is_silent")},
        "used_kwh": ledgers["used_kwh"].round(6),
        "suspect": np.full(len(ledgers), "", object),
        **{name: totals[name].round(6) for name in Status.__struct_fields__ if name in totals},
    }


def _used_kwh(totals: Columns) -> Array:
    return totals["traction_kwh"] + totals["regeneration_kwh"] + totals["standstill_kwh"]
