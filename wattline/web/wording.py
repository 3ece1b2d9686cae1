"""Names and numbers as the page and the terminal both show them."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from wattline.models.learners import BOOSTERS, PUBLISHED

MODEL_TITLES = {
    "predicted": "Predicted",
    "adapted": "Adapted",
    **{name: BOOSTERS[name].title for name in PUBLISHED},
    "physics": "Physics",
}
STUDY_TITLES = {
    **MODEL_TITLES,
    "eq14": "Paper: Eq. 14",
    **{f"paper_{name}": f"Paper: {learner.title}" for name, learner in BOOSTERS.items()},
}
INPUT_TITLES = {
    "motor_torque_nm": "Torque, Nm",
    "traction_force_n": "Traction force, N",
    "motor_speed_rpm": "Motor speed, rpm",
    "speed_ms": "Speed, m/s",
    "accel_ms2": "Acceleration, m/s²",
    "ambient_temp_c": "Ambient, °C",
    "cabin_temp_c": "Cabin, °C",
    "period": "Period of the day",
    "grade": "Grade",
    "passengers": "Passengers",
    "heating_kw": "Heating, kW",
    "spare_1": "Spare signal 1",
    "spare_2": "Spare signal 2",
    "max_cell_temp_c": "Warmest cell, °C",
    "min_cell_temp_c": "Coldest cell, °C",
    "running_s": "Time since starting, s",
}
REASON_TITLES = {
    "driving": "Pace and driving",
    "hills": "Hills",
    "passengers": "Passengers",
    "climate": "Climate",
    "calendar": "Time of day",
    "extra_force": "Other force",
    "unexplained": "Unexplained",
}
FEDERATED_TITLES = {
    "local": "Each client alone",
    "average": "Federated average",
    "best": "Best local model",
    "pooled": "Pooled",
}


def left_out(result: Mapping[str, Any]) -> Iterator[str]:
    """Sentences on the columns, rows and cells of a table that a comparison's `result` did not use."""
    reasons = result["columns_left_out"]
    for reason in dict.fromkeys(reasons.values()):
        yield f"Left out as {reason}: {', '.join(name for name in reasons if reasons[name] == reason)}."
    for reason, count in result["rows_left_out"].items():
        yield f"Rows left out, {reason}: {count}."
    for name, count in result["cells_unreadable"].items():
        yield f"Unreadable cells in {name}, taken as missing: {count}."


def figures(value: float | None) -> str:
    """`value` to four significant figures, or as a whole number from 1,000 up.

    >>> figures(0.012345678), figures(12345.678)
    ('0.01235', '12,346')
    """
    return number(value) if value is None or not abs(value) < 1000 else f"{value:z#.4g}"


def number(value: float | None, digits: int = 0) -> str:
    """`value` with thousands separated and `digits` decimal places, or a dash if it is unknown."""
    return "-" if value is None or math.isnan(value) else f"{value:z,.{digits}f}"


def local_time(time: str, zone: str, form: str = "%Y-%m-%d %H:%M") -> str:
    """The ISO `time` in `zone`, written in this `form`."""
    return datetime.fromisoformat(time).astimezone(ZoneInfo(zone)).strftime(form)


def plan_titles(method: str) -> dict[str, str]:
    """The titles of the plans that are compared when a schedule is made by this `method`."""
    own = {
        "requests": {"planned": "Planned"},
        "hindsight": {"planned": "With hindsight"},
        "rolling": {"planned": "Rolling", "hindsight": "With hindsight"},
    }
    return own[method] | {"on_arrival": "On arrival"}
