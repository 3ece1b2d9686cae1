"""Times as people write them, and local clocks, to and from Unix seconds."""

import re
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from wattline.errors import WattlineError

Floats = NDArray[np.float64]

DAY_S = 86_400
LAST_SECOND = 32_503_680_000  # The year 3000: within what `datetime` can hold in any zone.
_EPOCH = datetime(1970, 1, 1)
_QUARTER_HOUR_S = 900  # Clocks change only on the quarter hour.
_DAY_MONTH_DATE = re.compile(r"\s*(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}\b")


def from_unix(numbers: Floats) -> Floats:
    """Unix seconds from Unix seconds or milliseconds, whose plausible ranges do not overlap."""
    return np.where(numbers > 1e11, numbers / 1000, numbers)


def in_digit_range(numbers: Floats) -> NDArray[np.bool_]:
    """Return which of `numbers` could spell YYYYMMDDhhmmss, in a year from 1970 to 2199."""
    return (numbers > 1.97e13) & (numbers < 2.2e13)


def from_digits(numbers: Floats, zone: str) -> Floats:
    """Clock readings from numbers that spell YYYYMMDDhhmmss; NaN where they spell no time."""
    whole = np.where(in_digit_range(numbers), numbers, 0).astype(np.int64)
    year, month, day, hour, minute, second = (
        whole // 10**place % (100 if place < 10 else 10**4) for place in range(10, -1, -2)
    )
    first, following = (
        (12 * (year - 1970) + month - 1 + more).astype("M8[M]").astype("M8[D]").astype(np.int64) for more in (0, 1)
    )
    is_real = (
        (month >= 1)
        & (month <= 12)
        & (day >= 1)
        & (first + day <= following)
        & (hour < 24)
        & (minute < 60)
        & (second < 60)
    )
    clock = (first + day - 1) * DAY_S + 3600 * hour + 60 * minute + second
    return from_local(np.where(is_real, clock, np.nan), zone)


def to_local(seconds: Floats, zone: str) -> Floats:
    """What the zone's clocks showed, as seconds since their own 1970."""
    tz = ZoneInfo(zone)
    return seconds + _offsets(seconds, lambda moment: datetime.fromtimestamp(moment, tz))


def clock_at(seconds: float, zone: str) -> float:
    """`to_local`, for one time."""
    return seconds + _offset_s(int(min(max(seconds, 0), LAST_SECOND)) // _QUARTER_HOUR_S, zone)


@lru_cache(4096)
def _offset_s(quarter: int, zone: str) -> float:
    return (
        datetime.fromtimestamp(quarter * _QUARTER_HOUR_S, ZoneInfo(zone)).utcoffset() or timedelta()
    ).total_seconds()


def as_stamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def earlier_and_later(clock: Floats, zone: str) -> tuple[Floats, Floats]:
    """Unix seconds from clock readings. The two differ in the hour that autumn repeats."""
    tz = ZoneInfo(zone)

    def seconds(fold: int) -> Floats:
        return clock - _offsets(clock, lambda moment: (_EPOCH + timedelta(0, moment)).replace(tzinfo=tz, fold=fold))

    first = seconds(0)
    return first, np.maximum(first, seconds(1))


def from_local(clock: Floats, zone: str) -> Floats:
    """Unix seconds from clock readings in file order, which tells the repeated autumn hour apart."""
    first, second = earlier_and_later(clock, zone)
    repeated = first < second
    if not repeated.any():
        return first
    index = np.arange(len(clock))
    set_back = repeated & (np.diff(clock, prepend=clock[0]) < -2 * _QUARTER_HOUR_S)
    last_set_back = np.maximum.accumulate(np.where(set_back, index, -1))
    last_ordinary = np.maximum.accumulate(np.where(repeated | np.isnan(clock), -1, index))
    return np.where(last_set_back > last_ordinary, second, first)


def _offsets(seconds: Floats, moment_at: Callable[[float], datetime]) -> Floats:
    quarters = np.clip(np.nan_to_num(seconds), 0, LAST_SECOND).astype(np.int64) // _QUARTER_HOUR_S
    distinct, which = np.unique(quarters, return_inverse=True)
    offsets = [moment_at(quarter * _QUARTER_HOUR_S).utcoffset() for quarter in distinct.tolist()]
    return np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])[which]


class TimeReader:
    """Reads one column of written times. It remembers whether that column puts the day first."""

    def __init__(self, zone: str, time_format: str | None = None, place: str = "") -> None:
        self.zone = zone
        self._format = time_format
        self._place = place
        self._day_first: bool | None = None

    def read(self, texts: Sequence[str | None]) -> Floats:
        """Unix seconds, or NaN for what is not a time."""
        if self._day_first is None and self._format is None:
            self._day_first = self._detect_day_order(texts)
        moments = {text: self._moment(text.strip()) for text in set(texts) if text}
        readings = {
            text: (moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), moment.tzinfo is None)
            for text, moment in moments.items()
            if moment
        }
        pairs = np.array([readings.get(text or "", (np.nan, False)) for text in texts]).reshape(-1, 2)
        seconds, is_local = pairs[:, 0].copy(), pairs[:, 1] > 0
        seconds[is_local] = from_local(seconds[is_local], self.zone)
        return seconds

    def _moment(self, text: str) -> datetime | None:
        try:
            if self._format:
                return datetime.strptime(text, self._format)
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                return self._spelled_out(text)
        except (ValueError, OverflowError):
            return None

    def _spelled_out(self, text: str) -> datetime | None:
        from dateutil import parser

        day_first = bool(self._day_first and _DAY_MONTH_DATE.match(text))
        # dateutil fills in what is left out; a whole date reads the same over any default.
        one, other = (
            parser.parse(text, default=default, dayfirst=day_first)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
        return one if one == other else None

    def _detect_day_order(self, texts: Sequence[str | None]) -> bool | None:
        ambiguous = None
        for text in texts:
            if text and (found := _DAY_MONTH_DATE.match(text)):
                first, second = int(found[1]), int(found[3])
                if first > 12 or second > 12 or found[2] == ".":
                    return second <= 12
                if first != second:
                    ambiguous = ambiguous or text
        if ambiguous:
            raise WattlineError(
                f"{self._place}: {ambiguous!r} could put the day or the month first. Write dates as "
                "2024-02-01 or, for a recording, set layout.time_format, such as '%d/%m/%Y %H:%M:%S'."
            )
        return None
