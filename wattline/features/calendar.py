"""What the date adds: the period of the day, rest days and the weather."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.io.times import DAY_S, to_local

PERIODS = ("early", "morning peak", "off-peak", "evening peak", "late")
PERIOD_STARTS_S = 60 * np.array([6 * 60 + 20, 8 * 60 + 20, 16 * 60, 18 * 60])
"""The local times at which the power paper's periods change."""
_WEATHER_LIMITS = {"temp_c": (-60, 65), "precipitation_mm": (0, 2000), "wind_ms": (0, 120)}
WEATHER_FEATURES = tuple(f"day_{name}" for name in _WEATHER_LIMITS)
CALENDAR_FEATURES = ("period", "rest_day", *WEATHER_FEATURES)


@dataclass
class Weather:
    """Daily weather: a row of `readings` for each of the `days`, with a column for each of `WEATHER_FEATURES`."""

    days: Array = field(default_factory=lambda: np.empty(0))
    """Local days since 1970, rising."""
    readings: Array = field(default_factory=lambda: np.empty((0, len(WEATHER_FEATURES))))

    def temps_c(self) -> dict[int, float]:
        """The temperature of each day that has one, by local day since 1970."""
        return {
            int(day): float(temp_c)
            for day, temp_c in zip(self.days, self.readings[:, 0], strict=True)
            if not np.isnan(temp_c)
        }

    def on(self, days: Array) -> Array:
        """A row of readings for each of these local `days`; NaN where the file has none."""
        if not len(self.days):
            return np.full((len(days), len(WEATHER_FEATURES)), np.nan)
        nearest = np.minimum(np.searchsorted(self.days, days), len(self.days) - 1)
        return np.where((self.days[nearest] == days)[:, None], self.readings[nearest], np.nan)


def read_weather(path: Path | None) -> Weather:
    """The daily weather in the table at `path`, or none with no path. A bad table raises `WattlineError`."""
    if path is None:
        return Weather()
    from wattline.io.sheets import Sheet

    sheet = Sheet(path, dict.fromkeys(("date", *_WEATHER_LIMITS), ()), ["date"])
    if len(sheet.spelling) < 2:
        raise WattlineError(f"{path}: weather needs the column date, and any of {', '.join(_WEATHER_LIMITS)}.")
    readings = np.column_stack([sheet.numbers(name, *limits) for name, limits in _WEATHER_LIMITS.items()])
    has_reading = np.isfinite(readings).any(axis=1)
    sheet.keep(has_reading)
    sheet.filled_words("date")
    days, first, which = np.unique(sheet.days("date"), return_index=True, return_inverse=True)
    readings = readings[has_reading]
    differs = ~np.isclose(readings, readings[first][which], equal_nan=True).all(axis=1)
    sheet.refuse(differs, "a second, different row for one day; keep one")
    return Weather(days, readings[first])


class Calendar:
    """A fleet's time `zone`, its `holidays`, which count as rest days, and its `weather`."""

    def __init__(self, zone: str = "UTC", holidays: Iterable[date] = (), weather: Weather | None = None) -> None:
        self.zone = zone
        self._holidays = np.array(list(holidays), "M8[D]").astype(np.int64)
        self._weather = weather or Weather()

    def features(self, time: Array) -> dict[str, Array]:
        """A column for each of `CALENDAR_FEATURES`, with a row for each Unix `time`."""
        minutes = (time / 60).astype(np.int64)
        if len(minutes) and np.ptp(minutes) < len(minutes) // 2:
            # Nothing changes within a minute, so each is worked out once.
            first = minutes.min()
            minutes -= first
            by_minute = self._features(60.0 * (first + np.arange(minutes.max() + 1)))
            return {name: values.take(minutes) for name, values in by_minute.items()}
        return self._features(time)

    def _features(self, time: Array) -> dict[str, Array]:
        day, time_of_day = np.divmod(to_local(time, self.zone).astype(np.int64), DAY_S)
        is_weekend = (day + 3) % 7 >= 5  # 1970 began on a Thursday.
        return {
            "period": np.searchsorted(PERIOD_STARTS_S, time_of_day, "right").astype(float),
            "rest_day": (is_weekend | np.isin(day, self._holidays)).astype(float),
            **dict(zip(WEATHER_FEATURES, self._weather.on(day).T, strict=True)),
        }
