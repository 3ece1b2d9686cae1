"""Names and numbers as the page and the terminal both show them."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

from wattline.models.boosting import LEARNERS

MODEL_TITLES = {
    "predicted": "Predicted",
    "adapted": "Adapted",
    **{name: learner.title for name, learner in LEARNERS.items()},
    "physics": "Physics",
}


def number(value: float | None, digits: int = 0) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:z,.{digits}f}"


def local_time(time: str, zone: str) -> str:
    return datetime.fromisoformat(time).astimezone(ZoneInfo(zone)).strftime("%Y-%m-%d %H:%M")
