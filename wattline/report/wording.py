"""Names and numbers as the page and the terminal both show them."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

from wattline.models.learners import LEARNERS, PUBLISHED

MODEL_TITLES = {
    "predicted": "Predicted",
    "adapted": "Adapted",
    **{name: LEARNERS[name].title for name in PUBLISHED},
    "physics": "Physics",
}
STUDY_TITLES = {
    **MODEL_TITLES,
    "eq14": "Paper: Eq. 14",
    **{f"paper_{name}": f"Paper: {learner.title}" for name, learner in LEARNERS.items()},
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


def number(value: float | None, digits: int = 0) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:z,.{digits}f}"


def local_time(time: str, zone: str) -> str:
    return datetime.fromisoformat(time).astimezone(ZoneInfo(zone)).strftime("%Y-%m-%d %H:%M")
