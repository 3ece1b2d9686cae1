"""Segments and ledgers as the columns that are published."""

import numpy as np

from wattline.arrays import Array, Columns
from wattline.schemas.batch import as_times, nan_as_none
from wattline.schemas.flags import Flag, flag_names
from wattline.schemas.summaries import Status
from wattline.state.rows import Field, RowType
from wattline.state.tables import VehicleTable
from wattline.telemetry.records import Labels
from wattline.trips.ledger import CHARGING, IDLE, KINDS, TOTALS, TRIP

SHUNTING_KM = 0.5
"""A finished trip that is shorter is a move within a depot or a terminus. It is about one stop's distance."""
_SIGMAS = 2.0
"""For 95%."""
_SAMPLED_ERROR = 0.002
"""Of gross energy, even at 1 Hz: what taking one sample a second loses against the i3's ten."""
_KINDS = np.array(KINDS, object)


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
        """Drop the ids of the vehicles that have left these slots."""
        self._entries.reset(slots)

    def ids(self, readings: Array, vehicles: Array) -> Array:
        """The id of each reading's segment. `vehicles` gives each slot's vehicle."""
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


def flag_texts(flags: Array) -> Array:
    """The names of the flags in each of these sets of bits."""
    distinct = np.sort(np.unique_values(flags))
    return np.array(list(map(flag_names, distinct.tolist())), object).take(np.searchsorted(distinct, flags))


def segment_columns(segments: Array, vehicles: Array, labels: Labels) -> Columns:
    """The fields of `Segment`, but for `model`, from rows of `ledger.SEGMENT`. `vehicles` gives each slot's id."""
    vehicle, merged = vehicles[segments["slot"]], np.isfinite(segments["successor_opened"])
    totals = dict(zip(TOTALS, segments["totals"].T, strict=True))
    totals |= _energies(segments, totals)
    successor = np.full(len(segments), None)
    successor[merged] = segment_ids(
        vehicle[merged], segments["successor_kind"][merged], segments["successor_opened"][merged]
    )
    with np.errstate(invalid="ignore"):
        totals["ambient_temp_c"] = (totals["degree_s"] / totals["thermometer_s"]).round(2)
    totals["climb_m"], totals["distance_km"] = totals["climb_m"].round(1), totals["distance_km"].clip(0)
    totals["measured_kwh"] = np.where((totals["measured_s"] > 0) | merged, totals["measured_kwh"], np.nan)
    totals["coverage"] = totals["measured_s"] / (segments["end"] - segments["start"])
    is_shunting = (segments["kind"] == TRIP) & segments["closed"] & (totals["speed_s"] > 0)
    is_shunting &= totals["distance_km"] < SHUNTING_KM
    flags = segments["flags"] | is_shunting * Flag.shunting.value | (totals["estimated_s"] > 0.5) * Flag.estimated.value
    suffix = np.where(flags & Flag.gap.value > 0, "-gap", "").astype(object)
    return {
        "vehicle_id": vehicle,
        "trip_id": segment_ids(vehicle, segments["kind"], segments["opened"]) + suffix,
        "kind": _KINDS[segments["kind"]],
        "route_id": np.array(list(map(labels.get, segments["route_id"].tolist())), object),
        "soc_start_pct": segments["soc_start"],
        "soc_end_pct": segments["soc_end"],
        "superseded_by": successor,
        "flags": flag_texts(flags),
        **{name: segments[name] for name in ("revision", "closed")},
        **{name: as_times(segments[name]) for name in ("start", "end", "arrived")},
        **{name: values.round(9) + 0.0 for name, values in totals.items()},  # Adding 0 turns -0 into 0.
    }


def _energies(segments: Array, totals: Columns) -> Columns:
    """What was estimated is split between traction and regeneration as the vehicle's measured energy is."""
    size, kind = segments["kwh_per_pct"], segments["kind"]
    estimated_kwh = totals["estimated_kwh"] + totals["estimated_pct"] * size
    added_kwh = estimated_kwh + totals["sampling_kwh"] + totals["sampling_pct"] * size
    driving_kwh = totals["traction_kwh"] + totals["regeneration_kwh"] + added_kwh * (kind == TRIP)
    regeneration_kwh = totals["regeneration_kwh"] - added_kwh * (kind == TRIP) * segments["regenerated_share"]
    regeneration_kwh = np.minimum(regeneration_kwh, np.minimum(driving_kwh, 0))
    parts = {
        "traction_kwh": driving_kwh - regeneration_kwh,
        "regeneration_kwh": regeneration_kwh,
        "standstill_kwh": totals["standstill_kwh"] + added_kwh * (kind == IDLE),
        "charging_kwh": totals["charging_kwh"] + added_kwh * (kind == CHARGING),
    }
    by_soc_kwh = (totals["estimated_pct"] + totals["sampling_pct"]) * size
    variance = totals["variance"].clip(0) + (by_soc_kwh * segments["capacity_error"]) ** 2
    variance += (_SAMPLED_ERROR * sum(map(np.abs, parts.values()))) ** 2
    uncertainty_kwh = (_SIGMAS * np.sqrt(variance)).round(3)
    return parts | {
        "energy_kwh": np.sum(list(parts.values()), axis=0),
        "estimated_kwh": estimated_kwh,
        "uncertainty_kwh": uncertainty_kwh,
    }


def status_columns(ledgers: Array, vehicles: Array, labels: Labels) -> Columns:
    """The fields of `Status`, but for `model`, from rows of `ledger.LEDGER`. `vehicles` gives each slot's id."""
    totals = dict(zip(TOTALS, ledgers["totals"].T, strict=True))
    used_kwh = totals["traction_kwh"] + totals["regeneration_kwh"] + totals["standstill_kwh"]
    totals |= {"km": totals["distance_km"], "kwh": used_kwh, "charged_kwh": -totals["charging_kwh"]}
    return {
        "vehicle_id": vehicles[ledgers["slot"]],
        "time": ledgers["as_of"].copy(),
        "activity": _KINDS[ledgers["kind"]],
        "began": ledgers["opened"].copy(),
        "route_id": np.array(list(map(labels.get, ledgers["route_id"].tolist())), object),
        "soc_pct": nan_as_none(ledgers["soc"]),
        "suspect": flag_texts(ledgers["suspect"]),
        **{name: nan_as_none(ledgers[name]) for name in ("moved_at", "soc_as_of")},
        **{name: ledgers[name].copy() for name in ("since", "is_silent")},
        **{name: ledgers[name].round(6) for name in ("used_kwh", "matched_kwh", "matched_pct")},
        **{name: totals[name].round(6) for name in Status.__struct_fields__ if name in totals},
    }
