"""Migrations of the fleet stage's state, and of the summary messages that feed it."""

from collections.abc import Callable
from typing import Any

# Format 1 stored most things as arrays. These are their places, in order, under the names of format 2.
_STATUS = """type vehicle_id time model since activity began is_silent moved_at route_id soc_pct soc_as_of used_kwh
    covered_s measured_s km kwh charged_kwh climb_m degree_s thermometer_s"""
_WINDOW = "type vehicle_id time model load gain drag load_noise gain_noise drag_noise standing_load frozen usual_kw"
_SYMPTOMS = "load gain drag"
_FROZEN = (None, "power", "effort", "speed")
_TERM_MEANS = {"distance": 0.85, "duration": 4.0, "ascent": 0.045, "descent": 0.035, "heating": 0.6, "cooling": 0.6}
_TERMS = """distance duration ascent descent heating cooling below_20_c below_12_c below_8_c below_4_c below_0_c
    above_18_c above_26_c peak weekend daytime daytime_heating season_cos season_sin daytime_season"""

_Migration = Callable[[Any], Any]


def summary_from_format_1(values: list[Any]) -> dict[str, Any]:
    """The array `values` as a message of format 2. One that is malformed gives a message that fails validation."""
    if values[:1] != ["Stretch"]:
        return _named(_STATUS)(values) | {"format": 2}
    window = _named(_WINDOW, frozen=_frozen_signal)(values)
    return window | {"type": "ResidualWindow", "format": 2}


def state_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """The decoded `state` as a document of format 2, in which every value has a name."""
    return {
        "drift": _drift(state["drift"]),
        "charging": _charging(state["desk"]),
        "swept_at": state["swept_at"],
        "seen_since_sweep": state["heard"],
    }


def _named(fields: str, **inner: _Migration) -> _Migration:
    """A migration that names an array's places, drops any named `_`, and migrates those in `inner` in turn."""
    names = fields.split()

    def migrate(values: list[Any]) -> dict[str, Any]:
        return {
            name: inner[name](value) if name in inner and value is not None else value
            for name, value in zip(names, values, strict=False)
            if name != "_"
        }

    return migrate


def _each(migrate: _Migration) -> _Migration:
    return lambda values: list(map(migrate, values))


def _values(migrate: _Migration, mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: migrate(value) for key, value in mapping.items()}


def _frozen_signal(index: Any) -> Any:
    return _FROZEN[index] if type(index) is int and 0 <= index < len(_FROZEN) else [index]


def _drift(old: dict[str, Any]) -> dict[str, Any]:
    detector = _named("alarm windows mean recent sum_increase sum_decrease sum_recovery")
    health = _named(
        "time model detectors frozen_windows frozen_alarm standing_load",
        detectors=_named(_SYMPTOMS, load=detector, gain=detector, drag=detector),
        frozen_alarm=_frozen_signal,
    )
    return {
        "vehicles": _values(health, old["vehicles"]),
        "fleet": health(old["fleet"]),
        "fleet_shifts": _named(_SYMPTOMS)(old["shared"]),
        "has_quorum": old["has_quorum"],
        "polled_minute": old["polled_minute"],
        "windows_since_poll": old["stretches_since_poll"],
    }


def _charging(old: dict[str, Any]) -> dict[str, Any]:
    status = summary_from_format_1
    history = _named(
        "status capacity temp_c day_temp_c soc_kwh soc_gap_s _ block_start trip_start today patterns",
        status=status,
        capacity=_named("kwh soc_pct"),
        block_start=_named("departure km gap_s"),
        trip_start=status,
        today=_named("first departure arrival km hours kwh drawn_kwh deepest_kwh", first=status),
        patterns=_each(_named("departure_s duration_s km hours")),
    )
    vehicle = _named("history heard_at block_check_at planned_at published_at request", history=history)
    return {
        "inputs": old["orders"] | {"schedule": _schedule(old["orders"]["schedule"])},
        "vehicles": _values(vehicle, old["accounts"]),
        "forecasters": _values(_forecaster, old["knowledge"]),
        "latest_time": old["latest"],
        "latest_heard_at": old["latest_heard_at"],
        "wall_time": old["wall_time"],
    }


def _schedule(old: dict[str, Any]) -> dict[str, Any]:
    duty = _named(
        "block days place",
        block=_named("id legs spread", legs=_each(_named("start end km route climb_m charger_kw hours"))),
        days=_named("weekdays first last added removed"),
    )
    return old | {"duties": _values(_each(duty), old["duties"])}


def _forecaster(old: dict[str, Any]) -> dict[str, Any]:
    terms = _TERMS.split() if old["gram"] else []
    return {name: old[name] for name in ("trips", "time", "gram", "moments", "errors", "ranges")} | {
        "terms": terms,
        "prior_means": [_TERM_MEANS.get(term, 0.0) for term in terms],
        "factors": _values(_named("error_sum trips"), old["factors"]),
        "quantile_shift": old["caution"],
    }
